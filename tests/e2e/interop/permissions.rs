//! Modes and owners: hosts that have ACLs, ignore modes or hide files, and a server with an account
//! of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use davkeep_testkit::{Bed, Result};
use davkeep_tests::{Davkeep, Fails, Peer, Sshd, assert_contains, mode, names};
use serde_json::json;

use super::machine::Machine;
use crate::provider::trees::put;
use crate::remote_host::bed_for;

#[test]
#[ignore = "run by make interop"]
fn a_rotation_does_not_turn_the_mask_of_an_acl_into_group_bits() -> Result {
    let sshd = Sshd::start();
    let bed = bed_for("file", &sshd.provider(&json!({})))?;
    bed.apply([("content", "old"), ("edition", "1")])?;
    sshd.shell("setfacl -m u:4242:r root/file");

    bed.set_var("content", "new").set_var("edition", "2");
    bed.step([])
        .apply_fails("0640, lets others in")?
        .assert_error("Set permissions");
    assert_eq!(sshd.shell("ls -A root; cat root/file"), "file\nold");
    assert_contains(sshd.shell("getfacl -n root/file"), "user:4242:r--");

    bed.apply([("permissions", "0600")])?;
    assert_eq!(mode(sshd.path("root/file")), "0600");
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_host_that_ignores_modes_gets_only_what_may_have_its_mode() -> Result {
    let server = Sshd::prepare().rclone("022");
    let bed = bed_for("file", &server.provider(&json!({})))?;
    bed.set_var("content", "a secret");
    for private in [("edition", "1"), ("permissions", "0640")] {
        bed.step([private])
            .apply_fails("would be open to others")?
            .assert_error("No content was sent");
        assert!(names(server.path("root")).is_empty());
    }

    bed.apply([("edition", "1"), ("permissions", "0644")])?
        .assert_no_warnings();
    assert_eq!(server.shell("cat root/file"), "a secret");
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn another_webdav_server_gives_a_warning_only_for_permissions() -> Result {
    let peer = Peer::prepare().apache();
    let bed = bed_for("file", &peer.provider())?;
    bed.set_var("content", "a secret").set_var("edition", "1");
    bed.apply([])?.assert_no_warnings();
    bed.apply([("permissions", "0600")])?
        .assert_warning("permissions has no effect over WebDAV");
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn davkeep_keeps_an_acl_only_if_the_new_mode_covers_its_mask() {
    let machine = Machine::new("umask 077; touch files/file; setfacl -m u:4242:r files/file");
    let server = machine.serve(&[]);
    let acl_after = |mode| {
        let headers = [("davkeep-mode", mode)];
        server.admin().send("PUT", "/file", &headers, "x").is(204);
        machine.run("getfacl -cn files/file | xargs")
    };
    assert_eq!(
        acl_after("0640"),
        "user::rw- user:4242:r-- group::--- mask::r-- other::---\n"
    );
    assert_eq!(acl_after("0600"), "user::rw- group::--- other::---\n");
}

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

#[test]
#[ignore = "run by make interop"]
fn another_user_may_not_write_what_the_server_could_not_read() {
    let server = Davkeep::start(&[]);
    server.issue("web1", &[]);
    std::os::unix::fs::chown(server.path("state/format"), Some(4242), None)
        .expect("this test needs root");
    for command in [
        &["cert", "revoke", "web1"][..],
        &["ca", "rotate"],
        &["cert", "issue", "web2", "--out", "out"],
    ] {
        assert_contains(server.error_of(command), "sudo -u '#4242'");
    }
    assert!(!server.path("state/revoked").exists());
}
