//! Turns what went wrong on the wire into a cause and a fix.

use std::error::Error as StdError;
use std::io;
use std::time::Duration;

use davkeep_api::retry_after;
use rustls::{AlertDescription as Alert, CertificateError};

use super::client::Reply;
use crate::remote::Error;
use crate::remote::error::Retry;

/// The error for a status that the caller has no use for.
pub(super) async fn status(mut reply: Reply) -> Error {
    if reply.names_directory {
        return Error::is_directory();
    }
    let status = reply.status();
    let advice = match status.as_u16() {
        401 if offers_only_digest(&reply) => {
            "The server asks for Digest authentication, which is not supported. Use Basic or a client certificate."
        }
        401 => {
            "The server did not accept the credentials. Check username and password, or the client certificate."
        }
        403 if reply.is_from_apache() => {
            "The server does not let this client do that there. Check its access rules. \
             SSLVerifyClient must stand in the virtual host: in a <Location> or <Directory>, Apache asks for the \
             certificate after the handshake, which is not supported."
        }
        403 => "The server does not let this client do that there. Check its access rules.",
        404 | 405 | 501 => {
            "Check that base_url is a WebDAV folder, and that the server allows this method there."
        }
        409 => "A file may be where the path needs a directory.",
        413 => {
            "The file is larger than the server accepts. Raise its limit (on nginx, client_max_body_size)."
        }
        423 => {
            "Another client holds a WebDAV lock on it. Try again when the lock is released or has expired."
        }
        507 => "The server's disk is full. Free some space there, and apply again.",
        408 | 429 | 500..=599 => {
            "The request was tried again, to no avail. Look at the server's log, or raise max_retries."
        }
        _ => "",
    };
    let retry = match status.as_u16() {
        501 | 507 => Retry::Never,
        408 | 429 | 500..=599 => reply
            .header("retry-after")
            .and_then(retry_after)
            .map_or(Retry::Soon, Retry::After),
        _ => Retry::Never,
    };
    // Another server's error page might quote the request, and with it a secret.
    let mut reason = String::new();
    if reply.is_from_davkeep()
        && let Ok(Some(text)) = reply.chunk().await
    {
        let text: String = String::from_utf8_lossy(&text)
            .chars()
            .filter(|it| !it.is_control())
            .take(500)
            .collect();
        reason = format!("The server says: {text}.\n");
    }
    Error {
        cause: status.to_string(),
        advice: format!("{reason}{advice}").trim_end().to_owned(),
        retry,
        status: Some(status.as_u16()),
        may_have_landed: false,
    }
}

fn offers_only_digest(reply: &Reply) -> bool {
    let challenges = reply
        .headers()
        .get_all(http::header::WWW_AUTHENTICATE)
        .iter()
        .filter_map(|it| it.to_str().ok());
    let parts: Vec<String> = challenges
        .flat_map(|it| it.split(','))
        .map(|it| it.trim().to_ascii_lowercase())
        .collect();
    let offers = |scheme: &str| parts.iter().any(|part| part.starts_with(scheme));
    offers("digest") && !offers("basic")
}

pub(super) fn idle(wait: Duration) -> Error {
    let cause = format!(
        "timed out: nothing was sent or received for {}",
        humantime::format_duration(wait)
    );
    Error::new(
        cause,
        "Check the server and the network, or raise idle_timeout.",
    )
    .transient()
}

pub(super) fn transport(error: reqwest::Error) -> Error {
    let causes: Vec<&(dyn StdError + 'static)> =
        std::iter::successors(Some(&error as _), |it| deeper(*it)).collect();
    if let Some(error) = causes.iter().find_map(|cause| cause.downcast_ref()) {
        return tls(error);
    }
    let root = causes[causes.len() - 1];
    if error.is_timeout() {
        Error::new("timed out while connecting", "Check the address and any firewall, or raise connect_timeout.")
    } else if error.is_connect() {
        let advice = "Check that the server is running at base_url, and any HTTPS_PROXY or NO_PROXY variable.";
        Error::new(format!("cannot connect: {root}"), advice)
    } else {
        let advice =
            "Check the network and the server's log. Some servers hang up on a client certificate that they refuse. \
             So does Apache with SSLVerifyClient in a <Location>.";
        Error::new(format!("the connection broke: {root}"), advice)
    }
    .transient()
}

fn tls(error: &rustls::Error) -> Error {
    use CertificateError as Bad;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let (cause, advice) = match error {
        InvalidCertificate(Bad::UnknownIssuer | Bad::BadSignature) => (
            "the server's certificate is from an unknown CA",
            "Set ca_file_path or ca_file to the CA that issued it. For davkeep, `davkeep env` prints its path.",
        ),
        InvalidCertificate(bad @ (Bad::NotValidForName | Bad::NotValidForNameContext { .. })) => {
            let advice = "Use one of its names in base_url, or give the server a certificate for this one (davkeep: --url).";
            return Error::new(
                format!("the server's certificate is for another host name: {bad}"),
                advice,
            );
        }
        InvalidCertificate(Bad::Expired | Bad::ExpiredContext { .. }) => (
            "the server's certificate has expired",
            "Renew it, and check this machine's clock.",
        ),
        InvalidCertificate(Bad::NotValidYet | Bad::NotValidYetContext { .. }) => (
            "the server's certificate is not valid yet",
            "Check the clocks of both machines.",
        ),
        AlertReceived(Alert::CertificateRequired) => (
            "the server requires a client certificate",
            "Set certificate_path and private_key_path. For a local davkeep, run: eval \"$(davkeep env)\"",
        ),
        AlertReceived(Alert::CertificateExpired) => (
            "the server refused the client certificate: it has expired",
            "Get a new one, for example from `davkeep cert issue`.",
        ),
        AlertReceived(Alert::CertificateRevoked) => (
            "the server refused the client certificate: it is revoked",
            "Get a new one, for example from `davkeep cert issue`.",
        ),
        AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateUnknown
            | Alert::AccessDenied
            | Alert::DecryptError,
        ) => (
            "the server refused the client certificate",
            "Use one from a CA that this server trusts, with any intermediate certificates in the same file.",
        ),
        InvalidCertificate(Bad::Other(other))
            if other.to_string().contains("CaUsedAsEndEntity") =>
        {
            (
                "the server's certificate is from an unknown CA: it is marked as a CA itself",
                "If it is self-signed, set ca_file_path or ca_file to that very certificate.",
            )
        }
        InvalidMessage(_) => (
            "the server does not speak TLS",
            "Check the scheme and the port of base_url.",
        ),
        other => {
            return Error::new(
                format!("TLS failed: {other}"),
                "Check the certificates of both sides.",
            );
        }
    };
    Error::new(cause, advice)
}

/// `io::Error::source` skips the error that it wraps, which is where rustls's is.
fn deeper<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}
