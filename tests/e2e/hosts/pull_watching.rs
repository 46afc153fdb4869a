//! `davkeep pull --watch`.

use std::fs;
use std::os::unix::net::UnixDatagram;

use davkeep_tests::{Daemon, Host, eventually};
use rustix::process::Signal;

use super::pull::start;

#[track_caller]
fn wait_for(host: &Host, name: &str, content: &str, hook_runs: usize) {
    eventually(&format!("{name} holds {content:?}"), || {
        host.read(name) == content && host.hook_runs() >= hook_runs
    });
    assert_eq!(host.hook_runs(), hook_runs);
}

#[test]
fn changes_arrive_without_polling_and_across_an_outage() {
    let (server, host) = start();
    server.put("/in/a", "1");
    let flags = ["/in/", "out", "--watch", "--interval", "1h"];
    let mut agent = Daemon::spawn(&mut host.pull(&flags));
    wait_for(&host, "out/a", "1", 1);
    server.put("/in/a", "2");
    wait_for(&host, "out/a", "2", 2);
    let server = server.restart_in_place(Signal::KILL, |server| {
        eventually("the cause is logged", || {
            let log = agent.log();
            log.lines()
                .any(|line| line.contains("cannot pull") && line.contains("refused"))
        });
        server.write("files/in/sub/b", "3");
    });
    wait_for(&host, "out/sub/b", "3", 3);
    server.admin().send("DELETE", "/in/a", &[], "").is(204);
    wait_for(&host, "out/a", "", 4);
    assert!(agent.stop(Signal::TERM).success());
}

#[test]
fn a_failing_hook_is_tried_again_also_after_a_kill() {
    let (server, host) = start();
    server.put("/in/a", "1");
    host.write("broken", "");
    let mut command = host.pull(&["/in/a", "out/a", "--watch"]);
    let mut agent = Daemon::spawn(&mut command).until(|| host.hook_runs() >= 2);
    agent.stop(Signal::KILL);
    fs::remove_file(host.path("broken")).unwrap();
    let _agent = Daemon::spawn(&mut command).until_logged("has succeeded");
}

#[test]
fn the_agent_is_ready_once_it_has_a_file_and_before_its_hook_ends() {
    let (mut server, host) = start();
    let socket = UnixDatagram::bind(host.path("notify")).unwrap();
    socket.set_nonblocking(true).unwrap();
    let is_ready = || socket.recv(&mut [0; 64]).is_ok();
    let mut command = host.command(&["pull", "/in/a", "a", "--watch"]);
    command.args(["--exec", "exec sleep 600"]);
    command.env("NOTIFY_SOCKET", host.path("notify"));

    let mut agent = Daemon::spawn(&mut command).until_logged("404");
    assert!(!is_ready());
    server.put("/in/a", "1");
    eventually("the agent is ready", is_ready);
    assert_eq!(host.read("a"), "1");
    agent.stop(Signal::TERM);

    // A host that boots while the server is down starts with its last good copy.
    server.daemon.stop(Signal::TERM);
    let mut agent = Daemon::spawn(&mut command).until(is_ready);
    agent.stop(Signal::TERM);
}

#[test]
fn an_agent_enrols_when_its_invitation_and_its_server_are_there() {
    let (server, host) = start();
    server.put("/in/a", "1");
    let config = "identity = 'id'\ninvitation = 'later.json'\n\
                  [[file]]\nremote = '/in/a'\nlocal = 'a'\n";
    host.write("pull.toml", config);
    let mut command = host.davkeep(&["pull", "--config", "pull.toml", "--watch"]);
    let _agent = Daemon::spawn(&mut command).until_logged("later.json");
    fs::rename(server.invite("h1", &[]), host.path("later.json")).unwrap();
    host.wait_for("a", "1");
}
