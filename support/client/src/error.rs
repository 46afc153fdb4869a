//! Why a request failed, and whether to try it again. Each program adds its own advice.

use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, io};

use backon::{ExponentialBuilder, Retryable};
use http::{HeaderMap, StatusCode};
use humantime::format_duration;
use rustls::{AlertDescription as Alert, CertificateError};

use crate::routes;

/// If a server asks for a longer pause than this, the operation fails at once.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
/// The alerts with which a server refuses a client's certificate.
const ALERTS: [(Alert, TlsFailure); 9] = [
    (Alert::CertificateRequired, TlsFailure::ClientRequired),
    (Alert::CertificateExpired, TlsFailure::ClientExpired),
    (Alert::CertificateRevoked, TlsFailure::ClientRevoked),
    (Alert::UnknownCA, TlsFailure::ClientRefused),
    (Alert::BadCertificate, TlsFailure::ClientRefused),
    (Alert::UnsupportedCertificate, TlsFailure::ClientRefused),
    (Alert::CertificateUnknown, TlsFailure::ClientRefused),
    (Alert::AccessDenied, TlsFailure::ClientRefused),
    (Alert::DecryptError, TlsFailure::ClientRefused),
];

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Tls(TlsFailure),
    #[error("timed out while connecting")]
    ConnectTimeout,
    #[error("cannot connect: {0}")]
    Connect(String),
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("timed out: nothing was sent or received for {}", format_duration(*.0))]
    Idle(Duration),
    #[error("the reply is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the server sent it with Content-Encoding {0:?}, although none was accepted")]
    Compressed(String),
    #[error(transparent)]
    Refused(Box<Refusal>),
    /// Something else has answered a call of the API, with this status.
    #[error("the reply ({0}) is not one that davkeep sends")]
    NotDavkeep(StatusCode),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum TlsFailure {
    #[error("the server's certificate is from an unknown CA")]
    UnknownCa,
    #[error("the server's certificate is from an unknown CA: it is marked as a CA itself")]
    SelfSigned,
    #[error("the server's certificate is for another host name: {0}")]
    WrongName(String),
    #[error("the server's certificate has expired")]
    Expired,
    #[error("the server's certificate is not valid yet")]
    NotValidYet,
    #[error("the server requires a client certificate")]
    ClientRequired,
    #[error("the server refused the client certificate: it has expired")]
    ClientExpired,
    #[error("the server refused the client certificate: it is revoked")]
    ClientRevoked,
    #[error("the server refused the client certificate")]
    ClientRefused,
    #[error("the server does not speak TLS")]
    NotTls,
    #[error("TLS failed: {0}")]
    Other(String),
}

/// A reply with a status that the caller cannot use.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// davkeep's own words, on one line. Another server's error page is not read: it might quote
    /// the request, and with it a secret.
    pub reason: Option<String>,
}

/// Whether and when to try a failed operation again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Never,
    Soon,
    After(Duration),
}

impl Error {
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    pub fn retry(&self) -> Retry {
        match self {
            Self::ConnectTimeout | Self::Connect(_) | Self::Broken(_) | Self::Idle(_) => {
                Retry::Soon
            }
            Self::Refused(refusal) => refusal.retry(),
            _ => Retry::Never,
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let mut root_cause: &(dyn StdError + 'static) = &error;
        while let Some(cause) = source_of(root_cause) {
            if let Some(tls) = cause.downcast_ref::<rustls::Error>() {
                return Self::Tls(tls.into());
            }
            root_cause = cause;
        }
        let cause = root_cause.to_string();
        // HTTP/2 passes on only the text of an alert.
        let mut alerts = ALERTS
            .iter()
            .map(|(alert, _)| rustls::Error::AlertReceived(*alert));
        if let Some(alert) = alerts.find(|alert| cause.ends_with(&alert.to_string())) {
            Self::Tls((&alert).into())
        } else if !error.is_connect() {
            Self::Broken(cause)
        } else if error.is_timeout() {
            Self::ConnectTimeout
        } else {
            // The address that could not be reached may be the proxy's.
            let is_set = |name: &&str| std::env::var_os(name).is_some_and(|it| !it.is_empty());
            match PROXY_VARIABLES.into_iter().find(is_set) {
                Some(name) => Self::Connect(format!("{cause}, and {name} names a proxy")),
                None => Self::Connect(cause),
            }
        }
    }
}

impl From<&rustls::Error> for TlsFailure {
    fn from(error: &rustls::Error) -> Self {
        use CertificateError as Invalid;
        let other = || Self::Other(error.to_string());
        match error {
            rustls::Error::InvalidCertificate(invalid) => match invalid {
                Invalid::UnknownIssuer | Invalid::BadSignature => Self::UnknownCa,
                Invalid::NotValidForName | Invalid::NotValidForNameContext { .. } => {
                    Self::WrongName(invalid.to_string())
                }
                Invalid::Expired | Invalid::ExpiredContext { .. } => Self::Expired,
                Invalid::NotValidYet | Invalid::NotValidYetContext { .. } => Self::NotValidYet,
                // rustls has no variant for this error of its verifier.
                Invalid::Other(cause) if cause.to_string().contains("CaUsedAsEndEntity") => {
                    Self::SelfSigned
                }
                _ => other(),
            },
            rustls::Error::AlertReceived(alert) => {
                let known = ALERTS.iter().find(|(known, _)| known == alert);
                known.map_or_else(other, |(_, failure)| failure.clone())
            }
            rustls::Error::InvalidMessage(_) => Self::NotTls,
            _ => other(),
        }
    }
}

impl Refusal {
    /// One of [`routes::code`].
    pub fn code(&self) -> Option<&str> {
        self.headers.get(routes::ERROR)?.to_str().ok()
    }

    fn retry(&self) -> Retry {
        let requested = self.headers.get("retry-after");
        let requested =
            requested.and_then(|value| davkeep_certs::retry_after(value.to_str().ok()?));
        match self.status.as_u16() {
            501 | 507 => Retry::Never,
            408 | 429 | 500..=599 => requested.map_or(Retry::Soon, Retry::After),
            _ => Retry::Never,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the server answered {}", self.status)?;
        match &self.reason {
            Some(reason) => write!(out, ": {reason}"),
            None => Ok(()),
        }
    }
}

impl StdError for Refusal {}

/// Runs `attempt`, and runs it again after each temporary failure, up to `max_retries` times.
///
/// The pause starts at 0.2 s and doubles each time. It is longer if the server asks for that.
pub async fn with_retries<T, E, F: Future<Output = Result<T, E>>>(
    max_retries: usize,
    retry_of: fn(&E) -> Retry,
    attempt: impl FnMut() -> F,
) -> Result<T, E> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(Duration::from_secs(10))
        .with_max_times(max_retries)
        .with_jitter();
    attempt
        .retry(backoff)
        .adjust(|error, pause| match retry_of(error) {
            Retry::Never => None,
            Retry::Soon => pause,
            Retry::After(requested) if requested > MAX_RETRY_AFTER => None,
            Retry::After(requested) => pause.map(|pause| pause.max(requested)),
        })
        .await
}

/// `io::Error::source` skips the error that it wraps, which is where rustls's is.
fn source_of<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}
