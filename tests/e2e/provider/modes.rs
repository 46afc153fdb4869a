//! The modes of files on davkeep.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use davkeep_testkit::{Bed, Result};
use davkeep_tests::{Fails, builder, mode};

use super::IT;

fn start() -> Result<Bed> {
    let bed = builder("file").intercept().start()?;
    bed.set_var("content", "the first content");
    Ok(bed)
}

fn mode_on_server(bed: &Bed) -> String {
    mode(bed.server().path("/file"))
}

fn chmod(bed: &Bed, mode: u32) {
    fs::set_permissions(bed.server().path("/file"), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_new_secret_is_private() -> Result {
    let bed = start()?;
    bed.apply([("edition", "1")])?.assert_no_warnings();
    assert_eq!(mode_on_server(&bed), "0600");
    Ok(())
}

#[test]
fn permissions_are_applied_with_a_write_or_without() -> Result {
    let bed = start()?;
    bed.apply([("permissions", "0640")])?.assert_no_warnings();
    assert_eq!(mode_on_server(&bed), "0640");

    bed.apply([("permissions", "0600")])?
        .assert_updates(IT)
        .assert_no_warnings()
        .assert_sent_no("PUT");
    assert_eq!(mode_on_server(&bed), "0600");
    Ok(())
}

#[test]
fn a_rotation_makes_a_secret_private_that_all_could_read() -> Result {
    let bed = start()?;
    bed.apply([("edition", "1")])?;
    chmod(&bed, 0o644);
    bed.apply([("edition", "2"), ("content", "the second content")])?;
    assert_eq!(mode_on_server(&bed), "0600");
    Ok(())
}

#[test]
fn a_rotation_asks_for_permissions_if_a_group_was_let_in() -> Result {
    let bed = start()?;
    bed.apply([("edition", "1")])?;
    chmod(&bed, 0o640);
    bed.set_var("edition", "2")
        .set_var("content", "the second content");
    bed.step([])
        .apply_fails("its mode on the server is 0640")?
        .assert_error("Set permissions");
    assert_eq!(bed.server().read_text("/file")?, "the first content");

    bed.apply([("permissions", "0640")])?;
    assert_eq!(bed.server().read_text("/file")?, "the second content");
    Ok(())
}

/// That is what 0.1 left behind, where `permissions` had no effect.
#[test]
fn another_mode_on_the_server_gives_a_warning_and_no_change() -> Result {
    let bed = start()?;
    bed.set_var("permissions", "0600").apply([])?;
    chmod(&bed, 0o644);
    bed.plan([])?
        .assert_empty()
        .assert_warning("reports the mode 0644");
    Ok(())
}
