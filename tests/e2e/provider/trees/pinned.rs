//! A tree with `content_version`.

use std::fs;

use davkeep_testkit::{Bed, Fault, Result, every_cli};
use davkeep_tests::{Fails, assert_contains, bed, builder, names};

use super::{IT, put};

every_cli!(a_source_that_the_same_apply_builds_arrives);

fn applied() -> Result<Bed> {
    let bed = builder("tree-pinned").intercept().start()?;
    put(&bed, "a", "first");
    put(&bed, "b", "first");
    bed.apply([])?;
    Ok(bed)
}

fn a_source_that_the_same_apply_builds_arrives() -> Result {
    let bed = bed("tree-built")?;
    bed.apply([])?.assert_no_warnings();
    bed.apply([("release", "2"), ("page", "new.html")])?;
    assert_eq!(names(bed.server().path("/site")), ["new.html"]);
    let state = bed.state()?;
    assert_contains(
        state.attribute(IT, "changes").to_string(),
        "1 added (new.html), 0 changed, 1 removed (index.html)",
    );
    Ok(())
}

#[test]
fn a_checkout_without_a_build_plans_nothing() -> Result {
    let bed = applied()?;
    fs::remove_dir_all(bed.path("source"))?;
    bed.plan([])?.assert_empty().assert_no_warnings();
    bed.destroy([])?.assert_no_warnings();
    assert!(!bed.server().exists("/site"));
    Ok(())
}

#[test]
fn a_changed_source_waits_for_a_new_version() -> Result {
    let bed = applied()?;
    put(&bed, "a", "second");
    bed.plan([])?.assert_empty();
    bed.apply([("release", "2")])?.assert_sent("PUT", 1);
    assert_eq!(bed.server().read_text("/site/a")?, "second");
    Ok(())
}

#[test]
fn drift_is_repaired_from_the_source() -> Result {
    let bed = applied()?;
    bed.server().remove("/site/a")?;
    bed.step([]).refresh()?;
    bed.apply([])?.assert_updates(IT);
    bed.server().write("/site/b", "edited")?;
    bed.apply([])?.assert_updates(IT);
    assert_eq!(bed.server().read_text("/site/a")?, "first");
    assert_eq!(bed.server().read_text("/site/b")?, "first");
    Ok(())
}

#[test]
fn a_version_whose_source_was_missing_is_still_to_come() -> Result {
    let bed = applied()?;
    fs::remove_dir_all(bed.path("source"))?;
    let release = bed.step([("release", "2")]);
    release.clone().apply_fails("cannot read source")?;
    bed.plan([])?.assert_empty();

    put(&bed, "a", "second");
    release.apply()?;
    assert_eq!(bed.server().read_text("/site/a")?, "second");
    Ok(())
}

#[test]
fn going_back_from_a_half_copied_version_restores_the_old_one() -> Result {
    let bed = applied()?;
    put(&bed, "a", "second");
    put(&bed, "new", "second");
    bed.wire()
        .inject(Fault::status(413).on("PUT").at("/site/a"));
    bed.step([("release", "2")]).apply_fails("413")?;

    put(&bed, "a", "first");
    fs::remove_file(bed.path("source/new"))?;
    bed.apply([])?;
    assert_eq!(names(bed.server().path("/site")), ["a", "b"]);
    Ok(())
}

#[test]
fn a_new_pattern_removes_its_files_without_the_source() -> Result {
    let bed = applied()?;
    fs::remove_dir_all(bed.path("source"))?;
    bed.apply([("exclude", r#"["b"]"#)])?.assert_no_warnings();
    assert_eq!(names(bed.server().path("/site")), ["a"]);
    bed.plan([])?.assert_warning("content_version is the same");
    Ok(())
}
