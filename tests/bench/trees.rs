//! `remotefs_tree`, beside rclone on the same server.

use std::fs;

use anyhow::{Result, ensure};
use davkeep_testkit::Bed;
use davkeep_tests::{names, run, system};

use crate::load::timed;
use crate::provider::{apply, bed};
use crate::report::Target::AtMost;
use crate::report::{Contestants, Report, Row};
use crate::server::SMALL;

const PER_DIRECTORY: usize = 100;

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    let row = |name, limit, rounds| Row {
        name,
        unit: "s",
        target: AtMost(limit),
        rounds,
    };
    let copies: Contestants = vec![
        ("", Box::new(|| copy(2000, |bed| apply(bed).map(drop)))),
        (
            "rclone copy",
            Box::new(|| copy(2000, |bed| rclone(bed, "copy"))),
        ),
    ];
    report.run(row("Tree: apply of 2,000 files", 1.2, 3), copies)?;

    const PLAN: &str = "Tree: plan of 2,000 unchanged files";
    if report.wants(PLAN) {
        let bed = with_files(2000)?;
        apply(&bed)?;
        let checks: Contestants = vec![
            (
                "",
                Box::new(|| timed(|| Ok(bed.run(["plan", "-detailed-exitcode"])?))),
            ),
            ("rclone check", Box::new(|| timed(|| rclone(&bed, "check")))),
        ];
        report.run(row(PLAN, 1.5, 7), checks)?;
    }
    let sizes: Contestants = vec![
        ("", Box::new(|| copy(20_000, |bed| apply(bed).map(drop)))),
        (
            "2,000:",
            Box::new(|| copy(2000, |bed| apply(bed).map(drop))),
        ),
    ];
    report.run(row("Tree: apply of 20,000 files", 12.0, 1), sizes)
}

fn with_files(count: usize) -> Result<Bed> {
    let bed = bed("tree")?;
    for index in 0..count {
        let directory = bed.path(format!("source/{}", index / PER_DIRECTORY));
        fs::create_dir_all(&directory)?;
        fs::write(directory.join(index.to_string()), SMALL)?;
    }
    rustix::fs::sync();
    Ok(bed)
}

fn copy(count: usize, work: fn(&Bed) -> Result<()>) -> Result<f64> {
    let bed = with_files(count)?;
    let seconds = timed(|| work(&bed))?;
    let site = bed.server().path("/site");
    let copied: usize = names(&site)
        .iter()
        .map(|name| names(site.join(name)).len())
        .sum();
    ensure!(copied == count, "not every file was copied");
    Ok(seconds)
}

/// rclone gets as many transfers at once as the provider makes.
fn rclone(bed: &Bed, verb: &str) -> Result<()> {
    let server = bed.server().connection();
    let mut command = system("rclone");
    command
        .current_dir(bed.path(""))
        .env("NO_PROXY", "127.0.0.1");
    command.args([
        verb,
        "source",
        ":webdav:site",
        "--config=",
        "--transfers=16",
        "--checkers=16",
    ]);
    command.args(["--webdav-pacer-min-sleep=0", "--webdav-url", &server.url]);
    command.arg("--ca-cert").arg(&server.ca);
    command.arg("--client-cert").arg(&server.client_cert);
    command.arg("--client-key").arg(&server.client_key);
    run(&mut command);
    Ok(())
}
