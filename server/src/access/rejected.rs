//! Tells the log which certificate a handshake rejected.

use std::cell::Cell;

use davkeep_certs::Summary;
use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, Error};

/// What a rejected certificate says about itself. None of it is proved.
pub(crate) struct RejectedCertificate {
    pub(crate) name: Option<String>,
    pub(crate) serial: String,
    /// Set where rustls's own message would not name the cause.
    pub(crate) reason: Option<&'static str>,
}

tokio::task_local! {
    /// rustls returns only an error, so the certificate is passed on beside it.
    static REJECTED: Cell<Option<RejectedCertificate>>;
}

impl RejectedCertificate {
    /// Runs a handshake. Also returns the client's certificate, if that was rejected.
    pub(crate) async fn during<T>(handshake: impl Future<Output = T>) -> (T, Option<Self>) {
        let observed = async {
            let outcome = handshake.await;
            (outcome, REJECTED.with(Cell::take))
        };
        REJECTED.scope(Cell::new(None), observed).await
    }

    pub(super) fn record(certificate: &CertificateDer, error: &Error) {
        let Ok(summary) = Summary::of(certificate) else {
            return;
        };
        let reason = match error {
            _ if summary.is_version_1 => Some(
                "the certificate is of X.509 version 1; issue it again with an extension, \
                 such as extendedKeyUsage=clientAuth",
            ),
            Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure) => Some(
                "the certificate must have exactly one common name (CN), \
                 or else none and exactly one DNS name",
            ),
            _ => None,
        };
        let rejected = Self {
            name: summary.name,
            serial: summary.serial,
            reason,
        };
        let _ = REJECTED.try_with(|slot| slot.set(Some(rejected)));
    }
}
