//! `remotefs_boot_link`, stored and ephemeral.

use std::fs;

use davkeep_testkit::{Bed, Result, State, every_cli};
use davkeep_tests::{Client, bed, builder, eventually};

const LINK: &str = "remotefs_boot_link.it";

every_cli!(a_spent_link_plans_nothing_and_a_destroyed_one_is_revoked, a_lease_outlasts_its_ttl_and_ends_with_the_apply);

fn with_boot_listener(scenario: &str) -> Result<Bed> {
    builder(scenario).server(|server| server.boot_listen("127.0.0.1:0")).start()
}

fn fetch(bed: &Bed, method: &str, state: &State) -> u16 {
    let text = |name: &str| state.attribute(LINK, name).as_str().unwrap();
    Client::new(text("url"), &bed.server().connection().ca, None).status(
        method,
        "",
        &[("authorization", &format!("Bearer {}", text("token")))],
    )
}

fn a_spent_link_plans_nothing_and_a_destroyed_one_is_revoked() -> Result {
    let bed = with_boot_listener("boot-link")?;
    bed.server().write("/hosts/a b.ign", r#"{"ignition": {"version": "3.3.0"}}"#)?;
    bed.apply([])?;
    let first = bed.state()?;
    assert_eq!([(); 3].map(|()| fetch(&bed, "GET", &first)), [200, 200, 404]);
    bed.plan([("ttl", "60m")])?.assert_empty();

    bed.apply([("ttl", "1s")])?.assert_replaces(LINK);
    let brief = bed.state()?;
    eventually("it has expired", || fetch(&bed, "HEAD", &brief) == 404);
    bed.plan([("ttl", "1s")])?.assert_empty();
    bed.plan([("ttl", "1s"), ("round", "2")])?.assert_replaces(LINK);

    bed.apply([])?;
    let last = bed.state()?;
    assert_eq!(fetch(&bed, "HEAD", &last), 200);
    bed.destroy([])?;
    assert_eq!(fetch(&bed, "HEAD", &last), 404);
    Ok(())
}

fn a_lease_outlasts_its_ttl_and_ends_with_the_apply() -> Result {
    let bed = with_boot_listener("boot-lease")?;
    bed.server().write("/secret", "for the machine")?;
    bed.apply([])?;

    assert_eq!(fs::read_to_string(bed.path("../fetched"))?, "for the machine");
    assert_eq!(Client::admin(bed.server().connection()).get("/.davkeep/links").text(), "[]\n");
    bed.assert_nowhere_stored(fs::read(bed.path("../token"))?);
    Ok(())
}

#[test]
fn the_provider_shows_why_a_config_was_refused() -> Result {
    let bed = with_boot_listener("file")?;
    bed.set_var("path", "/a.ign").apply([("content", r#"{"ignition": {"version": "3.3.0"}}"#)])?;
    bed.step([("content", "variant: fcos\nversion: 1.5.0\n")]).failing().apply()?.assert_error("it is Butane YAML");
    assert!(bed.server().read_text("/a.ign")?.contains("3.3.0"));
    Ok(())
}

#[test]
fn a_server_without_a_boot_listener_says_so() -> Result {
    bed("boot-link")?.step([]).failing().apply()?.assert_error("--boot-listen");
    Ok(())
}
