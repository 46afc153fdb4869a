//! SFTP servers other than OpenSSH, and what differs between servers.

use davkeep_testkit::Result;
use davkeep_tests::{Sshd, names};
use serde_json::json;
use terraform_provider_remotefs::remote::Member;

use crate::conformance::{Listings, check};
use crate::remote_host::RemoteHost;

#[test]
#[ignore = "run by make interop"]
fn asyncssh_conforms() -> Result {
    let server = Sshd::prepare().asyncssh();
    check(&server.provider(&json!({})), Listings::Complete)
}

#[test]
#[ignore = "run by make interop"]
fn rclone_conforms() -> Result {
    let server = Sshd::prepare().rclone("077");
    check(&server.provider(&json!({})), Listings::Complete)
}

/// asyncssh numbers its handles and never reuses one. From the 129th on, most are not UTF-8.
#[test]
#[ignore = "run by make interop"]
fn three_hundred_files_are_written_read_and_listed_in_one_asyncssh_session() {
    let server = Sshd::prepare().asyncssh();
    let host = RemoteHost::new(&server.provider(&json!({ "max_retries": 0 })));
    for index in 0..300 {
        let path = format!("/{index}/file");
        host.write(&path, &*path).unwrap();
        assert_eq!(host.read(&path).unwrap(), Some(path.into()));
        assert_eq!(host.names(&format!("/{index}")), ["file"]);
    }
    assert_eq!(names(server.path("root")).len(), 300);
}

#[test]
#[ignore = "run by make interop"]
fn a_symbolic_link_is_listed_as_what_it_points_to() {
    for server in [Sshd::start(), Sshd::prepare().asyncssh()] {
        server.shell(
            "mkdir elsewhere; printf four >elsewhere/file; cd root
             ln -s ../elsewhere directory; ln -s directory/file file; ln -s nowhere broken
             ln -s loop loop",
        );
        let remote = terraform_provider_remotefs::connect(server.provider(&json!({}))).unwrap();
        let listed = tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(remote.list(&"/".parse().unwrap()));
        let expected = [
            ("broken", false, None),
            ("directory", true, None),
            ("file", false, Some(4)),
            ("loop", false, None),
        ]
        .map(|(name, is_directory, size)| Member {
            name: name.to_owned(),
            is_directory,
            size,
        });
        assert_eq!(listed.unwrap().unwrap(), expected);
    }
}
