//! Importing a `remotefs_identity`, and a second enrolment of its name.

use std::fs;

use davkeep_testkit::{Result, every_cli};
use davkeep_tests::{Fails, binary};

use super::identities::{DB, IT, Site};

every_cli!(
    an_imported_host_can_be_regrouped_and_revoked,
    an_import_block_keeps_the_host_despite_keepers_and_values_that_are_unknown
);

/// Enrols the host `h1` in `db`, into the folder `folder`, and then loses the state. Returns the ID.
fn enroll_and_forget(site: &Site, folder: &str) -> Result<String> {
    site.bed.apply([("groups", DB)])?;
    site.enroll(IT, folder)?;
    let id = site.text(IT, "id")?;
    fs::remove_file(site.bed.path("terraform.tfstate"))?;
    Ok(id)
}

fn an_imported_host_can_be_regrouped_and_revoked() -> Result {
    let site = Site::start("identity")?.into_issuer();
    let id = enroll_and_forget(&site, "h1")?;

    site.bed.step([]).import(IT, "h1")?;
    site.bed.apply([("groups", DB)])?.assert_no_warnings();
    site.bed
        .state()?
        .assert_attribute(IT, "id", id)
        .assert_attribute(IT, "invitation", "")
        .assert_attribute(IT, "enrolled", true);
    assert_eq!(site.access("h1"), Some(200));

    site.bed.apply([("groups", "[]")])?;
    assert_eq!(site.access("h1"), Some(403));
    site.bed.destroy([])?;
    assert_eq!(site.access("h1"), None);
    Ok(())
}

fn an_import_block_keeps_the_host_despite_keepers_and_values_that_are_unknown() -> Result {
    let site = Site::start("identity-late")?;
    let bed = &site.bed;
    bed.set_env("DAVKEEP", binary("davkeep"))
        .set_env("HOSTS", site.server.path(""));
    site.server.enroll("h1", &["--group", "db"]);

    bed.write(
        "import.tf",
        format!("import {{\nto = {IT}\nid = \"h1\"\n}}"),
    )?;
    bed.apply([])?.assert_updates(IT).assert_no_warnings();
    assert_eq!(site.access("h1"), Some(200));

    bed.apply([("round", "2")])?
        .assert_replaces(IT)
        .assert_no_warnings();
    assert_eq!(site.access("h1"), None);
    Ok(())
}

#[test]
fn an_import_into_the_wrong_resource_revokes_nobody() -> Result {
    let site = Site::start("identity")?;
    site.server.enroll("h2", &["--group", "db"]);
    site.bed.step([]).import(IT, "h2")?;
    site.bed
        .step([])
        .apply_fails("h2 was imported, but the configuration names the host h1")?;
    assert_eq!(site.access("h2"), Some(200));
    Ok(())
}

#[test]
fn an_identity_with_its_own_endpoint_is_imported_by_url() -> Result {
    let site = Site::start("identity")?;
    site.server.enroll("h1", &["--group", "db"]);
    let url = &site.server.connection.url;
    site.bed
        .set_env("REMOTEFS_BASE_URL", site.bed.server().url())
        .set_var("base_url", format!("{url}/team"));

    site.bed.step([]).import(IT, &format!("{url}/h1"))?;
    site.bed.apply([])?.assert_updates(IT);
    assert_eq!(site.access("h1"), Some(403));
    Ok(())
}

#[test]
fn an_import_passes_over_spare_invitations_and_revoked_hosts() -> Result {
    let site = Site::start("identity")?;
    site.server.enroll("h1", &[]);
    site.server.run(&["cert", "revoke", "h1"]);
    let id = enroll_and_forget(&site, "h1")?;
    site.server.invite("h1", &[]);

    site.bed.step([]).import(IT, "h1")?;
    assert_eq!(site.text(IT, "id")?, id);
    Ok(())
}

#[test]
fn of_two_hosts_with_one_name_the_user_must_choose() -> Result {
    let site = Site::start("identity")?;
    let old = enroll_and_forget(&site, "old")?;
    let new = enroll_and_forget(&site, "new")?;
    let refused =
        site.bed
            .step([])
            .import_fails(IT, "h1", "several enrolments have the name h1")?;
    refused.assert_error(&old).assert_error(&new);

    site.bed.step([]).import(IT, &new)?;
    site.bed.set_var("groups", DB);
    let advice = format!("davkeep cert revoke --serial {old}");
    site.bed.apply([])?.assert_warning(&advice);
    site.server.run(&["cert", "revoke", "--serial", &old]);
    site.bed.plan([])?.assert_no_warnings();
    assert_eq!([site.access("old"), site.access("new")], [None, Some(200)]);
    Ok(())
}

#[test]
fn a_host_that_a_restore_forgot_is_imported_after_its_next_request() -> Result {
    let site = Site::start("identity")?.into_issuer();
    site.server.back_up();
    enroll_and_forget(&site, "h1")?;
    let site = site.restore();
    site.bed
        .step([])
        .import_fails(IT, "h1", "restored from a backup")?;

    site.server.host("h1").renew(&[]);
    site.bed.step([]).import(IT, "h1")?;
    site.bed.apply([("groups", DB)])?;
    assert_eq!(site.access("h1"), Some(200));
    assert!(site.text(IT, "recipient")?.starts_with("age1"));
    Ok(())
}

#[test]
fn a_second_identity_for_an_enrolled_name_warns_at_each_plan() -> Result {
    let site = Site::start("identity")?.into_issuer();
    let id = enroll_and_forget(&site, "h1")?;
    let advice = format!("import it with the id {id}");
    site.bed.plan([])?.assert_warning(&advice);
    site.bed.apply([])?;
    site.bed.plan([])?.assert_warning("h1 is already enrolled");
    Ok(())
}
