//! Our verdict on a host key: beside OpenSSH's own client, and by SSHFP from a zone that Knot signs.

use std::fs;
use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use davkeep_testkit::Result;
use davkeep_tests::{Daemon, Fails, Sshd, assert_contains, free_port, run, system};
use serde_json::{Value, json};

use crate::conformance::reach;
use crate::remote_host::{RemoteHost, bed_for};

/// Each case is a known_hosts text and the verdict that both must reach.
fn assert_verdicts(sshd: &Sshd, cases: &[(&str, bool)]) {
    for (case, expected) in cases {
        let mut text = case
            .replace("HOST", &format!("[localhost]:{}", sshd.port))
            .replace("PORT", &sshd.port.to_string());
        for name in ["ed25519", "ecdsa", "rsa", "ca", "stranger"] {
            text = text.replace(&format!("<{name}>"), &sshd.public_key(name));
        }
        std::fs::write(sshd.path("known_hosts"), text.replace("#hash\n", "") + "\n").unwrap();
        if text.starts_with("#hash") {
            sshd.shell("ssh-keygen -Hf known_hosts 2>&1; grep -q '^|1|' known_hosts");
        }
        let theirs = sshd
            .client("ssh")
            .args(["-4", "localhost", "true"])
            .output()
            .unwrap()
            .status
            .success();
        let ours = reach(&sshd.provider(&json!({
            "host": "LocalHost",
            "host_key": null,
            "known_hosts_path": sshd.path("known_hosts"),
        })));
        assert_eq!(
            (theirs, ours.is_ok()),
            (*expected, *expected),
            "{case}\n{ours:?}"
        );
    }
}

fn with_other_keys() -> Sshd {
    let sshd = Sshd::prepare();
    sshd.shell("for name in ca stranger; do ssh-keygen -qN '' -t ed25519 -f $name; done");
    sshd
}

#[test]
#[ignore = "run by make interop"]
fn known_hosts_means_to_us_what_it_means_to_ssh() {
    assert_verdicts(
        &with_other_keys().serve("", ""),
        &[
            ("", false),
            ("HOST <ed25519>", true),
            ("HOST <ecdsa>", true),
            ("HOST <rsa>", true),
            ("HOST <stranger>", false),
            ("HOST <stranger>\nHOST <ed25519>", true),
            ("HOST <stranger>\nHOST <rsa>", false),
            ("#hash\nHOST <ed25519>", true),
            ("#hash\nHOST <stranger>", false),
            ("#hash\nother <ed25519>", false),
            ("localhost <ed25519>", true),
            ("localhost <stranger>\nHOST <ed25519>", true),
            ("localhost <ed25519>\nHOST <stranger>", false),
            ("[localhost]:1 <ed25519>", false),
            ("127.0.0.1 <ed25519>", false),
            ("a,[LocalHost]:PORT,b <ed25519>", true),
            ("* <ed25519>", true),
            ("[l?cal*]:* <ed25519>", true),
            ("[a-z]* <stranger>\nlocalhost <ed25519>", true),
            ("*,!HOST,!localhost <ed25519>", false),
            ("*,!HOST <ed25519>", true),
            ("!other <ed25519>", false),
            ("# clé\r\n\r\n  HOST\t<ed25519> a comment é\r", true),
            ("HOST <ed25519>\r", true),
            ("# HOST <ed25519>", false),
            ("nonsense\nHOST ssh-ed25519 AAAA\nlocalhost <ed25519>", true),
            ("@unknown HOST <ed25519>", false),
            ("HOST <ed25519>\n@revoked * <ed25519>", false),
            ("@revoked HOST <ed25519>\nHOST <ed25519>\nHOST <rsa>", true),
            ("localhost <rsa>", false),
            ("@revoked localhost <ed25519>\nlocalhost <ed25519>", false),
            ("@revoked other <ed25519>\nHOST <ed25519>", true),
            ("@revoked * <rsa>\nHOST <ed25519>", true),
            ("@cert-authority * <ed25519>", false),
        ],
    );
}

#[test]
#[ignore = "run by make interop"]
fn host_certificates_mean_to_us_what_they_mean_to_ssh() {
    let mut sshd = with_other_keys();
    let trusted = "@cert-authority * <ca>";
    for (options, cases) in [
        (
            "-h -n other,localhost",
            &[
                (trusted, true),
                ("@cert-authority HOST <ca>", true),
                ("@cert-authority localhost <ca>", true),
                ("@cert-authority other <ca>", false),
                ("@cert-authority * <stranger>", false),
                ("@cert-authority * <stranger>\nHOST <ed25519>", true),
                ("@cert-authority * <ca>\nHOST <stranger>", true),
                ("HOST <ca>", false),
                ("HOST <ed25519>\n@revoked * <ca>", false),
                ("HOST <rsa>", true),
                ("@cert-authority * <ca>\n@revoked * <ca>", false),
                (
                    "@cert-authority * <ca>\n@revoked * <ca>\nHOST <ed25519>",
                    false,
                ),
                ("@cert-authority * <ca>\n@revoked * <ed25519>", false),
            ][..],
        ),
        (
            "-h -n other",
            &[
                (trusted, false),
                ("@cert-authority * <ca>\nHOST <ed25519>", true),
            ],
        ),
        ("-h -n 'local*'", &[(trusted, false)]),
        ("-h -n localhost -V -2d:-1d", &[(trusted, false)]),
        ("-h -n localhost -V +1d:+2d", &[(trusted, false)]),
        ("-h -n localhost -O critical:unknown=1", &[(trusted, false)]),
        ("-n localhost", &[(trusted, false)]),
    ] {
        sshd.shell(&format!("ssh-keygen -qs ca -I host {options} ed25519.pub"));
        sshd = sshd.serve("HostCertificate {folder}/ed25519-cert.pub", "");
        assert_verdicts(&sshd, cases);
    }
}

/// Debian 12's ssh takes it for any host. Current OpenSSH does not.
#[test]
#[ignore = "run by make interop"]
fn a_host_certificate_that_names_no_host_vouches_for_none() {
    let sshd = with_other_keys();
    sshd.shell("ssh-keygen -qs ca -I host -h ed25519.pub");
    let sshd = sshd.serve("HostCertificate {folder}/ed25519-cert.pub", "");
    let trusted = json!({
        "host_key": null,
        "known_hosts": format!("@cert-authority * {}", sshd.public_key("ca")),
    });
    assert_contains(
        reach(&sshd.provider(&trusted)).unwrap_err(),
        "certificate is not valid for this name",
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_pinned_key_of_any_type_is_found_and_a_wrong_one_sends_no_credential() {
    let sshd = with_other_keys().serve("", "");
    let fingerprint = |name: &str| {
        sshd.shell(&format!("ssh-keygen -lf {name}"))
            .split(' ')
            .nth(1)
            .unwrap()
            .to_owned()
    };
    let pinned = |pin: String, known_hosts: Value| {
        reach(&sshd.provider(&json!({ "host_key": pin, "known_hosts": known_hosts })))
    };
    for pin in [sshd.public_key("stranger"), fingerprint("stranger")] {
        let error = pinned(pin, Value::Null).unwrap_err();
        assert_contains(
            &error,
            &format!("has changed (ssh-ed25519 {})", fingerprint("ed25519")),
        );
        assert_contains(
            &error,
            &format!("[127.0.0.1]:{} {}", sshd.port, sshd.public_key("ed25519")),
        );
    }
    for pattern in ["*", "127.0.0.1"] {
        let revoked = format!(
            "\u{feff}@revoked {pattern} {}\r\n",
            sshd.public_key("ed25519")
        );
        assert_contains(
            pinned(sshd.public_key("ed25519"), revoked.into()).unwrap_err(),
            "is revoked",
        );
    }
    assert!(
        !sshd.log().contains("publickey") && !sshd.log().contains("authenticating"),
        "{}",
        sshd.log()
    );

    for name in ["ed25519", "ecdsa", "rsa"] {
        pinned(fingerprint(name), Value::Null).unwrap();
        pinned(
            format!("{} a comment\r\n", sshd.public_key(name)),
            Value::Null,
        )
        .unwrap();
    }
}

#[test]
#[ignore = "run by make interop"]
fn the_users_known_hosts_is_the_default_and_always_revokes() -> Result {
    let sshd = Sshd::start();
    let bed = bed_for("file", &sshd.provider(&json!({ "host_key": null })))?;
    bed.set_var("content", "x")
        .set_env("HOME", sshd.path(""))
        .step([])
        .apply_fails("is unknown (ssh-ed25519 SHA256:")?;
    sshd.shell("mkdir .ssh; echo \"127.0.0.1 $(cat ed25519.pub)\" >.ssh/known_hosts");
    bed.apply([])?;

    sshd.shell("echo \"@revoked * $(cat ed25519.pub)\" >.ssh/known_hosts");
    bed.write(
        "provider.tf.json",
        json!({ "provider": { "remotefs": sshd.provider(&json!({})) } }).to_string(),
    )?;
    bed.step([]).plan_fails("is revoked")?;
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_jump_host_is_verified_just_as_strictly() {
    let jump = Sshd::start();
    let target = Sshd::start();
    let through = |jump_key: String, target_key: String| {
        let jump = json!({
            "host": "127.0.0.1",
            "port": jump.port,
            "private_key_path": jump.path("client"),
            "host_key": jump_key,
        });
        reach(&target.provider(&json!({ "jump": jump, "host_key": target_key })))
    };
    let ours = jump.public_key("ed25519");
    let theirs = target.public_key("ed25519");
    assert_contains(
        through(theirs.clone(), theirs.clone()).unwrap_err(),
        &format!("{} has changed", jump.port),
    );
    assert!(!jump.log().contains("publickey") && !target.log().contains("Connection from"));
    assert_contains(
        through(ours.clone(), ours.clone()).unwrap_err(),
        &format!("{} has changed", target.port),
    );
    through(ours, theirs).unwrap();
}

/// Serves the zone file as it is, or signs it first. The signed zone is written back.
fn start_knot(sshd: &Sshd, zone: &str, signs: bool) -> (Daemon, String) {
    let port = free_port();
    let folder = sshd.path("").display().to_string();
    let config = format!(
        "server:\n  listen: 127.0.0.1@{port}\n  pidfile: {folder}/{port}.pid\n  rundir: \
         {folder}\ncontrol:\n  listen: {folder}/{port}.sock\n\
         log:\n  - target: stderr\n    any: info\ndatabase:\n  storage: {folder}\n\
         zone:\n  - domain: example.test\n    file: {folder}/{zone}\n    dnssec-signing: \
         {signs}\n    journal-content: none\n"
    );
    fs::write(sshd.path("knot.conf"), config).unwrap();
    let daemon = Daemon::spawn(system("knotd").arg("-c").arg(sshd.path("knot.conf")));
    let ready = if signs {
        "zone file updated"
    } else {
        "loaded, serial"
    };
    let daemon = daemon.until_logged(ready).until_listening(port);
    (daemon, format!("127.0.0.1:{port}"))
}

/// Passes queries on to `server`, but loses those for SSHFP while `is_lossy` is set. It ends when
/// that is dropped.
fn lossy_relay(server: String, is_lossy: &Arc<AtomicBool>) -> String {
    const SSHFP_QUESTION: &[u8] = b"test\0\0\x2c";
    let front = UdpSocket::bind("127.0.0.1:0").unwrap();
    let back = UdpSocket::bind("127.0.0.1:0").unwrap();
    front
        .set_read_timeout(Some(Duration::from_millis(100)))
        .unwrap();
    let address = front.local_addr().unwrap().to_string();
    let is_lossy = Arc::downgrade(is_lossy);
    std::thread::spawn(move || {
        let mut packet = [0; 4096];
        while let Some(is_lossy) = is_lossy.upgrade() {
            let Ok((length, client)) = front.recv_from(&mut packet) else {
                continue;
            };
            let query = &packet[..length];
            if is_lossy.load(Relaxed)
                && query
                    .windows(SSHFP_QUESTION.len())
                    .any(|window| window == SSHFP_QUESTION)
            {
                continue;
            }
            back.send_to(query, &server).unwrap();
            let length = back.recv(&mut packet).unwrap();
            front.send_to(&packet[..length], client).unwrap();
        }
    });
    address
}

#[test]
#[ignore = "run by make interop"]
fn a_query_that_times_out_is_a_temporary_failure_and_vouches_for_nothing() {
    let sshd = Sshd::start();
    sshd.shell(
        "{ echo '$TTL 60\n@ SOA ns admin 1 60 60 60 60\n@ NS ns\nns A 127.0.0.1\nhost A 127.0.0.1'
           ssh-keygen -r host -f ed25519.pub
         } >signed.zone",
    );
    let (_knot, server) = start_knot(&sshd, "signed.zone", true);
    let anchor = run(system("keymgr")
        .arg("-c")
        .arg(sshd.path("knot.conf"))
        .args(["example.test", "dnskey"]));
    let is_lossy = Arc::new(AtomicBool::new(true));
    let relay = lossy_relay(server, &is_lossy);
    let pinned_to = |key: Option<&str>| {
        RemoteHost::new(&sshd.provider(&json!({
            "host": "host.example.test",
            "host_key": key.map(|name| sshd.public_key(name)),
            "sshfp": true,
            "dns_server": relay,
            "trust_anchor": anchor,
            "connect_timeout": "2s",
            "max_retries": 0,
        })))
    };

    let unpinned = pinned_to(None);
    let wrongly_pinned = pinned_to(Some("client"));
    for host in [&unpinned, &wrongly_pinned] {
        assert_contains(
            host.read("/file").unwrap_err().cause,
            "SSHFP records of host.example.test: timed out after 2s",
        );
    }
    assert!(!sshd.log().contains("publickey"), "{}", sshd.log());
    assert_eq!(pinned_to(Some("ed25519")).read("/file").unwrap(), None);

    is_lossy.store(false, Relaxed);
    for host in [&unpinned, &wrongly_pinned] {
        assert_eq!(host.read("/file").unwrap(), None);
    }
}

#[test]
#[ignore = "run by make interop"]
fn only_records_that_dnssec_validates_vouch_for_a_key() {
    let sshd = Sshd::start();
    sshd.shell(
        "{ echo '$TTL 60\n@ SOA ns admin 1 60 60 60 60\n@ NS ns\nns A 127.0.0.1\nalias CNAME host'
           for name in host wrong weak none; do echo \"$name A 127.0.0.1\"; done
           ssh-keygen -r host -f ecdsa.pub; ssh-keygen -r wrong -f client.pub
           ssh-keygen -r weak -f ed25519.pub | grep ' 4 1 '
         } >signed.zone; cp signed.zone unsigned.zone",
    );
    let (signing, signed) = start_knot(&sshd, "signed.zone", true);
    let anchor = run(system("keymgr")
        .arg("-c")
        .arg(sshd.path("knot.conf"))
        .args(["example.test", "dnskey"]));
    let connect = |host: &str, server: &str, anchor: &str, known_hosts: Option<String>| {
        let trust = json!({
            "host": format!("{host}.example.test"),
            "host_key": null,
            "sshfp": true,
            "dns_server": server,
            "trust_anchor": anchor,
            "known_hosts": known_hosts,
        });
        reach(&sshd.provider(&trust))
    };

    connect("host", &signed, &anchor, None).unwrap();
    connect("alias", &signed, &anchor, None).unwrap();
    assert_contains(
        connect("wrong", &signed, &anchor, None).unwrap_err(),
        "SSHFP records name other keys",
    );
    assert_contains(
        connect("weak", &signed, &anchor, None).unwrap_err(),
        "no record with SHA-256",
    );
    assert_contains(
        connect("none", &signed, &anchor, None).unwrap_err(),
        "No SSHFP record could be validated",
    );
    assert_contains(
        connect(
            "host",
            &signed,
            &anchor,
            Some(format!("@revoked * {}", sshd.public_key("ecdsa"))),
        )
        .unwrap_err(),
        "is revoked",
    );
    drop(signing);

    // This zone has the right fingerprint, but with the signature of another one.
    let zone = fs::read_to_string(sshd.path("signed.zone")).unwrap();
    let hash = |name: &str| {
        sshd.shell(&format!("ssh-keygen -r x -f {name}.pub | grep ' 4 2 '"))
            .split(' ')
            .next_back()
            .unwrap()
            .trim()
            .to_uppercase()
    };
    assert_contains(&zone, &hash("client"));
    fs::write(
        sshd.path("bogus.zone"),
        zone.replace(&hash("client"), &hash("ed25519")),
    )
    .unwrap();
    let (_forger, bogus) = start_knot(&sshd, "bogus.zone", false);
    let (_plain, unsigned) = start_knot(&sshd, "unsigned.zone", false);
    connect("host", &bogus, &anchor, None).unwrap();

    let other_anchor = "example.test. DNSKEY 257 3 15 AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE=";
    for (host, server, anchor) in [
        ("wrong", &bogus, &*anchor),
        ("host", &unsigned, &*anchor),
        ("host", &bogus, other_anchor),
    ] {
        assert_contains(
            connect(host, server, anchor, None).unwrap_err(),
            "No SSHFP record could be validated",
        );
    }
}
