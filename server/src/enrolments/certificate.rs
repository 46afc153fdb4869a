use std::time::SystemTime;

use davkeep_certs::pem::{self, PemError};
use davkeep_certs::{Error, Summary};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

/// A host's certificate. It is stored as PEM.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct HostCertificate {
    pub(super) der: CertificateDer<'static>,
    pub(crate) summary: Summary,
}

impl HostCertificate {
    pub(super) fn new(der: CertificateDer<'static>) -> Result<Self, Error> {
        let summary = Summary::of(&der).map_err(|cause| Error::Signing(cause.to_string()))?;
        Ok(Self { der, summary })
    }

    pub(super) fn has_expired(&self) -> bool {
        self.summary.not_after < SystemTime::now()
    }
}

impl TryFrom<String> for HostCertificate {
    type Error = PemError;

    fn try_from(text: String) -> Result<Self, PemError> {
        let der = pem::certificates(text.as_bytes())?.remove(0);
        let summary = Summary::of(&der)?;
        Ok(Self { der, summary })
    }
}

impl From<HostCertificate> for String {
    fn from(certificate: HostCertificate) -> Self {
        pem::encode(&certificate.der)
    }
}
