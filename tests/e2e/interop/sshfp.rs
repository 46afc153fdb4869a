//! SSHFP, against a zone that Knot signs and serves.

use std::fs;

use davkeep_tests::{Daemon, Sshd, assert_contains, free_port, run, system};
use serde_json::json;

use crate::conformance::reach;

/// Serves the zone file as it is, or signs it first. The signed zone is written back.
fn knot(sshd: &Sshd, zone: &str, signs: bool) -> (Daemon, String) {
    let (port, folder) = (free_port(), sshd.path("").display().to_string());
    let config = format!(
        "server:\n  listen: 127.0.0.1@{port}\n  pidfile: {folder}/{port}.pid\n  rundir: {folder}\ncontrol:\n  listen: {folder}/{port}.sock\n\
         log:\n  - target: stderr\n    any: info\ndatabase:\n  storage: {folder}\n\
         zone:\n  - domain: example.test\n    file: {folder}/{zone}\n    dnssec-signing: {signs}\n    journal-content: none\n"
    );
    fs::write(sshd.path("knot.conf"), config).unwrap();
    let daemon = Daemon::spawn(system("knotd").arg("-c").arg(sshd.path("knot.conf")));
    (
        daemon.until_logged(if signs { "zone file updated" } else { "loaded, serial" }).until_listening(port),
        format!("127.0.0.1:{port}"),
    )
}

#[test]
#[ignore = "run by make interop"]
fn only_records_that_dnssec_validates_vouch_for_a_key() {
    let sshd = Sshd::start();
    sshd.shell(
        "{ echo '$TTL 60\n@ SOA ns admin 1 60 60 60 60\n@ NS ns\nns A 127.0.0.1\nalias CNAME host'
           for name in host wrong weak none; do echo \"$name A 127.0.0.1\"; done
           ssh-keygen -r host -f ecdsa.pub; ssh-keygen -r wrong -f client.pub; ssh-keygen -r weak -f ed25519.pub | grep ' 4 1 '
         } >signed.zone; cp signed.zone unsigned.zone",
    );
    let (signing, signed) = knot(&sshd, "signed.zone", true);
    let anchor = run(system("keymgr").arg("-c").arg(sshd.path("knot.conf")).args(["example.test", "dnskey"]));
    let ask = |host: &str, server: &str, anchor: &str, known_hosts: Option<String>| {
        let trust = json!({ "host": format!("{host}.example.test"), "host_key": null, "sshfp": true, "dns_server": server, "trust_anchor": anchor, "known_hosts": known_hosts });
        reach(&sshd.provider(&trust))
    };

    ask("host", &signed, &anchor, None).unwrap();
    ask("alias", &signed, &anchor, None).unwrap();
    assert_contains(ask("wrong", &signed, &anchor, None).unwrap_err(), "SSHFP records name other keys");
    assert_contains(ask("weak", &signed, &anchor, None).unwrap_err(), "no record with SHA-256");
    assert_contains(ask("none", &signed, &anchor, None).unwrap_err(), "No SSHFP record could be validated");
    assert_contains(
        ask("host", &signed, &anchor, Some(format!("@revoked * {}", sshd.public("ecdsa")))).unwrap_err(),
        "is revoked",
    );
    drop(signing);

    // The right fingerprint, under the signature of another.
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
    fs::write(sshd.path("bogus.zone"), zone.replace(&hash("client"), &hash("ed25519"))).unwrap();
    let ((_forger, bogus), (_plain, unsigned)) =
        (knot(&sshd, "bogus.zone", false), knot(&sshd, "unsigned.zone", false));
    ask("host", &bogus, &anchor, None).unwrap();

    let other_anchor = "example.test. DNSKEY 257 3 15 AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE=";
    for (host, server, anchor) in
        [("wrong", &bogus, &*anchor), ("host", &unsigned, &*anchor), ("host", &bogus, other_anchor)]
    {
        assert_contains(ask(host, server, anchor, None).unwrap_err(), "No SSHFP record could be validated");
    }
}
