//! The planning table, and Terraform's lifecycle settings.

use davkeep_testkit::{Action, Result, Secret, every_cli};
use davkeep_tests::{Fails, assert_contains, bed, builder, scenario};

use super::{IT, SALT, private};

every_cli!(
    bytes_come_from_base64_or_from_a_local_file,
    overwrite_false_refuses_a_file_and_keep_on_destroy_leaves_one,
    ignored_content_is_written_only_for_a_new_version,
    replace_rewrites_a_pinned_file_that_drifted,
    a_replacement_without_content_fails_before_the_delete,
    create_before_destroy_keeps_the_file_even_across_a_failed_apply,
    files_that_swap_or_hand_over_paths_are_all_kept,
    a_moved_block_writes_nothing,
    a_replacement_deletes_the_old_file_even_if_it_is_tainted,
    a_change_of_salt_moves_the_digest_without_a_write,
    an_unknown_pin_or_salt_is_decided_at_apply,
    destroy_leaves_what_someone_else_wrote_after_the_plan,
);

fn bytes_come_from_base64_or_from_a_local_file() -> Result {
    let bed = builder("file").intercept().start()?;
    bed.apply([("base64", "AP/+\r\nAQ==\n")])?;
    assert_eq!(bed.server().read("/file")?, [0, 255, 254, 1]);

    bed.write("equal", [0, 255, 254, 1])?;
    bed.apply([("local_file", "equal")])?
        .assert_updates(IT)
        .assert_sent_no("PUT");

    bed.write("equal", "at plan")?;
    let plan = bed.plan([("local_file", "equal")])?;
    let at_apply: Vec<u8> = (0..1_000_000u32).flat_map(u32::to_le_bytes).collect();
    bed.write("equal", &at_apply)?;
    bed.step([("local_file", "equal")]).apply_saved(&plan)?;
    assert!(bed.server().read("/file")? == at_apply);

    bed.step([("local_file", "absent")])
        .apply_fails("cannot read absent: No such file")?;
    assert!(bed.server().read("/file")? == at_apply);
    Ok(())
}

fn overwrite_false_refuses_a_file_and_keep_on_destroy_leaves_one() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "ours")
        .set_var("overwrite", "false")
        .set_var("keep", "true");
    bed.server().write("/file", "theirs")?;
    bed.step([]).apply_fails("a file is already there")?;
    assert_eq!(bed.server().read_text("/file")?, "theirs");

    bed.server().remove("/file")?;
    bed.apply([])?;
    bed.apply([("content", "still ours")])?.assert_updates(IT);
    bed.destroy([])?.assert_deletes(IT);
    assert_eq!(bed.server().read_text("/file")?, "still ours");
    Ok(())
}

fn ignored_content_is_written_only_for_a_new_version() -> Result {
    let bed = bed("ignored")?;
    bed.apply([("content", "first")])?;
    bed.set_var("content", "second")
        .apply([("keep", "false")])?
        .assert_updates(IT);
    assert_eq!(bed.server().read_text("/file")?, "first");

    bed.apply([("edition", "1")])?.assert_updates(IT);
    assert_eq!(bed.server().read_text("/file")?, "second");
    Ok(())
}

fn replace_rewrites_a_pinned_file_that_drifted() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "ours")
        .set_var("edition", "1")
        .apply([])?;
    bed.server().write("/file", "theirs")?;

    bed.step([("round", "1"), ("overwrite", "false")])
        .plan_fails("set overwrite = true")?;
    bed.step([])
        .arg(format!("-replace={IT}"))
        .apply()?
        .assert_replaces(IT);
    assert_eq!(bed.server().read_text("/file")?, "ours");
    bed.state()?.assert_attribute(IT, "drifted", false);
    Ok(())
}

fn a_replacement_without_content_fails_before_the_delete() -> Result {
    let bed = bed("file")?;
    bed.apply([("content", "ours"), ("round", "1")])?;
    bed.step([("round", "2")]).apply_fails("has no content")?;
    assert_eq!(bed.server().read_text("/file")?, "ours");

    bed.destroy([])?;
    assert!(!bed.server().exists("/file"));
    Ok(())
}

fn create_before_destroy_keeps_the_file_even_across_a_failed_apply() -> Result {
    let bed = builder("create-before-destroy").intercept().start()?;
    bed.apply([("round", "1")])?;
    bed.apply([("round", "2")])?
        .assert_replaces(IT)
        .assert_sent_no("DELETE");
    assert_eq!(bed.server().read_text("/file")?, "round 2");

    bed.step([("round", "3"), ("fail", "true")])
        .apply_fails("local-exec")?;
    assert_contains(std::fs::read(bed.path("terraform.tfstate"))?, "deposed");
    bed.apply([("round", "3")])?.assert_sent_no("DELETE");
    assert_eq!(bed.server().read_text("/file")?, "round 3");
    Ok(())
}

fn files_that_swap_or_hand_over_paths_are_all_kept() -> Result {
    let bed = bed("many")?;
    bed.apply([("paths", r#"{ a = "/1", b = "/2" }"#)])?;
    for (paths, parallelism, expected) in [
        (r#"{ a = "/2", b = "/1" }"#, 1, ["b", "a"]),
        (r#"{ a = "/1", b = "/2" }"#, 10, ["a", "b"]),
        (r#"{ c = "/1", d = "/2" }"#, 10, ["c", "d"]),
    ] {
        bed.step([("paths", paths)])
            .arg(format!("-parallelism={parallelism}"))
            .apply()?;
        assert_eq!(
            [bed.server().read_text("/1")?, bed.server().read_text("/2")?],
            expected
        );
    }
    Ok(())
}

fn a_replacement_deletes_the_old_file_even_if_it_is_tainted() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "ours").apply([("path", "/1")])?;
    bed.apply([("path", "/2")])?
        .assert_replaces(IT)
        .assert_no_warnings();
    bed.run(["taint", IT])?;
    bed.apply([("path", "/3")])?
        .assert_replaces(IT)
        .assert_no_warnings();
    assert_eq!(davkeep_tests::names(bed.server().path("/")), ["3"]);
    Ok(())
}

fn a_moved_block_writes_nothing() -> Result {
    let bed = builder("file").intercept().start()?;
    bed.set_var("content", "ours")
        .set_var("overwrite", "false")
        .apply([])?;
    bed.overlay(scenario("renamed"))?;
    bed.apply([])?
        .assert_action("remotefs_file.renamed", Some(Action::Move))
        .assert_moved_no_body();
    Ok(())
}

fn a_change_of_salt_moves_the_digest_without_a_write() -> Result {
    let bed = builder("file").intercept().start()?;
    let other_salt = "FFEEDDCCBBAA99887766554433221100";
    bed.set_var("content", "the salted secret")
        .set_var("round", "1")
        .apply([])?;
    let revision = bed.state()?.attribute(IT, "revision").clone();

    let plan = bed.plan([("salt", SALT)])?;
    plan.assert_attribute(IT, "revision", revision.clone())
        .assert_updates(IT);
    bed.step([("salt", SALT)])
        .apply_saved(&plan)?
        .assert_sent_no("PUT");
    assert_contains(private(&bed)?, &format!("$argon2id${SALT}$"));
    assert_contains(private(&bed)?, "davkeep-opaque-");

    bed.server().write("/file", "drifted")?;
    bed.apply([("salt", other_salt)])?.assert_sent_no("PUT");
    assert_contains(private(&bed)?, SALT);
    bed.state()?
        .assert_attribute(IT, "revision", revision)
        .assert_attribute(IT, "drifted", true);
    bed.assert_nowhere_stored(Secret::from("the salted secret").with_digests());
    Ok(())
}

fn an_unknown_pin_or_salt_is_decided_at_apply() -> Result {
    let bed = bed("unknown-pin")?;
    bed.apply([("round", "1")])?;
    let before = bed.state()?;

    let applied = bed.apply([("round", "2")])?;
    applied
        .assert_updates("remotefs_file.version")
        .assert_updates("remotefs_file.salt")
        .assert_replaces("remotefs_file.keepers");
    assert_eq!(
        [
            bed.server().read_text("/version")?,
            bed.server().read_text("/keepers")?
        ],
        ["round 1", "round 2"]
    );
    for kept in ["remotefs_file.version", "remotefs_file.salt"] {
        bed.state()?
            .assert_attribute(kept, "revision", before.attribute(kept, "revision").clone());
    }
    Ok(())
}

fn destroy_leaves_what_someone_else_wrote_after_the_plan() -> Result {
    let bed = bed("file")?;
    bed.apply([("content", "ours")])?;
    let plan = bed.step([]).arg("-destroy").plan()?;
    bed.server().write("/file", "theirs")?;

    bed.step([])
        .without_empty_plan_check()
        .apply_saved(&plan)?
        .assert_warning("was left in place");
    assert_eq!(bed.server().read_text("/file")?, "theirs");
    assert!(bed.state()?.resources.is_empty());
    Ok(())
}
