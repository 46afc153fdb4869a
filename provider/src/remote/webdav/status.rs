//! Turns an HTTP status into a cause and a fix.

use davkeep_certs::retry_after;
use http::header::WWW_AUTHENTICATE;

use super::reply::Reply;
use crate::remote::error::{Error, Retry};

/// How many characters of davkeep's reason are shown.
const MAX_REASON_LENGTH: usize = 500;

/// The error for a status that the caller did not expect.
pub(super) async fn explain(mut reply: Reply) -> Error {
    if reply.is_directory_redirect {
        return Error::is_directory();
    }
    let mut advice = advice(&reply).to_owned();
    if let Some(reason) = davkeep_reason(&mut reply).await {
        advice = format!("The server says: {reason}.\n{advice}");
    }
    Error {
        cause: reply.status().to_string(),
        advice: advice.trim_end().to_owned(),
        retry: retry(&reply),
        status: Some(reply.status().as_u16()),
        may_have_landed: false,
    }
}

fn advice(reply: &Reply) -> &'static str {
    match reply.status().as_u16() {
        401 if offers_only_digest(reply) => {
            "The server asks for Digest authentication, which is not supported. \
             Use Basic or a client certificate."
        }
        401 => {
            "The server did not accept the credentials. \
             Check username and password, or the client certificate."
        }
        403 if reply.is_from_apache() => {
            "The server does not let this client do that there. Check its access rules. \
             SSLVerifyClient must stand in the virtual host: in a <Location> or <Directory>, \
             Apache asks for the certificate after the handshake, which is not supported."
        }
        403 => "The server does not let this client do that there. Check its access rules.",
        404 | 405 | 501 => {
            "Check that base_url is a WebDAV folder, and that the server allows this method there."
        }
        409 => "A file may be where the path needs a directory.",
        413 => {
            "The file is larger than the server accepts. \
             Raise its limit (on nginx, client_max_body_size)."
        }
        423 => {
            "Another client holds a WebDAV lock on it. \
             Try again when the lock is released or has expired."
        }
        507 => "The server's disk is full. Free some space there, and apply again.",
        408 | 429 | 500..=599 => {
            "The request was tried again, to no avail. \
             Look at the server's log, or raise max_retries."
        }
        _ => "",
    }
}

fn retry(reply: &Reply) -> Retry {
    match reply.status().as_u16() {
        501 | 507 => Retry::Never,
        408 | 429 | 500..=599 => match reply.header("retry-after").and_then(retry_after) {
            Some(pause) => Retry::After(pause),
            None => Retry::Soon,
        },
        _ => Retry::Never,
    }
}

/// Only davkeep's reason is shown. Another server's error page might quote the request, and with
/// it a secret.
async fn davkeep_reason(reply: &mut Reply) -> Option<String> {
    if !reply.is_from_davkeep() {
        return None;
    }
    let Ok(Some(body)) = reply.chunk().await else {
        return None;
    };
    let reason = String::from_utf8_lossy(&body)
        .chars()
        .filter(|character| !character.is_control())
        .take(MAX_REASON_LENGTH)
        .collect();
    Some(reason)
}

fn offers_only_digest(reply: &Reply) -> bool {
    let challenges: Vec<String> = reply
        .headers()
        .get_all(WWW_AUTHENTICATE)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','))
        .map(|challenge| challenge.trim().to_ascii_lowercase())
        .collect();
    let offers = |scheme: &str| {
        challenges
            .iter()
            .any(|challenge| challenge.starts_with(scheme))
    };
    offers("digest") && !offers("basic")
}
