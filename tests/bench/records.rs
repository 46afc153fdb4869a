//! What history and the audit record cost.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use davkeep_tests::{Davkeep, Peer};
use tempfile::NamedTempFile;

use crate::load::timed;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Contestants, Report, Row};
use crate::server::{FLAGS_LIKE_THE_PEERS, SMALL, small_gets, small_puts};

const SEARCH: &str = "Audit: search of 1,000,000 records";

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    let config = NamedTempFile::new()?;
    fs::write(&config, "[history]\npaths = ['/']\n[audit]\npaths = ['/']")?;
    let path = config.path().to_string_lossy();
    let with = Peer::prepare().davkeep(&[FLAGS_LIKE_THE_PEERS, &["--config", &path]].concat());
    let without = Peer::prepare().davkeep(FLAGS_LIKE_THE_PEERS);
    for peer in [&with, &without] {
        fs::write(peer.root().join("small"), SMALL)?;
    }
    let mut compare = |name, measure: fn(&Peer) -> Result<f64>| {
        let contestants: Contestants = vec![
            ("", Box::new(|| measure(&with))),
            ("both off", Box::new(|| measure(&without))),
        ];
        report.run(
            Row {
                name,
                unit: "per s",
                target: AtLeast(0.7),
                rounds: 7,
            },
            contestants,
        )
    };
    compare("Audit and history on: 4 KiB GET", small_gets)?;
    compare("Audit and history on: 4 KiB PUT", small_puts)?;
    if !report.wants(SEARCH) {
        return Ok(());
    }

    let large = with_records(1_000_000)?;
    let small = with_records(100_000)?;
    let sizes: Contestants = vec![
        ("", Box::new(|| search(&large, 1000))),
        ("100,000:", Box::new(|| search(&small, 100))),
    ];
    report.run(
        Row {
            name: SEARCH,
            unit: "ms",
            target: AtMost(12.0),
            rounds: 5,
        },
        sizes,
    )
}

/// Each record is a real one, with one of 1,000 paths.
fn with_records(count: usize) -> Result<Davkeep> {
    let server = Davkeep::configured("[audit]\npaths = ['/']", &[]);
    server.admin().put("/name", "").is(201);
    let path = server.path("state/audit/access-000001.jsonl");
    let line = fs::read_to_string(&path)?;
    let mut file = BufWriter::new(File::create(path)?);
    for number in 0..count {
        file.write_all(
            line.replace("/name", &format!("/{}", number % 1000))
                .as_bytes(),
        )?;
    }
    file.flush()?;
    Ok(server)
}

fn search(server: &Davkeep, expected: usize) -> Result<f64> {
    let seconds = timed(|| {
        ensure!(
            server.run(&["audit", "/7"]).lines().count() == expected,
            "it found other lines"
        );
        Ok(())
    })?;
    Ok(seconds * 1000.0)
}
