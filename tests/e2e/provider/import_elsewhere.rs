//! Imports from a host that only the resource's own block can reach.

use std::fs;

use davkeep::Server;
use davkeep_testkit::{Bed, Result, Secret, every_cli};
use davkeep_tests::{Fails, bed};
use serde_json::json;

use super::IT;

const SECRET: &str = "a secret on another host";

every_cli!(an_import_block_uses_the_resources_own_ca);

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
    fs::write(other.root().join("file"), SECRET)?;
    let import = json!({ "import": { "to": IT, "id": format!("{}/file", other.url()) } });
    bed.write("import.tf.json", import.to_string())?;

    bed.apply([("round", "1")])?.assert_no_warnings();
    assert_eq!(fs::read_to_string(other.root().join("file"))?, SECRET);
    assert!(bed.state()?.attribute(IT, "revision").is_string());
    bed.assert_nowhere_stored(Secret::from(SECRET).with_digests());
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
    fs::write(other.root().join("file"), SECRET)?;
    bed.step([]).import(IT, &format!("{}/file", other.url()))?;
    bed.step([])
        .destroy_fails("Apply once with its webdav or sftp block")?;

    bed.apply([])?.assert_updates(IT);
    assert_eq!(fs::read(other.root().join("file"))?, b"as configured");
    bed.destroy([])?;
    assert!(!other.root().join("file").exists());
    Ok(())
}
