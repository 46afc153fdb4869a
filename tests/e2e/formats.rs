//! What a release has stored opens in every later one: the server's state, and Terraform's. The
//! files in `tests/fixtures` never change.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davkeep_testkit::{Bed, Result, every_cli};
use davkeep_tests::{Davkeep, Fails, assert_contains, bed, builder, point_at, repository, run};
use serde_json::Value;

every_cli!(
    a_terraform_state_of_format_1_plans_nothing,
    a_state_of_release_0_1_plans_nothing
);

fn bed_on_fixture_state() -> Result<Bed> {
    let bed = builder("migration").intercept().start()?;
    fs::copy(
        repository().join("tests/fixtures/format-1/state.json"),
        bed.path("terraform.tfstate"),
    )?;
    ["plain", "salted", "kept"]
        .iter()
        .try_for_each(|name| bed.server().write(&format!("/conf/{name}.txt"), "hello\n"))?;
    Ok(bed)
}

fn a_terraform_state_of_format_1_plans_nothing() -> Result {
    let bed = bed_on_fixture_state()?;
    bed.apply([])?
        .assert_empty()
        .assert_no_warnings()
        .assert_sent_no("PUT");
    bed.server().write("/conf/kept.txt", "edited")?;
    bed.plan([("content", "new")])?
        .assert_updates("remotefs_file.plain")
        .assert_updates("remotefs_file.salted")
        .assert_warning("kept.txt");
    Ok(())
}

#[test]
fn newer_private_state_is_refused_by_name_and_left_untouched() -> Result {
    let bed = bed_on_fixture_state()?;
    let ours = STANDARD.encode(&bed.state()?.resources["remotefs_file.plain"].private);
    let newer = br#"{"format": 3, "digest": {"of": "another shape"}}"#;
    bed.write(
        "terraform.tfstate",
        fs::read_to_string(bed.path("terraform.tfstate"))?.replace(&ours, &STANDARD.encode(newer)),
    )?;

    bed.step([])
        .apply_fails("has format 3, and this version knows only format 2")?
        .assert_sent_no("PUT");
    assert_eq!(bed.state()?.resources["remotefs_file.plain"].private, newer);
    Ok(())
}

#[test]
fn newer_private_state_of_an_identity_is_refused_by_name_and_left_untouched() -> Result {
    let (bed, server) = (bed("identity")?, Davkeep::for_hosts(""));
    point_at(&bed, &server);
    bed.step([]).without_empty_plan_check().apply()?;
    let ours = STANDARD.encode(&bed.state()?.resources["remotefs_identity.it"].private);
    let newer = br#"{"format": 2, "server": ["another shape"]}"#;
    let state = fs::read_to_string(bed.path("terraform.tfstate"))?;
    bed.write(
        "terraform.tfstate",
        state.replace(&ours, &STANDARD.encode(newer)),
    )?;

    bed.step([]).apply_fails("has format 2")?;
    assert_eq!(
        bed.state()?.resources["remotefs_identity.it"].private,
        newer
    );
    Ok(())
}

/// No key is committed, so the server makes a new CA, and the frozen certificates count as retired.
#[test]
fn a_state_folder_and_a_root_of_format_1_open_whole() {
    let folder = Davkeep::folder();
    run(Command::new("cp")
        .arg("-R")
        .arg(repository().join("tests/fixtures/format-1/server/."))
        .arg(folder.path()));
    let flags = ["--config", "davkeep.toml", "--boot-listen", "127.0.0.1:0"];
    let mut server = Davkeep::start_in(folder, &flags);
    let admin = server.admin();
    let listed = server.run(&["cert", "list"]);
    assert!(
        listed
            .lines()
            .any(|line| line.starts_with("gone ") && line.ends_with("revoked"))
            && listed.contains("web1 "),
        "{listed}"
    );
    assert_contains(
        admin
            .send("PROPFIND", "/docs/note", &[("depth", "0")], "")
            .body,
        ">blue</",
    );
    admin.put("/docs/note", "x").is(423);
    assert!(!server.path("state/locks.json").exists());
    server = server.restart(rustix::process::Signal::KILL, &flags);
    let admin = server.admin();
    admin.put("/docs/note", "x").is(423);
    assert_eq!(
        admin
            .get("/.davkeep/links")
            .text()
            .matches("/docs/note")
            .count(),
        2
    );

    let machine = server.stranger();
    assert_eq!(
        machine
            .get(fs::read_to_string(server.path("link-path")).unwrap().trim())
            .is(200)
            .text(),
        "frozen\n"
    );

    server.daemon.stop(rustix::process::Signal::TERM);
    server.write("state/locks.json", r#"{"format": 2}"#);
    assert_contains(
        Davkeep::startup_error(server.folder.path(), &[]),
        "locks.json has format \"2\"",
    );
    assert_eq!(
        fs::read(server.path("state/locks.json")).unwrap(),
        br#"{"format": 2}"#
    );
}

#[test]
fn a_file_for_each_lock_and_a_revoked_name_open_whole() {
    let folder = Davkeep::folder();
    run(Command::new("cp")
        .arg("-R")
        .arg(repository().join("tests/fixtures/locks-and-names/."))
        .arg(folder.path()));
    let server = Davkeep::start_in(folder, &[]);
    server.admin().put("/note", "x").is(423);
    let listed = server.run(&["cert", "list"]);
    let states: Vec<&str> = listed
        .lines()
        .filter(|line| line.starts_with("web1 "))
        .filter_map(|line| line.rsplit(' ').next())
        .collect();
    assert_eq!(states, ["revoked", "retired"]);
}

#[test]
fn a_backup_of_a_running_server_is_restored_elsewhere() {
    let server = Davkeep::configured(&crate::server::allow("cert:*", "/{name}", "write"), &[]);
    let host = server.issue("web1", &[]);
    host.put("/web1", "kept").is(201);
    let elsewhere = Davkeep::folder();
    run(Command::new("sh")
        .args(["-ec", "tar -c files state davkeep.toml | tar -xC \"$0\""])
        .arg(elsewhere.path())
        .current_dir(server.path("")));
    drop(server);

    let restored = Davkeep::start_in(elsewhere, &["--config", "davkeep.toml"]);
    assert_eq!(
        host.at(&restored.connection.url).get("/web1").text(),
        "kept"
    );
}

/// The frozen certificates are of a CA that is gone, so they count as retired.
#[test]
fn enrolments_of_format_1_open_whole() {
    let folder = Davkeep::folder();
    let frozen = repository().join("tests/fixtures/enrolments/state");
    run(Command::new("cp").arg("-R").arg(frozen).arg(folder.path()));
    fs::create_dir(folder.path().join("files")).unwrap();
    let server = Davkeep::start_in(folder, &[]);

    let reply = server.admin().get("/.davkeep/identities").is(200);
    let identities: Vec<serde_json::Value> = serde_json::from_slice(&reply.body).unwrap();
    let [enrolled, revoked] = &identities[..] else {
        panic!("{identities:?}");
    };
    assert_eq!(enrolled["name"], "h1");
    assert_eq!(enrolled["groups"], serde_json::json!(["db"]));
    assert_eq!(enrolled["creator"], "cert:admin");
    assert_eq!(enrolled["enrolled"], true);
    assert_eq!(revoked["ended"], "it is revoked");
    // The certificate in use, and its pending successor.
    assert_eq!(server.run(&["cert", "list"]).matches("h1 ").count(), 2);
}

/// Gives the bed the frozen state `name`, and copies its files into `root`. In the state, each
/// frozen text of `moves` gives way to the one of this run.
pub(crate) fn thaw(bed: &Bed, name: &str, root: &Path, moves: &[(&str, &str)]) -> Result {
    let frozen = repository().join("tests/fixtures/release-0.1").join(name);
    run(Command::new("cp").arg("-R").arg(frozen.join(".")).arg(root));

    let moved = |text: String| {
        let replace = |text: String, (old, new): &(&str, &str)| text.replace(old, new);
        moves.iter().fold(text, replace)
    };
    let text = moved(fs::read_to_string(frozen.with_extension("json"))?);
    let mut state: Value = serde_json::from_str(&text)?;
    for resource in state["resources"].as_array_mut().unwrap() {
        if let Some(private) = resource["instances"][0].get_mut("private") {
            let bytes = STANDARD.decode(private.as_str().unwrap()).unwrap();
            let text = moved(String::from_utf8(bytes).unwrap());
            *private = STANDARD.encode(text).into();
        }
    }
    bed.write("terraform.tfstate", state.to_string())
}

fn bed_on_frozen_state() -> Result<Bed> {
    let bed = builder("upgrade").intercept().start()?;
    let server = bed.server();
    let moves = [("https://127.0.0.1:42145", server.url())];
    thaw(&bed, "webdav", &server.path(""), &moves)?;
    // Git keeps no empty folder.
    fs::create_dir_all(server.path("/own/directory"))?;
    bed.set_var("url", server.url());
    Ok(bed)
}

fn a_state_of_release_0_1_plans_nothing() -> Result {
    let bed = bed_on_frozen_state()?;
    bed.step([]).arg("-refresh=false").plan()?.assert_empty();
    let applied = bed.apply([])?;
    applied.assert_empty().assert_sent_no("PUT");

    // This server never made the frozen identity and link.
    let strangers = ["remotefs_identity.own", "remotefs_boot_link.own"];
    for warning in &applied.diagnostics {
        let address = warning.address.as_deref().unwrap_or_default();
        assert!(strangers.contains(&address), "{applied}");
    }
    Ok(())
}

#[test]
fn a_state_of_release_0_1_still_notices_changes() -> Result {
    let bed = bed_on_frozen_state()?;
    bed.server().write("/conf/local", "edited")?;
    bed.server().write("/conf/pinned", "edited")?;
    bed.server().remove("/site/index.html")?;
    bed.apply([("content", "new")])?
        .assert_updates("remotefs_file.tracked")
        .assert_updates("remotefs_file.salted")
        .assert_updates("remotefs_file.own")
        .assert_updates("remotefs_file.local")
        .assert_updates("remotefs_tree.site")
        .assert_warning("/conf/pinned")
        .assert_sent("PUT", 5);
    Ok(())
}

#[test]
fn what_release_0_1_wrote_is_destroyed() -> Result {
    let bed = bed_on_frozen_state()?;
    bed.destroy([])?;
    for path in ["/conf", "/site", "/own/file", "/own/directory", "/own/site"] {
        assert!(!bed.server().exists(path), "{path}");
    }
    Ok(())
}
