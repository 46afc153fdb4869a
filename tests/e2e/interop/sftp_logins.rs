//! SSH logins: formats of keys, agents, dropped connections, and accounts that cannot run SFTP.

use std::fs;
use std::process::Command;

use davkeep_testkit::{Bed, Result};
use davkeep_tests::{Daemon, Fails, Sshd, assert_contains, run};
use serde_json::json;

use crate::conformance::reach;
use crate::remote_host::bed_for;

/// An empty agent that says no whenever a key needs confirmation, and a bed that has no other way
/// to log in.
fn agent_for(sshd: &Sshd) -> Result<(Daemon, Bed)> {
    let socket = sshd.path("agent.sock");
    let mut command = Command::new("ssh-agent");
    command
        .arg("-Da")
        .arg(&socket)
        .envs([("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]);
    let agent = Daemon::spawn(&mut command).until(|| socket.exists());
    let bed = bed_for(
        "file",
        &sshd.provider(&json!({ "private_key_path": null, "use_agent": true })),
    )?;
    bed.set_var("content", "x").set_env("SSH_AUTH_SOCK", socket);
    Ok((agent, bed))
}

fn ssh_add(sshd: &Sshd, arguments: &str) {
    sshd.shell(&format!("SSH_AUTH_SOCK=agent.sock ssh-add {arguments}"));
}

fn connections(sshd: &Sshd) -> usize {
    sshd.log().matches("Connection from").count()
}

#[test]
#[ignore = "run by make interop"]
fn a_connection_that_drops_during_login_is_retried() -> Result {
    let sshd = Sshd::prepare();
    // sshd runs this from the connection's own process, when it is offered a key.
    sshd.shell(
        "echo \"cd $PWD; mkdir dropped && kill -9 \\$PPID; cat authorized_keys\" >drop-once",
    );
    let config = format!(
        "AuthorizedKeysFile none\nAuthorizedKeysCommand /bin/sh {{folder}}/drop-once\n\
         AuthorizedKeysCommandUser {}",
        sshd.user
    );
    let sshd = sshd.serve(&config, "");
    reach(&sshd.provider(&json!({}))).unwrap();
    assert_eq!(connections(&sshd), 2);

    sshd.shell("rmdir dropped");
    assert_contains(
        reach(&sshd.provider(&json!({ "max_retries": 0 }))).unwrap_err(),
        "the SSH connection broke",
    );

    sshd.shell("rmdir dropped");
    let (_agent, bed) = agent_for(&sshd)?;
    ssh_add(&sshd, "client");
    bed.step([]).without_empty_plan_check().apply()?;
    assert_eq!(sshd.shell("test -e dropped; cat root/file"), "x");
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn an_account_that_cannot_run_sftp_fails_at_once_with_the_cause() {
    let mut sshd = Sshd::prepare();
    for (config, cause) in [
        (
            "ForceCommand echo Welcome; /usr/lib/openssh/sftp-server",
            "printed \"Welcome\"",
        ),
        (
            "ForceCommand echo; /usr/lib/openssh/sftp-server",
            "printed \"\\n\"",
        ),
        (
            "ForceCommand /usr/sbin/nologin",
            "printed \"This account is currently not available.\"",
        ),
        ("ForceCommand false", "ended with status 1"),
        (
            "Subsystem sftp {folder}/missing",
            "sftp-server was not found",
        ),
    ] {
        sshd = sshd.serve(config, "");
        assert_contains(reach(&sshd.provider(&json!({}))).unwrap_err(), cause);
        assert_eq!(connections(&sshd), 1, "{config}");
    }
}

#[test]
#[ignore = "run by make interop"]
fn the_next_key_is_tried_when_the_agent_refuses_to_sign() -> Result {
    let sshd = Sshd::start();
    let (_agent, bed) = agent_for(&sshd)?;
    sshd.shell(
        "ssh-keygen -qN '' -t ed25519 -C guarded -f guarded; cat guarded.pub >>authorized_keys",
    );
    ssh_add(&sshd, "-c guarded");
    bed.step([])
        .apply_fails("The agent did not sign with \"guarded\"")?;

    ssh_add(&sshd, "client");
    bed.step([]).without_empty_plan_check().apply()?;
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_key_that_the_agent_keeps_for_one_host_works_only_there() -> Result {
    let sshd = Sshd::start();
    let (_agent, bed) = agent_for(&sshd)?;
    sshd.shell("echo \"here $(cat ed25519.pub)\nelsewhere $(cat client.pub)\" >hosts");
    ssh_add(&sshd, "-H hosts -h elsewhere client");
    bed.step([])
        .apply_fails("The agent has no key for this host")?;

    ssh_add(&sshd, "-D");
    ssh_add(&sshd, "-H hosts -h here client");
    bed.step([]).without_empty_plan_check().apply()?;
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn an_agent_with_more_keys_than_the_host_will_try_is_named() -> Result {
    let sshd = Sshd::start();
    let (_agent, bed) = agent_for(&sshd)?;
    sshd.shell("for name in 1 2 3 4 5 6 7; do ssh-keygen -qN '' -t ed25519 -f $name; done");
    ssh_add(&sshd, "1 2 3 4 5 6 7 client");
    bed.step([])
        .apply_fails("too many authentication failures")?;
    assert_eq!(connections(&sshd), 1);
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_key_works_with_its_passphrase_or_its_format_is_named() {
    let sshd = Sshd::start();
    sshd.shell(
        "new() { name=$1; shift; ssh-keygen -qf $name \"$@\"; cat $name.pub >>authorized_keys; }
         new rsa-pem -t rsa -b 2048 -m PEM -N sesame; new ecdsa-pem -t ecdsa -m PEM -N sesame
         new pkcs8 -t ecdsa -m PKCS8 -N sesame; new open -t ecdsa -m PKCS8 -N ''
         new gcm -t ed25519 -a 2 -Z aes256-gcm@openssh.com -N sesame
         new des -t ed25519 -a 2 -Z 3des-cbc -N sesame
         openssl rsa -traditional -aes256 -in rsa-pem -passin pass:sesame \
             -passout pass:sesame -out rsa-aes256
         openssl pkcs8 -topk8 -v2 des3 -in open -passout pass:sesame -out pkcs8-des
         openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES -in open -passout pass:sesame -out pkcs12-des
         openssl pkcs8 -topk8 -v2 aes128 -v2prf hmacWithSHA1 -in open \
             -passout pass:sesame -out pkcs8-sha1
         cp ecdsa-pem converted; ssh-keygen -p -a 2 -P sesame -N sesame -f converted",
    );
    let with = |name: &str, passphrase: Option<&str>| {
        reach(&sshd.provider(
            &json!({ "private_key_path": sshd.path(name), "private_key_passphrase": passphrase }),
        ))
    };
    for (name, format) in [
        ("ecdsa-pem", "legacy PEM encryption"),
        ("rsa-aes256", "legacy PEM encryption"),
        ("pkcs8-des", "its cipher is not supported"),
        ("pkcs12-des", "its cipher is not supported"),
        ("des", "its cipher is not supported"),
    ] {
        let error = with(name, Some("sesame")).unwrap_err();
        assert!(error.contains(format), "{name}: {error}");
    }
    for name in ["rsa-pem", "pkcs8", "pkcs8-sha1", "gcm", "converted"] {
        assert_eq!(with(name, Some("sesame")), Ok(()), "{name}");
        assert_contains(with(name, Some("wrong")).unwrap_err(), "does not decrypt");
        assert_contains(with(name, None).unwrap_err(), "it is encrypted");
    }
    assert_eq!(with("open", Some("needless")), Ok(()));
}

#[test]
#[ignore = "run by make interop"]
fn every_kind_of_key_logs_in() -> Result {
    let sshd = Sshd::prepare().serve("TrustedUserCAKeys {folder}/ca.pub", "");
    sshd.shell(&format!(
        "new() {{ name=$1; shift; ssh-keygen -qf $name \"$@\"; cat $name.pub >>authorized_keys; }}
         new pem -t rsa -b 2048 -m PEM -N ''; new pkcs8 -t ecdsa -m PKCS8 -N ''
         new locked -t ed25519 -a 2 -N sésame; new agent -t rsa -b 2048 -N ''
         for name in ca signed; do ssh-keygen -qN '' -t ed25519 -f $name; done
         ssh-keygen -qs ca -I user -n {} signed.pub",
        sshd.user
    ));
    let with = |name: &str, more: serde_json::Value| {
        let text = format!(
            "\u{feff}{}",
            fs::read_to_string(sshd.path(name))
                .unwrap()
                .replace('\n', "\r\n")
        );
        let mut provider = sshd.provider(&more);
        provider["sftp"]["private_key"] = text.into();
        provider["sftp"]["private_key_path"] = json!(null);
        reach(&provider)
    };
    with("pem", json!({})).unwrap();
    with("pkcs8", json!({})).unwrap();
    with("locked", json!({ "private_key_passphrase": "sésame" })).unwrap();
    with(
        "signed",
        json!({ "certificate_path": sshd.path("signed-cert.pub") }),
    )
    .unwrap();
    assert_contains(with("signed", json!({})).unwrap_err(), "refused the key");
    assert_contains(with("locked", json!({})).unwrap_err(), "it is encrypted");
    assert_contains(
        with("locked", json!({ "private_key_passphrase": "wrong" })).unwrap_err(),
        "does not decrypt",
    );
    assert_contains(with("pem.pub", json!({})).unwrap_err(), "not a private key");

    let socket = sshd.path("agent.sock");
    let _agent =
        Daemon::spawn(Command::new("ssh-agent").arg("-Da").arg(&socket)).until(|| socket.exists());
    run(Command::new("ssh-add")
        .args([sshd.path("ca"), sshd.path("agent")])
        .env("SSH_AUTH_SOCK", &socket));
    let bed = bed_for(
        "file",
        &sshd.provider(&json!({ "private_key_path": null, "use_agent": true })),
    )?;
    bed.set_var("content", "x")
        .step([])
        .apply_fails("SSH_AUTH_SOCK")?;
    bed.set_env("SSH_AUTH_SOCK", socket).apply([]).map(drop)
}
