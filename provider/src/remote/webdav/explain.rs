//! Turns a failure of the network or of TLS into a cause and a fix.

use std::error::Error as StdError;
use std::io;
use std::time::Duration;

use rustls::{AlertDescription as Alert, CertificateError};

use crate::remote::error::Error;

pub(super) fn idle_timeout(waited: Duration) -> Error {
    let waited = humantime::format_duration(waited);
    Error::temporary(
        format!("timed out: nothing was sent or received for {waited}"),
        "Check the server and the network, or raise idle_timeout.",
    )
}

pub(super) fn transport(error: reqwest::Error) -> Error {
    let mut root_cause: &(dyn StdError + 'static) = &error;
    while let Some(cause) = source_of(root_cause) {
        if let Some(tls_error) = cause.downcast_ref() {
            return tls(tls_error);
        }
        root_cause = cause;
    }
    if error.is_timeout() {
        Error::temporary(
            "timed out while connecting",
            "Check the address and any firewall, or raise connect_timeout.",
        )
    } else if error.is_connect() {
        Error::temporary(
            format!("cannot connect: {root_cause}"),
            "Check that the server is running at base_url, \
             and any HTTPS_PROXY or NO_PROXY variable.",
        )
    } else {
        Error::temporary(
            format!("the connection broke: {root_cause}"),
            "Check the network and the server's log. \
             Some servers hang up on a client certificate that they refuse. \
             So does Apache with SSLVerifyClient in a <Location>.",
        )
    }
}

fn tls(error: &rustls::Error) -> Error {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let (cause, advice) = match error {
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => (
            "the server's certificate is from an unknown CA",
            "Set ca_file_path or ca_file to the CA that issued it. \
             For davkeep, `davkeep env` prints its path.",
        ),
        InvalidCertificate(
            mismatch @ (CertificateError::NotValidForName
            | CertificateError::NotValidForNameContext { .. }),
        ) => {
            return Error::new(
                format!("the server's certificate is for another host name: {mismatch}"),
                "Use one of its names in base_url, \
                 or give the server a certificate for this one (davkeep: --url).",
            );
        }
        InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
            (
                "the server's certificate has expired",
                "Renew it, and check this machine's clock.",
            )
        }
        InvalidCertificate(
            CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. },
        ) => (
            "the server's certificate is not valid yet",
            "Check the clocks of both machines.",
        ),
        AlertReceived(Alert::CertificateRequired) => (
            "the server requires a client certificate",
            "Set certificate_path and private_key_path. \
             For a local davkeep, run: eval \"$(davkeep env)\"",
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
            "Use one from a CA that this server trusts, \
             with any intermediate certificates in the same file.",
        ),
        InvalidCertificate(CertificateError::Other(other))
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
fn source_of<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}
