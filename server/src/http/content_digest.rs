//! `Content-Digest` (RFC 9530), as a header or a trailer.

use aws_lc_rs::digest::{SHA256, SHA512};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::HeaderMap;

use super::reply::Refusal;
use crate::files::Digests;

/// The digests that a client announced. Unknown algorithms are skipped, as the RFC asks.
pub(crate) fn announced(headers: &HeaderMap) -> Result<Digests, Refusal> {
    let mut digests = Digests::default();
    // With no content coding and no range, the two headers mean the same.
    for name in ["content-digest", "repr-digest"] {
        for value in headers.get_all(name) {
            for member in value.to_str().map_err(|_| malformed())?.split(',') {
                add(&mut digests, member)?;
            }
        }
    }
    Ok(digests)
}

fn add(digests: &mut Digests, member: &str) -> Result<(), Refusal> {
    let (name, value) = member.trim().split_once('=').ok_or_else(malformed)?;
    let algorithm = match name.to_ascii_lowercase().as_str() {
        "sha-256" => &SHA256,
        "sha-512" => &SHA512,
        _ => return Ok(()),
    };
    let expected = decode(value).ok_or_else(malformed)?;
    digests
        .expect(algorithm, expected)
        .map_err(|mismatch| Refusal::bad_request(mismatch.to_string()))
}

/// Reads `:BASE64:`, which parameters may follow.
fn decode(value: &str) -> Option<Vec<u8>> {
    let (encoded, _parameters) = value.strip_prefix(':')?.split_once(':')?;
    STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok()
}

fn malformed() -> Refusal {
    Refusal::bad_request("Content-Digest is malformed; the form is sha-256=:BASE64:")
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
        announced(&headers).is_ok_and(|digests| digests.verify_all(body).is_ok())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_digest_is_checked_wherever_it_stands(
            body: Vec<u8>,
            (name, algorithm) in prop::sample::select(vec![
                ("sha-256", &SHA256),
                ("SHA-256", &SHA256),
                ("sha-512", &SHA512),
            ]),
            others in prop::collection::vec("(md5|sha|x-1)=:[A-Z]{4}:|unixsum=12", 0..3),
            position: prop::sample::Index,
            parameter in "|;a=1",
            gap in ", ?",
        ) {
            let digest = STANDARD.encode(aws_lc_rs::digest::digest(algorithm, &body));
            let mut members = others.clone();
            let position = position.index(others.len() + 1);
            members.insert(position, format!("{name}=:{digest}:{parameter}"));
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
