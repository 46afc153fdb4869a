//! A saved plan that is applied with another endpoint than it was made with.

use davkeep_testkit::{Bed, Plan, Result, every_cli};
use davkeep_tests::{Fails, bed};

use super::IT;

every_cli!(a_create_on_another_endpoint_than_planned_names_both);

fn assert_refused_elsewhere(bed: &Bed, plan: &Plan, path: &str) -> Result {
    let url = bed.server().url();
    let outcome = bed
        .step([])
        .env("REMOTEFS_BASE_URL", format!("{url}/other"))
        .apply_saved_fails(plan, &format!(
        "endpoint has changed since the plan The plan is for {url}{path}, and this apply would \
         use {url}/other{path}."
    ))?;
    assert!(!outcome.stdout.contains("bug in the provider"), "{outcome}");
    assert!(!bed.server().exists("/other"));
    Ok(())
}

fn a_create_on_another_endpoint_than_planned_names_both() -> Result {
    let bed = bed("file")?;
    let plan = bed.set_var("content", "x").plan([])?;
    assert_refused_elsewhere(&bed, &plan, "/file")
}

#[test]
fn a_directory_on_another_endpoint_than_planned_names_both() -> Result {
    let bed = bed("directory")?;
    assert_refused_elsewhere(&bed, &bed.plan([])?, "/a/b")
}

#[test]
fn a_tree_on_another_endpoint_than_planned_names_both() -> Result {
    let bed = bed("tree")?;
    std::fs::create_dir(bed.path("source"))?;
    bed.write("source/page", "text")?;
    assert_refused_elsewhere(&bed, &bed.plan([])?, "/site")
}

#[test]
fn an_update_on_another_endpoint_than_planned_names_both() -> Result {
    let bed = bed("file")?;
    bed.apply([("content", "old")])?;
    let plan = bed.set_var("content", "new").plan([])?;
    assert_refused_elsewhere(&bed, &plan, "/file")
}

#[test]
fn a_replacement_on_another_endpoint_than_planned_keeps_the_old_file_in_state() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "x").apply([("round", "1")])?;
    let plan = bed.set_var("round", "2").plan([])?;
    assert_refused_elsewhere(&bed, &plan, "/file")?;
    bed.plan([])?.assert_replaces(IT);
    Ok(())
}

#[test]
fn a_destroy_on_another_endpoint_than_planned_keeps_the_file_in_state() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "x").apply([])?;
    let plan = bed.step([]).arg("-destroy").plan()?;
    assert_refused_elsewhere(&bed, &plan, "/file")?;
    bed.plan([])?.assert_empty();
    Ok(())
}

#[test]
fn one_path_on_two_endpoints_is_applied_as_planned() -> Result {
    let bed = super::blocks::bed_with(
        r#"variable "url" {}
        resource "terraform_data" "late" { input = "${var.url}/late" }
        resource "remotefs_directory" "known" { path = "/it" }
        resource "remotefs_directory" "late" {
          path   = "/it"
          webdav = { base_url = terraform_data.late.output }
        }"#,
    )?;
    let plan = bed.set_var("url", bed.server().url()).plan([])?;
    bed.step([]).apply_saved(&plan)?;
    assert!(bed.server().exists("/it") && bed.server().exists("/late/it"));
    Ok(())
}
