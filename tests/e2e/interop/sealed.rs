//! Sealed files, with the real `age` program and with other people's servers.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use davkeep_testkit::Result;
use davkeep_tests::{Peer, Sshd, bed, run, wait_up_to};
use serde_json::json;

use crate::remote_host::{RemoteHost, bed_for};

/// The keys `age.key`, `ed25519` and `rsa` in a folder, and their public halves.
fn keys() -> (Sshd, Vec<(&'static str, String)>) {
    let folder = Sshd::prepare();
    let age = folder.shell("age-keygen -o age.key; age-keygen -y age.key");
    let keys = vec![
        ("age.key", age),
        ("ed25519", folder.shell("cat ed25519.pub")),
        ("rsa", folder.public_key("rsa")),
    ];
    (folder, keys)
}

#[test]
#[ignore = "run by make interop"]
fn age_opens_each_source_on_each_server() -> Result {
    let (folder, keys) = keys();
    let recipients: Vec<_> = keys.iter().map(|(_, public)| public).collect();
    fs::write(folder.path("local"), "from a file")?;
    let local = folder.path("local").display().to_string();
    let (sshd, apache) = (Sshd::start(), Peer::prepare().apache());
    for provider in [sshd.provider(&json!({})), apache.provider()] {
        let bed = bed_for("file", &provider)?;
        bed.set_var("recipients", json!(recipients).to_string());
        for (source, content) in [
            (("content", "as text"), "as text"),
            (("base64", "YXMgYmFzZTY0"), "as base64"),
            (("local_file", &*local), "from a file"),
        ] {
            bed.apply([source])?;
            let sealed = RemoteHost::new(&provider).read("/file").unwrap().unwrap();
            fs::write(folder.path("sealed"), sealed)?;
            for (key, _) in &keys {
                assert_eq!(folder.shell(&format!("age -d -i {key} sealed")), content);
            }
        }
    }
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn what_age_seals_is_opened() -> Result {
    let (folder, keys) = keys();
    let bed = bed("sealed")?;
    bed.set_var("edition", "1")
        .set_var("on_drift", "adopt")
        .set_var("copies", "1");
    for ((key, public), flags) in keys.iter().zip(["", "--armor", ""]) {
        fs::write(folder.path("public"), public)?;
        folder.shell(&format!(
            "printf 'for {key}' | age {flags} -R public -o sealed"
        ));
        bed.set_var("recipients", json!([public]).to_string());
        bed.set_var("identity", fs::read_to_string(folder.path(key))?);
        bed.apply([("content", "the first secret")])?;
        bed.server()
            .write("/secret", fs::read(folder.path("sealed"))?)?;
        bed.apply([("content", "the first secret")])?;
        assert_eq!(bed.server().read_text("/copy")?, format!("for {key}"));
        bed.destroy([("content", "the first secret")])?;
    }
    Ok(())
}

/// In KiB, of the provider that runs in `folder` now.
fn peak_memory(folder: &Path) -> Option<u64> {
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .find_map(|process| {
            let status = fs::read_to_string(process.path().join("status")).ok()?;
            let is_ours = status.starts_with("Name:\tterraform-provi")
                && fs::read_link(process.path().join("cwd")).ok()? == folder;
            let line = status
                .lines()
                .find(|line| is_ours && line.starts_with("VmHWM:"))?;
            line.split_whitespace().nth(1)?.parse().ok()
        })
}

#[test]
#[ignore = "run by make interop"]
fn a_large_file_is_sealed_in_bounded_memory() -> Result {
    let (folder, keys) = keys();
    folder.shell("truncate -s 300M large");
    let bed = bed("file")?;
    bed.set_var("recipients", json!([keys[0].1]).to_string());
    bed.set_var("local_file", folder.path("large"));
    let directory = bed.path("").canonicalize()?;
    let (is_done, mut peak) = (AtomicBool::new(false), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_up_to(Duration::from_secs(300), "the apply ends", || {
                peak = peak.max(peak_memory(&directory).unwrap_or(0));
                is_done.load(Relaxed)
            })
        });
        let outcome = bed.step([]).without_empty_plan_check().apply();
        is_done.store(true, Relaxed);
        outcome
    })?;
    assert!((1..150 << 10).contains(&peak), "{peak} KiB");
    let mut compare = Command::new("sh");
    compare.args(["-c", r#"age -d -i age.key "$0" | cmp - large"#]);
    run(compare
        .arg(bed.server().path("/file"))
        .current_dir(folder.path("")));
    Ok(())
}
