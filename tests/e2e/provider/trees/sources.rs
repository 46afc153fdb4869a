//! What a tree takes from its source, and what it does without one.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use davkeep_testkit::{Result, every_cli};
use davkeep_tests::{Fails, bed, names};

use super::{IT, put, with_files};

every_cli!(a_destroy_needs_no_source);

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
