//! The provider on a server whose ETags it may not keep for inline content, beside release 0.1.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use davkeep_testkit::Bed;
use davkeep_tests::{Peer, binary, builder};
use serde_json::json;

use crate::load::timed;
use crate::provider::apply;
use crate::report::Target::AtMost;
use crate::report::{Contestants, Report, Row};

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    let row = Row {
        name: "Plan of 500 inline files on Apache",
        unit: "s",
        target: AtMost(2.0),
        rounds: 5,
    };
    if !report.wants(row.name) {
        return Ok(());
    }
    let old_provider = std::env::var_os("DAVKEEP_OLD_PROVIDER")
        .context("DAVKEEP_OLD_PROVIDER must name the provider of 0.1; run `make bench`")?;
    let (our_server, old_server) = (Peer::prepare().apache(), Peer::prepare().apache());
    let ours = applied(&binary("terraform-provider-remotefs"), &our_server)?;
    let old = applied(Path::new(&old_provider), &old_server)?;

    let plan = |bed: &Bed| timed(|| Ok(bed.run(["plan", "-json", "-detailed-exitcode"])?));
    let plans: Contestants = vec![
        ("", Box::new(|| plan(&ours))),
        ("release 0.1", Box::new(|| plan(&old))),
    ];
    report.run(row, plans)
}

/// A bed whose state `provider` has written, and has refreshed once since.
fn applied(provider: &Path, apache: &Peer) -> Result<Bed> {
    let bed = builder("bench-remotefs")
        .provider(provider)
        .time_limit(Duration::from_secs(1800))
        .start()?;
    let block = json!({ "provider": { "remotefs": apache.provider() } });
    bed.write("provider.tf.json", block.to_string())?;
    apply(bed.set_env("TF_LOG", "off").set_var("files", "500"))?;

    // The provider keeps Apache's ETag only for a file that is some seconds old.
    let a_minute_ago = SystemTime::now() - Duration::from_secs(60);
    for entry in fs::read_dir(apache.root().join("files"))? {
        File::open(entry?.path())?.set_modified(a_minute_ago)?;
    }
    apply(&bed)?;
    Ok(bed)
}
