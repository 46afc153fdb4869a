//! `make bench`: every figure is a ratio to a peer in the same run.
//!
//! Words on the command line pick the rows whose names hold one of them. With none, or with
//! `--write`, the rows that `docs/performance.md` has get the new figures, and so does its chart.

mod efficiency;
mod fixture;
mod growth;
mod hosts;
mod load;
mod modules;
mod other_servers;
mod processes;
mod provider;
mod records;
mod report;
mod server;
mod trees;

use anyhow::{Result, ensure};

use crate::report::Report;

#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    ensure!(
        !cfg!(debug_assertions),
        "a debug build measures nothing; run `make bench`"
    );
    let mut report = Report::new(std::env::args().skip(1).collect());
    server::measure(&mut report)?;
    efficiency::measure(&mut report)?;
    growth::measure(&mut report)?;
    hosts::measure(&mut report)?;
    fixture::measure(&mut report)?;
    modules::measure(&mut report)?;
    records::measure(&mut report)?;
    trees::measure(&mut report)?;
    provider::measure(&mut report)?;
    other_servers::measure(&mut report)?;
    report.publish()
}
