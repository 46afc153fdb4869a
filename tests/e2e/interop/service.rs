//! A server that has an account of its own.

use davkeep_tests::{Davkeep, assert_contains};

#[test]
#[ignore = "run by make interop"]
fn another_user_may_not_write_what_the_server_could_not_read() {
    let server = Davkeep::start(&[]);
    server.issue("web1", &[]);
    std::os::unix::fs::chown(server.path("state/format"), Some(4242), None)
        .expect("this test needs root");
    for command in [
        &["cert", "revoke", "web1"][..],
        &["ca", "rotate"],
        &["cert", "issue", "web2", "--out", "out"],
    ] {
        assert_contains(server.error_of(command), "sudo -u '#4242'");
    }
    assert!(!server.path("state/revoked").exists());
}
