//! What the agent mends only after one of its own time limits.

use std::thread;
use std::time::Duration;

use davkeep_tests::{Daemon, wait_up_to};

use super::pull::start;

#[test]
#[ignore = "run by make soak"]
fn a_connection_that_has_gone_silent_is_given_up() {
    let (server, host) = start();
    server.put("/in/a", "1");
    let relay = host.relay();
    let table = |local| format!("[[file]]\nremote = '/in/a'\nlocal = '{local}'\n");
    let _agent = Daemon::spawn(&mut host.watch_config(&(table("a") + &table("b"))));
    host.wait_for("a", "1");
    host.wait_for("b", "1");
    relay.freeze();
    server.put("/in/a", "2");
    wait_up_to(Duration::from_secs(90), "both have the change", || {
        host.read("a") + &host.read("b") == "22"
    });
}

#[test]
#[ignore = "run by make soak"]
fn a_watcher_keeps_its_one_connection() {
    let (server, host) = start();
    server.put("/in/a", "1");
    let relay = host.relay();
    let _agent = host.watch(&["/in/a", "a"]);
    server.run(&["hosts", "--wait", "1m"]);
    let connections = relay.connections();
    // Only time can show this: the pool's limit is 20 s.
    thread::sleep(Duration::from_secs(25));
    server.put("/in/a", "2");
    host.wait_for("a", "2");
    assert_eq!(relay.connections(), connections);
}

#[test]
#[ignore = "run by make soak"]
fn a_local_edit_is_undone_while_the_hook_fails() {
    let (server, host) = start();
    server.put("/in/a", "1");
    host.write("broken", "");
    let _agent =
        Daemon::spawn(&mut host.pull(&["/in/a", "a", "--watch"])).until(|| host.hook_runs() > 0);
    host.write("a", "by hand");
    host.wait_for("a", "1");
}

#[test]
#[ignore = "run by make soak"]
fn a_rollback_does_not_wait_for_a_hook_that_hangs() {
    let (server, host) = start();
    server.put("/in/a", "bad");
    let hook = "cp a loaded; ! grep -q bad a || exec sleep 100";
    let _agent = host.watch(&["/in/a", "a", "--exec", hook]);
    host.wait_for("loaded", "bad");
    server.put("/in/a", "good");
    host.wait_for("loaded", "good");
}
