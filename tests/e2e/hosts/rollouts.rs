//! `remotefs_rollout`, and the plan's guard for a secret that only hosts still have.

use std::fs;

use davkeep_testkit::{Bed, Result, every_cli};
use davkeep_tests::{Davkeep, Fails, Host, bed, eventually, names, point_at, run};
use rustix::process::Signal;

use super::delivery::watch;
use crate::server::allow;

const ROLLOUT: &str = "remotefs_rollout.it";

/// The host `h1` is in `app`, and may read `/in`.
fn start() -> Result<(Davkeep, Host, Bed)> {
    let server = Davkeep::for_hosts(&allow("cert:*", "/in", "read"));
    let host = server.enroll("h1", &["--group", "app"]);
    server.put("/in/other", "x");
    let bed = bed("rollout")?;
    point_at(&bed, &server);
    Ok((server, host, bed))
}

/// The server logs a held request only at its end.
fn wait_until_it_prints(bed: &Bed, text: &str) {
    let record = bed.path("../record");
    let has_text = |name: &String| {
        name.ends_with("-apply.stdout")
            && fs::read_to_string(record.join(name))
                .unwrap()
                .contains(text)
    };
    eventually(text, || names(&record).iter().any(has_text));
}

fn a_failed_hook_fails_the_apply_and_the_next_one_waits_again() -> Result {
    let (server, host, bed) = start()?;
    let _agent = watch(&host, "out");
    bed.step([]).apply_saved(&bed.plan([])?)?;
    assert_eq!(host.read("out/a"), "secret 1");

    host.write("broken", "");
    bed.set_var("round", "2");
    let failed = bed
        .step([("timeout", "2s")])
        .apply_fails("h1 is failing: the hook of out")?;
    failed.assert_error("exit status: 1").assert_error("except");
    let plan = bed.plan([])?;
    plan.assert_action("remotefs_file.it", None)
        .assert_updates(ROLLOUT)
        .assert_warning("h1 is failing");

    fs::remove_file(host.path("broken"))?;
    bed.step([]).apply_saved(&plan)?;
    assert_eq!(server.delivery("h1")["state"], "current");
    bed.destroy([])?.assert_deletes(ROLLOUT);
    Ok(())
}

every_cli!(a_failed_hook_fails_the_apply_and_the_next_one_waits_again);

#[test]
fn a_named_host_is_waited_for_through_a_restart_and_before_it_has_enrolled() -> Result {
    let (server, _, bed) = start()?;
    let apply = bed.step([("hosts", "h2")]).start_apply()?;
    eventually("the file is written", || server.path("files/in/a").exists());
    let server = server.restart_in_place(Signal::TERM, |_| {});
    let host = server.enroll("h2", &[]);
    let _agent = watch(&host, "out");
    assert!(apply.wait()?.succeeded());
    assert_eq!(host.read("out/a"), "secret 1");
    Ok(())
}

#[test]
fn ctrl_c_stops_the_wait() -> Result {
    let (server, _, bed) = start()?;
    let apply = bed.step([("timeout", "1h")]).start_apply()?;
    wait_until_it_prints(&bed, "remotefs_rollout.it: Creating");
    assert!(!apply.interrupt()?.succeeded());
    assert!(server.path("files/in/a").exists());
    bed.plan([])?.assert_creates(ROLLOUT);
    Ok(())
}

#[test]
fn a_member_that_is_away_fails_the_apply_unless_it_is_excepted() -> Result {
    let (server, host, bed) = start()?;
    let _agent = watch(&host, "out");
    server.enroll("away", &["--group", "app"]);
    bed.set_var("hosts", "group:app");
    bed.step([("timeout", "1s")])
        .apply_fails("away is unknown")?;
    bed.apply([("except", "away")])?;
    Ok(())
}

#[test]
fn a_member_that_has_never_enrolled_is_named() -> Result {
    let (server, host, bed) = start()?;
    let _agent = watch(&host, "out");
    server.invite("unborn", &["--group", "app"]);
    server.invite("elsewhere", &[]);
    server.invite("h1", &["--group", "app"]);
    bed.apply([("hosts", "group:app")])?
        .assert_warning("members of app that have never enrolled")
        .assert_warning("unborn");
    let table = server.run(&["hosts", "group:app", "--wait", "1m"]);
    assert!(
        table.ends_with("\nInvited, and never enrolled: unborn\n"),
        "{table}"
    );
    Ok(())
}

#[test]
fn a_path_that_is_not_pulled_is_an_error() -> Result {
    let (_server, host, bed) = start()?;
    run(&mut host.pull(&["/in/other", "other"]));
    bed.step([]).apply_fails("h1 does not pull /in/a")?;
    bed.step([("hosts", "group:app"), ("timeout", "1s")])
        .apply_fails("no member pulls /in/a")?;
    Ok(())
}

#[test]
fn a_vanished_pinned_file_that_a_host_still_has_fails_the_plan() -> Result {
    for (remote, local) in [("/in/", "out"), ("/in/a", "out/a")] {
        let (server, host, bed) = start()?;
        let _agent = host.watch(&[remote, local, "--settle", "0s"]);
        bed.apply([])?;
        let _server = server.restart_in_place(Signal::TERM, |it| drop(it.shell("rm files/in/a")));
        bed.step([]).refresh()?;
        bed.step([])
            .plan_fails("gone from the server, but is still on h1")?;
        assert_eq!(host.read("out/a"), "secret 1");
        bed.apply([("round", "2"), ("overwrite", "true")])?;
        assert_eq!(host.read("out/a"), "secret 2");
    }
    Ok(())
}

#[test]
fn a_file_that_is_rolled_back_during_the_wait_fails_the_apply() -> Result {
    let (server, host, bed) = start()?;
    let hook = "! grep -q 2 out/a";
    let _agent = host.watch(&["/in/", "out", "--settle", "0s", "--exec", hook]);
    bed.apply([])?;
    let apply = bed.step([("round", "2")]).start_apply()?;
    server.wait_for_state("h1", "failing", "exit status: 1");
    wait_until_it_prints(&bed, "remotefs_rollout.it: Modifying");
    std::thread::sleep(std::time::Duration::from_secs(1));
    server.put("/in/a", "secret 1");
    let outcome = apply.wait()?;
    outcome.assert_error("changed on the server during the rollout");
    Ok(())
}

#[test]
fn a_member_that_keeps_a_copy_which_it_may_no_longer_read_fails_the_apply() -> Result {
    let (server, host, bed) = start()?;
    let other = server.enroll("h2", &["--group", "app"]);
    let _agents = [watch(&host, "out"), watch(&other, "out")];
    bed.set_var("hosts", "group:app");
    bed.apply([])?;
    server.reload(&(allow("cert:h1", "/in", "read") + &allow("cert:h2", "/in/other", "read")));
    bed.step([("round", "2"), ("timeout", "3s")])
        .apply_fails("h2 is pending: it keeps")?;
    Ok(())
}

#[test]
fn a_vanished_pinned_file_fails_the_plan_while_a_host_that_may_have_it_is_away() -> Result {
    let (server, host, bed) = start()?;
    let mut agent = watch(&host, "out");
    bed.apply([])?;
    agent.stop(Signal::TERM);
    server.shell("rm files/in/a");
    bed.step([]).plan_fails("but may still be on h1")?;
    server.run(&["cert", "revoke", "h1"]);
    bed.plan([])?.assert_warning("is gone from the server");
    Ok(())
}
