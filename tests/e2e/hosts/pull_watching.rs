//! `davkeep pull --watch`.

use std::fs;
use std::os::unix::net::UnixDatagram;

use davkeep_tests::{Daemon, eventually};
use rustix::process::Signal;

use super::pull::{Setup, pull_in};

#[track_caller]
fn wait_for(setup: &Setup, name: &str, content: &str, hook_runs: usize) {
    eventually(&format!("{name} holds {content:?}"), || {
        setup.read(name) == content && setup.hook_runs() >= hook_runs
    });
    assert_eq!(setup.hook_runs(), hook_runs);
}

#[test]
fn changes_arrive_without_polling_and_across_an_outage() {
    let mut setup = Setup::new();
    setup.put("/in/a", "1");
    let flags = ["/in/", "out", "--watch", "--interval", "1h"];
    let mut agent = Daemon::spawn(&mut setup.pull(&flags));
    wait_for(&setup, "out/a", "1", 1);
    setup.put("/in/a", "2");
    wait_for(&setup, "out/a", "2", 2);
    setup.server = setup.server.restart_in_place(Signal::KILL, |server| {
        eventually("the cause is logged", || {
            agent.log().contains("cannot pull")
        });
        server.write("files/in/sub/b", "3");
    });
    wait_for(&setup, "out/sub/b", "3", 3);
    setup
        .server
        .admin()
        .send("DELETE", "/in/a", &[], "")
        .is(204);
    wait_for(&setup, "out/a", "", 4);
    assert!(agent.stop(Signal::TERM).success());
}

#[test]
fn a_failing_hook_is_tried_again_also_after_a_kill() {
    let setup = Setup::new();
    setup.put("/in/a", "1");
    setup.server.write("broken", "");
    let mut command = setup.pull(&["/in/a", "out/a", "--watch"]);
    let mut agent = Daemon::spawn(&mut command).until(|| setup.hook_runs() >= 2);
    agent.stop(Signal::KILL);
    fs::remove_file(setup.path("broken")).unwrap();
    let _agent = Daemon::spawn(&mut command).until_logged("has succeeded");
}

#[test]
fn the_agent_is_ready_once_it_has_a_file_and_before_its_hook_ends() {
    let mut setup = Setup::new();
    let socket = UnixDatagram::bind(setup.path("notify")).unwrap();
    socket.set_nonblocking(true).unwrap();
    let is_ready = || socket.recv(&mut [0; 64]).is_ok();
    let mut command = pull_in(&setup.path(""), &["/in/a", "a", "--watch"]);
    command.args(["--identity", "h1", "--exec", "exec sleep 600"]);
    command.env("NOTIFY_SOCKET", setup.path("notify"));

    let mut agent = Daemon::spawn(&mut command).until_logged("404");
    assert!(!is_ready());
    setup.put("/in/a", "1");
    eventually("the agent is ready", is_ready);
    assert_eq!(setup.read("a"), "1");
    agent.stop(Signal::TERM);

    // A host that boots while the server is down starts with its last good copy.
    setup.server.daemon.stop(Signal::TERM);
    let mut agent = Daemon::spawn(&mut command).until(is_ready);
    agent.stop(Signal::TERM);
}

#[test]
fn an_agent_enrols_when_its_invitation_and_its_server_are_there() {
    let setup = Setup::new();
    setup.put("/in/a", "1");
    let config = "identity = 'id'\ninvitation = 'later.json'\n\
                  [[file]]\nremote = '/in/a'\nlocal = 'a'\n";
    setup.server.write("pull.toml", config);
    let mut command = pull_in(&setup.path(""), &["--config", "pull.toml", "--watch"]);
    let _agent = Daemon::spawn(&mut command).until_logged("later.json");
    fs::rename(setup.server.invite("h1", &[]), setup.path("later.json")).unwrap();
    eventually("the file has come", || setup.read("a") == "1");
}
