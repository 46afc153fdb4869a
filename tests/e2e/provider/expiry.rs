//! The provider's own certificates, as they near their end.

use std::time::{Duration, SystemTime};

use davkeep_testkit::{Bed, Result};
use davkeep_tests::bed;
use serde_json::json;

const MINUTE: Duration = Duration::from_secs(60);

/// Writes `client.crt`, with a life of 100 minutes.
fn write_certificate(bed: &Bed, minutes_left: u32) -> Result {
    let end = SystemTime::now() + MINUTE * minutes_left;
    let mut params = rcgen::CertificateParams::default();
    params.not_before = (end - MINUTE * 100).into();
    params.not_after = end.into();
    let key = rcgen::KeyPair::generate().unwrap();
    bed.write("client.crt", params.self_signed(&key).unwrap().pem())
}

#[test]
fn the_providers_certificate_warns_in_the_last_tenth_of_its_life() -> Result {
    let bed = bed("directory")?;
    bed.set_env("REMOTEFS_CERTIFICATE_PATH", "client.crt");
    write_certificate(&bed, 15)?;
    bed.plan([])?.assert_no_warnings();
    write_certificate(&bed, 9)?;
    bed.plan([])?
        .assert_warning("the client certificate of the provider expires at")
        .assert_warning("client.crt");
    Ok(())
}

#[test]
fn a_certificate_in_credentials_warns_by_its_entry() -> Result {
    let bed = bed("file")?;
    write_certificate(&bed, 2)?;
    let credentials = json!({ "backup": { "certificate_path": "client.crt" } }).to_string();
    bed.plan([("content", "x"), ("credentials", &credentials)])?
        .assert_warning("the client certificate of the credentials \"backup\" expires at");
    Ok(())
}
