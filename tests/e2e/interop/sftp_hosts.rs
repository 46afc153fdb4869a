//! SFTP hosts that are slow, careless, stuck, brittle, busy or strict.

use std::fs;
use std::os::unix::fs::MetadataExt;

use davkeep_tests::{Sshd, assert_contains, eventually, names, repository};
use serde_json::json;

use crate::conformance::{Host, reach};

fn host_that_is(traits: &str) -> Sshd {
    let filter = repository().join("tests/peers/sftp-filter.py");
    Sshd::prepare()
        .serve(&format!("Subsystem sftp /usr/bin/python3 {} {traits} {{folder}}/broke", filter.display()), "")
}

#[test]
#[ignore = "run by make interop"]
fn a_slow_upload_may_take_longer_than_the_idle_timeout() {
    let sshd = host_that_is("slow");
    let host = Host::new(&sshd.provider(&json!({ "idle_timeout": "4s", "max_retries": 0 })));
    host.write("/file", vec![1; 7 << 20]).unwrap();
    assert_eq!(fs::metadata(sshd.path("root/file")).unwrap().len(), 7 << 20);
}

#[test]
#[ignore = "run by make interop"]
fn a_host_that_stops_answering_times_out_and_is_left_clean() {
    let sshd = host_that_is("stuck");
    let host = Host::new(&sshd.provider(&json!({ "idle_timeout": "3s", "max_retries": 0 })));
    assert_contains(host.write("/file", "x").unwrap_err().cause, "timed out waiting for the host");
    assert!(names(sshd.path("root")).is_empty());
}

#[test]
#[ignore = "run by make interop"]
fn an_upload_is_private_on_a_host_that_ignores_the_mode_of_a_new_file() {
    let sshd = host_that_is("careless,slow");
    let host = Host::new(&sshd.provider(&json!({})));
    std::thread::scope(|scope| {
        scope.spawn(|| host.write("/file", vec![1; 3 << 20]).unwrap());
        let mut mode = None;
        eventually("the first bytes have arrived", || {
            let found = names(sshd.path("root")).first().and_then(|it| fs::metadata(sshd.path("root").join(it)).ok());
            mode = found.filter(|it| it.len() > 0).map(|it| it.mode() & 0o777);
            mode.is_some()
        });
        assert_eq!(mode, Some(0o600));
    });
}

#[test]
#[ignore = "run by make interop"]
fn three_hundred_uploads_at_once_all_arrive() {
    let sshd = host_that_is("slow");
    let host = &Host::new(&sshd.provider(&json!({ "max_retries": 0 })));
    std::thread::scope(|scope| {
        for index in 0..300 {
            scope.spawn(move || host.write(&format!("/{index}"), vec![1; 4096]).unwrap());
        }
    });
    assert_eq!(names(sshd.path("root")).len(), 300);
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
    Host::new(&sshd.provider(&json!({}))).write("/file", "new").unwrap();
    assert_eq!(sshd.shell("test -e broke; ls -A root; stat -c %a root/file; cat root/file"), "file\n640\nnew");
}
