//! Directories, data sources and the ephemeral file.

use davkeep_testkit::{Result, Secret, every_cli};
use davkeep_tests::{Fails, bed, repository};
use serde_json::json;

const DIRECTORY: &str = "remotefs_directory.it";

every_cli!(
    a_directory_is_created_moved_and_removed,
    a_directory_with_unmanaged_files_is_left_with_a_warning,
    data_sources_store_what_they_read_and_the_ephemeral_file_does_not,
    one_generated_secret_reaches_every_host_and_no_state,
);

fn a_directory_is_created_moved_and_removed() -> Result {
    let bed = bed("directory")?;
    bed.apply([])?.assert_no_warnings();
    bed.plan([("path", "a//b/")])?.assert_empty();
    bed.apply([("permissions", "0750")])?
        .assert_updates(DIRECTORY)
        .assert_warning("permissions has no effect over WebDAV");

    bed.server().remove("/a")?;
    bed.apply([])?.assert_creates(DIRECTORY);
    bed.apply([("path", "/c")])?.assert_replaces(DIRECTORY);
    assert!(!bed.server().exists("/a/b") && bed.server().exists("/c/managed"));
    bed.destroy([])?.assert_no_warnings();
    assert!(!bed.server().exists("/c"));
    Ok(())
}

fn a_directory_with_unmanaged_files_is_left_with_a_warning() -> Result {
    let bed = bed("directory")?;
    bed.apply([])?;
    bed.server().write("/a/b/.unmanaged", "theirs")?;

    bed.destroy([])?.assert_warning("It is not empty");
    assert!(bed.server().exists("/a/b/.unmanaged") && !bed.server().exists("/a/b/managed"));
    Ok(())
}

fn data_sources_store_what_they_read_and_the_ephemeral_file_does_not() -> Result {
    let bed = bed("readers")?;
    bed.server().write("/in/text é.txt", "clé\r\n")?;
    bed.server().write("/in/bytes", [0, 255])?;
    bed.server().write("/in/below/deeper", "")?;
    bed.server().write("/secret", b"a binary \xff secret")?;
    bed.apply([])?;

    let state = bed.state()?;
    state.assert_attribute("data.remotefs_file.text", "content", "clé\r\n");
    state.assert_attribute("data.remotefs_file.bytes", "content", json!(null));
    state.assert_attribute("data.remotefs_file.bytes", "content_base64", "AP8=");
    let entries = json!([
        { "name": "below", "path": "/in/below", "is_directory": true, "size": null },
        { "name": "bytes", "path": "/in/bytes", "is_directory": false, "size": 2 },
        { "name": "text é.txt", "path": "/in/text é.txt", "is_directory": false, "size": 6 },
    ]);
    state.assert_attribute("data.remotefs_directory.in", "entries", entries);
    assert_eq!(bed.server().read("/copy")?, b"a binary \xff secret");
    bed.assert_nowhere_stored(b"a binary \xff secret");

    bed.server().write("/large", vec![b'x'; 17 << 20])?;
    for (path, reason) in [
        ("/absent", "there is no such file"),
        ("/in", "it is a directory"),
        ("/large", "16 MiB"),
    ] {
        bed.step([("path", path)]).plan_fails(reason)?;
    }
    Ok(())
}

fn one_generated_secret_reaches_every_host_and_no_state() -> Result {
    let bed = bed(repository()
        .join("examples/shared-secret")
        .to_str()
        .unwrap())?;
    let hosts = |names: &[&str]| {
        json!(
            names
                .iter()
                .map(|name| (*name, format!("{}/{name}", bed.server().url())))
                .collect::<std::collections::HashMap<_, _>>()
        )
        .to_string()
    };
    let secret_on = |host: &str| bed.server().read_text(&format!("{host}/cluster/secret"));
    bed.set_var("other_hosts", hosts(&["b"])).apply([])?;
    let first = secret_on("")?;
    bed.set_var("other_hosts", hosts(&["b", "c"])).apply([])?;
    assert_eq!(
        [secret_on("")?, secret_on("b")?, secret_on("c")?],
        [&*first; 3]
    );

    bed.server().write("/cluster/secret", "an edit")?;
    bed.set_var("other_hosts", hosts(&["b", "c", "d"]))
        .step([])
        .apply_fails("edited on the first host")?;
    assert!(!bed.server().exists("d/cluster/secret"));

    bed.set_var("rotation", "2").apply([])?;
    let second = secret_on("")?;
    assert!(second != first && second != "an edit");
    assert_eq!(
        [secret_on("b")?, secret_on("c")?, secret_on("d")?],
        [&*second; 3]
    );

    bed.destroy([])?;
    assert!(!bed.server().exists("/cluster/secret") && !bed.server().exists("d/cluster/secret"));
    bed.assert_nowhere_stored(Secret::from(first).with_digests());
    bed.assert_nowhere_stored(Secret::from(second).with_digests());
    Ok(())
}
