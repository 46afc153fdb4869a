//! `Content-Digest` (RFC 9530), as a header or a trailer.

use std::io::{self, Read, Write};

use aws_lc_rs::digest::{Context, SHA256, SHA512};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::HeaderMap;

use crate::http::reply::Refusal;

/// The digests that a client announced, and ours of what has arrived.
pub(crate) struct Digests(Vec<(Context, Vec<u8>)>);

impl Digests {
    /// Algorithms that we do not know are passed over, as the RFC asks.
    pub(crate) fn announced(headers: &HeaderMap) -> Result<Self, Refusal> {
        let malformed =
            || Refusal::bad_request("Content-Digest is malformed; the form is sha-256=:BASE64:");
        let mut digests: Vec<(Context, Vec<u8>)> = Vec::new();
        // With no content coding and no range, the two headers mean the same.
        for value in ["content-digest", "repr-digest"]
            .into_iter()
            .flat_map(|name| headers.get_all(name))
        {
            for member in value.to_str().map_err(|_| malformed())?.split(',') {
                let (name, rest) = member.trim().split_once('=').ok_or_else(malformed)?;
                let algorithm = match name.to_ascii_lowercase().as_str() {
                    "sha-256" => &SHA256,
                    "sha-512" => &SHA512,
                    _ => continue,
                };
                let (encoded, _) = rest
                    .strip_prefix(':')
                    .and_then(|rest| rest.split_once(':'))
                    .ok_or_else(malformed)?;
                let expected = STANDARD_NO_PAD
                    .decode(encoded.trim_end_matches('='))
                    .map_err(|_| malformed())?;
                match digests
                    .iter()
                    .find(|(context, _)| context.algorithm() == algorithm)
                {
                    Some((_, earlier)) if *earlier == expected => {}
                    Some(_) => return Err(mismatch()),
                    None => digests.push((Context::new(algorithm), expected)),
                }
            }
        }
        Ok(Self(digests))
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.0
            .iter_mut()
            .for_each(|(context, _)| context.update(bytes));
    }

    pub(crate) fn verify(self) -> Result<(), Refusal> {
        let agree = self
            .0
            .into_iter()
            .all(|(context, expected)| context.finish().as_ref() == expected);
        if agree { Ok(()) } else { Err(mismatch()) }
    }

    /// For digests that came after the body. It is read again, unless there are none.
    pub(crate) fn verify_all(mut self, mut body: impl Read) -> Result<(), Refusal> {
        if !self.0.is_empty() {
            io::copy(&mut body, &mut self)?;
        }
        self.verify()
    }
}

impl Write for Digests {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn mismatch() -> Refusal {
    Refusal::bad_request("the body does not match its Content-Digest; nothing was changed")
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn accepts(lines: &[String], body: &[u8]) -> bool {
        let mut headers = HeaderMap::new();
        for line in lines {
            headers.append("content-digest", line.parse().unwrap());
        }
        Digests::announced(&headers)
            .and_then(|digests| digests.verify_all(body))
            .is_ok()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_digest_is_checked_wherever_it_stands(
            body: Vec<u8>,
            (name, algorithm) in prop::sample::select(vec![("sha-256", &SHA256), ("SHA-256", &SHA256), ("sha-512", &SHA512)]),
            others in prop::collection::vec("(md5|sha|x-1)=:[A-Z]{4}:|unixsum=12", 0..3),
            position: prop::sample::Index,
            parameter in "|;a=1",
            gap in ", ?",
        ) {
            let digest = STANDARD.encode(aws_lc_rs::digest::digest(algorithm, &body));
            let mut members = others.clone();
            members.insert(position.index(others.len() + 1), format!("{name}=:{digest}:{parameter}"));
            let other_body = [&body[..], b"x"].concat();
            for lines in [vec![members.join(&gap)], members] {
                prop_assert!(accepts(&lines, &body) && !accepts(&lines, &other_body));
            }
        }

        #[test]
        fn nothing_but_the_digest_passes_for_it(value in "[:=;, A/+]{0,12}") {
            let line = format!("sha-256={value}");
            prop_assert!(!accepts(&[line], b"body"));
        }
    }
}
