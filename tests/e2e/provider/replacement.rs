//! A replacement overwrites its own file in one step, and a create overwrites no other secret.

use std::fs;

use davkeep_testkit::{Bed, Fault, Result, every_cli};
use davkeep_tests::{Fails, bed, builder};

use super::IT;

every_cli!(
    a_replacement_never_deletes_its_file,
    a_failed_write_leaves_the_old_secret_for_the_next_apply_to_replace,
    a_failed_dependency_leaves_the_old_secret_for_the_next_apply_to_replace,
    create_before_destroy_overwrites_only_its_own_file,
    a_second_workspace_leaves_the_secret_alone,
);

fn secret(bed: &Bed) -> String {
    bed.server().read_text("/file").unwrap()
}

fn create_before_destroy(bed: &Bed) -> Result {
    let config = fs::read_to_string(bed.path("main.tf"))?;
    bed.write(
        "main.tf",
        config.replace("destroy = false", "destroy = true"),
    )
}

/// As in a fresh checkout.
fn remove_notes(bed: &Bed) -> Result {
    Ok(fs::remove_dir_all(bed.path(".terraform/remotefs"))?)
}

/// Rotates by a keeper, by `-replace` and by a taint.
fn assert_rotates_in_every_way(bed: &Bed) -> Result {
    bed.apply([])?;
    bed.set_var("round", "2");
    for way in ["keepers", "-replace", "taint"] {
        let before = secret(bed);
        let mut step = bed.step([]);
        match way {
            "-replace" => step = step.arg(format!("-replace={IT}")),
            "taint" => drop(bed.run(["taint", IT])?),
            _ => {}
        }
        step.apply()?
            .assert_replaces(IT)
            .assert_no_warnings()
            .assert_sent_no("DELETE");
        assert_ne!(secret(bed), before, "{way}");
    }
    Ok(())
}

fn a_replacement_never_deletes_its_file() -> Result {
    assert_rotates_in_every_way(&builder("replaced").intercept().start()?)
}

fn a_failed_write_leaves_the_old_secret_for_the_next_apply_to_replace() -> Result {
    let bed = builder("replaced").intercept().start()?;
    bed.apply([])?;
    let old = secret(&bed);
    bed.set_var("round", "2");
    for _ in 0..2 {
        bed.wire().inject(Fault::status(413).on("PUT"));
        bed.step([]).apply_fails("413")?;
        assert_eq!(secret(&bed), old);
        remove_notes(&bed)?;
    }

    bed.apply([])?.assert_replaces(IT);
    assert_ne!(secret(&bed), old);
    Ok(())
}

fn a_failed_dependency_leaves_the_old_secret_for_the_next_apply_to_replace() -> Result {
    let bed = bed("replaced")?;
    bed.apply([])?;
    let old = secret(&bed);
    bed.set_var("round", "2")
        .step([("fail", "true")])
        .apply_fails("local-exec")?;
    assert_eq!(secret(&bed), old);

    bed.apply([])?.assert_creates(IT).assert_no_warnings();
    assert_ne!(secret(&bed), old);
    Ok(())
}

fn create_before_destroy_overwrites_only_its_own_file() -> Result {
    let bed = builder("replaced").intercept().start()?;
    create_before_destroy(&bed)?;
    assert_rotates_in_every_way(&bed)?;

    let plan = bed.plan([("round", "3")])?;
    bed.server().write("/file", "written since the plan")?;
    bed.step([("round", "3")])
        .apply_saved_fails(&plan, "a file is already there")?;
    assert_eq!(secret(&bed), "written since the plan");
    Ok(())
}

fn a_second_workspace_leaves_the_secret_alone() -> Result {
    let bed = bed("replaced")?;
    bed.apply([])?;
    let live = secret(&bed);
    bed.plan([("round", "2")])?.assert_replaces(IT);

    bed.run(["workspace", "new", "staging"])?;
    bed.step([])
        .apply_fails("import it")?
        .assert_warning("is already there")
        .assert_error("overwrite = true");
    bed.destroy([])?;
    assert_eq!(secret(&bed), live);
    Ok(())
}

#[test]
fn a_plan_that_was_never_applied_gives_a_lost_state_no_right_to_overwrite() -> Result {
    let bed = bed("replaced")?;
    bed.apply([])?;
    let live = secret(&bed);
    bed.plan([("round", "2")])?.assert_replaces(IT);
    fs::remove_file(bed.path("terraform.tfstate"))?;

    bed.step([]).apply_fails("import it")?;
    assert_eq!(secret(&bed), live);
    Ok(())
}

#[test]
fn a_file_that_turns_up_after_the_plan_is_not_overwritten() -> Result {
    let bed = bed("replaced")?;
    let plan = bed.plan([])?;
    bed.server().write("/file", "a live secret")?;
    bed.step([]).apply_saved_fails(&plan, "import it")?;
    assert_eq!(secret(&bed), "a live secret");
    Ok(())
}

#[test]
fn a_pinned_create_passes_over_equal_content_or_with_overwrite() -> Result {
    let bed = bed("file")?;
    bed.server().write("/file", "equal")?;
    bed.set_var("edition", "1")
        .apply([("content", "equal")])?
        .assert_no_warnings();
    bed.run(["state", "rm", IT])?;
    bed.apply([("content", "other"), ("overwrite", "true")])?;
    assert_eq!(secret(&bed), "other");
    Ok(())
}

#[test]
fn a_saved_replacement_is_applied_elsewhere_unless_it_creates_before_it_destroys() -> Result {
    let bed = bed("replaced")?;
    bed.apply([])?;
    let plan = bed.plan([("round", "2")])?;
    remove_notes(&bed)?;
    bed.step([("round", "2")]).apply_saved(&plan)?;
    let live = secret(&bed);

    create_before_destroy(&bed)?;
    let plan = bed.plan([("round", "3")])?;
    remove_notes(&bed)?;
    bed.step([("round", "3")])
        .apply_saved_fails(&plan, "content_version")?
        .assert_error("overwrite = true");
    assert_eq!(secret(&bed), live);
    Ok(())
}

#[test]
fn a_destroy_after_a_failed_replacement_removes_the_file() -> Result {
    let bed = builder("replaced").intercept().start()?;
    bed.apply([])?;
    bed.set_var("round", "2")
        .wire()
        .inject(Fault::status(413).on("PUT"));
    bed.step([]).apply_fails("413")?;
    assert!(bed.server().exists("/file"));
    bed.destroy([])?;
    assert!(!bed.server().exists("/file"));
    Ok(())
}

#[test]
fn a_renamed_resource_takes_its_file_over_without_a_delete() -> Result {
    let bed = builder("two-pinned").intercept().start()?;
    let config = fs::read_to_string(bed.path("main.tf"))?;
    bed.write("main.tf", config.replace("/${each.key}", "/file"))?;
    for name in ["a", "b", "c", "a"] {
        bed.apply([("versions", &*format!("{{ {name} = 1 }}"))])?
            .assert_sent_no("DELETE");
    }
    Ok(())
}

#[test]
fn a_plan_says_that_a_restored_secret_will_be_lost() -> Result {
    let bed = bed("file")?;
    bed.apply([("edition", "2"), ("content", "the bad one")])?;
    bed.server().write("/file", "the restored one")?;
    bed.set_var("content", "a third one");
    for vars in [("edition", "1"), ("round", "1")] {
        bed.plan([vars])?
            .assert_warning("that content will be lost");
    }
    Ok(())
}

#[test]
fn a_restored_secret_is_adopted_at_a_new_address() -> Result {
    let bed = bed("sealed")?;
    bed.set_var("edition", "1")
        .apply([("content", "the last one")])?;
    bed.server().write("/new/secret", "the restored one")?;
    bed.set_env("REMOTEFS_BASE_URL", format!("{}/new", bed.server().url()));

    bed.apply([("on_drift", "adopt")])?.assert_no_warnings();
    bed.state()?.assert_attribute(IT, "drifted", false);
    assert_eq!(bed.server().read_text("/new/secret")?, "the restored one");
    Ok(())
}

#[test]
fn a_replacement_with_an_unknown_url_deletes_only_once_that_is_another() -> Result {
    for place in [
        r#"path = "/${terraform_data.dependency.output}/file""#,
        "path = \"/file\"\nwebdav = { base_url = \"${var.url}/${terraform_data.dependency.output}\" }",
    ] {
        let bed = builder("replaced").intercept().start()?;
        let config = fs::read_to_string(bed.path("main.tf"))?
            .replace(r#"path           = "/file""#, place)
            .replace(
                "triggers_replace =",
                "input = var.folder\ntriggers_replace =",
            );
        bed.write(
            "main.tf",
            config + "variable \"folder\" {}\nvariable \"url\" {}\n",
        )?;
        bed.set_var("url", bed.server().url())
            .apply([("folder", "one")])?;
        let old = bed.server().read("/one/file")?;

        bed.apply([("folder", "one"), ("round", "2")])?
            .assert_no_warnings()
            .assert_sent_no("DELETE");
        assert_ne!(bed.server().read("/one/file")?, old);
        bed.apply([("folder", "two"), ("round", "3")])?
            .assert_no_warnings();
        assert!(!bed.server().exists("/one/file"));
    }
    Ok(())
}

#[test]
fn a_move_to_another_name_of_the_same_host_keeps_the_file() -> Result {
    let bed = bed("file")?;
    let config = fs::read_to_string(bed.path("main.tf"))?;
    let first = "lifecycle { create_before_destroy = true }\npath ";
    bed.write("main.tf", config.replacen("path ", first, 1))?;
    bed.set_var("content", "supplied").set_var("edition", "1");
    for host in ["127.0.0.1", "localhost"] {
        let url = bed.server().url().replace("127.0.0.1", host);
        bed.apply([("webdav", &*format!("{{ base_url = {url:?} }}"))])?;
        assert_eq!(secret(&bed), "supplied");
    }
    Ok(())
}

#[test]
fn a_mistyped_name_of_credentials_fails_before_the_delete() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "ours").apply([])?;
    let url = bed.server().url();
    let block = format!(r#"{{ base_url = "{url}/new", credentials = "bakup" }}"#);
    bed.step([("webdav", &*block)])
        .apply_fails("no credentials named")?;
    assert_eq!(secret(&bed), "ours");
    Ok(())
}

#[test]
fn an_owner_with_only_a_mistyped_key_is_refused() -> Result {
    let bed = bed("file")?;
    bed.step([("owner", r#"{ nme = "app" }"#)])
        .plan_fails("owner has neither name nor uid")?;
    Ok(())
}
