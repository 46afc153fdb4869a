//! Imports over SFTP, where only the resource's own block has the host key and the login.

use davkeep_testkit::{Bed, Result};
use davkeep_tests::{Fails, Sshd, bed};
use serde_json::json;

use crate::provider::IT;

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
