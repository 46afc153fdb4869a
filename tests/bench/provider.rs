//! The provider, beside `local_file`, curl and `sftp`.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use davkeep_testkit::{Bed, Outcome};
use davkeep_tests::{Sshd, binary, builder, run};
use serde_json::json;
use sha2::{Digest, Sha512};

use crate::load::timed;
use crate::processes::{Usage, watch};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Contestants, Report, Row};

const SALT: &str = "000102030405060708090a0b0c0d0e0f";

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    let row = |name, unit, target, rounds| Row {
        name,
        unit,
        target,
        rounds,
    };
    let both = |measure: fn(&str) -> Result<f64>| -> Contestants {
        vec![
            ("", Box::new(move || measure("bench-remotefs"))),
            ("local_file", Box::new(move || measure("bench-local"))),
        ]
    };
    report.run(
        row("Apply of 500 files", "s", AtMost(0.85), 5),
        both(apply_files),
    )?;
    report.run(
        row("Plan of 500 unchanged files", "s", AtMost(0.65), 3),
        both(plan_files),
    )?;
    const PINNED: &str = "Plan of 500 pinned files";
    if report.wants(PINNED) {
        let (pinned, plain) = (bed("bench-remotefs")?, bed("bench-remotefs")?);
        apply(pinned.set_var("edition", "1"))?;
        apply(&plain)?;
        let plan = |bed: &Bed| timed(|| Ok(bed.run(["plan", "-json", "-detailed-exitcode"])?));
        let plans: Contestants = vec![
            ("", Box::new(|| plan(&pinned))),
            ("plain files", Box::new(|| plan(&plain))),
        ];
        report.run(row(PINNED, "s", AtMost(1.2), 5), plans)?;
    }
    // The small case is noisy and quick, so it gets the mean of several runs.
    let cpu = |files: &'static str, runs: u32| {
        Box::new(move || {
            (0..runs)
                .map(|_| Ok(cpu_to_apply(files)? / f64::from(runs)))
                .sum()
        })
    };
    report.run(
        row("Provider CPU for 5,000 files", "s", AtMost(11.0), 1),
        vec![("", cpu("5000", 1)), ("500 files:", cpu("500", 7))],
    )?;

    let peak = Cell::new(0f64);
    let record_peak_memory = |used: Usage| {
        peak.set(peak.get().max(used.peak_mib));
        used.cpu_seconds
    };
    let memory = |limit: f64| -> Contestants {
        vec![
            (
                "",
                Box::new(|| {
                    ensure!(peak.get() > 0.0, "this row needs the one before it");
                    Ok(peak.take())
                }),
            ),
            ("the limit", Box::new(move || Ok(limit))),
        ]
    };
    let salted: Contestants = vec![
        ("", Box::new(|| plan_salted().map(record_peak_memory))),
        ("50 runs of Argon2", Box::new(argon2_runs)),
    ];
    // Two runs per file would make it 2.
    report.run(
        row("Provider CPU to plan 50 salted files", "s", AtMost(1.5), 1),
        salted,
    )?;
    report.run(
        row("Provider memory for 50 salted files", "MiB", AtMost(1.0), 1),
        memory(256.0),
    )?;

    let folder = tempfile::tempdir()?;
    const WEBDAV: &str = "Apply of a 1 GiB file_content";
    const SFTP: &str = "Upload of 256 MiB over SFTP";
    let large = |row_name: &str, mib: usize| -> Result<_> {
        let path = folder.path().join(row_name);
        let mut file = File::create(&path)?;
        if report.wants(row_name) {
            for _ in 0..mib {
                file.write_all(&[b'z'; 1 << 20])?;
            }
        }
        file.sync_all()?;
        Ok(path)
    };
    let webdav = large(WEBDAV, 1024)?;
    let sftp = large(SFTP, 256)?;
    let upload: Contestants = vec![
        (
            "",
            Box::new(|| {
                let bed = bed("file")?;
                let mut seconds = 0.0;
                record_peak_memory(usage(|| {
                    timed(|| apply(bed.set_var("local_file", &webdav))).map(|taken| seconds = taken)
                })?);
                Ok(seconds)
            }),
        ),
        (
            "curl or SHA-512",
            Box::new(|| Ok(curl_upload(&webdav)?.max(sha512_pass(&webdav)?))),
        ),
        ("curl", Box::new(|| curl_upload(&webdav))),
        ("SHA-512", Box::new(|| sha512_pass(&webdav))),
    ];
    report.run(row(WEBDAV, "s", AtMost(1.3), 5), upload)?;
    report.run(
        row(
            "Provider memory for a 1 GiB file_content",
            "MiB",
            AtMost(1.0),
            1,
        ),
        memory(64.0),
    )?;

    let sshd = Sshd::start();
    let speeds: Contestants = vec![
        ("", Box::new(|| our_sftp(&sshd, &sftp, &record_peak_memory))),
        ("sftp", Box::new(|| openssh_sftp(&sshd, &sftp))),
    ];
    report.run(row(SFTP, "MiB/s", AtLeast(0.8), 3), speeds)?;
    report.run(
        row(
            "Provider memory for 256 MiB over SFTP",
            "MiB",
            AtMost(1.0),
            1,
        ),
        memory(64.0),
    )
}

/// A bed whose server syncs every upload, as it does for users.
pub(crate) fn bed(scenario: &str) -> Result<Bed> {
    let bed = builder(scenario)
        .server(|server| server.fsync(true))
        .time_limit(std::time::Duration::from_secs(1800))
        .start()?;
    bed.set_env("TF_LOG", "off").set_var("files", "500");
    Ok(bed)
}

pub(crate) fn apply(bed: &Bed) -> Result<Outcome> {
    Ok(bed.step([]).without_empty_plan_check().apply()?)
}

fn usage<T>(work: impl FnOnce() -> Result<T>) -> Result<Usage> {
    watch(&binary("terraform-provider-remotefs"), work)
}

fn cpu_to_apply(files: &str) -> Result<f64> {
    let bed = bed("bench-remotefs")?;
    Ok(usage(|| apply(bed.set_var("files", files)))?.cpu_seconds)
}

fn apply_files(scenario: &str) -> Result<f64> {
    let bed = bed(scenario)?;
    timed(|| {
        ensure!(
            apply(&bed)?.actions.len() == 500,
            "not every file was created"
        );
        Ok(())
    })
}

fn plan_files(scenario: &str) -> Result<f64> {
    let bed = bed(scenario)?;
    apply(&bed)?;
    let connection = bed.server().connection().clone();
    let redirect_metric = || {
        davkeep_tests::Client::admin(&connection)
            .get("/.davkeep/metrics")
            .text()
            .lines()
            .find(|line| line.contains("3xx"))
            .map(str::to_owned)
    };
    let seconds = timed(|| Ok(bed.run(["plan", "-json", "-detailed-exitcode"])?))?;
    ensure!(
        scenario == "bench-local" || redirect_metric().is_some_and(|line| line.ends_with(" 500")),
        "not every refresh was a 304"
    );
    Ok(seconds)
}

fn plan_salted() -> Result<Usage> {
    let bed = bed("bench-remotefs")?;
    apply(bed.set_var("files", "50").set_var("salt", SALT))?;
    // With new ETags, the plan has to download each file and run Argon2, as on other servers.
    for entry in fs::read_dir(bed.server().path("/files"))? {
        File::open(entry?.path())?.set_modified(SystemTime::now())?;
    }
    usage(|| Ok(bed.run(["plan", "-json", "-detailed-exitcode", "-parallelism=50"])?))
}

fn argon2_runs() -> Result<f64> {
    let params =
        argon2::Params::new(32 << 10, 3, 4, Some(32)).map_err(|error| anyhow!("{error}"))?;
    let argon2 = argon2::Argon2::new(argon2::Algorithm::Argon2id, argon2::Version::V0x13, params);
    timed(|| {
        (0..50)
            .try_for_each(|run| argon2.hash_password_into(&[run], &[0; 16], &mut [0; 32]))
            .map_err(|error| anyhow!("{error}"))
    })
}

fn curl_upload(path: &Path) -> Result<f64> {
    let bed = bed("file")?;
    let server = bed.server().connection();
    let mut curl = Command::new("curl");
    curl.args(["-sf", "--noproxy", "*", "--http1.1", "--cacert"])
        .arg(&server.ca)
        .arg("--cert")
        .arg(&server.client_cert);
    timed(|| {
        Ok(run(curl
            .arg("--key")
            .arg(&server.client_key)
            .arg("-T")
            .arg(path)
            .arg(format!("{}/file", server.url))))
    })
}

fn sha512_pass(path: &Path) -> Result<f64> {
    timed(|| {
        let mut file = File::open(path)?;
        let mut hasher = Sha512::new();
        let mut buffer = vec![0; 256 << 10];
        while let len @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..len]);
        }
        Ok(hasher.finalize())
    })
}

/// Returns MiB/s between Terraform's own timestamps for the resource. That time covers the
/// connection, the digest, the upload and its sync.
fn our_sftp(sshd: &Sshd, path: &Path, record_usage: &dyn Fn(Usage) -> f64) -> Result<f64> {
    let bed = bed("file")?;
    let mut stdout = String::new();
    bed.set_var("sftp", sshd.block(&json!({})).to_string())
        .set_var("local_file", path);
    record_usage(usage(|| {
        apply(&bed).map(|outcome| stdout = outcome.stdout)
    })?);
    let timestamp_of = |kind: &str| -> Option<f64> {
        let message: serde_json::Value =
            serde_json::from_str(stdout.lines().find(|line| line.contains(kind))?).ok()?;
        message["@timestamp"]
            .as_str()?
            .get(11..26)?
            .split(':')
            .try_fold(0.0, |total, part| {
                Some(total * 60.0 + part.parse::<f64>().ok()?)
            })
    };
    let missing = || anyhow!("Terraform printed no timestamps");
    let start = timestamp_of("\"apply_start\"").ok_or_else(missing)?;
    let end = timestamp_of("\"apply_complete\"").ok_or_else(missing)?;
    check_and_remove(sshd)?;
    // The timestamps are times of day, and midnight may lie between them.
    Ok(256.0 / (end - start).rem_euclid(86_400.0))
}

/// For a fair comparison, `sftp` also syncs the file, and uses the cipher that the provider picks.
fn openssh_sftp(sshd: &Sshd, path: &Path) -> Result<f64> {
    fs::write(
        sshd.path("known_hosts"),
        format!("127.0.0.1 {}\n", sshd.public_key("ed25519")),
    )?;
    fs::write(
        sshd.path("batch"),
        format!(
            "put -f \"{}\" {}\n",
            path.display(),
            sshd.path("root/file").display()
        ),
    )?;
    let seconds = timed(|| {
        Ok(run(sshd.client("sftp").args([
            "-c",
            "aes128-gcm@openssh.com",
            "-b",
            "batch",
            "127.0.0.1",
        ])))
    })?;
    check_and_remove(sshd)?;
    Ok(256.0 / seconds)
}

fn check_and_remove(sshd: &Sshd) -> Result<()> {
    ensure!(
        fs::metadata(sshd.path("root/file"))?.len() == 256 << 20,
        "the stored file is wrong"
    );
    Ok(fs::remove_file(sshd.path("root/file"))?)
}
