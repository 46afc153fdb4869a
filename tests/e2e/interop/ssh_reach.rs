//! Ways to an SSH host: `ssh_config`, sudo, waiting for it, and sockets. The provider's own tests
//! compare the settings with `ssh -G`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::{fs, thread};

use davkeep_testkit::{Bed, Cli, Result};
use davkeep_tests::{Daemon, Sshd, assert_contains, builder, eventually, repository};
use serde_json::{Value, json};

use crate::conformance::reach;
use crate::remote_host::bed_for;

/// The lines that reach `sshd` as `name`.
fn entry(name: &str, sshd: &Sshd) -> String {
    let folder = sshd.path("").display().to_string();
    fs::write(
        sshd.path("known"),
        format!("{name}-key {}\n", sshd.public_key("ed25519")),
    )
    .unwrap();
    format!(
        "Host {name}\n HostName 127.0.0.1\n Port {}\n User {}\n HostKeyAlias {name}-key\n \
         IdentityFile {folder}/absent\n IdentityFile {folder}/rsa\n IdentityFile {folder}/client\n \
         UserKnownHostsFile {folder}/known\n",
        sshd.port, sshd.user
    )
}

fn reach_with(sshd: &Sshd, config: &str, mut block: Value) -> std::result::Result<(), String> {
    fs::write(sshd.path("config"), config).unwrap();
    block["host"] = block.get("host").cloned().unwrap_or("web".into());
    block["ssh_config"] = json!(sshd.path("config"));
    block["use_agent"] = false.into();
    block["max_retries"] = 0.into();
    reach(&json!({ "sftp": block }))
}

#[test]
#[ignore = "run by make interop"]
fn the_file_reaches_a_host_and_attributes_win() {
    let (web, gate) = (Sshd::start(), Sshd::start());
    let direct = entry("web", &web);
    reach_with(
        &web,
        &format!("\u{feff}{}", direct.replace('\n', "\r\n\r\n")),
        json!({}),
    )
    .unwrap();
    let wrong = format!("Port 1\nUser nobody\nProxyCommand false\n{direct}");
    let block = json!({ "port": web.port, "username": web.user, "jump": {
        "host": "gate", "port": gate.port,
    }});
    let wrong = format!(
        "Host gate\nProxyCommand none\n{}Host *\n{wrong}",
        entry("gate", &gate)
    );
    reach_with(&web, &wrong, block).unwrap();

    let jumping = format!(
        "{direct} ProxyJump {}@gate\n{}",
        gate.user,
        entry("gate", &gate)
    );
    reach_with(&web, &jumping, json!({})).unwrap();
    assert_eq!(gate.log().matches("Accepted publickey").count(), 2);
}

/// A bed that has only `config` to reach the host `web` by.
fn bed_with(sshd: &Sshd, config: &str) -> Result<Bed> {
    fs::write(sshd.path("config"), config)?;
    let block = json!({
        "host": "web",
        "ssh_config": sshd.path("config"),
        "base_path": sshd.path("root"),
        "max_retries": 0,
    });
    let bed = bed_for("file", &json!({ "sftp": block }))?;
    bed.set_var("content", "x").set_env("SSH_AUTH_SOCK", "");
    Ok(bed)
}

#[test]
#[ignore = "run by make interop"]
fn an_include_passes_over_dot_files_and_folders() -> Result {
    let (web, old) = (Sshd::start(), Sshd::start());
    web.shell("mkdir -p hosts/folder");
    fs::write(web.path("hosts/.old.conf"), entry("web", &old))?;
    fs::write(web.path("hosts/web.conf"), entry("web", &web))?;
    let config = format!("Include {}/*", web.path("hosts").display());
    bed_with(&web, &config)?.apply([])?;
    assert!(web.path("root/file").exists() && !old.log().contains("Connection from"));
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn the_agent_that_the_file_names_logs_in() -> Result {
    let sshd = Sshd::start();
    let socket = sshd.path("an agent#1");
    let _agent =
        Daemon::spawn(Command::new("ssh-agent").arg("-Da").arg(&socket)).until(|| socket.exists());
    sshd.shell("SSH_AUTH_SOCK='an agent#1' ssh-add client; rm client");
    let config = format!(
        "{}Match !host other\nIdentityAgent '{}'",
        entry("web", &sshd),
        socket.display()
    );
    bed_with(&sshd, &config)?.apply([])?;
    assert!(sshd.path("root/file").exists());
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_certificate_file_logs_in() {
    let sshd = Sshd::prepare().serve(
        "TrustedUserCAKeys {folder}/ecdsa.pub\nAuthorizedKeysFile none",
        "",
    );
    let config = entry("web", &sshd);
    assert_contains(
        reach_with(&sshd, &config, json!({})).unwrap_err(),
        "refused the key",
    );
    sshd.shell(&format!(
        "ssh-keygen -qs ecdsa -I it -n {} client.pub; mv client-cert.pub signed",
        sshd.user
    ));
    let config = format!("{config}CertificateFile {}", sshd.path("signed").display());
    reach_with(&sshd, &config, json!({})).unwrap();
}

#[test]
#[ignore = "run by make interop"]
fn nothing_in_the_file_turns_a_check_off_or_runs_a_command() {
    let sshd = Sshd::start();
    let direct = entry("web", &sshd);
    for (lines, error) in [
        (
            "StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\nUserKnownHostsFile /dev/null",
            "is unknown",
        ),
        ("ProxyCommand nc %h %p", "a ProxyCommand for web"),
        ("ProxyJump one,two", "a second hop"),
        ("ProxyJump one", "a second hop in ProxyJump for one"),
        ("RevokedHostKeys /revoked", "RevokedHostKeys"),
        (
            "Match exec true\nUser other",
            "line 2: User depends on a Match",
        ),
        ("Port many", "line 1"),
    ] {
        assert_contains(
            reach_with(&sshd, &format!("{lines}\n{direct}"), json!({})).unwrap_err(),
            error,
        );
    }
    let posing = direct.replace("Host web", "Host *");
    let block = json!({ "host": "vsock-mux/absent", "trust_hypervisor": true });
    assert_contains(
        reach_with(&sshd, &posing, block).unwrap_err(),
        "trust_hypervisor needs",
    );
    assert!(!sshd.log().contains("Accepted"));
}

const SFTP_SERVER: &str = "/usr/lib/openssh/sftp-server";

/// `core` may use sudo freely, and `asked` only with a password. Only sshd sees them.
const SUDOERS: &str = "cp /etc/passwd passwd
    echo 'core:x:4242:4242::/:/bin/sh' >>passwd; echo 'asked:x:4243:4243::/:/bin/sh' >>passwd
    for name in root core asked; do echo \"$name:*:20000::::::\"; done >shadow
    printf 'Defaults !fqdn\\ncore ALL=NOPASSWD: ALL\\nasked ALL=ALL\\n' >sudoers; chmod 440 sudoers
    for name in passwd shadow sudoers; do mount --bind $name /etc/$name; done";

fn example(name: &str, cli: Cli) -> Result<davkeep_testkit::Bed> {
    builder(repository().join("examples").join(name).to_str().unwrap())
        .cli(cli)
        .start()
}

/// Offers `sshd` on a Unix socket in its folder, as Firecracker does if `is_mux`. Returns the path.
fn serve_socket(sshd: &Sshd, name: &str, is_mux: bool) -> String {
    let listener = UnixListener::bind(sshd.path(name)).unwrap();
    let port = sshd.port;
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if is_mux {
                let mut request = [0; 11];
                if client.read_exact(&mut request).is_err() || &request != b"CONNECT 22\n" {
                    continue;
                }
                client.write_all(b"OK 1073741824\n").unwrap();
            }
            let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || (copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            thread::spawn(move || copy(&mut server, &mut client));
        }
    });
    sshd.path(name).display().to_string()
}

/// `io::copy` would splice, which holds a socket's lock while it waits.
fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<u64> {
    io::copy(from, to)
}

#[test]
#[ignore = "run by make interop"]
fn the_example_waits_for_a_new_machine_and_writes_as_root() -> Result {
    for cli in [Cli::Terraform, Cli::OpenTofu] {
        let mut sshd = Sshd::prepare();
        sshd.user = "core".to_owned();
        sshd.shell("mv authorized_keys later");
        fs::write(sshd.path("config"), entry("web", &sshd))?;
        let bed = example("new-machine", cli)?;
        bed.set_var("host", "web")
            .set_var("ssh_config", sshd.path("config"));
        bed.set_var("sftp_server", SFTP_SERVER)
            .set_var("etc", sshd.path("root"));

        // The machine drops a login, refuses connections, and then lacks the key.
        let dropping = TcpListener::bind(("127.0.0.1", sshd.port))?;
        let running = bed.step([]).start_apply()?;
        for _ in 0..2 {
            dropping.accept()?;
        }
        drop(dropping);
        let sshd = sshd.serve("", SUDOERS);
        eventually("a login has failed", || {
            sshd.log().contains("Failed publickey")
        });
        sshd.shell("mv later authorized_keys");
        running.wait()?;
        assert_eq!(fs::metadata(sshd.path("root/motd.d/welcome"))?.uid(), 0);
        bed.plan([])?.assert_empty();
    }
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_command_that_cannot_work_fails_at_once() {
    let sshd = Sshd::prepare().serve("", SUDOERS);
    for (username, command, error) in [
        ("asked", format!("sudo {SFTP_SERVER}"), "wants a password"),
        (
            "asked",
            format!("sudo -n {SFTP_SERVER}"),
            "wants a password",
        ),
        (
            "asked",
            format!("sudo -S {SFTP_SERVER}"),
            "wants a password",
        ),
        (
            "core",
            "sudo /absent".to_owned(),
            "/absent: command not found",
        ),
    ] {
        let block = json!({ "username": username, "sftp_command": command, "wait_for_host": "1h" });
        assert_contains(reach(&sshd.provider(&block)).unwrap_err(), error);
    }
    assert_eq!(sshd.log().matches("Connection from").count(), 4);
}

#[test]
#[ignore = "run by make interop"]
fn a_wrong_host_key_is_never_waited_for_and_a_wait_ends() {
    let sshd = Sshd::prepare();
    let error = |sshd: &Sshd, block| reach(&sshd.provider(&block)).unwrap_err();
    assert_contains(error(&sshd, json!({})), "set wait_for_host");
    assert_contains(
        error(&sshd, json!({ "wait_for_host": "1s" })),
        "after the 1s of wait_for_host",
    );
    let sshd = sshd.serve("", "");
    let wrong = json!({ "wait_for_host": "1h", "host_key": sshd.public_key("client") });
    assert_contains(error(&sshd, wrong), "has changed");
    assert_eq!(sshd.log().matches("Connection from").count(), 1);
    assert_contains(
        error(&sshd, json!({ "private_key_path": sshd.path("rsa") })),
        "set wait_for_host",
    );
}

#[test]
#[ignore = "run by make interop"]
fn the_example_reaches_a_guest_through_its_hypervisor() -> Result {
    let sshd = Sshd::start();
    let host = format!("vsock-mux{}", serve_socket(&sshd, "mux", true));
    for cli in [Cli::Terraform, Cli::OpenTofu] {
        let bed = example("guest", cli)?;
        bed.set_var("guest", sshd.block(&json!({ "host": host })).to_string());
        bed.set_var("token", "a guest's secret").apply([])?;
        assert_eq!(sshd.shell("cat root/app/token"), "a guest's secret");
        bed.assert_nowhere_stored("a guest's secret");
        bed.destroy([])?;
    }
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn sockets_are_verified_unless_the_hypervisor_is_trusted() -> Result {
    let (guest, hypervisor) = (Sshd::start(), Sshd::start());
    let unix = format!("unix{}", serve_socket(&guest, "Plain", false));
    let mux = format!("vsock-mux/{}", serve_socket(&guest, "mux", true));
    let mut jump = hypervisor.block(&json!({}));
    jump.as_object_mut()
        .unwrap()
        .retain(|name, _| name != "base_path" && name != "max_retries");
    for host in [&unix, &mux] {
        for jump in [&json!(null), &jump] {
            reach(&guest.provider(&json!({ "host": host, "port": null, "jump": jump }))).unwrap();
        }
    }
    assert_eq!(hypervisor.log().matches("Accepted publickey").count(), 2);
    for (block, error) in [
        (
            json!({ "host": mux, "port": null, "host_key": null, "known_hosts": "" }),
            "is unknown",
        ),
        (json!({ "host": mux, "port": 23 }), "did not open port 23"),
        (json!({ "host": mux, "trust_hypervisor": true }), "both set"),
        (
            json!({ "host": unix, "trust_hypervisor": true }),
            "trust_hypervisor needs",
        ),
        (
            json!({ "trust_hypervisor": true }),
            "trust_hypervisor needs",
        ),
    ] {
        assert_contains(reach(&guest.provider(&block)).unwrap_err(), error);
    }

    let bed = bed_for("file", &guest.provider(&json!({ "host": unix })))?;
    bed.set_var("content", "x").apply([])?;
    let url = bed
        .state()?
        .attribute("remotefs_file.it", "url")
        .as_str()
        .unwrap()
        .to_owned();
    bed.run(["state", "rm", "remotefs_file.it"])?;
    bed.step([]).import("remotefs_file.it", &url)?;
    bed.state()?
        .assert_attribute("remotefs_file.it", "path", "/file");
    Ok(())
}
