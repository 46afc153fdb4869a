//! Taking over files that exist, on any host, and the Go provider's state.

use std::fs;

use davkeep::Server;
use davkeep_testkit::{Bed, Cli, Result, Secret, every_cli};
use davkeep_tests::{Fails, assert_contains, bed, builder, scenario};
use serde_json::json;

use super::{IT, SALT};

const SECRET: &str = "a secret from before";

every_cli!(
    the_import_command_adopts_files_and_never_rotates_a_secret,
    import_blocks_do_the_same,
    an_import_of_the_wrong_thing_changes_nothing,
    a_url_on_another_endpoint_is_imported_with_its_credentials,
    the_go_providers_state_plans_nothing_and_still_notices_changes,
    an_import_block_uses_the_resources_own_ca
);

fn populated() -> Result<Bed> {
    let bed = builder("import").intercept().start()?;
    bed.set_var("url", bed.server().url());
    for (path, content) in [
        ("/conf/the secret", SECRET),
        ("/conf/same", "as configured"),
        ("/conf/other", "older"),
    ] {
        bed.server().write(path, content)?;
    }
    Ok(bed)
}

fn assert_adopted(bed: &Bed) -> Result {
    bed.apply([])?
        .assert_updates("remotefs_file.secret")
        .assert_updates("remotefs_file.same")
        .assert_sent("PUT", 1);
    assert_eq!(
        [
            bed.server().read_text("/conf/the secret")?,
            bed.server().read_text("/conf/other")?
        ],
        [SECRET, "as configured"]
    );
    bed.assert_nowhere_stored(Secret::from(SECRET).with_digests());
    bed.destroy([])?;
    assert!(!bed.server().exists("/conf/the secret"));
    Ok(())
}

fn the_import_command_adopts_files_and_never_rotates_a_secret() -> Result {
    let bed = populated()?;
    bed.step([]).import("remotefs_directory.conf", "/conf")?;
    bed.step([]).import(
        "remotefs_file.secret",
        &format!("{}/conf/the%20secret", bed.server().url()),
    )?;
    bed.step([]).import("remotefs_file.same", "/conf/same")?;
    bed.step([]).import("remotefs_file.other", "conf/other")?;
    assert_adopted(&bed)
}

fn import_blocks_do_the_same() -> Result {
    let bed = populated()?;
    bed.overlay(scenario("import-blocks"))?;
    assert_adopted(&bed)
}

/// Only Terraform 1.12 and later know identities.
#[test]
fn imports_by_identity_do_the_same() -> Result {
    let bed = Cli::Terraform.run(populated)?;
    bed.overlay(scenario("import-identities"))?;
    assert_adopted(&bed)
}

#[test]
fn the_identity_follows_the_salt() -> Result {
    let bed = builder("file").cli(Cli::Terraform).start()?;
    let url = format!("{}/file", bed.server().url());
    for (vars, salt) in [(vec![], ""), (vec![("salt", SALT)], SALT)] {
        bed.set_var("content", "x").apply(vars)?;
        assert_eq!(
            bed.state()?.resources[IT].identity,
            json!({ "url": url, "hash_salt": salt })
        );
    }
    Ok(())
}

fn an_import_of_the_wrong_thing_changes_nothing() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "ours")
        .server()
        .write("/folder/stranger", "theirs")?;
    bed.step([]).import_fails(IT, "/absent", "non-existent")?;
    bed.step([])
        .import_fails(IT, "/folder", "it is a directory")?;

    bed.step([]).import(IT, "/folder/stranger")?;
    bed.step([])
        .apply_fails("the configuration names another place")?;
    assert_eq!(bed.server().read_text("/folder/stranger")?, "theirs");
    Ok(())
}

fn a_url_on_another_endpoint_is_imported_with_its_credentials() -> Result {
    let bed = bed("file")?;
    let other = davkeep::Server::builder().start()?;
    fs::create_dir(other.root().join("base"))?;
    fs::write(other.root().join("base/file"), SECRET)?;
    bed.set_var(
        "credentials",
        json!({ "other": super::endpoints::credentials(other.connection()) }).to_string(),
    );
    bed.set_var(
        "webdav",
        json!({ "base_url": format!("{}/base", other.url()), "credentials": "other" }).to_string(),
    );

    bed.set_var("content", "a new one").set_var("edition", "1");
    bed.step([])
        .import(IT, &format!("{}/base/file#other", other.url()))?;
    bed.apply([])?.assert_updates(IT);
    assert_eq!(fs::read_to_string(other.root().join("base/file"))?, SECRET);
    Ok(())
}

fn the_go_providers_state_plans_nothing_and_still_notices_changes() -> Result {
    let bed = builder("migration").intercept().without_init().start()?;
    fs::rename(
        bed.path("go-provider-0.0.3.json"),
        bed.path("terraform.tfstate"),
    )?;
    for name in ["plain", "salted", "kept"] {
        bed.server()
            .write(&format!("/conf/{name}.txt"), "hello\n")?;
    }
    let sources = [
        "registry.terraform.io/x-cli/remotefs",
        "terraform.local/davkeep/remotefs",
    ];
    bed.run(
        ["state", "replace-provider", "-auto-approve"]
            .into_iter()
            .chain(sources),
    )?;
    bed.run(["init"])?;

    bed.apply([])?
        .assert_empty()
        .assert_sent_no("PUT")
        .assert_no_warnings();
    assert_contains(
        &bed.state()?.resources["remotefs_file.kept"].private,
        "$argon2id$",
    );

    let changed = bed.apply([("content", "goodbye\n")])?;
    changed
        .assert_updates("remotefs_file.plain")
        .assert_updates("remotefs_file.salted")
        .assert_action("remotefs_file.kept", None);
    assert_eq!(bed.server().read_text("/conf/salted.txt")?, "goodbye\n");
    Ok(())
}

const OTHER_SECRET: &str = "a secret on another host";

/// The scenario `file`, whose own block reaches a server with another CA.
fn bed_and_other_server() -> Result<(Bed, Server)> {
    let bed = bed("file")?;
    let other = Server::builder().start()?;
    let connection = other.connection();
    let block = json!({
        "base_url": connection.url,
        "ca_file_path": connection.ca,
        "certificate_path": connection.client_cert,
        "private_key_path": connection.client_key,
    });
    bed.set_var("webdav", block.to_string())
        .set_var("content", "as configured");
    Ok((bed, other))
}

fn an_import_block_uses_the_resources_own_ca() -> Result {
    let (bed, other) = bed_and_other_server()?;
    fs::write(other.root().join("file"), OTHER_SECRET)?;
    let import = json!({ "import": { "to": IT, "id": format!("{}/file", other.url()) } });
    bed.write("import.tf.json", import.to_string())?;

    bed.apply([("round", "1")])?.assert_no_warnings();
    assert_eq!(fs::read_to_string(other.root().join("file"))?, OTHER_SECRET);
    assert!(bed.state()?.attribute(IT, "revision").is_string());
    bed.assert_nowhere_stored(Secret::from(OTHER_SECRET).with_digests());
    Ok(())
}

#[test]
fn an_import_of_a_missing_file_fails_once_its_host_is_reached() -> Result {
    let (bed, other) = bed_and_other_server()?;
    bed.step([]).import(IT, &format!("{}/file", other.url()))?;
    bed.step([]).apply_fails("/file: nothing is there")?;
    assert!(!other.root().join("file").exists());
    Ok(())
}

#[test]
fn an_imported_file_is_not_deleted_before_its_first_apply() -> Result {
    let (bed, other) = bed_and_other_server()?;
    fs::write(other.root().join("file"), OTHER_SECRET)?;
    bed.step([]).import(IT, &format!("{}/file", other.url()))?;
    bed.step([])
        .destroy_fails("Apply once with its webdav or sftp block")?;

    bed.apply([])?.assert_updates(IT);
    assert_eq!(fs::read(other.root().join("file"))?, b"as configured");
    bed.destroy([])?;
    assert!(!other.root().join("file").exists());
    Ok(())
}
