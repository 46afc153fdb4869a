//! What the provider sends, and what it does when the way to the server is bad. Each fault ends in
//! success or a clear error, with no lost file.

use std::time::{Duration, Instant};

use davkeep_testkit::{Bed, Fault, Outcome, Result, Step, every_cli};
use davkeep_tests::{Fails, builder, names};

use super::IT;

every_cli!(
    ctrl_c_stops_a_transfer,
    an_apply_that_is_killed_after_its_write_converges
);

fn intercepted() -> Result<Bed> {
    let bed = builder("file").intercept().start()?;
    bed.set_var("content", "hello\n");
    Ok(bed)
}

#[test]
fn an_upload_has_its_length_and_digest_and_a_refresh_moves_no_body() -> Result {
    let bed = intercepted()?;
    let upload = bed.apply([])?.requests()[0].clone();
    assert_eq!(
        (
            upload.header("content-length"),
            upload.header("transfer-encoding")
        ),
        (Some("6"), None)
    );
    assert!(
        upload
            .header("content-digest")
            .unwrap()
            .starts_with("sha-256=:WJG1tSLV3whtD/CxEPvZ0hu0/HFjrzTQgoai6Eb2vgM=:")
    );
    bed.plan([])?
        .assert_empty()
        .assert_sent("GET", 1)
        .assert_moved_no_body();
    Ok(())
}

#[test]
fn temporary_failures_are_retried_a_bounded_number_of_times() -> Result {
    let bed = intercepted()?;
    for fault in [
        Fault::status(408),
        Fault::status(502),
        Fault::cut_mid_body(),
        Fault::status(429).header("retry-after", "2"),
    ] {
        bed.wire().inject(fault.on("PUT"));
    }
    bed.apply([])?.assert_sent("PUT", 5);

    bed.wire().inject(Fault::status(503).on("PUT").always());
    bed.step([("content", "new")])
        .env("REMOTEFS_MAX_RETRIES", "2")
        .apply_fails("503 Service Unavailable")?
        .assert_sent("PUT", 3);
    Ok(())
}

#[test]
fn retry_after_is_obeyed_or_else_not_waited_for() -> Result {
    let bed = intercepted()?;
    bed.wire()
        .inject(Fault::status(503).header("retry-after", "3"));
    let start = Instant::now();
    bed.step([]).without_empty_plan_check().apply()?;
    assert!(start.elapsed() >= Duration::from_secs(3));

    bed.wire()
        .inject(Fault::status(429).header("retry-after", "3600"));
    bed.step([]).plan_fails("429")?.assert_sent("GET", 1);
    Ok(())
}

#[test]
fn a_create_only_write_whose_reply_is_lost_is_not_refused_as_a_strangers() -> Result {
    let bed = intercepted()?;
    bed.wire().inject(Fault::lost_reply().on("PUT"));
    bed.apply([("overwrite", "false")])?.assert_sent("PUT", 1);
    Ok(())
}

#[test]
fn only_404_and_410_mean_that_a_file_is_gone() -> Result {
    let bed = intercepted()?;
    bed.set_env("REMOTEFS_MAX_RETRIES", "0")
        .set_env("REMOTEFS_IDLE_TIMEOUT", "2s")
        .apply([])?;
    let before = bed.state()?.resources[IT].attributes.clone();
    for (fault, reason) in [
        (Fault::status(401), "did not accept the credentials"),
        (Fault::status(403), "access rules"),
        (Fault::status(500), "500 Internal Server Error"),
        (Fault::status(204), "204 No Content"),
        (Fault::delay(Duration::from_secs(600)), "raise idle_timeout"),
    ] {
        bed.wire().inject(fault);
        bed.step([]).refresh_fails(reason)?;
        assert_eq!(bed.state()?.resources[IT].attributes, before);
    }
    bed.wire().inject(Fault::status(410));
    bed.plan([])?.assert_creates(IT);
    Ok(())
}

#[test]
fn a_full_disk_is_named_and_not_retried() -> Result {
    let bed = intercepted()?;
    bed.wire().inject(Fault::status(507));
    bed.step([])
        .apply_fails("disk is full. Free some space")?
        .assert_sent("PUT", 1);
    Ok(())
}

#[test]
fn a_redirect_is_followed_only_to_another_spelling_of_the_same_url() -> Result {
    let bed = intercepted()?;
    let elsewhere = bed.server().url().replace("127.0.0.1", "localhost");
    bed.wire()
        .inject(Fault::status(307).header("location", &format!("{elsewhere}/file")));
    bed.step([])
        .apply_fails("redirects to another origin")?
        .assert_sent("PUT", 1);

    for (status, target) in [
        (302, "/login"),
        (303, "/login/"),
        (307, "/file?sign-in"),
        (308, "/moved"),
    ] {
        bed.wire()
            .inject(Fault::status(status).header("location", target));
        bed.step([])
            .apply_fails("redirects to another name")?
            .assert_sent("PUT", 1);
    }
    assert!(davkeep_tests::names(bed.server().path("/")).is_empty());

    bed.wire()
        .inject(Fault::status(308).header("location", "/%66ile"));
    bed.apply([])?.assert_sent("PUT", 2);
    bed.server().write("/login", "a page")?;
    bed.wire()
        .inject(Fault::status(302).header("location", "/login"));
    bed.step([])
        .plan_fails("sign-in page")?
        .assert_sent("GET", 1);
    Ok(())
}

fn ctrl_c_stops_a_transfer() -> Result {
    let bed = intercepted()?;
    bed.wire()
        .inject(Fault::delay(Duration::from_secs(600)).on("PUT"));
    let running = bed
        .step([])
        .env("REMOTEFS_IDLE_TIMEOUT", "10m")
        .start_apply()?;
    bed.wire().wait_for_fault()?;

    running.interrupt()?.assert_error("interrupted");
    assert!(!bed.server().exists("/file"));
    bed.apply([])?.assert_creates(IT);
    Ok(())
}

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
