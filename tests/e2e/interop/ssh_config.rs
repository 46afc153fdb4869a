//! `ssh_config`, against real hosts. The provider's own tests compare the settings with `ssh -G`.

use std::fs;
use std::process::Command;

use davkeep_testkit::Bed;
use davkeep_tests::{Daemon, Sshd, assert_contains};
use serde_json::{Value, json};

use crate::conformance::reach;
use crate::remote_host::bed_for;

/// The lines that reach `sshd` as `name`.
pub(super) fn entry(name: &str, sshd: &Sshd) -> String {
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

fn reach_with(sshd: &Sshd, config: &str, mut block: Value) -> Result<(), String> {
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
fn bed_with(sshd: &Sshd, config: &str) -> davkeep_testkit::Result<Bed> {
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
fn an_include_passes_over_dot_files_and_folders() -> davkeep_testkit::Result {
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
fn the_agent_that_the_file_names_logs_in() -> davkeep_testkit::Result {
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
