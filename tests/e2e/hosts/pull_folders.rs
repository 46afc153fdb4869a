//! `davkeep pull` of a folder.

use std::fs;
use std::os::unix::fs::symlink;

use davkeep_tests::{assert_contains, names, run};

use super::pull::{Setup, canned_server, pull_in, reply};
use crate::enrolled_host::error_of;

const RECORD: &str = ".davkeep-pull.json";

#[test]
fn only_what_the_agent_wrote_is_removed() {
    let setup = Setup::new();
    for name in ["gone", "edited", "same", "made/deep/a", "mine/a"] {
        setup.server.write(&format!("files/in/{name}"), "x");
    }
    setup.server.write("out/same", "x");
    setup.server.write("out/own", "x");
    fs::create_dir(setup.path("out/mine")).unwrap();
    let mode = format!("{:o}", setup.mode("out/same"));
    let mut pull = setup.pull(&["/in/", "out", "--mode", &mode]);
    run(&mut pull);
    run(&mut pull);
    assert_eq!(setup.read("out/made/deep/a"), "x");
    assert_eq!(setup.hook_runs(), 1);

    setup.server.write("out/edited", "by hand");
    setup.server.admin().send("DELETE", "/in/", &[], "").is(204);
    assert_contains(error_of(setup.pull(&["/in/", "out"])), "404");
    assert_eq!(setup.read("out/gone"), "x");

    setup.server.admin().send("MKCOL", "/in", &[], "").is(201);
    run(&mut pull);
    let left = [RECORD, "edited", "mine", "own", "same"];
    assert_eq!(names(setup.path("out")), left);
    assert!(names(setup.path("out/mine")).is_empty());
    assert_eq!(setup.hook_runs(), 2);
}

#[test]
fn a_file_can_become_a_folder_and_a_file_again() {
    let setup = Setup::new();
    for name in ["a", "a/b", "a"] {
        fs::remove_dir_all(setup.path("files/in")).unwrap();
        setup.server.write(&format!("files/in/{name}"), name);
        run(&mut setup.pull(&["/in/", "out"]));
        assert_eq!(setup.read(&format!("out/{name}")), name);
    }
    assert_eq!(setup.mode("out"), 0o700);
}

#[test]
fn no_link_and_no_name_leads_outside_and_the_other_files_still_arrive() {
    let setup = Setup::new();
    for name in ["folder/a", "file", "good"] {
        setup.server.write(&format!("files/in/{name}"), "new");
    }
    setup.server.write("outside/a", "old");
    fs::create_dir(setup.path("out")).unwrap();
    symlink("../outside", setup.path("out/folder")).unwrap();
    symlink("../outside/a", setup.path("out/file")).unwrap();
    assert_contains(error_of(setup.pull(&["/in/", "out"])), "2 files failed");
    assert_eq!(setup.read("out/good"), "new");

    let mut xml = String::from("<multistatus xmlns='DAV:'><response><href>/d/</href></response>");
    for name in ["..", "%2E%2E/", "..%2Foutside%2Fa", "a%00", RECORD, "good"] {
        xml += &format!("<response><href>/d/{name}</href></response>");
    }
    let url = canned_server(vec![reply(207, &(xml + "</multistatus>")), reply(200, "x")]);
    let mut pull = pull_in(&setup.path(""), &["/d/", "other"]);
    pull.env("REMOTEFS_BASE_URL", url);
    assert_contains(error_of(pull), "no safe name");
    assert_eq!(names(setup.path("other")), [RECORD, "good"]);
    assert_eq!(names(setup.path("outside")), ["a"]);
    assert_eq!(setup.read("outside/a"), "old");
}

#[test]
fn a_record_of_format_1_is_read_and_a_newer_one_is_refused() {
    let setup = Setup::new();
    setup.server.write("out/sub/old", "x");
    let file = fs::File::open(setup.path("out/sub/old")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    let record = r#"{"format":1,"files":{},"folders":["sub"],"is_hook_due":false,"planned":[
        {"path":"sub/old","stamp":{"size":1,"seconds":0,"nanoseconds":0},"needs_hook":true}]}"#;
    let path = format!("out/{RECORD}");
    setup.server.write(&path, record.replacen('1', "2", 1));
    assert_contains(error_of(setup.pull(&["/in/", "out"])), "newer davkeep");
    setup.server.write(&path, r#"{"format":2,"files":[]}"#);
    assert_contains(error_of(setup.pull(&["/in/", "out"])), "newer davkeep");
    setup.server.write(&path, record);
    run(&mut setup.pull(&["/in/", "out"]));
    assert_eq!(names(setup.path("out")), [RECORD]);
}
