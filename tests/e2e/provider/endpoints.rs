//! Endpoints that are unknown, belong to one resource, or change, also after a plan was saved.

use std::fs;

use davkeep::{Connection, Server};
use davkeep_testkit::{Bed, Plan, Result, every_cli};
use davkeep_tests::{Fails, bed, builder};
use serde_json::{Value, json};

use super::IT;

every_cli!(
    the_endpoint_and_the_local_file_may_be_unknown_at_plan,
    a_change_of_the_providers_endpoint_leaves_the_old_file,
    a_resource_reaches_its_own_endpoint_with_named_credentials,
    a_resource_inherits_the_certificate_but_not_the_password,
    a_create_on_another_endpoint_than_planned_names_both
);

pub(super) fn credentials(connection: &Connection) -> Value {
    let key = fs::read_to_string(&connection.client_key).unwrap();
    json!({
        "ca_file_path": connection.ca,
        "certificate_path": connection.client_cert,
        "private_key": key,
    })
}

fn the_endpoint_and_the_local_file_may_be_unknown_at_plan() -> Result {
    let bed = bed("late")?;
    bed.set_env("REMOTEFS_BASE_URL", "")
        .set_var("base_url", bed.server().url());
    let plan = bed.plan([])?;
    plan.assert_unknown(IT, "url");
    bed.step([]).apply_saved(&plan)?;
    assert_eq!(
        [
            bed.server().read_text("/file")?,
            bed.server().read_text("/copy")?
        ],
        ["made in round 1"; 2]
    );

    fs::remove_file(bed.path("made.txt"))?;
    bed.apply([("round", "2")])?
        .assert_updates(IT)
        .assert_replaces("remotefs_file.own");
    assert_eq!(
        [
            bed.server().read_text("/file")?,
            bed.server().read_text("/copy")?
        ],
        ["made in round 2"; 2]
    );
    assert!(bed.server().exists("/other/own"));
    Ok(())
}

fn a_change_of_the_providers_endpoint_leaves_the_old_file() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "ours").apply([])?;
    bed.set_env("REMOTEFS_BASE_URL", format!("{}/new", bed.server().url()))
        .apply([])?
        .assert_creates(IT);
    assert!(bed.server().exists("/file") && bed.server().exists("/new/file"));

    bed.set_env("REMOTEFS_BASE_URL", bed.server().url());
    bed.step([])
        .arg("-refresh=false")
        .destroy()?
        .assert_warning("another endpoint");
    assert!(bed.server().exists("/file"));
    Ok(())
}

fn a_resource_reaches_its_own_endpoint_with_named_credentials() -> Result {
    let bed = bed("file")?;
    let other = Server::builder().start()?;
    let entry = credentials(other.connection());
    bed.set_var("content", "ours").set_var(
        "credentials",
        json!({ "one": entry, "two": entry }).to_string(),
    );
    let own = |base: &str, name: &str| {
        json!({ "base_url": format!("{}{base}", other.url()), "credentials": name }).to_string()
    };

    bed.apply([("webdav", &*own("/a", "one"))])?;
    let revision = bed.state()?.attribute(IT, "revision").clone();
    bed.plan([("webdav", &*own("//a/", "one"))])?.assert_empty();
    bed.apply([("webdav", &*own("/a/", "two"))])?
        .assert_updates(IT);
    bed.state()?.assert_attribute(IT, "revision", revision);

    bed.apply([("webdav", &*own("/b", "two"))])?
        .assert_replaces(IT);
    assert!(!other.root().join("a/file").exists() && other.root().join("b/file").exists());
    bed.step([("credentials", "{}")])
        .destroy_fails("no credentials named \"two\"")?;
    bed.destroy([])?;
    assert!(!other.root().join("b/file").exists());
    bed.assert_nowhere_stored(
        entry["private_key"]
            .as_str()
            .unwrap()
            .lines()
            .nth(2)
            .unwrap(),
    );
    Ok(())
}

fn a_resource_inherits_the_certificate_but_not_the_password() -> Result {
    let bed = builder("file").intercept().start()?;
    bed.set_var("content", "ours")
        .set_env("REMOTEFS_USERNAME", "me")
        .set_env("REMOTEFS_PASSWORD", "open sesame");
    let own = json!({ "base_url": format!("{}/own", bed.server().url()) }).to_string();
    let applied = bed.apply([("webdav", &*own)])?;
    assert!(
        bed.server().exists("/own/file")
            && applied
                .requests()
                .iter()
                .all(|request| request.header("authorization").is_none())
    );

    let applied = bed.apply([])?;
    let upload = applied
        .requests()
        .iter()
        .find(|request| request.method == "PUT")
        .unwrap();
    assert_eq!(
        upload.header("authorization"),
        Some("Basic bWU6b3BlbiBzZXNhbWU=")
    );
    bed.assert_nowhere_stored("open sesame");
    Ok(())
}

fn assert_refused_elsewhere(bed: &Bed, plan: &Plan, path: &str) -> Result {
    let url = bed.server().url();
    let outcome = bed
        .step([])
        .env("REMOTEFS_BASE_URL", format!("{url}/other"))
        .apply_saved_fails(plan, &format!(
        "endpoint has changed since the plan The plan is for {url}{path}, and this apply would \
         use {url}/other{path}."
    ))?;
    assert!(!outcome.stdout.contains("bug in the provider"), "{outcome}");
    assert!(!bed.server().exists("/other"));
    Ok(())
}

fn a_create_on_another_endpoint_than_planned_names_both() -> Result {
    let bed = bed("file")?;
    let plan = bed.set_var("content", "x").plan([])?;
    assert_refused_elsewhere(&bed, &plan, "/file")
}

#[test]
fn a_directory_on_another_endpoint_than_planned_names_both() -> Result {
    let bed = bed("directory")?;
    assert_refused_elsewhere(&bed, &bed.plan([])?, "/a/b")
}

#[test]
fn a_tree_on_another_endpoint_than_planned_names_both() -> Result {
    let bed = bed("tree")?;
    std::fs::create_dir(bed.path("source"))?;
    bed.write("source/page", "text")?;
    assert_refused_elsewhere(&bed, &bed.plan([])?, "/site")
}

#[test]
fn an_update_on_another_endpoint_than_planned_names_both() -> Result {
    let bed = bed("file")?;
    bed.apply([("content", "old")])?;
    let plan = bed.set_var("content", "new").plan([])?;
    assert_refused_elsewhere(&bed, &plan, "/file")
}

#[test]
fn a_replacement_on_another_endpoint_than_planned_keeps_the_old_file_in_state() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "x").apply([("round", "1")])?;
    let plan = bed.set_var("round", "2").plan([])?;
    assert_refused_elsewhere(&bed, &plan, "/file")?;
    bed.plan([])?.assert_replaces(IT);
    Ok(())
}

#[test]
fn a_destroy_on_another_endpoint_than_planned_keeps_the_file_in_state() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "x").apply([])?;
    let plan = bed.step([]).arg("-destroy").plan()?;
    assert_refused_elsewhere(&bed, &plan, "/file")?;
    bed.plan([])?.assert_empty();
    Ok(())
}

#[test]
fn one_path_on_two_endpoints_is_applied_as_planned() -> Result {
    let bed = super::blocks::bed_with(
        r#"variable "url" {}
        resource "terraform_data" "late" { input = "${var.url}/late" }
        resource "remotefs_directory" "known" { path = "/it" }
        resource "remotefs_directory" "late" {
          path   = "/it"
          webdav = { base_url = terraform_data.late.output }
        }"#,
    )?;
    let plan = bed.set_var("url", bed.server().url()).plan([])?;
    bed.step([]).apply_saved(&plan)?;
    assert!(bed.server().exists("/it") && bed.server().exists("/late/it"));
    Ok(())
}
