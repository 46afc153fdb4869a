//! Tracked inline content on a host that gives no key for its digest.

use std::fs::{self, File};

use davkeep_testkit::{Result, Secret};
use davkeep_tests::Sshd;
use serde_json::json;

use crate::provider::IT;
use crate::remote_host::bed_for;

const SECRET: &str = "an ephemeral secret";

#[test]
#[ignore = "run by make interop"]
fn an_edit_is_drift_although_state_has_no_quick_digest() -> Result {
    let sshd = Sshd::start();
    let bed = bed_for("file", &sshd.provider(&json!({})))?;
    bed.set_var("content", SECRET)
        .step([])
        .without_empty_plan_check()
        .apply()?;
    bed.assert_nowhere_stored(Secret::from(SECRET).with_digests());

    fs::write(sshd.path("root/file"), "an edit")?;
    bed.step([]).refresh()?;
    bed.state()?.assert_attribute(IT, "drifted", true);
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn an_edit_that_keeps_the_time_is_repaired() -> Result {
    let sshd = Sshd::start();
    let bed = bed_for("file", &sshd.provider(&json!({})))?;
    bed.set_var("content", SECRET).apply([])?;
    let path = sshd.path("root/file");
    let written = fs::metadata(&path)?.modified()?;
    fs::write(&path, "an edit")?;
    File::open(&path)?.set_modified(written)?;

    bed.apply([])?.assert_updates(IT);
    assert_eq!(fs::read_to_string(&path)?, SECRET);
    Ok(())
}
