//! `remotefs_tree`.

mod claims;
mod removals;
mod sources;

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use davkeep_testkit::{Bed, Fault, Result, every_cli};
use davkeep_tests::{Fails, assert_contains, builder, names};
use serde_json::Value;

use super::AWKWARD;
use crate::remote_host::{RemoteHost, bed_for};

const IT: &str = "remotefs_tree.it";
const DECOMPOSED: &str = "cafe\u{301}";

every_cli!(only_what_differs_is_sent);

pub(crate) fn put(bed: &Bed, name: &str, content: &str) {
    let path = bed.path("source").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn with_files(count: usize) -> Result<Bed> {
    let bed = builder("tree").intercept().start()?;
    (0..count).for_each(|index| put(&bed, &format!("{index:02}"), "first"));
    Ok(bed)
}

fn planned(bed: &Bed) -> Result<String> {
    let plan = bed.plan([])?;
    let changes = &plan.json()["resource_changes"][0]["change"];
    assert_ne!(
        changes["before"]["changes"], changes["after"]["changes"],
        "the plan would hide it"
    );
    Ok(changes["after"]["changes"].as_str().unwrap().to_owned())
}

/// A part of the conformance check, so it runs against every server.
pub(crate) fn a_tree_follows_its_source_on(provider: &Value, host: &RemoteHost) -> Result {
    let bed = bed_for("tree", provider)?;
    let read = |name: &str| {
        host.read(&format!("/site/{name}"))
            .unwrap()
            .map(|it| String::from_utf8(it).unwrap())
    };
    for name in AWKWARD.into_iter().chain([".hidden", DECOMPOSED]) {
        put(&bed, &format!("deep/{name}"), name);
    }
    put(&bed, "empty", "");
    bed.apply([])?;
    host.write("/site/deep/theirs", "theirs").unwrap();
    host.write(&format!("/site/deep/{DECOMPOSED}"), "edited")
        .unwrap();
    fs::remove_file(bed.path("source/empty"))?;
    bed.apply([])?.assert_updates(IT);
    assert_eq!(
        (read(&format!("deep/{DECOMPOSED}")).unwrap(), read("empty")),
        (DECOMPOSED.into(), None)
    );
    a_directory_and_a_file_take_turns(&bed, host)?;
    bed.destroy([])?;
    assert_eq!(
        (read("deep/theirs").unwrap(), read("deep/.hidden")),
        ("theirs".into(), None)
    );
    Ok(())
}

fn a_directory_and_a_file_take_turns(bed: &Bed, host: &RemoteHost) -> Result {
    put(bed, "about/team/index.html", "a page");
    bed.apply([])?;
    fs::remove_dir_all(bed.path("source/about"))?;
    put(bed, "about", "a file");
    bed.apply([])?;
    assert_eq!(host.read("/site/about").unwrap().unwrap(), b"a file");

    fs::remove_file(bed.path("source/about"))?;
    put(bed, "about/index.html", "a page");
    bed.apply([])?;
    assert_eq!(host.is_directory("/site/about"), Some(true));
    Ok(())
}

fn only_what_differs_is_sent() -> Result {
    let bed = with_files(5)?;
    put(&bed, "kind/file", "first");
    assert_contains(
        planned(&bed)?,
        "6 added (00, 01, 02, ...), 0 changed, 0 removed",
    );
    bed.apply([])?;
    bed.plan([])?.assert_empty().assert_sent_no("GET");
    for content in ["second", "third"] {
        put(&bed, "00", content);
        assert_contains(planned(&bed)?, "0 added, 1 changed (00), 0 removed");
        bed.apply([])?.assert_sent("PUT", 1);
    }

    bed.server().write("/site/01", "FIRST")?;
    bed.server().remove("/site/02")?;
    fs::remove_dir_all(bed.path("source/kind"))?;
    put(&bed, "kind", "now a file");
    assert_contains(
        planned(&bed)?,
        "2 added (02, kind), 1 changed (01), 1 removed (kind/file)",
    );
    bed.apply([])?.assert_sent("PUT", 3);
    assert_eq!(bed.server().read_text("/site/01")?, "first");

    bed.apply([("path", "/moved")])?.assert_replaces(IT);
    assert_eq!(names(bed.server().path("/")), ["moved"]);
    Ok(())
}

#[test]
fn a_failure_or_ctrl_c_half_way_is_finished_by_the_next_apply() -> Result {
    for is_interrupted in [false, true] {
        let bed = with_files(40)?;
        let step = bed.step([]).env("REMOTEFS_MAX_RETRIES", "0");
        if is_interrupted {
            bed.wire().inject(
                Fault::delayed_reply(Duration::from_secs(600))
                    .on("PUT")
                    .at("/site/30"),
            );
            let running = step.start_apply()?;
            bed.wire().wait_for_fault()?;
            running.interrupt()?;
        } else {
            bed.wire()
                .inject(Fault::lost_reply().on("PUT").at("/site/30"));
            step.apply_fails("cannot write")?;
        }
        bed.wire().heal();
        // This file has landed, though no reply said so.
        assert!(bed.server().exists("/site/30"));
        fs::remove_file(bed.path("source/30"))?;
        let outcome = bed.apply([])?;
        assert!(
            outcome
                .requests()
                .iter()
                .filter(|it| it.method == "PUT")
                .count()
                < 30
        );
        assert_eq!(names(bed.server().path("/site")), names(bed.path("source")));
        bed.destroy([])?;
        assert!(!bed.server().exists("/site"));
    }
    Ok(())
}

#[test]
fn a_file_that_could_not_be_written_never_becomes_ours() -> Result {
    let bed = with_files(1)?;
    bed.apply([])?;
    bed.server().write("/site/new", "theirs")?;
    put(&bed, "new", "ours");
    bed.wire().inject(Fault::status(507).on("PUT").always());
    bed.step([])
        .env("REMOTEFS_MAX_RETRIES", "0")
        .apply_fails("507")?;
    bed.wire().heal();
    bed.run(["destroy", "-auto-approve", "-refresh=false"])?;
    assert_eq!(names(bed.server().path("/site")), ["new"]);
    Ok(())
}

#[test]
fn a_replacement_at_the_same_path_keeps_the_files() -> Result {
    let bed = with_files(2)?;
    bed.apply([])?;
    let main = fs::read_to_string(bed.path("main.tf"))?;
    let lifecycle = "lifecycle { create_before_destroy = true }\n  source_dir";
    bed.write("main.tf", main.replace("source_dir", lifecycle))?;
    fs::remove_file(bed.path("source/00"))?;
    bed.step([]).arg(format!("-replace={IT}")).apply()?;
    assert_eq!(names(bed.server().path("/site")), ["01"]);
    Ok(())
}

#[test]
fn a_missing_or_empty_source_deletes_nothing() -> Result {
    let bed = with_files(1)?;
    bed.apply([])?;
    fs::remove_file(bed.path("source/00"))?;
    bed.step([]).apply_fails("holds no file")?;
    fs::remove_dir(bed.path("source"))?;
    bed.step([]).apply_fails("cannot read source")?;
    assert!(bed.server().exists("/site/00"));
    Ok(())
}

#[test]
fn links_patterns_and_empty_directories_do_what_the_manual_says() -> Result {
    let bed = with_files(1)?;
    for name in ["a/x.map", "a/.git/b", "top/x", "a/top/x", DECOMPOSED] {
        put(&bed, name, "x");
    }
    fs::create_dir(bed.path("source/empty"))?;
    symlink("00", bed.path("source/inside"))?;
    symlink("../main.tf", bed.path("source/outside"))?;
    bed.step([]).plan_fails("leads out of source_dir")?;
    bed.step([("exclude", r#"["a**"]"#)])
        .plan_fails("invalid pattern")?;

    symlink("nowhere", bed.path("source/broken"))?;
    bed.apply([(
        "exclude",
        r#"["*.map", ".git/", "/top", "café", "outside", "broken"]"#,
    )])?;
    assert_eq!(names(bed.server().path("/site")), ["00", "a", "inside"]);
    assert_eq!(names(bed.server().path("/site/a")), ["top"]);
    assert_eq!(bed.server().read_text("/site/inside")?, "first");
    Ok(())
}
