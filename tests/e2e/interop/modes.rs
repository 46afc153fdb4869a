//! A secret's mode on hosts that have ACLs, or that ignore modes.

use davkeep_testkit::Result;
use davkeep_tests::{Fails, Peer, Sshd, assert_contains, mode, names};
use serde_json::json;

use super::machine::Machine;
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
