//! What the testkit promises of itself.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::Duration;

use davkeep_testkit::{Bed, Cli, Result, every_cli};
use davkeep_tests::{assert_contains, bed, binary, builder, eventually, tools};

use crate::provider::IT;

fn panic_of<T>(assertion: impl FnOnce() -> T) -> String {
    let payload = catch_unwind(AssertUnwindSafe(assertion))
        .err()
        .expect("the assertion fails");
    payload
        .downcast_ref::<String>()
        .cloned()
        .unwrap_or_default()
}

#[test]
fn an_apply_that_does_not_converge_fails_with_the_difference() -> Result {
    let error = bed("generated")?.apply([]).unwrap_err().to_string();
    for part in [
        "the plan after the apply is not empty",
        "remotefs_file.secret.revision: \"",
        "-> (unknown)",
        "terraform plan -json",
    ] {
        assert_contains(&error, part);
    }
    Ok(())
}

#[test]
fn each_assertion_fails_when_it_should_and_shows_what_arrived() -> Result {
    let bed = builder("file").intercept().start()?;
    let plan = bed.plan([("content", "x")])?;
    let applied = bed.apply([("content", "x"), ("owner", "{ uid = 1 }")])?;
    assert_contains(
        panic_of(|| plan.assert_empty().code),
        "planned: Create remotefs_file.it",
    );
    assert_contains(
        panic_of(|| plan.assert_updates(IT).code),
        "the plan has Some(Create)",
    );
    assert_contains(
        panic_of(|| plan.assert_attribute(IT, "path", "/other").code),
        "the plan has \"/file\"",
    );
    assert_contains(
        panic_of(|| plan.assert_unknown(IT, "url").code),
        "expected unknown",
    );
    assert_contains(
        panic_of(|| plan.assert_warning("").code),
        "expected a warning",
    );
    assert_contains(
        panic_of(|| applied.assert_error("owner").code),
        "expected an error",
    );
    assert_contains(
        panic_of(|| applied.assert_no_warnings().code),
        "owner has no effect",
    );
    assert_contains(
        panic_of(|| applied.assert_sent_no("PUT").code),
        "request: PUT /file -> 201",
    );
    assert_contains(
        panic_of(|| applied.assert_moved_no_body().code),
        "no upload",
    );
    let state = bed.state()?;
    assert_contains(
        panic_of(|| state.assert_attribute(IT, "drifted", true)),
        "the state has false",
    );
    assert_contains(
        panic_of(|| state.assert_output("absent", 1)),
        "no output absent",
    );
    assert_contains(
        bed.step([]).failing().plan().unwrap_err().to_string(),
        "had to fail",
    );
    Ok(())
}

#[test]
fn a_time_limit_or_a_panic_leaves_no_process_and_no_folder() -> Result {
    let pid_of = |bed: &davkeep_testkit::Bed| {
        fs::read_to_string(bed.path("pid"))
            .ok()
            .filter(|pid| pid.ends_with('\n'))
    };
    let has_ended = |pid: &str| {
        fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
            .map_or(true, |stat| stat.contains(") Z "))
    };

    let bed = builder("slow").time_limit(Duration::from_secs(8)).start()?;
    assert_contains(bed.apply([]).unwrap_err().to_string(), "time limit of 8s");
    eventually("the provisioner has ended", || {
        has_ended(&pid_of(&bed).unwrap())
    });

    let bed = builder("slow").keep(false).start()?;
    let mut pid = None;
    let folder = bed.path("");
    panic_of(|| {
        let bed = bed;
        let _running = bed.step([]).start_apply();
        eventually("the provisioner runs", || pid_of(&bed).is_some());
        pid = pid_of(&bed);
        panic!("the scenario fails");
    });
    eventually("the provisioner has ended", || {
        has_ended(pid.as_ref().unwrap())
    });
    assert!(!folder.exists());
    Ok(())
}

#[test]
fn a_kept_bed_says_how_to_run_the_command_by_hand() -> Result {
    let bed = builder("file").keep(true).start()?;
    let error = bed
        .apply([("content", "it's quoted"), ("path", "/.davkeep/x")])
        .unwrap_err()
        .to_string();
    let folder = bed.path("..").canonicalize()?;
    drop(bed);

    let path = format!(
        "{}:/usr/bin:/bin",
        binary("davkeep").parent().unwrap().display()
    );
    let rerun = Command::new("sh")
        .args(["-c", error.lines().last().unwrap()])
        .env("PATH", path)
        .env("no_proxy", "*")
        .output()?;
    assert_contains(rerun.stdout, "/.davkeep/x: 403 Forbidden");
    Ok(fs::remove_dir_all(folder)?)
}

#[test]
fn a_provider_may_be_a_local_binary_and_a_missing_part_is_named() -> Result {
    let local = davkeep_tests::run(
        Command::new("find")
            .arg(tools().join("plugins/registry.terraform.io/hashicorp/local"))
            .args(["-type", "l"]),
    );
    let bed = builder("leaky")
        .local_provider(
            "registry.terraform.io/hashicorp/local",
            "9.9.9",
            local.trim(),
        )
        .start()?;
    assert_contains(fs::read(bed.path(".terraform.lock.hcl"))?, "9.9.9");

    let refusal = |builder: davkeep_testkit::Builder| builder.start().err().unwrap().to_string();
    assert_contains(refusal(builder("absent")), "no scenario");
    assert_contains(
        refusal(builder("file").cli(Cli::At("/absent/terraform".into()))),
        "cannot find /absent/terraform",
    );
    Ok(())
}

every_cli!(
    a_changing_output_is_a_change,
    the_read_of_a_check_block_is_no_change
);

/// Whether `assert_empty` passes, and the status of `plan -detailed-exitcode`.
fn verdicts(bed: &Bed, vars: &[(&str, &str)]) -> Result<(bool, Option<i32>)> {
    let plan = bed.plan(vars.to_vec())?;
    let is_empty = catch_unwind(AssertUnwindSafe(|| plan.assert_empty())).is_ok();
    Ok((
        is_empty,
        bed.step(vars.to_vec())
            .may_fail()
            .run(["plan", "-detailed-exitcode"])?
            .code,
    ))
}

fn a_changing_output_is_a_change() -> Result {
    let bed = bed("unsettled")?;
    assert_contains(bed.apply([]).unwrap_err().to_string(), "output.it: \"");
    assert_eq!(verdicts(&bed, &[])?, (false, Some(2)));

    bed.apply([("value", "settled")])?;
    assert_eq!(verdicts(&bed, &[("value", "settled")])?, (true, Some(0)));

    bed.write("main.tf", "")?;
    assert_eq!(verdicts(&bed, &[])?, (false, Some(2)));
    Ok(())
}

fn the_read_of_a_check_block_is_no_change() -> Result {
    let bed = bed("checked")?;
    bed.apply([])?;
    // The one case where the two differ: the CLI counts the read, so its status could never be 0.
    assert_eq!(verdicts(&bed, &[])?, (true, Some(2)));
    assert_eq!(verdicts(&bed, &[("input", "second")])?, (false, Some(2)));
    assert_eq!(verdicts(&bed, &[("output", "second")])?, (false, Some(2)));
    Ok(())
}
