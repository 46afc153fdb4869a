//! Which hosts a secret is sealed to.

use std::fs;

use davkeep_seal::HostKey;
use davkeep_testkit::Result;

use super::identities::Site;
use super::sealed::open;

const H1: &str = r#"remotefs_identity.host["h1"]"#;
const FIRST: &str = "the first password";
const SECOND: &str = "the second password";

/// A site with the operator's key, before its first apply.
fn prepare() -> Result<Site> {
    let site = Site::start("sealed-hosts")?;
    let operator = HostKey::generate();
    site.bed.write("operator.key", operator.to_file())?;
    site.bed
        .set_var("operators", format!("[{:?}]", operator.recipient()))
        .set_var("password", FIRST);
    Ok(site)
}

/// Enrols `h1`, and seals the password to it.
fn seal_to_h1(site: &Site) -> Result {
    site.bed.apply([])?;
    site.enroll(H1, "h1")?;
    site.bed.apply([])?;
    assert_eq!(seen_by(site, "h1").as_deref(), Some(FIRST));
    Ok(())
}

/// The password, if the key in this identity folder opens it.
fn seen_by(site: &Site, folder: &str) -> Option<String> {
    let key = fs::read(site.server.path(folder).join("age.key")).ok()?;
    let sealed = fs::read(site.server.path("files/password")).unwrap();
    open(&HostKey::parse(&key).unwrap(), &sealed)
}

fn rotate(site: &Site) -> Result {
    site.bed
        .set_var("rotation", "2")
        .set_var("password", SECOND);
    site.bed.apply([]).map(drop)
}

/// Uses a copy of the identity folder `h1` that has a key of its own.
fn renew_with_another_key(site: &Site) {
    site.shell("cp -a h1 copy");
    let key = HostKey::generate();
    site.server.write("copy/age.key", key.to_file());
    site.davkeep(&["renew", "--identity=copy"]);
}

#[test]
fn a_copy_of_a_hosts_certificate_cannot_name_another_key() -> Result {
    let site = prepare()?;
    site.bed.apply([])?;
    site.enroll(H1, "h1")?;
    renew_with_another_key(&site);

    site.bed.apply([])?;
    assert_eq!(seen_by(&site, "copy"), None);
    assert_eq!(seen_by(&site, "h1").as_deref(), Some(FIRST));
    site.server.assert_logs("another key for sealed files");
    Ok(())
}

#[test]
fn the_first_key_stays_though_a_restored_server_has_taken_another() -> Result {
    let site = prepare()?;
    site.back_up();
    seal_to_h1(&site)?;
    let site = site.restore();
    renew_with_another_key(&site);

    site.bed.step([]).refresh()?;
    rotate(&site)?;
    assert_eq!(seen_by(&site, "copy"), None);
    assert_eq!(seen_by(&site, "h1").as_deref(), Some(SECOND));
    site.bed.plan([])?.assert_warning("names another recipient");
    Ok(())
}

#[test]
fn a_rotation_is_not_sealed_to_a_revoked_host() -> Result {
    let site = prepare()?;
    seal_to_h1(&site)?;
    site.server.run(&["cert", "revoke", "h1"]);
    rotate(&site)?;
    assert_eq!(seen_by(&site, "h1"), None);
    assert!(site.bed.state()?.attribute(H1, "recipient").is_null());
    Ok(())
}

#[test]
fn a_revoked_host_stays_without_the_secret_after_a_restore() -> Result {
    let site = prepare()?;
    seal_to_h1(&site)?;
    site.back_up();
    site.server.run(&["cert", "revoke", "h1"]);
    rotate(&site)?;

    let site = site.restore();
    site.bed
        .apply([])?
        .assert_warning("h1 was revoked, and the server lets it in again");
    assert_eq!(seen_by(&site, "h1"), None);
    Ok(())
}

#[test]
fn a_new_invitation_gives_a_host_a_new_key() -> Result {
    let site = prepare()?;
    seal_to_h1(&site)?;
    site.shell("cp -a h1 stolen");
    site.bed.step([]).arg(format!("-replace={H1}")).apply()?;
    site.enroll(H1, "h1")?;

    rotate(&site)?;
    assert_eq!(seen_by(&site, "stolen"), None);
    assert_eq!(seen_by(&site, "h1").as_deref(), Some(SECOND));
    Ok(())
}

#[test]
fn the_key_of_a_revoked_host_does_not_come_back_with_a_new_enrolment() -> Result {
    let site = prepare()?;
    seal_to_h1(&site)?;
    site.bed.step([]).arg(format!("-replace={H1}")).apply()?;
    site.shell("rm h1/identity.*");
    site.enroll(H1, "h1")?;
    site.davkeep(&["renew", "--identity=h1"]);

    rotate(&site)?;
    assert_eq!(seen_by(&site, "h1"), None);
    site.server.assert_logs("the age.key of a revoked one");
    Ok(())
}
