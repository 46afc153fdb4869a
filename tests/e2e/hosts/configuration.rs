//! `pull.toml` as people write and change it, and the manual's recipes that need no login.

use std::fs;
use std::process::Command;

use davkeep_tests::{Daemon, Davkeep, Host, Relay, binary, eventually, mode, run};
use rustix::process::{Signal, getuid};

use super::pull::start;
use crate::interop::manual::code_blocks;
use crate::server::allow;

const TABLE: &str = "[[file]]\nremote = '/in/a'\nlocal = 'a'\n";

fn pull_once(host: &Host, tables: &str) {
    host.write("pull.toml", host.config(tables));
    run(&mut host.davkeep(&["pull", "--config", "pull.toml"]));
}

/// The manual's block that holds `word`, with its paths in the host's folder.
fn recipe(host: &Host, word: &str) -> String {
    let mut blocks = code_blocks("docs/pull.md", "toml").into_iter();
    let block = blocks.find(|block| block.contains(word)).unwrap();
    let home = host.path("").display().to_string();
    block
        .replace("/etc/davkeep/", &home)
        .replace("/usr/local/", &home)
}

/// Starts an agent from a copy of the program, which the host may replace.
fn watch_with_own_program(host: &Host, tables: &str) -> Daemon {
    let program = host.path("bin/davkeep");
    // A copy by this process could still be open for writing in another thread's child.
    run(Command::new("install")
        .arg("-D")
        .arg(binary("davkeep"))
        .arg(&program));
    host.write("pull.toml", host.config(tables));
    let mut command = Command::new(&program);
    command.args(["pull", "--config", "pull.toml", "--watch"]);
    Daemon::spawn(command.current_dir(host.path("")))
}

/// A server on which every host may read its own folder and `/agent`.
fn rules() -> String {
    allow("cert:*", "/hosts/{name}", "read") + &allow("cert:*", "/agent", "read")
}

#[test]
fn a_hook_of_several_lines_works_with_crlf() {
    let (server, host) = start();
    server.put("/in/a", "x");
    let tables = format!("{TABLE}exec = '''\ncp a live\ntrue\n'''\n");
    pull_once(&host, &tables.replace('\n', "\r\n"));
    assert_eq!(host.read("live"), "x");
}

#[test]
fn a_mode_and_an_owner_may_be_numbers() {
    let (server, host) = start();
    server.put("/in/a", "x");
    pull_once(
        &host,
        &format!("{TABLE}mode = 0o640\nowner = {}", getuid().as_raw()),
    );
    assert_eq!(mode(host.path("a")), "0640");
}

#[test]
fn sighup_reloads_and_a_wrong_configuration_leaves_the_last_good_one() {
    let (server, host) = start();
    server.put("/in/a", "1");
    let agent = Daemon::spawn(&mut host.watch_config(TABLE));
    host.wait_for("a", "1");
    host.write("pull.toml", host.config(&TABLE.replace("'a'", "'b'")));
    agent.signal(Signal::HUP);
    host.wait_for("b", "1");

    host.write("pull.toml", "[[file");
    agent.assert_logs("the last good one stays");
    server.put("/in/a", "2");
    host.wait_for("b", "2");
    assert_eq!(host.read("a"), "1");
}

#[test]
fn a_hook_that_restarts_the_agent_does_so_only_a_few_times() {
    let (server, host) = start();
    server.put("/in/a", "1");
    let hook = "echo >>hooks; kill $PPID; exec sleep 20";
    let mut command = host.command(&["pull", "/in/a", "a", "--watch", "--exec", hook]);
    for _ in 0..3 {
        let mut agent = Daemon::spawn(&mut command);
        eventually("the hook has stopped it", || !agent.is_running());
    }
    Daemon::spawn(&mut command).until_logged("It need not restart the agent");
    assert_eq!(host.hook_runs(), 3);
}

#[test]
fn what_a_host_pulls_is_changed_from_the_server() {
    let server = Davkeep::for_hosts(&rules());
    let host = server.enroll("h1", &[]);
    let own = recipe(&host, "/hosts/{name}/pull.toml");
    server.put("/hosts/h1/pull.toml", host.config(&own));
    server.put("/hosts/h1/motd", "hello");
    let agent = Daemon::spawn(&mut host.watch_config(&own));

    server.put("/hosts/h1/pull.toml", "[[file]]\nremote = 1");
    agent.assert_logs("it is this agent's configuration, and is wrong");
    assert_eq!(host.read("pull.toml"), host.config(&own));

    let more = "[[file]]\nremote = '/hosts/{name}/motd'\nlocal = 'motd'\n";
    for (tables, cause) in [
        (own.replace("{name}", "{nme}"), "pull.toml cannot be pulled"),
        (more.to_owned(), "it has no [[file]] that pulls"),
        (format!("{own}sealed_only = true"), "it is not sealed"),
        (format!("{own}owner = 'no-such'"), "has no user"),
        (format!("{own}validate = 'false'"), "its own `validate`"),
    ] {
        server.put("/hosts/h1/pull.toml", host.config(&tables));
        agent.assert_logs(cause);
        assert_eq!(host.read("pull.toml"), host.config(&own));
    }
    let validate = "validate = 'grep -q motd \"$DAVKEEP_STAGED\"'\n";
    server.put("/hosts/h1/pull.toml", host.config(&(own + validate + more)));
    host.wait_for("motd", "hello");
}

#[test]
fn a_program_that_validate_refuses_is_never_run() {
    let server = Davkeep::for_hosts(&rules());
    let host = server.enroll("h1", &[]);
    server.put("/agent/davkeep", "#!/bin/sh\ntouch was-run");
    let tables = recipe(&host, "/agent/davkeep") + "validate = 'false'";
    let agent = watch_with_own_program(&host, &tables);
    agent.assert_logs("`validate` has refused it");
    assert!(!host.path("was-run").exists());
}

#[test]
fn the_agent_is_upgraded_from_the_server() {
    let server = Davkeep::for_hosts(&rules());
    let host = server.enroll("h1", &[]);
    server.put("/agent/davkeep", "#!/bin/no-such-shell");
    let agent = watch_with_own_program(&host, &recipe(&host, "/agent/davkeep"));
    agent.assert_logs("it is this agent's program, and does not run here");
    server.put("/agent/davkeep", "#!/bin/sh\nexit 0");
    agent.assert_logs("it is no davkeep that accepts this configuration");
    assert!(fs::read(host.path("bin/davkeep")).unwrap() == fs::read(binary("davkeep")).unwrap());

    let next = format!(
        "#!/bin/sh\necho \"$$ $1\" >started\nexec {:?} \"$@\"\n",
        binary("davkeep")
    );
    server.put("/agent/davkeep", next);
    host.wait_for("started", &format!("{} pull\n", agent.id()));
}

#[test]
fn the_server_gets_a_new_name() {
    let [old, new] = ["127.0.0.2", "127.0.0.3"].map(Relay::on);
    let serve = |folder, url: &str, boot_url: &str| {
        let flags = ["--config", "davkeep.toml", "--boot-listen", "127.0.0.1:0"];
        let port = davkeep_tests::free_port();
        let listen = format!("127.0.0.1:{port}");
        let more = ["--listen", &listen, "--url", url, "--boot-url", boot_url];
        let server = Davkeep::start_in(folder, &[&flags[..], &more].concat());
        for relay in [&old, &new] {
            relay.point_at(&listen);
        }
        server
    };
    let mut server = Davkeep::for_hosts(&rules());
    let host = server.enroll("h1", &[]);
    let config = |url: &str| {
        let line = recipe(&host, "url =").replace("https://new.example.test:8443", url);
        line + &recipe(&host, "/hosts/{name}/pull.toml")
    };
    server.daemon.stop(Signal::TERM);
    let mut server = serve(server.folder, &old.url, &old.url);
    let agent = Daemon::spawn(&mut host.watch_config(&config(&old.url)));

    // Too early: the server's certificate does not have the new name yet.
    server.put("/hosts/h1/pull.toml", host.config(&config(&new.url)));
    agent.assert_logs("it is this agent's configuration, and is wrong");
    server.daemon.stop(Signal::TERM);
    let mut server = serve(server.folder, &old.url, &new.url);
    agent.assert_logs("the configuration was reloaded");

    server.daemon.stop(Signal::TERM);
    let server = serve(server.folder, &new.url, &new.url);
    drop(old);
    let last = host.config(&(config(&new.url) + "# The old name is gone.\n"));
    server.put("/hosts/h1/pull.toml", &last);
    host.wait_for("pull.toml", &last);
}
