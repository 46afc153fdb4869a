//! A tree beside other resources, and beside the tree that it replaces.

use std::fs;

use davkeep_testkit::{Bed, Fault, Result, every_cli};
use davkeep_tests::{Fails, assert_contains, bed, builder, names};

use super::{IT, put, with_files};

const OUTER: &str = "remotefs_tree.outer";
const INNER: &str = "remotefs_tree.inner";
const WITHOUT_DOCS: [(&str, &str); 1] = [("exclude", r#"["docs"]"#)];
const SECRET: &str = r#"
resource "remotefs_file" "secret" {
  path            = "/site/secret"
  inline_content  = "the real one"
  content_version = "1"
}"#;

every_cli!(
    the_delete_of_a_deposed_tree_leaves_the_site,
    a_tainted_tree_leaves_the_files_that_another_has,
    a_destroy_removes_the_site_of_a_deposed_tree,
);

/// Terraform plans unrelated resources in any order. These edits fix each order in turn.
const ORDERS: [(&str, &str); 3] = [
    ("", ""),
    ("var.exclude\n", "depends_on = [remotefs_tree.inner]\n"),
    ("\"source/docs\"\n", "depends_on = [remotefs_tree.outer]\n"),
];

/// Two trees that both have `docs/page`. No plan sees both, so none objects.
fn overlapping((line, addition): (&str, &str)) -> Result<Bed> {
    let bed = builder("trees").intercept().start()?;
    put(&bed, "index.html", "first");
    put(&bed, "docs/page", "first");
    for tree in [OUTER, INNER] {
        bed.step([]).arg(format!("-target={tree}")).apply()?;
    }
    let main = fs::read_to_string(bed.path("main.tf"))?;
    let ordered = main.replacen(line, &format!("{line}{addition}"), 1);
    bed.write("main.tf", ordered)?;
    Ok(bed)
}

fn with_deposed_trees() -> Result<Bed> {
    let bed = bed("tree-replaced")?;
    put(&bed, "kept", "first");
    put(&bed, "old", "first");
    bed.apply([])?;
    fs::remove_file(bed.path("source/old"))?;
    bed.set_var("round", "2")
        .step([("fail", "true")])
        .apply_fails("local-exec")?;
    assert_contains(fs::read(bed.path("terraform.tfstate"))?, "deposed");
    Ok(bed)
}

/// As if in another folder, which lacks what the plan has left in Terraform's data folder.
fn apply_elsewhere(bed: &Bed, vars: &[(&str, &str)]) -> Result {
    let plan = bed.plan(vars.iter().copied())?;
    let notes = bed.path(".terraform/remotefs");
    if notes.exists() {
        fs::remove_dir_all(notes)?;
    }
    let step = bed.step(vars.iter().copied());
    step.apply_saved(&plan).map(drop)
}

#[test]
fn two_trees_with_one_file_fail_the_plan() -> Result {
    let bed = bed("trees")?;
    put(&bed, "index.html", "first");
    put(&bed, "docs/page", "first");
    bed.step([])
        .plan_fails(&format!("{}/site/docs/page", bed.server().url()))?;
    bed.apply(WITHOUT_DOCS)?;
    Ok(())
}

#[test]
fn a_file_at_a_path_of_a_tree_fails_the_plan() -> Result {
    for scenario in ["tree", "tree-pinned"] {
        let bed = bed(scenario)?;
        put(&bed, "secret", "a placeholder");
        bed.apply([])?;
        bed.write("secret.tf", SECRET)?;
        bed.step([])
            .plan_fails(&format!("write {}/site/secret", bed.server().url()))?;
    }
    Ok(())
}

#[test]
fn a_build_does_not_put_its_placeholder_over_a_secret() -> Result {
    let bed = bed("tree-built")?;
    bed.write("secret.tf", SECRET)?;
    bed.apply([])?;
    let release = bed.step([("release", "2"), ("page", "secret")]);
    release.apply_fails(&format!("write {}/site/secret", bed.server().url()))?;
    assert_eq!(bed.server().read_text("/site/secret")?, "the real one");
    Ok(())
}

#[test]
fn excluding_an_overlap_deletes_nothing() -> Result {
    for order in ORDERS {
        let bed = overlapping(order)?;
        bed.apply(WITHOUT_DOCS)?.assert_sent_no("DELETE");
    }
    Ok(())
}

#[test]
fn excluding_an_overlap_in_a_plan_that_is_applied_elsewhere_keeps_the_files() -> Result {
    for order in &ORDERS[1..] {
        let bed = overlapping(*order)?;
        apply_elsewhere(&bed, &WITHOUT_DOCS)?;
        assert!(bed.server().exists("/site/docs/page"));
    }
    Ok(())
}

fn a_tainted_tree_leaves_the_files_that_another_has() -> Result {
    for order in &ORDERS[1..] {
        let bed = overlapping(*order)?;
        bed.run(["taint", OUTER])?;
        bed.apply(WITHOUT_DOCS)?.assert_sent_no("DELETE");
    }
    Ok(())
}

#[test]
fn a_tainted_tree_leaves_a_file_resource_that_is_planned_after_it() -> Result {
    let bed = with_files(1)?;
    put(&bed, "secret", "the real one");
    bed.apply([])?;
    bed.write("secret.tf", SECRET)?;
    bed.step([]).arg("-target=remotefs_file.secret").apply()?;
    let ordered = SECRET.replace('}', "depends_on = [remotefs_tree.it]\n}");
    bed.write("secret.tf", ordered)?;
    bed.run(["taint", IT])?;
    bed.apply([("exclude", r#"["secret"]"#)])?
        .assert_sent_no("DELETE");
    Ok(())
}

#[test]
fn a_file_passes_from_a_tree_to_another_resource_and_back() -> Result {
    let bed = with_files(1)?;
    put(&bed, "secret", "the real one");
    bed.apply([])?;
    bed.write("secret.tf", SECRET)?;
    bed.apply([("exclude", r#"["secret"]"#)])?
        .assert_sent_no("DELETE");
    fs::remove_file(bed.path("secret.tf"))?;
    bed.apply([])?.assert_sent_no("DELETE");
    Ok(())
}

fn the_delete_of_a_deposed_tree_leaves_the_site() -> Result {
    let bed = with_deposed_trees()?;
    apply_elsewhere(&bed, &[])?;
    for site in names(bed.server().path("/")) {
        assert_eq!(names(bed.server().path(&site)), ["kept"]);
    }
    Ok(())
}

fn a_destroy_removes_the_site_of_a_deposed_tree() -> Result {
    let bed = with_deposed_trees()?;
    bed.destroy([])?;
    for site in names(bed.server().path("/")) {
        assert_eq!(names(bed.server().path(&site)), [""; 0]);
    }
    Ok(())
}

#[test]
fn a_replacement_that_fails_half_way_leaves_the_site() -> Result {
    let bed = builder("tree-replaced").intercept().start()?;
    put(&bed, "kept", "first");
    bed.apply([])?;
    put(&bed, "new", "second");
    bed.wire().inject(Fault::status(413).on("PUT").at("/0/new"));
    bed.set_var("round", "2").step([]).apply_fails("413")?;
    bed.apply([])?.assert_sent_no("DELETE");
    Ok(())
}

#[test]
fn a_replaced_tree_keeps_its_files_when_its_directory_is_new_to_the_state() -> Result {
    let bed = with_files(2)?;
    bed.apply([])?;
    bed.write(
        "directory.tf",
        r#"resource "remotefs_directory" "site" { path = "/site" }"#,
    )?;
    let replace = bed.step([]).arg(format!("-replace={IT}"));
    let replaced = replace.apply()?;
    replaced.assert_sent_no("DELETE").assert_sent_no("PUT");
    Ok(())
}

const PINNED_KEY: &str = r#"resource "remotefs_file" "key" {
  path            = "/site/key"
  inline_content  = "the live secret"
  content_version = 1
}"#;

#[test]
fn a_targeted_tree_does_not_overwrite_a_secret() -> Result {
    let bed = davkeep_tests::bed("tree")?;
    put(&bed, "index", "the page");
    bed.write("key.tf", PINNED_KEY)?;
    bed.apply([])?;

    put(&bed, "key", "a placeholder");
    bed.step([])
        .arg("-target=remotefs_tree.it")
        .apply_fails("is private, and this tree did not write it")?;
    assert_eq!(bed.server().read_text("/site/key")?, "the live secret");
    Ok(())
}

#[test]
fn a_pinned_file_takes_over_the_placeholder_that_a_tree_excludes() -> Result {
    let bed = davkeep_tests::bed("tree")?;
    put(&bed, "index", "the page");
    put(&bed, "key", "a placeholder");
    bed.apply([])?;

    bed.write("key.tf", PINNED_KEY)?;
    bed.apply([("exclude", r#"["key"]"#)])?;
    assert_eq!(bed.server().read_text("/site/key")?, "the live secret");
    Ok(())
}

#[test]
fn a_tree_that_moves_to_another_name_of_its_host_stays() -> Result {
    let bed = davkeep_tests::bed("tree")?;
    put(&bed, "index", "the page");
    for host in ["127.0.0.1", "localhost"] {
        let url = bed.server().url().replace("127.0.0.1", host);
        let tree = format!(
            "resource \"remotefs_tree\" \"it\" {{\npath = \"/site\"\nsource_dir = \"source\"\n\
             webdav = {{ base_url = {url:?} }}\nlifecycle {{ create_before_destroy = true }}\n}}"
        );
        bed.write("main.tf", tree)?;
        bed.apply([])?;
        assert_eq!(bed.server().read_text("/site/index")?, "the page");
    }
    Ok(())
}
