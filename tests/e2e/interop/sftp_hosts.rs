//! SFTP hosts other than a plain OpenSSH: slow, restricted or faulty ones, and other servers.
//! `tests/peers/sftp-filter.py` defines each trait.

use std::fs;
use std::os::unix::fs::MetadataExt;

use davkeep_testkit::Result;
use davkeep_tests::{Sshd, assert_contains, eventually, names, repository};
use serde_json::json;
use terraform_provider_remotefs::remote::{self, Content, Member, Ownership, WriteOptions};
use tokio::runtime::Runtime;

use crate::conformance::{Listings, check, reach};
use crate::remote_host::RemoteHost;

fn host_that_is(traits: &str) -> Sshd {
    let filter = repository().join("tests/peers/sftp-filter.py");
    Sshd::prepare().serve(
        &format!(
            "Subsystem sftp /usr/bin/python3 {} {traits} {{folder}}/broke",
            filter.display()
        ),
        "",
    )
}

fn write_with(sshd: &Sshd, path: &str, mode: Option<u32>, is_secret: bool) -> remote::Result<()> {
    let remote = terraform_provider_remotefs::connect(sshd.provider(&json!({}))).unwrap();
    let options = WriteOptions {
        ownership: Ownership {
            mode,
            ..Default::default()
        },
        is_secret,
        create_only: false,
    };
    let content = Content::from(b"new".to_vec());
    Runtime::new()
        .unwrap()
        .block_on(remote.write(&path.parse().unwrap(), &content, &options))
        .map(drop)
}

/// The name, mode and content of every file, on one line each.
fn files(sshd: &Sshd) -> String {
    sshd.shell("cd root; for name in $(ls -A); do echo $(stat -c '%n %a' $name) $(cat $name); done")
}

#[test]
#[ignore = "run by make interop"]
fn a_slow_upload_may_take_longer_than_the_idle_timeout() {
    let sshd = host_that_is("slow");
    let host = RemoteHost::new(&sshd.provider(&json!({ "idle_timeout": "4s", "max_retries": 0 })));
    host.write("/file", vec![1; 7 << 20]).unwrap();
    assert_eq!(fs::metadata(sshd.path("root/file")).unwrap().len(), 7 << 20);
}

#[test]
#[ignore = "run by make interop"]
fn a_host_that_stops_answering_times_out_and_is_left_clean() {
    let sshd = host_that_is("stuck");
    let host = RemoteHost::new(&sshd.provider(&json!({ "idle_timeout": "3s", "max_retries": 0 })));
    assert_contains(
        host.write("/file", "x").unwrap_err().cause,
        "timed out waiting for the host",
    );
    assert!(names(sshd.path("root")).is_empty());
}

#[test]
#[ignore = "run by make interop"]
fn an_upload_is_private_on_a_host_that_ignores_the_mode_of_a_new_file() {
    let sshd = host_that_is("careless,slow");
    let host = RemoteHost::new(&sshd.provider(&json!({})));
    std::thread::scope(|scope| {
        scope.spawn(|| host.write("/file", vec![1; 3 << 20]).unwrap());
        let mut mode = None;
        eventually("the first bytes have arrived", || {
            let root = sshd.path("root");
            if let Some(name) = names(&root).first()
                && let Ok(metadata) = fs::metadata(root.join(name))
                && metadata.len() > 0
            {
                mode = Some(metadata.mode() & 0o777);
            }
            mode.is_some()
        });
        assert_eq!(mode, Some(0o600));
    });
}

#[test]
#[ignore = "run by make interop"]
fn three_hundred_uploads_at_once_all_arrive() {
    for traits in ["slow", "slow,cramped"] {
        let sshd = host_that_is(traits);
        let host = &RemoteHost::new(&sshd.provider(&json!({ "max_retries": 0 })));
        std::thread::scope(|scope| {
            for index in 0..300 {
                scope.spawn(move || host.write(&format!("/{index}"), vec![1; 4096]).unwrap());
            }
        });
        assert_eq!(names(sshd.path("root")).len(), 300, "{traits}");
    }
}

#[test]
#[ignore = "run by make interop"]
fn a_host_that_allows_only_nist_curves_is_reached() {
    let sshd = Sshd::prepare().serve("KexAlgorithms ecdh-sha2-nistp256", "");
    reach(&sshd.provider(&json!({}))).unwrap();
}

#[test]
#[ignore = "run by make interop"]
fn a_rewrite_that_breaks_off_with_the_old_file_aside_is_finished_by_the_retry() {
    let sshd = host_that_is("brittle");
    sshd.shell("echo old >root/file; chmod 640 root/file");
    RemoteHost::new(&sshd.provider(&json!({})))
        .write("/file", "new")
        .unwrap();
    assert_eq!(
        sshd.shell("test -e broke; ls -A root; stat -c %a root/file; cat root/file"),
        "file\n640\nnew"
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_rewrite_that_breaks_off_with_no_retry_left_puts_the_old_file_back() {
    let sshd = host_that_is("brittle");
    sshd.shell("echo old >root/file; chmod 640 root/file");
    RemoteHost::new(&sshd.provider(&json!({ "max_retries": 0 })))
        .write("/file", "new")
        .unwrap_err();
    assert_eq!(files(&sshd), "file 640 old\n");
}

#[test]
#[ignore = "run by make interop"]
fn a_rewrite_that_is_interrupted_during_either_rename_leaves_one_whole_file() {
    for (traits, expected) in [("late-1", "file 640 old\n"), ("late-2", "file 640 new\n")] {
        let sshd = host_that_is(traits);
        sshd.shell("echo old >root/file; chmod 640 root/file");
        let remote = terraform_provider_remotefs::connect(sshd.provider(&json!({}))).unwrap();
        let path = "/file".parse().unwrap();
        let content = b"new".to_vec().into();
        let options = WriteOptions::default();
        let marker = sshd.path("broke");
        let runtime = Runtime::new().unwrap();
        let rename_is_under_way =
            runtime.spawn_blocking(move || eventually("the rename is held", || marker.exists()));
        runtime.block_on(async {
            tokio::select! {
                biased;
                waited = rename_is_under_way => waited.unwrap(),
                outcome = remote.write(&path, &content, &options) => {
                    panic!("the write has ended: {outcome:?}")
                }
            }
        });
        // The write has been dropped, so the host may go on with the rename.
        sshd.shell("rm broke");
        eventually("only the file is left", || {
            names(sshd.path("root")) == ["file"]
        });
        assert_eq!(files(&sshd), expected);
    }
}

#[test]
#[ignore = "run by make interop"]
fn a_host_that_denies_setstat_gets_each_mode_when_the_file_is_created() {
    let sshd = host_that_is("rigid");
    sshd.shell("echo old >root/kept; chmod 640 root/kept");
    write_with(&sshd, "/plain", None, false).unwrap();
    write_with(&sshd, "/kept", None, false).unwrap();
    write_with(&sshd, "/asked", Some(0o750), false).unwrap();
    write_with(&sshd, "/secret", None, true).unwrap();
    assert_contains(
        write_with(&sshd, "/masked", Some(0o666), false)
            .unwrap_err()
            .cause,
        "cannot set the mode to 0666",
    );
    assert_eq!(
        files(&sshd),
        "asked 750 new\nkept 640 new\nplain 644 new\nsecret 600 new\n"
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_host_that_cannot_make_a_file_private_gets_no_secret() {
    let sshd = host_that_is("rigid,careless");
    sshd.shell("echo old >root/private; chmod 600 root/private");
    for _ in 0..2 {
        write_with(&sshd, "/plain", None, false).unwrap();
    }
    for (path, mode, is_secret) in [
        ("/secret", None, true),
        ("/asked", Some(0o600), false),
        ("/private", None, false),
    ] {
        assert_contains(
            write_with(&sshd, path, mode, is_secret).unwrap_err().cause,
            "would be open to others",
        );
    }
    assert_eq!(files(&sshd), "plain 644 new\nprivate 600 old\n");
}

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
