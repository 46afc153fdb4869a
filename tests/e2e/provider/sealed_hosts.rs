//! Which hosts a secret is sealed to.

use std::fs;

use davkeep_seal::HostKey;
use davkeep_testkit::Result;
use davkeep_tests::Fails;

use super::identities::Site;
use super::sealed::open;

const H1: &str = r#"remotefs_identity.host["h1"]"#;
const FILE: &str = "remotefs_file.password";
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
    site.server.shell("cp -a h1 copy");
    let key = HostKey::generate();
    site.server.write("copy/age.key", key.to_file());
    site.server.host("copy").renew(&[]);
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
    site.server.back_up();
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
    site.server.back_up();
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
    site.server.shell("cp -a h1 stolen");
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
    site.server.shell("rm h1/identity.*");
    site.enroll(H1, "h1")?;
    site.server.host("h1").renew(&[]);

    rotate(&site)?;
    assert_eq!(seen_by(&site, "h1"), None);
    site.server.assert_logs("the age.key of a revoked one");
    Ok(())
}

/// Loses the state, and imports the file alone.
fn import_only_the_file(site: &Site) -> Result {
    fs::remove_file(site.bed.path("terraform.tfstate"))?;
    site.bed.step([]).import(FILE, "/password").map(drop)
}

fn assert_h1_is_not_locked_out(site: &Site, cause: &str) -> Result {
    let applied = site
        .bed
        .step([])
        .apply_fails("may lock an enrolled host out")?;
    applied.assert_error(cause);
    assert_eq!(seen_by(site, "h1").as_deref(), Some(FIRST));
    Ok(())
}

#[test]
fn an_imported_file_is_not_sealed_again_until_its_host_is_imported_too() -> Result {
    let site = prepare()?;
    seal_to_h1(&site)?;
    import_only_the_file(&site)?;
    site.bed.plan([])?.assert_warning("The apply will fail");
    assert_h1_is_not_locked_out(&site, "recipients lacks the key of h1")?;

    site.bed.run(["state", "rm", H1])?;
    site.bed.step([]).import(H1, "h1")?;
    site.bed.apply([])?.assert_no_warnings();
    assert_eq!(seen_by(&site, "h1").as_deref(), Some(FIRST));
    Ok(())
}

#[test]
fn an_imported_tracked_file_is_not_written_without_its_host() -> Result {
    let site = prepare()?;
    site.bed.set_var("rotation", "none");
    seal_to_h1(&site)?;
    import_only_the_file(&site)?;
    site.bed.set_var("hosts", "{}");
    assert_h1_is_not_locked_out(&site, "recipients lacks the key of h1")
}

#[test]
fn a_new_key_in_the_hosts_place_does_not_hide_that_it_is_left_out() -> Result {
    let site = prepare()?;
    seal_to_h1(&site)?;
    import_only_the_file(&site)?;
    let operator = HostKey::parse(&fs::read(site.bed.path("operator.key"))?).unwrap();
    let keys = [operator, HostKey::generate()].map(|key| key.recipient());
    site.bed.set_var("operators", format!("{keys:?}"));
    assert_h1_is_not_locked_out(&site, "recipients lacks the key of h1")
}

#[test]
fn an_imported_file_keeps_a_host_that_a_restore_forgot() -> Result {
    let site = prepare()?;
    site.server.back_up();
    seal_to_h1(&site)?;
    let site = site.restore();
    import_only_the_file(&site)?;
    assert_h1_is_not_locked_out(&site, "recipients has a null member")
}

#[test]
fn an_imported_file_is_sealed_again_without_a_revoked_host() -> Result {
    let site = prepare()?;
    seal_to_h1(&site)?;
    site.server.run(&["cert", "revoke", "h1"]);
    import_only_the_file(&site)?;
    site.bed.apply([])?;
    assert_eq!(seen_by(&site, "h1"), None);
    Ok(())
}

#[test]
fn a_replacement_drops_a_host_from_an_imported_file() -> Result {
    let site = prepare()?;
    seal_to_h1(&site)?;
    import_only_the_file(&site)?;
    site.bed.set_var("hosts", "{}").set_var("password", SECOND);
    site.bed.step([]).arg(format!("-replace={FILE}")).apply()?;
    assert_eq!(seen_by(&site, "h1"), None);
    Ok(())
}

#[test]
fn a_saved_plan_seals_nothing_to_a_host_that_was_revoked_since() -> Result {
    let site = prepare()?;
    seal_to_h1(&site)?;
    site.bed
        .set_var("rotation", "2")
        .set_var("password", SECOND);
    let plan = site.bed.plan([])?;
    site.server.run(&["cert", "revoke", "h1"]);

    site.bed
        .step([])
        .apply_saved_fails(&plan, "that host is revoked")?;
    assert_eq!(seen_by(&site, "h1").as_deref(), Some(FIRST));
    Ok(())
}

#[test]
fn an_old_state_does_not_lock_a_newer_host_out() -> Result {
    let site = prepare()?;
    seal_to_h1(&site)?;
    let old = fs::read(site.bed.path("terraform.tfstate"))?;
    site.bed.step([]).arg(format!("-replace={H1}")).apply()?;
    site.enroll(H1, "new")?;
    site.bed.apply([])?;

    site.bed.write("terraform.tfstate", old)?;
    site.bed
        .step([])
        .apply_fails("may lock an enrolled host out")?;
    assert_eq!(seen_by(&site, "new").as_deref(), Some(FIRST));
    Ok(())
}
