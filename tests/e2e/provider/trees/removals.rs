//! A tree deletes only what it wrote, and only when the site can do without it.

use std::fs;

use davkeep_testkit::{Bed, Fault, Result, Secret};
use davkeep_tests::{Fails, assert_contains, names};

use super::{IT, planned, put, with_files};

const TYPED: &str = "a password typed on the host";

fn fail_to_write(bed: &Bed, path: &str) -> Result {
    bed.wire()
        .inject(Fault::status(413).on("PUT").at(path).always());
    bed.step([]).apply_fails("413")?;
    bed.wire().heal();
    Ok(())
}

#[test]
fn state_says_nothing_about_what_was_typed_over_a_file() -> Result {
    let bed = with_files(1)?;
    bed.apply([])?;
    let mut stored = Vec::new();
    for typed in [TYPED, "another"] {
        bed.server().write("/site/00", typed)?;
        bed.step([]).refresh()?;
        let tree = &bed.state()?.resources[IT];
        stored.push((tree.attributes.clone(), tree.private.clone()));
    }
    assert_eq!(stored[0], stored[1]);
    assert_contains(planned(&bed)?, "1 changed (00)");
    bed.assert_nowhere_stored(Secret::from(TYPED).with_digests());
    Ok(())
}

#[test]
fn an_edit_that_is_undone_plans_nothing() -> Result {
    let bed = with_files(2)?;
    bed.apply([])?;
    bed.server().write("/site/00", TYPED)?;
    bed.server().remove("/site/01")?;
    bed.step([]).refresh()?;
    bed.server().write("/site/00", "first")?;
    bed.server().write("/site/01", "first")?;
    bed.plan([])?.assert_empty();
    Ok(())
}

#[test]
fn a_destroy_leaves_an_edited_file() -> Result {
    for refresh in ["-refresh=true", "-refresh=false"] {
        let bed = with_files(2)?;
        bed.apply([])?;
        bed.server().write("/site/01", "edited")?;
        let destroyed = bed.step([]).arg(refresh).destroy()?;
        assert_eq!(names(bed.server().path("/site")), ["01"]);
        destroyed.assert_warning("other content than it wrote: 01");
    }
    Ok(())
}

#[test]
fn an_edited_file_that_is_excluded_stays() -> Result {
    let bed = with_files(3)?;
    bed.apply([])?;
    bed.server().write("/site/01", "edited before the plan")?;
    let plan = bed.set_var("exclude", r#"["01", "02"]"#).plan([])?;
    bed.server().write("/site/02", "edited after the plan")?;
    let applied = bed.step([]).apply_saved(&plan)?;
    assert_eq!(names(bed.server().path("/site")), ["00", "01", "02"]);
    plan.assert_warning("other content than it wrote: 01");
    applied.assert_warning("other content than it wrote: 01, 02");
    Ok(())
}

#[test]
fn a_change_whose_reply_was_lost_is_no_edit() -> Result {
    let bed = with_files(1)?;
    bed.apply([])?;
    put(&bed, "00", "second");
    bed.wire().inject(Fault::lost_reply().on("PUT"));
    let once = bed.step([]).env("REMOTEFS_MAX_RETRIES", "0");
    once.apply_fails("cannot write")?;
    bed.destroy([])?.assert_no_warnings();
    assert!(!bed.server().exists("/site"));
    Ok(())
}

#[test]
fn a_page_never_names_a_file_that_is_not_there() -> Result {
    let bed = with_files(0)?;
    put(&bed, "index.html", "app.1.js");
    put(&bed, "app.1.js", "");
    put(&bed, "Logo.png", "");
    bed.apply([])?;
    put(&bed, "index.html", "app.2.js");
    fs::rename(bed.path("source/app.1.js"), bed.path("source/app.2.js"))?;
    fs::rename(bed.path("source/Logo.png"), bed.path("source/logo.png"))?;

    for refused in ["/site/app.2.js", "/site/index.html"] {
        fail_to_write(&bed, refused)?;
        assert!(bed.server().exists("/site/app.1.js") && bed.server().exists("/site/Logo.png"));
        assert_eq!(bed.server().read_text("/site/index.html")?, "app.1.js");
    }
    bed.apply([])?;
    assert_eq!(names(bed.server().path("/site")), names(bed.path("source")));
    Ok(())
}

#[test]
fn what_is_in_the_way_goes_only_after_the_other_files_have_arrived() -> Result {
    let bed = with_files(1)?;
    put(&bed, "about/index.html", "a page");
    bed.apply([])?;
    fs::remove_dir_all(bed.path("source"))?;
    for name in ["00/file", "about", "new"] {
        put(&bed, name, "second");
    }
    fail_to_write(&bed, "/site/new")?;
    assert_eq!(bed.server().read_text("/site/00")?, "first");
    assert!(bed.server().exists("/site/about/index.html"));
    bed.apply([])?;
    Ok(())
}

/// `about/index.html` has become `about` in the source, and the tree did not make that directory.
fn with_a_directory_in_the_way() -> Result<Bed> {
    let bed = with_files(1)?;
    fs::create_dir_all(bed.server().path("/site/about/empty"))?;
    put(&bed, "about/index.html", "a page");
    bed.apply([])?;
    fs::remove_dir_all(bed.path("source/about"))?;
    put(&bed, "about", "a file");
    Ok(bed)
}

#[test]
fn a_file_takes_the_place_of_a_directory_that_the_tree_did_not_make() -> Result {
    let bed = with_a_directory_in_the_way()?;
    bed.apply([])?.assert_no_warnings();
    assert_eq!(bed.server().read_text("/site/about")?, "a file");
    Ok(())
}

#[test]
fn a_directory_in_the_way_stays_whole_while_it_holds_a_file_of_someone_else() -> Result {
    let bed = with_a_directory_in_the_way()?;
    bed.server().write("/site/about/theirs", "theirs")?;
    bed.step([]).apply_fails("may not delete about/theirs")?;
    assert!(bed.server().exists("/site/about/index.html"));

    bed.destroy([])?;
    assert_eq!(names(bed.server().path("/site/about")), ["empty", "theirs"]);
    Ok(())
}

#[test]
fn a_destroy_passes_over_paths_that_have_changed_their_kind_on_the_host() -> Result {
    let bed = with_files(1)?;
    put(&bed, "a/b/file", "first");
    bed.apply([])?;
    bed.server().remove("/site/00")?;
    bed.server().write("/site/00/theirs", "theirs")?;
    fs::remove_dir_all(bed.server().path("/site/a"))?;
    bed.server().write("/site/a", "theirs")?;
    bed.destroy([])?;
    assert_eq!(names(bed.server().path("/site")), ["00", "a"]);
    Ok(())
}

#[test]
fn a_plan_names_a_hundred_removals() -> Result {
    let bed = with_files(103)?;
    bed.apply([])?;
    let mut removed = names(bed.path("source"));
    removed.remove(0);
    for name in &removed {
        fs::remove_file(bed.path("source").join(name))?;
    }
    let shown = removed[..100].join(", ");
    assert_contains(
        planned(&bed)?,
        &format!("102 removed ({shown}, and 2 more)"),
    );
    Ok(())
}
