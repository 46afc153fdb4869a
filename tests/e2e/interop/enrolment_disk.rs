//! Enrolment, renewal and revocation while the state folder's disk is really full.

use davkeep_tests::assert_contains;

use super::machine::Machine;
use crate::server::hosts::support::{
    Credential, ask_to_enroll, ask_to_invite, ask_to_regroup, identity_path, invited_by, key,
};

#[test]
#[ignore = "run by make interop"]
fn on_a_full_state_disk_hosts_renew_and_are_revoked_but_none_enrols() {
    let machine = Machine::with_small_disk("state");
    let server = machine.serve(&["--boot-listen", "127.0.0.1:0"]);
    let admin = server.admin();
    let kept = invited_by(&admin, "kept");
    let old = Credential::enroll(&server, &kept);
    let doomed = invited_by(&admin, "doomed");
    let doomed_host = Credential::enroll(&server, &doomed);
    let open = invited_by(&admin, "open");

    machine.fill("state", 0);
    ask_to_invite(&admin, "new", &[]).is(507);
    ask_to_enroll(&open, &key()).is(507);
    ask_to_regroup(&admin, &kept, &["db"]).is(507);
    let renewed = old.renew(&server);
    assert_eq!([renewed.status(), old.status()], [200, 403]);
    assert_eq!(admin.status("DELETE", &identity_path(&doomed), &[]), 200);
    assert!(!doomed_host.client.is_admitted());

    // With room again, the renewal is written at the host's next request.
    machine.fill("state", 50);
    assert_eq!(Credential::enroll(&server, &open).status(), 200);
    assert_eq!(renewed.status(), 200);
    let listed = machine.davkeep("cert list").stdout;
    assert_contains(listed, &renewed.certificate.serial);
}
