//! URLs as Ignition reads them. A parser for the web would accept and refuse others.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::general_purpose::{GeneralPurpose, PAD};

const MEDIA_TYPES: [&str; 9] = [
    "text",
    "image",
    "audio",
    "video",
    "application",
    "message",
    "multipart",
    "x-",
    "X-",
];

/// The scheme in lower case, which may be empty. `None` if this is no URL.
pub(super) fn scheme(url: &str) -> Option<String> {
    let (url, fragment) = url.split_once('#').unwrap_or((url, ""));
    if url.contains(|c: char| c.is_ascii_control()) || !has_valid_escapes(fragment) {
        return None;
    }
    let Some((scheme, rest)) = url.split_once(':') else {
        return Some(String::new());
    };
    let (rest, _query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_valid = match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
            is_authority(authority) && has_valid_escapes(path)
        }
        None => !rest.starts_with('/') || has_valid_escapes(rest),
    };
    is_valid.then(|| scheme.to_ascii_lowercase())
}

pub(super) fn is_http(url: &str) -> bool {
    matches!(scheme(url).as_deref(), Some("http" | "https"))
}

/// Checks a URL that Ignition is to fetch. `minor` is that of the spec.
pub(super) fn check_source(url: &str, minor: u64) -> Result<(), &'static str> {
    let (is_valid, reason) = match scheme(url).ok_or("is not a valid URL")?.as_str() {
        "http" | "https" | "tftp" => return Ok(()),
        "gs" if minor >= 2 => return Ok(()),
        "s3" => (!has_empty_version(url), "has an empty versionId"),
        "arn" if minor >= 4 => (is_s3_arn(url), "is not the ARN of an S3 object"),
        "data" => (
            is_data(url),
            "is not a valid data: URL; encode its content with base64, or with percent signs",
        ),
        _ => (
            false,
            "must be a URL with a scheme of this spec, such as https: or data:",
        ),
    };
    if is_valid { Ok(()) } else { Err(reason) }
}

fn is_authority(authority: &str) -> bool {
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let port = match host.strip_prefix('[') {
        Some(rest) => match rest.rsplit_once(']') {
            Some((_, "")) => "",
            Some((_, after)) if after.starts_with(':') => &after[1..],
            _ => return false,
        },
        None => host.rsplit_once(':').unwrap_or_default().1,
    };
    let is_one_of = |c: char, signs: &str| c.is_ascii_alphanumeric() || signs.contains(c);
    // In a host's name, only a percent sign and bytes outside ASCII may be escaped.
    let may_be_escaped = |rest: &str| rest.starts_with("25") || rest >= "8";
    user.chars().all(|c| is_one_of(c, "-._:~!$&'()*+,;=%@"))
        && host
            .chars()
            .all(|c| !c.is_ascii() || is_one_of(c, "-._:~!$&'()*+,;=%[]<>\""))
        && has_valid_escapes(user)
        && has_valid_escapes(host)
        && host.split('%').skip(1).all(may_be_escaped)
        && port.bytes().all(|byte| byte.is_ascii_digit())
}

fn has_valid_escapes(text: &str) -> bool {
    text.split('%').skip(1).all(|rest| {
        let digits = rest.as_bytes().first_chunk::<2>();
        digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    })
}

fn has_empty_version(url: &str) -> bool {
    let without_fragment = url.split('#').next().unwrap_or_default();
    let (_, query) = without_fragment.split_once('?').unwrap_or_default();
    let pairs = query.split('&').filter(|pair| !pair.contains(';'));
    let mut pairs = pairs.filter(|pair| has_valid_escapes(pair));
    let version = pairs.find(|pair| pair.split('=').next() == Some("versionId"));
    matches!(version, Some("versionId" | "versionId="))
}

fn is_s3_arn(url: &str) -> bool {
    let arn = url.split(['?', '#']).next().unwrap_or_default();
    let [_, _, "s3", _, _, resource] = arn.splitn(6, ':').collect::<Vec<_>>()[..] else {
        return false;
    };
    let slashes = if resource.starts_with("accesspoint/") {
        2
    } else {
        1
    };
    arn.matches('/').count() >= slashes && !has_empty_version(url)
}

/// RFC 2397.
fn is_data(url: &str) -> bool {
    let Some((header, data)) = url.strip_prefix("data:").and_then(split_data) else {
        return false;
    };
    let base64_header = header.strip_suffix(";base64");
    let mut parts = base64_header.unwrap_or(&header).split(';');
    if !is_media_type(parts.next().unwrap_or_default()) || !parts.all(is_parameter) {
        return false;
    }
    if base64_header.is_some() {
        let lenient = PAD.with_decode_allow_trailing_bits(true);
        return GeneralPurpose::new(&STANDARD, lenient).decode(data).is_ok();
    }
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"<>#\"{}|\\^[]`".contains(&byte);
    data.bytes().all(is_allowed) && has_valid_escapes(data)
}

/// Splits at the comma. In the header, each quoted value becomes `x`, so that it holds no signs.
fn split_data(mut rest: &str) -> Option<(String, &str)> {
    let mut header = String::new();
    loop {
        let (plain, after) = rest.split_at(rest.find([',', '"'])?);
        header += plain;
        if let Some(data) = after.strip_prefix(',') {
            return Some((header, data));
        }
        let (quoted, after) = after[1..].split_once('"')?;
        if !header.ends_with('=') || !quoted.is_ascii() || !after.starts_with([';', ',']) {
            return None;
        }
        header.push('x');
        rest = after;
    }
}

fn is_media_type(text: &str) -> bool {
    let Some((kind, subtype)) = text.split_once('/') else {
        return text.is_empty();
    };
    MEDIA_TYPES.iter().any(|known| kind.starts_with(known))
        && is_token(kind)
        && (subtype.is_empty() || is_token(subtype))
}

fn is_parameter(text: &str) -> bool {
    let (name, value) = text.split_once('=').unwrap_or_default();
    is_token(name) && is_token(value) && has_valid_escapes(value)
}

fn is_token(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"()<>@,;:\\\"/[]?=".contains(&byte);
    !text.is_empty() && text.bytes().all(is_allowed)
}
