//! The check of Ignition configs at plan, and links with a MAC.

use davkeep_testkit::Result;
use davkeep_tests::{Davkeep, Fails, assert_contains, bed, free_port};

use super::boot_links::with_boot_listener;

const GOOD: &str = r#"{"ignition": {"version": "3.3.0"}}"#;

#[test]
fn a_config_that_the_server_would_refuse_fails_the_plan() -> Result {
    let butane = [("content", "variant: fcos"), ("round", "2")];
    let checked = with_boot_listener("file")?;
    checked.set_var("path", "/a.ign");
    checked.step(butane).plan_fails("Butane")?;
    checked
        .apply([("content", GOOD), ("round", "1")])?
        .assert_no_warnings();
    checked.step(butane).apply_fails("would refuse")?;
    assert_eq!(checked.server().read("/a.ign")?, GOOD.as_bytes());

    let with_comment = GOOD.replacen('{', r#"{"_comment": 1, "#, 1);
    let plan = checked.plan([("content", &*with_comment), ("round", "2")])?;
    plan.assert_warning("$._comment is an unused key");

    let without_boot_listener = bed("file")?;
    without_boot_listener.set_var("path", "/a.ign");
    without_boot_listener.apply(butane)?.assert_no_warnings();
    Ok(())
}

#[test]
fn a_link_with_a_mac_ignores_its_spelling_and_is_revoked_after_a_rearm() -> Result {
    let server = Davkeep::for_hosts(&format!(
        "[boot]\nhttp_listen = '127.0.0.1:{}'",
        free_port()
    ));
    let bed = bed("boot-link")?;
    for (name, value) in server.connection.env() {
        bed.set_env(name, value);
    }
    let mac = ("mac", "52:54:00:0a:00:05");
    bed.step([mac]).plan_fails("mac needs from")?;
    bed.set_var("from", "192.0.2.0/24");
    bed.apply([mac])?;
    bed.plan([("mac", "5254.000A.0005")])?.assert_empty();
    bed.apply([mac, ("from", "192.0.2.7")])?
        .assert_replaces("remotefs_boot_link.it");
    assert_contains(server.run(&["links", "list"]), "192.0.2.7/32");

    let state = bed.state()?;
    let id = state
        .attribute("remotefs_boot_link.it", "id")
        .as_str()
        .unwrap();
    server.run(&["links", "rearm", id]);
    bed.destroy([mac])?;
    assert_eq!(server.run(&["links", "list"]).trim(), "[]");
    Ok(())
}
