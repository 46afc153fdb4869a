//! What a tree takes from its source, and when: always, without one, and with `content_version`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use davkeep_testkit::{Bed, Fault, Result, every_cli};
use davkeep_tests::{Fails, assert_contains, bed, builder, names};

use super::{IT, put, with_files};

every_cli!(
    a_destroy_needs_no_source,
    a_source_that_the_same_apply_builds_arrives
);

#[test]
fn braces_in_a_pattern_exclude_each_alternative() -> Result {
    let bed = with_files(1)?;
    put(&bed, "prod.env", "a secret");
    put(&bed, "tls/site.key", "a secret");
    bed.apply([("exclude", r#"["*.{env,key}"]"#)])?;
    assert_eq!(names(bed.server().path("/site")), ["00"]);
    Ok(())
}

#[test]
fn the_folder_of_the_configuration_is_refused_until_its_secrets_are_excluded() -> Result {
    let bed = with_files(1)?;
    let main = fs::read_to_string(bed.path("main.tf"))?;
    bed.write("main.tf", main.replace("\"source\"", "path.module"))?;
    bed.write("terraform.tfvars", "")?;
    put(&bed, ".git/config", "");
    bed.step([])
        .plan_fails("would publish .terraform, ")?
        .assert_error("source/.git, ")
        .assert_error("terraform.tfvars")
        .assert_error("-refresh=false");

    bed.apply([(
        "exclude",
        r#"[".git", ".terraform*", "*.tfstate*", "*.tfvars"]"#,
    )])?;
    let published = names(bed.server().path("/site"));
    assert_eq!(published, ["main.tf", "remotefs.tf", "source"]);
    Ok(())
}

#[test]
fn a_link_does_not_publish_an_excluded_state() -> Result {
    let bed = with_files(1)?;
    put(&bed, "prod.tfstate", "{}");
    symlink("prod.tfstate", bed.path("source/current.json"))?;
    let step = bed.step([("exclude", r#"["*.tfstate"]"#)]);
    step.plan_fails("would publish current.json")?;
    Ok(())
}

fn a_destroy_needs_no_source() -> Result {
    let bed = with_files(1)?;
    bed.apply([])?;
    fs::remove_dir_all(bed.path("source"))?;
    bed.destroy([])?;
    assert!(!bed.server().exists("/site"));
    Ok(())
}

#[test]
fn a_tree_without_a_source_is_not_moved() -> Result {
    let bed = with_files(1)?;
    bed.apply([])?;
    fs::remove_dir_all(bed.path("source"))?;
    bed.step([("path", "/moved")])
        .plan_fails("cannot read source")?
        .assert_error("-refresh=false");
    Ok(())
}

#[test]
fn a_replacement_with_an_empty_source_deletes_nothing() -> Result {
    let create_first = bed("tree-replaced")?;
    put(&create_first, "00", "first");
    for (bed, address, file) in [
        (with_files(1)?, IT, "/site/00"),
        (create_first, "remotefs_tree.it[0]", "/0/00"),
    ] {
        bed.apply([])?;
        fs::remove_file(bed.path("source/00"))?;
        let replace = bed.step([]).arg(format!("-replace={address}"));
        replace.apply_fails("holds no file")?;
        assert!(bed.server().exists(file));
    }
    Ok(())
}

#[test]
fn a_private_file_stays_private_on_davkeep() -> Result {
    let bed = with_files(1)?;
    for mode in [0o600, 0o644, 0o640] {
        fs::set_permissions(bed.path("source/00"), Permissions::from_mode(mode))?;
        bed.apply([])?.assert_no_warnings();
        let found = fs::metadata(bed.server().path("/site/00"))?.permissions();
        assert_eq!(found.mode() & 0o777, mode);
    }
    Ok(())
}

#[test]
fn a_manifest_without_modes_plans_nothing_for_a_script() -> Result {
    let bed = with_files(1)?;
    bed.apply([])?;
    let state = bed.state()?;
    let ours = state.attribute(IT, "manifest");
    let manifest: serde_json::Value = serde_json::from_str(ours.as_str().unwrap())?;
    let old = serde_json::json!({
        "format": 1, "files": manifest["files"], "unconfirmed": {}, "directories": [""],
    });
    let old = serde_json::to_string(&old.to_string())?;
    let stored = fs::read_to_string(bed.path("terraform.tfstate"))?;
    bed.write("terraform.tfstate", stored.replace(&ours.to_string(), &old))?;

    fs::set_permissions(bed.path("source/00"), Permissions::from_mode(0o755))?;
    bed.plan([])?.assert_empty();
    put(&bed, "01", "first");
    bed.apply([])?.assert_sent("PUT", 2);
    Ok(())
}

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
