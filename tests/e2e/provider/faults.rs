//! Each fault against each operation: success or a clear error, no lost file, and the next apply
//! converges.

use std::time::Duration;

use davkeep_testkit::{Bed, Fault, Outcome, Result, Step, every_cli};
use davkeep_tests::{Fails, builder, names};

every_cli!(an_apply_that_is_killed_after_its_write_converges);

type Command = fn(Step) -> Result<Outcome>;

fn content(bed: &Bed) -> Option<String> {
    bed.server().read_text("/file").ok()
}

fn assert_survives(fault: &Fault) -> Result {
    let apply: Command = |step| step.apply();
    let refresh: Command = |step| step.refresh();
    let destroy: Command = |step| step.destroy();
    let bed = builder("file").intercept().start()?;
    bed.set_env("REMOTEFS_IDLE_TIMEOUT", "1s");
    // With a retry the fault is absorbed, and without one it is an error.
    for retries in ["1", "0"] {
        for (command, method, text, round) in [
            (apply, "PUT", "created", None),
            (apply, "PUT", "updated", None),
            (refresh, "GET", "updated", None),
            (apply, "PUT", "replaced", Some("1")),
            (refresh, "GET", "replaced", Some("1")),
            (apply, "PUT", "replaced again", Some("2")),
            (destroy, "DELETE", "", Some("2")),
        ] {
            let before = content(&bed);
            let text = text.repeat(2000);
            let step = || {
                bed.step(round.map(|round| ("round", round)))
                    .var("content", &text)
            };
            let after = if text.is_empty() {
                None
            } else {
                Some(text.clone())
            };
            bed.wire().inject(fault.clone().on(method));
            let outcome = command(
                step()
                    .env("REMOTEFS_MAX_RETRIES", retries)
                    .may_fail()
                    .without_empty_plan_check(),
            )?;
            assert!(
                outcome.requests().iter().any(|request| request.faulted),
                "{outcome}"
            );
            assert_eq!(outcome.succeeded(), retries == "1", "{outcome}");

            if !outcome.succeeded() {
                outcome.assert_error(&format!("{}/file: ", bed.server().url()));
                assert!([&before, &after].contains(&&content(&bed)), "{outcome}");
                if after.is_some() {
                    step().apply()?;
                } else {
                    step().destroy()?;
                }
            }
            assert!(content(&bed) == after, "{outcome}");
            assert_eq!(
                names(bed.server().path("/")).len(),
                usize::from(after.is_some())
            );
        }
    }
    Ok(())
}

#[test]
fn a_failing_status_is_survived() -> Result {
    assert_survives(&Fault::status(503))
}

#[test]
fn a_delay_is_survived() -> Result {
    assert_survives(&Fault::delay(Duration::from_secs(600)))
}

#[test]
fn a_cut_connection_is_survived() -> Result {
    assert_survives(&Fault::cut_mid_body())
}

#[test]
fn a_lost_reply_is_survived() -> Result {
    assert_survives(&Fault::lost_reply())
}

#[test]
fn a_restart_of_the_server_is_survived() -> Result {
    assert_survives(&Fault::restart())
}

fn an_apply_that_is_killed_after_its_write_converges() -> Result {
    let bed = builder("file").intercept().start()?;
    for edition in ["1", "2"] {
        bed.set_var("edition", edition)
            .wire()
            .inject(Fault::delayed_reply(Duration::from_secs(600)).on("PUT"));
        let running = bed.step([("content", "never recorded")]).start_apply()?;
        bed.wire().wait_for_fault()?;
        assert_eq!(running.kill()?.code, None);
        assert_eq!(content(&bed).unwrap(), "never recorded");

        // State does not know the new file, and a host may already use it.
        if edition == "1" {
            bed.step([("content", "recorded")])
                .apply_fails("import it")?;
            bed.set_var("overwrite", "true");
        }
        bed.apply([("content", "recorded")])?;
        assert_eq!(content(&bed).unwrap(), "recorded");
    }
    Ok(())
}
