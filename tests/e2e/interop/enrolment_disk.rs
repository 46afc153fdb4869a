//! Enrolment, renewal and revocation while the state folder's disk is really full.

use davkeep_tests::{Client, assert_contains};
use serde_json::Value;

use super::machine::Machine;
use crate::server::hosts::support::{
    Host, ask_to_enroll, ask_to_invite, identity_path, json_of, key,
};

fn invite(admin: &Client, name: &str) -> Value {
    json_of(ask_to_invite(admin, name, &[]).is(201))["invitation"].take()
}

#[test]
#[ignore = "run by make interop"]
fn on_a_full_state_disk_hosts_renew_and_are_revoked_but_none_enrols() {
    let machine = Machine::with_small_disk("state");
    let server = machine.serve(&["--boot-listen", "127.0.0.1:0"]);
    let admin = server.admin();
    let kept = invite(&admin, "kept");
    let old = Host::enroll(&server, &kept);
    let doomed = invite(&admin, "doomed");
    let doomed_host = Host::enroll(&server, &doomed);
    let open = invite(&admin, "open");

    machine.fill("state", 0);
    ask_to_invite(&admin, "new", &[]).is(507);
    ask_to_enroll(&open, &key()).is(507);
    let groups = r#"{"groups": ["db"]}"#;
    admin
        .send("PATCH", &identity_path(&kept), &[], groups)
        .is(507);
    let renewed = old.renew(&server);
    assert_eq!([renewed.status(), old.status()], [200, 403]);
    assert_eq!(admin.status("DELETE", &identity_path(&doomed), &[]), 200);
    assert!(!doomed_host.client.is_admitted());

    // With room again, the renewal is written at the host's next request.
    machine.fill("state", 50);
    assert_eq!(Host::enroll(&server, &open).status(), 200);
    assert_eq!(renewed.status(), 200);
    let listed = machine.davkeep("cert list").stdout;
    assert_contains(listed, &renewed.certificate.serial);
}
