//! Roots on other file systems, and with other file systems inside.

use std::collections::HashSet;

use davkeep_tests::{Davkeep, assert_contains};

use super::machine::Machine;
use crate::server::properties::{all_properties, patch};

fn server_with(mounts: &str) -> Davkeep {
    Davkeep::start_by_shell(
        &["unshare", "-m"],
        &format!("mkdir files; {mounts}; exec \"$@\""),
    )
}

#[test]
#[ignore = "run by make interop"]
fn a_move_to_another_file_system_takes_everything_or_nothing() {
    let server = server_with(
        "mkdir files/disk files/plain files/linked; mount -t tmpfs none files/disk; \
         ln -s elsewhere files/linked/link",
    );
    let client = server.admin();
    client.put("/plain/file", "kept").is(201);
    patch(
        &client,
        "/plain/file",
        "<set><prop><x:note>blue</x:note></prop></set>",
    );
    assert_eq!(
        client.status("MOVE", "/plain", &[("destination", "/disk/plain")]),
        201
    );
    assert_eq!(
        (
            client.get("/disk/plain/file").text(),
            client.get("/plain/").status
        ),
        ("kept".to_owned(), 404)
    );
    assert!(
        client
            .send("PROPFIND", "/disk/plain/file", &[], "")
            .text()
            .contains(">blue</")
    );

    assert_eq!(
        client.status("MOVE", "/linked", &[("destination", "/disk/linked")]),
        403
    );
    assert!(server.path("files/linked/link").is_symlink());
}

#[test]
#[ignore = "run by make interop"]
fn a_delete_that_cannot_remove_everything_removes_nothing() {
    let server = server_with(
        "mkdir -p files/d/disk files/other; touch files/d/a files/d/z; \
         mount -t tmpfs none files/d/disk; echo kept >files/d/disk/file; \
         mount -o remount,ro files/d/disk",
    );
    let client = server.admin();
    assert_eq!(client.status("DELETE", "/d", &[]), 403);
    assert_eq!(
        client.status("MOVE", "/other", &[("destination", "/d")]),
        403
    );
    assert_eq!(
        client.status("MOVE", "/d/disk/file", &[("destination", "/file")]),
        403
    );
    assert_eq!(client.get("/d/disk/file").is(200).text(), "kept\n");
    assert_eq!(
        ["/d/a", "/d/z", "/file"].map(|path| client.get(path).status),
        [200, 200, 404]
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_delete_that_fails_half_way_says_so_and_hides_nothing() {
    let machine = Machine::new(
        "mount -t tmpfs none files; mkdir files/d; touch files/d/busy; \
         mount --bind /dev/null files/d/busy",
    );
    let server = machine.serve(&[]);
    assert_contains(
        server.admin().send("DELETE", "/d", &[], "").is(500).body,
        "only a part of the folder",
    );
    assert_eq!(machine.run("ls -A files"), "d\n");
}

#[test]
#[ignore = "run by make interop"]
fn a_root_that_cannot_be_written_is_served_with_a_warning() {
    let server = server_with("mount -t tmpfs -o ro none files");
    server.assert_logs("so every upload there will be refused");
    server.admin().put("/file", "x").is(403);
    assert_contains(server.health(), "\"ok\"");
}

#[test]
#[ignore = "run by make interop"]
fn folders_in_a_lower_layer_of_overlayfs_are_deleted_moved_and_replaced() {
    let machine = Machine::new(
        "mkdir layers; mount -t tmpfs none layers; cd layers; mkdir lower upper work
         for name in a b c d e; do mkdir -p lower/$name/sub; echo $name >lower/$name/sub/$name; done
         ln -s sub lower/b/link
         mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=off \
             none ../files; cd ..",
    );
    let server = machine.serve(&[]);
    let client = server.admin();
    patch(
        &client,
        "/b",
        "<set><prop><x:note>blue</x:note></prop></set>",
    );
    assert_eq!(client.status("DELETE", "/a", &[]), 204);
    assert_eq!(
        client.status("MOVE", "/b", &[("destination", "/moved")]),
        201
    );
    assert_eq!(client.status("MOVE", "/c", &[("destination", "/d")]), 204);
    assert_eq!(client.status("COPY", "/d", &[("destination", "/e")]), 204);
    assert_contains(all_properties(&client, "/moved"), ">blue<");
    assert_eq!(
        machine.run("cd files; find . ! -type d | LC_ALL=C sort | xargs; ls | xargs"),
        "./.davkeep-props/moved ./d/sub/c ./e/sub/c ./moved/link ./moved/sub/b\nd e moved\n"
    );
}

/// With inodes of 128 bytes, ext4 has no room for fractions of a second.
#[test]
#[ignore = "run by make interop"]
fn no_etag_repeats_where_times_have_whole_seconds() {
    let machine = Machine::new(
        "truncate -s 8M image; mke2fs -qt ext4 -I 128 image; mount -o loop image files",
    );
    let server = machine.serve(&[]);
    let client = server.admin();
    let mut seen = HashSet::new();
    for round in 0..6 {
        assert!(
            seen.insert(
                client
                    .put("/file", round.to_string())
                    .header("etag")
                    .to_owned()
            ),
            "round {round}"
        );
        if round == 3 {
            assert_eq!(client.status("DELETE", "/file", &[]), 204);
        }
    }
    for round in 0..2 {
        let before = client.get("/file").header("etag").to_owned();
        std::fs::write(machine.path("files/file"), round.to_string()).unwrap();
        assert_ne!(client.get("/file").header("etag"), before);
    }
}

#[test]
#[ignore = "run by make interop"]
fn a_new_copy_gets_the_acl_that_its_folder_hands_down() {
    let machine = Machine::new(
        "truncate -s 8M image; mke2fs -qt ext4 image; mount -o loop,acl image files
         mkdir files/d files/shared; touch files/d/file; chmod 640 files/d/file
         setfacl -dm u:4343:r files/shared",
    );
    let server = machine.serve(&[]);
    assert_eq!(
        server
            .admin()
            .status("COPY", "/d", &[("destination", "/shared/d")]),
        201
    );
    assert!(
        machine
            .run("getfacl -n files/shared/d/file")
            .contains("user:4343:r--")
    );
    assert!(
        machine
            .run("getfacl -n files/shared/d")
            .contains("default:user:4343:r--")
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_rewrite_or_a_copy_keeps_the_acl_and_the_extended_attributes() {
    let machine = Machine::new(
        "truncate -s 8M image; mke2fs -qt ext4 image; mount -o loop,acl image files; cd files
         mkdir d; touch d/acl d/plain open
         chmod 600 d/acl; chmod 640 d/plain; chmod 666 open; setfacl -m u:4242:r d/acl
         setfacl -dm u:4343:rw d; cd ..",
    );
    rustix::fs::setxattr(
        machine.path("files/d/acl"),
        "user.note",
        b"blue",
        rustix::fs::XattrFlags::empty(),
    )
    .unwrap();
    let acls = |folder: &str| machine.run(&format!("cd files/{folder}; getfacl -n . acl plain"));
    let before = acls("d");
    let server = machine.serve(&[]);
    let client = server.admin();
    for path in ["/d/acl", "/d/plain"] {
        client.put(path, "new").is(204);
        assert_eq!(
            client.status("COPY", "/open", &[("destination", path)]),
            204
        );
    }
    assert_eq!(
        client.status("COPY", "/d", &[("destination", "/copy")]),
        201
    );
    for folder in ["d", "copy"] {
        assert_eq!(acls(folder), before);
        let mut note = [0; 4];
        rustix::fs::getxattr(
            machine.path(&format!("files/{folder}/acl")),
            "user.note",
            &mut note,
        )
        .unwrap();
        assert_eq!(&note, b"blue");
    }
}
