//! The facts that davkeep reads from a certificate.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustls::pki_types::CertificateDer;
use x509_parser::extensions::GeneralName;
use x509_parser::oid_registry::OID_DOMAIN_COMPONENT;
use x509_parser::x509::{X509Name, X509Version};

use crate::error::PemError;
use crate::serial;

/// How far our certificates are backdated. A machine that keeps local time in its clock is up to
/// 12 hours behind.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(86_400);
/// How the name of each of our CAs starts.
pub(crate) const CA_NAME_PREFIX: &str = "davkeep CA ";

const URI_PREFIX: &str = "urn:davkeep:enrolment:";

/// What a certificate says about itself. None of it has been verified.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The common name, or else the only DNS name. It is `None` if that is absent or ambiguous.
    ///
    /// A subject that starts with a domain component, as Active Directory's do, is named by its
    /// last common name.
    pub name: Option<String>,
    /// The serial number, as lower-case hex.
    pub serial: String,
    /// The DNS names and IP addresses that it is valid for.
    pub hosts: Vec<String>,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
    /// Whether it is of X.509 version 1, which has no extensions.
    pub is_version_1: bool,
    /// When it was issued. For our own certificates that is later than `not_before`.
    pub issued_at: SystemTime,
    /// Its SubjectPublicKeyInfo, as DER.
    pub public_key: Vec<u8>,
    /// Set in the certificate of an enrolled host.
    pub enrolment: Option<EnrolmentTag>,
    /// Its whole name, as hex DER.
    pub subject: String,
    /// The whole name of its CA, as hex DER.
    pub issuer: String,
}

impl Summary {
    /// Reads a certificate.
    pub fn of(certificate: &CertificateDer) -> Result<Self, PemError> {
        let (_, parsed) =
            x509_parser::parse_x509_certificate(certificate).map_err(|_| PemError::Malformed)?;
        let alt_names = match parsed.subject_alternative_name() {
            Ok(Some(extension)) => extension.value.general_names.as_slice(),
            Ok(None) => &[],
            Err(_) => return Err(PemError::Malformed),
        };
        let serial = hex::encode(parsed.raw_serial());
        let not_before: SystemTime = parsed.validity().not_before.to_datetime().into();
        let is_backdated = is_our_ca(parsed.issuer()) && serial::issued_at(&serial).is_some();
        let issued_at = if is_backdated {
            not_before + CLOCK_SKEW
        } else {
            not_before
        };
        Ok(Self {
            name: holder_name(parsed.subject(), alt_names),
            serial,
            hosts: alt_names.iter().filter_map(host).collect(),
            not_before,
            not_after: parsed.validity().not_after.to_datetime().into(),
            is_version_1: parsed.version() == X509Version::V1,
            issued_at,
            enrolment: alt_names.iter().find_map(enrolment),
            public_key: parsed.public_key().raw.to_vec(),
            subject: hex::encode(parsed.subject().as_raw()),
            issuer: hex::encode(parsed.issuer().as_raw()),
        })
    }

    /// The moment when a third of the lifetime is left.
    pub fn renew_at(&self) -> SystemTime {
        let lifetime = self.not_after.duration_since(self.issued_at);
        self.not_after - lifetime.unwrap_or_default() / 3
    }

    /// Whether both certificates have the same key. Two such CA certificates are the same CA.
    pub fn has_key_of(&self, other: &Self) -> bool {
        self.public_key == other.public_key
    }
}

/// What a host's certificate says about its enrolment, as a URI among its alternative names. With
/// it, a server that was restored from a backup can make the enrolment's record again.
#[derive(Clone, Debug, PartialEq)]
pub struct EnrolmentTag {
    pub id: String,
    /// The realm and the name of the client that made the invitation.
    pub creator_realm: String,
    pub creator_name: String,
}

impl EnrolmentTag {
    pub(crate) fn to_uri(&self) -> String {
        let parts = [&self.id, &self.creator_realm, &self.creator_name];
        let parts = parts.map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string());
        format!("{URI_PREFIX}{}", parts.join(":"))
    }

    fn from_uri(uri: &str) -> Option<Self> {
        let mut parts = uri.strip_prefix(URI_PREFIX)?.split(':');
        let mut next = || Some(percent_decode_str(parts.next()?).decode_utf8().ok()?.into());
        Some(Self {
            id: next()?,
            creator_realm: next()?,
            creator_name: next()?,
        })
    }
}

/// See [`Summary::name`].
fn holder_name(subject: &X509Name, alt_names: &[GeneralName]) -> Option<String> {
    let common_names: Vec<_> = subject.iter_common_name().collect();
    let dns_names: Vec<_> = alt_names
        .iter()
        .filter(|name| matches!(name, GeneralName::DNSName(_)))
        .collect();
    let starts_with_domain = subject
        .iter_attributes()
        .next()
        .is_some_and(|first| *first.attr_type() == OID_DOMAIN_COMPONENT);
    match (&common_names[..], &dns_names[..]) {
        ([only], _) => only.as_str().ok().map(str::to_owned),
        ([.., last], _) if starts_with_domain => last.as_str().ok().map(str::to_owned),
        ([], [only]) => host(only),
        _ => None,
    }
}

fn is_our_ca(issuer: &X509Name) -> bool {
    issuer
        .iter_common_name()
        .any(|name| name.as_slice().starts_with(CA_NAME_PREFIX.as_bytes()))
}

fn host(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(octets) => Some(ip_address(octets)?.to_string()),
        _ => None,
    }
}

fn enrolment(name: &GeneralName) -> Option<EnrolmentTag> {
    match name {
        GeneralName::URI(uri) => EnrolmentTag::from_uri(uri),
        _ => None,
    }
}

fn ip_address(octets: &[u8]) -> Option<IpAddr> {
    if let Ok(v4) = <[u8; 4]>::try_from(octets) {
        return Some(v4.into());
    }
    let v6 = <[u8; 16]>::try_from(octets).ok()?;
    Some(v6.into())
}
