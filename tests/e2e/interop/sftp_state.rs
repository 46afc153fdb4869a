//! Terraform's state for SFTP hosts: imports, the states of release 0.1, and digests.

use std::fs::{self, File};

use davkeep_testkit::{Bed, Cli, Result, Secret};
use davkeep_tests::{Fails, Sshd, bed, builder};
use serde_json::json;

use crate::formats::thaw;
use crate::provider::IT;
use crate::remote_host::bed_for;

fn import(bed: &Bed, sshd: &Sshd, address: &str, path: &str) -> Result {
    let root = sshd.path("root");
    let url = format!("sftp://127.0.0.1:{}{}{path}", sshd.port, root.display());
    bed.step([]).import(address, &url).map(drop)
}

#[test]
#[ignore = "run by make interop"]
fn a_file_and_a_directory_are_imported_with_their_own_host_key() -> Result {
    let sshd = Sshd::start();
    sshd.shell("printf 'in use' >root/file; mkdir root/directory");
    let bed = bed("file")?;
    bed.write(
        "directory.tf",
        "resource \"remotefs_directory\" \"it\" {\npath = \"/directory\"\nsftp = var.sftp\n}",
    )?;
    bed.set_var("sftp", sshd.block(&json!({})).to_string())
        .set_var("content", "a new secret")
        .set_var("edition", "1");
    import(&bed, &sshd, IT, "/file")?;
    import(&bed, &sshd, "remotefs_directory.it", "/directory")?;

    bed.apply([])?
        .assert_updates(IT)
        .assert_updates("remotefs_directory.it")
        .assert_no_warnings();
    assert_eq!(sshd.shell("cat root/file"), "in use");
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn an_import_still_checks_the_configured_host_key() -> Result {
    let sshd = Sshd::start();
    sshd.shell("printf 'in use' >root/file");
    let bed = bed("file")?;
    let block = sshd.block(&json!({ "host_key": sshd.public_key("client") }));
    bed.set_var("sftp", block.to_string())
        .set_var("content", "x");
    import(&bed, &sshd, IT, "/file")?;
    bed.step([]).plan_fails("has changed")?;
    Ok(())
}

const FROZEN_HOST_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIE3ysfHfK51KPvzhVuXdSKdT7Z1mOCkMP5sBAAtvEnee";

#[test]
#[ignore = "run by make interop"]
fn sftp_blocks_of_release_0_1_plan_nothing() -> Result {
    for cli in [Cli::Terraform1_11, Cli::Terraform, Cli::OpenTofu] {
        let sshd = Sshd::start();
        let bed = builder("upgrade-sftp").cli(cli).start()?;
        let root = sshd.path("root");
        let moves = [
            ("1:40615", &*format!("1:{}", sshd.port)),
            ("\"port\": 40615", &format!("\"port\": {}", sshd.port)),
            ("\"root\"", &format!("{:?}", sshd.user)),
            ("/tmp/frozen-sftp", root.to_str().unwrap()),
            (FROZEN_HOST_KEY, &sshd.public_key("ed25519")),
        ];
        thaw(&bed, "sftp", &root, &moves)?;
        sshd.shell("chmod 600 root/conf/pinned");
        fs::copy(sshd.path("client"), bed.path("client"))?;

        let block = sshd.block(&json!({ "private_key_path": "client", "max_retries": null }));
        bed.apply([("sftp", &*block.to_string())])?
            .assert_empty()
            .assert_no_warnings();
    }
    Ok(())
}

const SECRET: &str = "an ephemeral secret";

#[test]
#[ignore = "run by make interop"]
fn an_edit_is_drift_although_state_has_no_quick_digest() -> Result {
    let sshd = Sshd::start();
    let bed = bed_for("file", &sshd.provider(&json!({})))?;
    bed.set_var("content", SECRET)
        .step([])
        .without_empty_plan_check()
        .apply()?;
    bed.assert_nowhere_stored(Secret::from(SECRET).with_digests());

    fs::write(sshd.path("root/file"), "an edit")?;
    bed.step([]).refresh()?;
    bed.state()?.assert_attribute(IT, "drifted", true);
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn an_edit_that_keeps_the_time_is_repaired() -> Result {
    let sshd = Sshd::start();
    let bed = bed_for("file", &sshd.provider(&json!({})))?;
    bed.set_var("content", SECRET).apply([])?;
    let path = sshd.path("root/file");
    let written = fs::metadata(&path)?.modified()?;
    fs::write(&path, "an edit")?;
    File::open(&path)?.set_modified(written)?;

    bed.apply([])?.assert_updates(IT);
    assert_eq!(fs::read_to_string(&path)?, SECRET);
    Ok(())
}
