//! The `Authorization` header.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use headers::authorization::Bearer;
use headers::{Authorization, HeaderMapExt};
use http::HeaderMap;
use http::header::AUTHORIZATION;

use crate::access::Credentials;

/// The `headers` crate is not used here, because it refuses a password that is not UTF-8.
pub(crate) fn basic(headers: &HeaderMap) -> Option<Credentials> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = STANDARD.decode(encoded.trim()).ok()?;
    let colon = decoded.iter().position(|&byte| byte == b':')?;
    Some(Credentials {
        name: String::from_utf8(decoded[..colon].to_vec()).ok()?,
        password: decoded[colon + 1..].to_vec(),
    })
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<String> {
    let header: Authorization<Bearer> = headers.typed_get()?;
    Some(header.token().trim().to_owned())
}
