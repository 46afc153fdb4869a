//! A root with other file systems inside.

use davkeep_tests::Davkeep;

use super::properties::patch;

fn server_with(mounts: &str) -> Davkeep {
    Davkeep::under(&["unshare", "-Urm"], &format!("mkdir files; {mounts}; exec \"$@\""))
}

#[test]
fn a_move_to_another_file_system_takes_everything_or_nothing() {
    let server = server_with(
        "mkdir files/disk files/plain files/linked; mount -t tmpfs none files/disk; ln -s elsewhere files/linked/link",
    );
    let client = server.admin();
    client.put("/plain/file", "kept").is(201);
    patch(&client, "/plain/file", "<set><prop><x:note>blue</x:note></prop></set>");
    assert_eq!(client.status("MOVE", "/plain", &[("destination", "/disk/plain")]), 201);
    assert_eq!((client.get("/disk/plain/file").text(), client.get("/plain/").status), ("kept".to_owned(), 404));
    assert!(client.send("PROPFIND", "/disk/plain/file", &[], "").text().contains(">blue</"));

    assert_eq!(client.status("MOVE", "/linked", &[("destination", "/disk/linked")]), 403);
    assert!(server.path("files/linked/link").is_symlink());
}

#[test]
fn what_a_failed_delete_could_not_remove_stays_visible() {
    let server = server_with(
        "mkdir -p files/d/disk; mount -t tmpfs none files/d/disk; echo kept >files/d/disk/file; mount -o remount,ro files/d/disk",
    );
    let client = server.admin();
    assert_eq!(client.status("DELETE", "/d", &[]), 403);
    assert_eq!(client.get("/d/disk/file").is(200).text(), "kept\n");
}
