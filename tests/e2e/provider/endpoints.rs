//! Endpoints that change, are unknown, or belong to one resource.

use std::fs;

use davkeep::{Connection, Server};
use davkeep_testkit::{Result, every_cli};
use davkeep_tests::{Fails, bed, builder};
use serde_json::{Value, json};

use super::IT;

every_cli!(
    the_endpoint_and_the_local_file_may_be_unknown_at_plan,
    a_change_of_the_providers_endpoint_leaves_the_old_file,
    a_resource_reaches_its_own_endpoint_with_named_credentials,
    a_resource_inherits_the_certificate_but_not_the_password,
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
