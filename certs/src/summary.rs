use std::net::IpAddr;
use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use x509_parser::extensions::GeneralName;
use x509_parser::oid_registry::OID_DOMAIN_COMPONENT;

use crate::pem::PemError;
use crate::{authority, serial};

/// What a certificate says about itself. Reading it proves nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The common name, or else the only DNS name. `None` where that is absent or ambiguous.
    ///
    /// A subject that starts with a domain component, as Active Directory's do, is named by its last common name.
    pub name: Option<String>,
    /// Lower-case hex.
    pub serial: String,
    /// The DNS names and IP addresses that it is good for.
    pub hosts: Vec<String>,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
    /// It is of X.509 version 1, which has no extensions.
    pub is_version_1: bool,
    /// When its life began. Ours are dated back from that.
    pub(crate) issued: SystemTime,
    pub(crate) public_key: Vec<u8>,
    /// Its whole name, and that of its CA, as hex DER.
    pub subject: String,
    pub issuer: String,
}

impl Summary {
    /// Reads a certificate.
    pub fn of(certificate: &CertificateDer) -> Result<Self, PemError> {
        let (_, parsed) =
            x509_parser::parse_x509_certificate(certificate).map_err(|_| PemError::Malformed)?;
        let alternatives = parsed
            .subject_alternative_name()
            .map_err(|_| PemError::Malformed)?;
        let alternatives = alternatives.map_or(&[][..], |names| &names.value.general_names);
        let hosts: Vec<String> = alternatives.iter().filter_map(host).collect();

        let common: Vec<_> = parsed.subject().iter_common_name().collect();
        let dns: Vec<_> = alternatives
            .iter()
            .filter(|name| matches!(name, GeneralName::DNSName(_)))
            .collect();
        let is_directory_path = parsed
            .subject()
            .iter_attributes()
            .next()
            .is_some_and(|it| *it.attr_type() == OID_DOMAIN_COMPONENT);
        let name = match (&common[..], &dns[..]) {
            ([common], _) => common.as_str().ok().map(str::to_owned),
            ([.., last], _) if is_directory_path => last.as_str().ok().map(str::to_owned),
            ([], [dns]) => host(dns),
            _ => None,
        };
        let serial = hex::encode(parsed.raw_serial());
        let not_before: SystemTime = parsed.validity().not_before.to_datetime().into();
        let is_ours = parsed
            .issuer()
            .iter_common_name()
            .any(|it| it.as_slice().starts_with(authority::NAME.as_bytes()));
        let is_dated_back = is_ours && serial::issued(&serial).is_some();
        Ok(Self {
            name,
            serial,
            hosts,
            not_before,
            is_version_1: parsed.version() == x509_parser::x509::X509Version::V1,
            issued: if is_dated_back {
                not_before + authority::CLOCK_SKEW
            } else {
                not_before
            },
            not_after: parsed.validity().not_after.to_datetime().into(),
            public_key: parsed.public_key().raw.to_vec(),
            subject: hex::encode(parsed.subject().as_raw()),
            issuer: hex::encode(parsed.issuer().as_raw()),
        })
    }

    /// When a third of the lifetime is left.
    pub fn renew_at(&self) -> SystemTime {
        self.not_after
            - self
                .not_after
                .duration_since(self.issued)
                .unwrap_or_default()
                / 3
    }

    /// Whether both are for one key. Two such certificates of a CA stand for the same CA.
    pub fn has_key_of(&self, other: &Self) -> bool {
        self.public_key == other.public_key
    }
}

fn host(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(octets) => <[u8; 4]>::try_from(*octets)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(*octets).map(IpAddr::from))
            .ok()
            .map(|address| address.to_string()),
        _ => None,
    }
}
