//! `Content-Digest` (RFC 9530) on uploads.

use aws_lc_rs::digest::{Context, SHA256, SHA512};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::HeaderMap;

use crate::reply::Refusal;

/// The digests that a client announced, and ours of what has arrived.
pub(super) struct Digests(Vec<(Context, Vec<u8>)>);

impl Digests {
    /// Algorithms that we do not know are passed over, as the RFC asks.
    pub(super) fn announced(headers: &HeaderMap) -> Result<Self, Refusal> {
        let malformed = || Refusal::bad_request("Content-Digest is malformed; the form is sha-256=:BASE64:");
        let mut digests: Vec<(Context, Vec<u8>)> = Vec::new();
        // With no content coding and no range, the two headers mean the same.
        for value in ["content-digest", "repr-digest"].into_iter().flat_map(|name| headers.get_all(name)) {
            for member in value.to_str().map_err(|_| malformed())?.split(',') {
                let (name, rest) = member.trim().split_once('=').ok_or_else(malformed)?;
                let algorithm = match name.to_ascii_lowercase().as_str() {
                    "sha-256" => &SHA256,
                    "sha-512" => &SHA512,
                    _ => continue,
                };
                let (encoded, _) =
                    rest.strip_prefix(':').and_then(|rest| rest.split_once(':')).ok_or_else(malformed)?;
                let expected = STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).map_err(|_| malformed())?;
                match digests.iter().find(|(context, _)| context.algorithm() == algorithm) {
                    Some((_, earlier)) if *earlier == expected => {}
                    Some(_) => return Err(mismatch()),
                    None => digests.push((Context::new(algorithm), expected)),
                }
            }
        }
        Ok(Self(digests))
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        self.0.iter_mut().for_each(|(context, _)| context.update(bytes));
    }

    pub(super) fn verify(self) -> Result<(), Refusal> {
        let agree = self.0.into_iter().all(|(context, expected)| context.finish().as_ref() == expected);
        if agree { Ok(()) } else { Err(mismatch()) }
    }
}

fn mismatch() -> Refusal {
    Refusal::bad_request("the body does not match its Content-Digest; nothing was changed")
}
