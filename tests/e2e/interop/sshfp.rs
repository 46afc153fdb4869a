//! SSHFP, against a zone that Knot signs and serves.

use std::fs;
use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use davkeep_tests::{Daemon, Sshd, assert_contains, free_port, run, system};
use serde_json::json;

use crate::conformance::reach;
use crate::remote_host::RemoteHost;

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
