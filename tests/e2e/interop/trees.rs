//! Trees on hosts that have modes, and on those that hide files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use davkeep_testkit::{Bed, Result};
use davkeep_tests::{Peer, Sshd, names};
use serde_json::json;

use crate::provider::trees::put;
use crate::remote_host::bed_for;

fn put_with_mode(bed: &Bed, name: &str, mode: u32) -> Result {
    put(bed, name, "content");
    let permissions = Permissions::from_mode(mode);
    Ok(fs::set_permissions(
        bed.path("source").join(name),
        permissions,
    )?)
}

#[test]
#[ignore = "run by make interop"]
fn a_tree_keeps_who_may_read_and_run_its_files() -> Result {
    let sshd = Sshd::start();
    let bed = bed_for("tree", &sshd.provider(&json!({})))?;
    for (local, on_host) in [
        ([0o775, 0o600, 0o664], [0o755, 0o600, 0o644]),
        ([0o644, 0o644, 0o640], [0o644, 0o644, 0o640]),
    ] {
        let files = ["a", "b", "c"];
        for (name, mode) in files.into_iter().zip(local) {
            put_with_mode(&bed, name, mode)?;
        }
        bed.apply([])?.assert_no_warnings();
        let mode = |name| {
            fs::metadata(sshd.path("root/site").join(name))
                .unwrap()
                .mode()
        };
        assert_eq!(files.map(|name| mode(name) & 0o7777), on_host);
    }
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_private_file_of_a_tree_warns_on_a_server_without_modes() -> Result {
    let peer = Peer::prepare().nginx(true);
    let bed = bed_for("tree", &peer.provider())?;
    put_with_mode(&bed, "script", 0o755)?;
    bed.apply([])?.assert_no_warnings();
    put_with_mode(&bed, "private", 0o600)?;
    bed.apply([])?.assert_warning("private its mode, 0600");
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_directory_in_the_way_on_nginx_is_moved_with_what_it_hides() -> Result {
    let peer = Peer::prepare().nginx(true);
    let bed = bed_for("tree", &peer.provider())?;
    put(&bed, "about/index.html", "a page");
    bed.apply([])?;
    let site = peer.root().join("site");
    fs::write(site.join("about/.hidden"), "theirs")?;
    fs::remove_dir_all(bed.path("source/about"))?;
    put(&bed, "about", "a file");

    bed.apply([])?.assert_warning("was moved to");
    assert_eq!(fs::read(site.join("about"))?, b"a file");
    assert_eq!(names(site.join(&names(&site)[0])), [".hidden"]);
    Ok(())
}
