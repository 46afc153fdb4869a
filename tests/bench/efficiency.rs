//! The server beside nginx by two more methods: with curl as the client, and per second of the
//! server's own CPU time, which leaves the client out.

use std::cell::RefCell;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use davkeep_tests::{Peer, run};

use crate::load::timed;
use crate::processes::cpu_of_group;
use crate::report::Target::AtLeast;
use crate::report::{Contestants, Report, Row};
use crate::server::{FLAGS_LIKE_THE_PEERS, LISTING, SMALL, download, listing, upload};

const ROUNDS: usize = 5;
const LISTINGS: u32 = 10;
const UPLOADS: u32 = 20;

struct Job {
    /// The row for the rate. Our own client's rates are in `server`.
    rate_row: Option<&'static str>,
    cpu_row: &'static str,
    unit: &'static str,
    /// Per second of CPU.
    target: f64,
    /// How many units one run does.
    amount: f64,
    work: fn(&Peer) -> Result<()>,
}

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    let mut jobs = jobs();
    jobs.retain(|job| {
        report.wants(job.cpu_row) || job.rate_row.is_some_and(|row| report.wants(row))
    });
    if jobs.is_empty() {
        return Ok(());
    }
    let peers = [
        Peer::prepare().davkeep(FLAGS_LIKE_THE_PEERS),
        Peer::prepare().nginx(true),
    ];
    for peer in &peers {
        let root = peer.root();
        fs::write(root.join("small"), SMALL)?;
        fs::write(root.join("medium"), SMALL.repeat(6 << 10))?;
        fs::create_dir(root.join("10000"))?;
        (0..10_000)
            .try_for_each(|index| fs::write(root.join(format!("10000/file-{index}")), ""))?;
        upload(peer, "large")?;
    }
    rustix::fs::sync();
    jobs.iter().try_for_each(|job| compare(report, job, &peers))
}

fn jobs() -> Vec<Job> {
    let job = |rate_row, cpu_row, (amount, unit), target, work| Job {
        rate_row,
        cpu_row,
        unit,
        target,
        amount,
        work,
    };
    let gibibyte = (1024.0, "MiB/s");
    let listings = (f64::from(LISTINGS), "per s");
    vec![
        job(
            Some("curl: 4 KiB GET"),
            "curl: 4 KiB GET, by server CPU",
            (10_000.0, "per s"),
            1.3,
            |peer| {
                curl(
                    peer,
                    "small?[1-10000]",
                    &["-Z", "--parallel-max", "64"],
                    10_000,
                )
            },
        ),
        job(
            Some("curl: a handshake per request"),
            "curl: handshakes, by server CPU",
            (200.0, "per s"),
            1.0,
            |peer| {
                curl(
                    peer,
                    "small?[1-200]",
                    &[
                        "-Z",
                        "--parallel-max",
                        "8",
                        "--no-sessionid",
                        "-H",
                        "Connection: close",
                    ],
                    200,
                )
            },
        ),
        job(
            Some("curl: 4 KiB PUT"),
            "curl: 4 KiB PUT, by server CPU",
            (2000.0, "per s"),
            1.0,
            |peer| {
                curl(
                    peer,
                    "put-[1-2000]",
                    &["-Z", "--parallel-max", "32", "-T", "small"],
                    2000,
                )
            },
        ),
        job(
            Some("curl: 1 GiB GET"),
            "curl: 1 GiB GET, by server CPU",
            gibibyte,
            1.3,
            |peer| curl(peer, "large", &[], 1),
        ),
        job(None, "1 GiB GET, by server CPU", gibibyte, 1.3, download),
        job(
            Some("curl: PROPFIND of 10,000"),
            "curl: PROPFIND of 10,000, by server CPU",
            listings,
            1.0,
            |peer| {
                let flags = [
                    "-X",
                    "PROPFIND",
                    "-H",
                    "Depth: 1",
                    "--data-binary",
                    str::from_utf8(LISTING)?,
                ];
                curl(
                    peer,
                    &format!("10000/?[1-{LISTINGS}]"),
                    &flags,
                    LISTINGS as usize,
                )
            },
        ),
        job(
            None,
            "PROPFIND of 10,000, by server CPU",
            listings,
            1.0,
            |peer| (0..LISTINGS).try_for_each(|_| listing(peer, 10_000).map(drop)),
        ),
        // One huge upload would mostly measure how fast the machine clears new pages.
        job(
            Some("curl: 24 MiB PUT"),
            "curl: 24 MiB PUT, by server CPU",
            (f64::from(24 * UPLOADS), "MiB/s"),
            1.3,
            |peer| {
                curl(
                    peer,
                    &format!("uploaded?[1-{UPLOADS}]"),
                    &["-T", "medium"],
                    UPLOADS as usize,
                )
            },
        ),
    ]
}

/// Both rows of a job come from the same runs.
fn compare(report: &mut Report, job: &Job, peers: &[Peer; 2]) -> Result<()> {
    let rates = [(); 2].map(|()| RefCell::new(Vec::new()));
    let cpu_rates = rates.clone();
    // The first round only warms the caches.
    for round in 0..=ROUNDS {
        for index in [round % 2, 1 - round % 2] {
            let peer = &peers[index];
            let before = cpu_of_group(peer.daemons[0].id());
            let seconds = timed(|| (job.work)(peer))?;
            let cpu_seconds = cpu_of_group(peer.daemons[0].id()) - before;
            rates[index].borrow_mut().push(job.amount / seconds);
            cpu_rates[index].borrow_mut().push(job.amount / cpu_seconds);
        }
    }
    for (name, target, samples) in [
        (job.rate_row, 1.0, &rates),
        (Some(job.cpu_row), job.target, &cpu_rates),
    ] {
        let Some(name) = name else { continue };
        let next =
            |index: usize| Box::new(move || samples[index].borrow_mut().pop().context("no sample"));
        let contestants: Contestants = vec![("", next(0)), ("nginx", next(1))];
        report.run(
            Row {
                name,
                unit: job.unit,
                target: AtLeast(target),
                rounds: ROUNDS,
            },
            contestants,
        )?;
    }
    Ok(())
}

/// `path` may have one of curl's ranges, which makes `count` requests.
fn curl(peer: &Peer, path: &str, flags: &[&str], count: usize) -> Result<()> {
    let server = &peer.connection;
    let mut curl = Command::new("curl");
    curl.current_dir(peer.root()).args(flags);
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "--http1.1",
        "-o",
        "/dev/null",
        "-H",
        "Expect:",
    ]);
    curl.args([
        "--tls13-ciphers",
        "TLS_AES_128_GCM_SHA256",
        "-w",
        "%{http_code}\n",
    ]);
    curl.arg("--cacert")
        .arg(&server.ca)
        .arg("--cert")
        .arg(&server.client_cert);
    curl.arg("--key").arg(&server.client_key);
    let statuses = run(curl.arg(format!("{}/{path}", server.url)));
    let successes = statuses.lines().filter(|status| status.starts_with('2'));
    ensure!(successes.count() == count, "a request has failed");
    Ok(())
}
