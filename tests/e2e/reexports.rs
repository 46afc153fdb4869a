//! `davkeep` promises three types that `davkeep-certs` defines.
//!
//! `cargo semver-checks` does not follow a re-export into another crate. So each public field and
//! method is used here with its type, and a change to one stops this file from compiling.

use std::error::Error;
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, SystemTime};

use davkeep::{Certificates, Issued, Record, Summary};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::TempDir;

type Result = std::result::Result<(), Box<dyn Error + Send + Sync>>;

const LIFETIME: Duration = Duration::from_secs(3600);

#[test]
fn an_issued_certificate_keeps_its_fields_and_methods() -> Result {
    let folder = TempDir::new()?;
    let certificates = Certificates::create(&folder.path().join("state"))?;
    let issued: Issued = certificates.issue("web1", LIFETIME, None)?;

    let pkcs12: Vec<u8> = Issued::pkcs12(&issued)?;
    let summary: Summary = issued.summary;
    let certificate: String = issued.certificate;
    let key: Option<String> = issued.key;
    let authorities: String = issued.authorities;

    assert!(!pkcs12.is_empty());
    assert_eq!(summary.name.as_deref(), Some("web1"));
    assert!(certificate.starts_with("-----BEGIN CERTIFICATE-----"));
    assert!(key.is_some_and(|key| key.contains("PRIVATE KEY")));
    assert!(authorities.starts_with("-----BEGIN CERTIFICATE-----"));
    Ok(())
}

#[test]
fn a_record_keeps_its_fields_and_methods() -> Result {
    let folder = TempDir::new()?;
    let certificates = Certificates::create(&folder.path().join("state"))?;
    let issued = certificates.issue("web1", LIFETIME, None)?;
    let record: Record = certificates.revoke("web1")?.remove(0);

    let is_valid: bool = Record::is_valid(&record);
    let summary: Summary = record.summary;
    let authority: Option<u32> = record.authority;
    let revoked: bool = record.revoked;

    assert_eq!(is_valid, !revoked);
    assert_eq!(summary.serial, issued.summary.serial);
    assert_eq!(authority, Some(1));
    Ok(())
}

#[test]
fn a_summary_keeps_its_fields_and_methods() -> Result {
    let folder = TempDir::new()?;
    let certificates = Certificates::create(&folder.path().join("state"))?;
    let issued = certificates.issue("web1", LIFETIME, None)?;
    let certificate = CertificateDer::from_pem_slice(issued.certificate.as_bytes())?;
    let summary: Summary = Summary::of(&certificate)?;

    let renew_at: SystemTime = Summary::renew_at(&summary);
    let name: Option<String> = summary.name;
    let serial: String = summary.serial;
    let hosts: Vec<String> = summary.hosts;
    let not_before: SystemTime = summary.not_before;
    let not_after: SystemTime = summary.not_after;
    let subject: String = summary.subject;
    let issuer: String = summary.issuer;

    assert_eq!(name.as_deref(), Some("web1"));
    assert_eq!(serial, issued.summary.serial);
    assert_eq!(hosts, issued.summary.hosts);
    assert!(not_before < renew_at && renew_at < not_after);
    assert_ne!(subject, issuer);
    Ok(())
}

#[test]
fn the_three_types_keep_their_traits() {
    fn has_auto_traits<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    fn is_clone_and_debug<T: Clone + Debug>() {}

    has_auto_traits::<Issued>();
    has_auto_traits::<Record>();
    has_auto_traits::<Summary>();
    is_clone_and_debug::<Record>();
    is_clone_and_debug::<Summary>();
}
