//! `davkeep pull` of a folder.

use std::fs;
use std::os::unix::fs::symlink;

use davkeep_tests::{assert_contains, error_of, mode, names, run};

use super::pull::{canned_server, reply, start};

const RECORD: &str = ".davkeep-pull.json";

#[test]
fn only_what_the_agent_wrote_is_removed() {
    let (server, host) = start();
    for name in ["gone", "edited", "same", "made/deep/a", "mine/a"] {
        server.write(&format!("files/in/{name}"), "x");
    }
    host.write("out/same", "x");
    host.write("out/own", "x");
    fs::create_dir(host.path("out/mine")).unwrap();
    let present = mode(host.path("out/same"));
    let mut pull = host.pull(&["/in/", "out", "--mode", &present]);
    run(&mut pull);
    run(&mut pull);
    assert_eq!(host.read("out/made/deep/a"), "x");
    assert_eq!(host.hook_runs(), 1);

    host.write("out/edited", "by hand");
    server.admin().send("DELETE", "/in/", &[], "").is(204);
    assert_contains(error_of(host.pull(&["/in/", "out"])), "404");
    assert_eq!(host.read("out/gone"), "x");

    server.admin().send("MKCOL", "/in", &[], "").is(201);
    run(&mut pull);
    let left = [RECORD, "edited", "mine", "own", "same"];
    assert_eq!(names(host.path("out")), left);
    assert!(names(host.path("out/mine")).is_empty());
    assert_eq!(host.hook_runs(), 2);
}

#[test]
fn a_file_can_become_a_folder_and_a_file_again() {
    let (server, host) = start();
    for name in ["a", "a/b", "a"] {
        fs::remove_dir_all(server.path("files/in")).unwrap();
        server.write(&format!("files/in/{name}"), name);
        run(&mut host.pull(&["/in/", "out"]));
        assert_eq!(host.read(&format!("out/{name}")), name);
    }
    assert_eq!(mode(host.path("out")), "0700");
}

#[test]
fn no_link_and_no_name_leads_outside_and_the_other_files_still_arrive() {
    let (server, host) = start();
    for name in ["folder/a", "file", "good"] {
        server.write(&format!("files/in/{name}"), "new");
    }
    host.write("outside/a", "old");
    fs::create_dir(host.path("out")).unwrap();
    symlink("../outside", host.path("out/folder")).unwrap();
    symlink("../outside/a", host.path("out/file")).unwrap();
    assert_contains(error_of(host.pull(&["/in/", "out"])), "2 files failed");
    assert_eq!(host.read("out/good"), "new");

    let mut xml = String::from("<multistatus xmlns='DAV:'><response><href>/d/</href></response>");
    for name in ["..", "%2E%2E/", "..%2Foutside%2Fa", "a%00", RECORD, "good"] {
        xml += &format!("<response><href>/d/{name}</href></response>");
    }
    let url = canned_server(vec![reply(207, &(xml + "</multistatus>")), reply(200, "x")]);
    let mut pull = host.davkeep(&["pull", "/d/", "other"]);
    pull.env("REMOTEFS_BASE_URL", url);
    assert_contains(error_of(pull), "no safe name");
    assert_eq!(names(host.path("other")), [RECORD, "good"]);
    assert_eq!(names(host.path("outside")), ["a"]);
    assert_eq!(host.read("outside/a"), "old");
}

#[test]
fn a_record_of_format_1_is_read_and_a_newer_one_is_refused() {
    let (_server, host) = start();
    host.write("out/sub/old", "x");
    let file = fs::File::open(host.path("out/sub/old")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    let record = r#"{"format":1,"files":{},"folders":["sub"],"is_hook_due":false,"planned":[
        {"path":"sub/old","stamp":{"size":1,"seconds":0,"nanoseconds":0},"needs_hook":true}]}"#;
    let path = format!("out/{RECORD}");
    host.write(&path, record.replacen('1', "2", 1));
    assert_contains(error_of(host.pull(&["/in/", "out"])), "newer davkeep");
    host.write(&path, r#"{"format":2,"files":[]}"#);
    assert_contains(error_of(host.pull(&["/in/", "out"])), "newer davkeep");
    host.write(&path, record);
    run(&mut host.pull(&["/in/", "out"]));
    assert_eq!(names(host.path("out")), [RECORD]);
}
