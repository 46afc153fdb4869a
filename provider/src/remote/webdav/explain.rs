//! Gives each failure of the HTTPS client its advice.

use davkeep_client::routes::code;
use davkeep_client::{Error as Failure, Refusal, Reply, TlsFailure};
use http::HeaderMap;
use http::header::{SERVER, WWW_AUTHENTICATE};

use super::server::is_directory_redirect;
use crate::remote::error::Error;

/// The error for a status that a WebDAV request did not expect.
pub(super) async fn status(reply: Reply) -> Error {
    if is_directory_redirect(&reply) {
        return Error::is_directory();
    }
    let mut error = Error::from(reply.into_error().await);
    if error.status == Some(409) {
        let advice = format!(
            "{}\nA file may be where the path needs a directory.",
            error.advice
        );
        error.advice = advice.trim_start().to_owned();
    }
    error
}

pub(super) fn is_from_apache(headers: &HeaderMap) -> bool {
    headers
        .get(SERVER)
        .is_some_and(|name| name.as_bytes().starts_with(b"Apache"))
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let advice = match &failure {
            Failure::NotDavkeep(_) => return Self::needs_davkeep(),
            Failure::Refused(refusal) => {
                return Self {
                    retry: failure.retry(),
                    ..refused(refusal)
                };
            }
            Failure::Tls(tls) => tls_advice(tls),
            Failure::ConnectTimeout => {
                "Check the address and any firewall, or raise connect_timeout."
            }
            Failure::Connect(_) => {
                "Check that the server is running at base_url, \
                 and any HTTPS_PROXY or NO_PROXY variable."
            }
            Failure::Broken(_) => {
                "Check the network and the server's log. \
                 Some servers hang up on a client certificate that they refuse. \
                 So does Apache with SSLVerifyClient in a <Location>."
            }
            Failure::Idle(_) => "Check the server and the network, or raise idle_timeout.",
            Failure::TooLarge(_) => "List a smaller directory.",
            Failure::Compressed(_) => {
                "Turn compression off for this folder, on the server and on any proxy before it."
            }
        };
        Self {
            retry: failure.retry(),
            ..Self::new(&failure, advice)
        }
    }
}

fn refused(refusal: &Refusal) -> Error {
    if refusal.code() == Some(code::NO_BOOT_LISTENER) {
        return Error::new(
            "the server has no boot listener",
            "Start davkeep with --boot-listen.",
        );
    }
    let mut advice = status_advice(refusal).to_owned();
    if let Some(reason) = &refusal.reason {
        advice = format!("The server says: {reason}.\n{advice}");
    }
    Error {
        status: Some(refusal.status.as_u16()),
        ..Error::new(refusal.status, advice.trim_end())
    }
}

fn status_advice(refusal: &Refusal) -> &'static str {
    match refusal.status.as_u16() {
        401 if offers_only_digest(&refusal.headers) => {
            "The server asks for Digest authentication, which is not supported. \
             Use Basic or a client certificate."
        }
        401 => {
            "The server did not accept the credentials. \
             Check username and password, or the client certificate."
        }
        403 if is_from_apache(&refusal.headers) => {
            "The server does not let this client do that there. Check its access rules. \
             SSLVerifyClient must stand in the virtual host: in a <Location> or <Directory>, \
             Apache asks for the certificate after the handshake, which is not supported."
        }
        403 => "The server does not let this client do that there. Check its access rules.",
        404 | 405 | 501 => {
            "Check that base_url is a WebDAV folder, and that the server allows this method there."
        }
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

fn tls_advice(failure: &TlsFailure) -> &'static str {
    match failure {
        TlsFailure::UnknownCa => {
            "Set ca_file_path or ca_file to the CA that issued it. \
             For davkeep, `davkeep env` prints its path. After `davkeep ca rotate`, take the new ca.crt."
        }
        TlsFailure::SelfSigned => {
            "If it is self-signed, set ca_file_path or ca_file to that very certificate."
        }
        TlsFailure::WrongName(_) => {
            "Use one of its names in base_url, \
             or give the server a certificate for this one (davkeep: --url)."
        }
        TlsFailure::Expired => "Renew it, and check this machine's clock.",
        TlsFailure::NotValidYet => "Check the clocks of both machines.",
        TlsFailure::ClientRequired => {
            "Set certificate_path and private_key_path. \
             For a local davkeep, run: eval \"$(davkeep env)\""
        }
        TlsFailure::ClientExpired | TlsFailure::ClientRevoked => {
            "Get a new one, for example from `davkeep cert issue`."
        }
        TlsFailure::ClientRefused => {
            "Use one from a CA that this server trusts, \
             with any intermediate certificates in the same file."
        }
        TlsFailure::NotTls => "Check the scheme and the port of base_url.",
        TlsFailure::Other(_) => "Check the certificates of both sides.",
    }
}

fn offers_only_digest(headers: &HeaderMap) -> bool {
    let offers = |scheme: &str| {
        let lines = headers.get_all(WWW_AUTHENTICATE).iter();
        let mut challenges = lines
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(','));
        challenges.any(|challenge| challenge.trim().to_ascii_lowercase().starts_with(scheme))
    };
    offers("digest") && !offers("basic")
}
