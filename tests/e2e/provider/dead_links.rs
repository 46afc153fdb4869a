//! Boot links that end before their machine has booted, and links that share a MAC.

use davkeep_testkit::{Bed, Result, every_cli};
use davkeep_tests::{Client, Davkeep, Fails, bed, eventually, free_port, point_at};
use serde_json::Value;

use super::boot_links::{fetch, with_boot_listener};

const CONFIG: &str = r#"{"ignition": {"version": "3.3.0"}}"#;
const MAC: &str = "52:54:00:0a:00:05";
const HOST: &str = r#"remotefs_boot_link.host["a"]"#;

every_cli!(a_link_with_a_mac_is_replaced_under_create_before_destroy);

fn with_network_boot(scenario: &str) -> Result<(Bed, Davkeep)> {
    let port = free_port();
    let server = Davkeep::for_hosts(&format!("[boot]\nhttp_listen = '127.0.0.1:{port}'"));
    let bed = bed(scenario)?;
    point_at(&bed, &server);
    Ok((bed, server))
}

fn ids(admin: &Client) -> Vec<Value> {
    let links: Vec<Value> = serde_json::from_slice(&admin.get("/.davkeep/links").body).unwrap();
    links.iter().map(|link| link["id"].clone()).collect()
}

fn a_link_with_a_mac_is_replaced_under_create_before_destroy() -> Result {
    let (bed, server) = with_network_boot("mac-links")?;
    bed.apply([])?;
    let replaced = bed.apply([("round", "2"), ("paths", r#"{ a = "/b.ign" }"#)])?;
    replaced.assert_replaces(HOST).assert_no_warnings();
    let id = bed.state()?.attribute(HOST, "id").clone();
    assert_eq!(ids(&server.admin()), [id]);
    Ok(())
}

#[test]
fn two_links_for_one_mac_fail_the_plan() -> Result {
    let (bed, _server) = with_network_boot("mac-links")?;
    bed.apply([])?;
    let both = [("paths", r#"{ a = "/a.ign", b = "/b.ign" }"#)];
    bed.step(both)
        .plan_fails(&format!("two links have the MAC {MAC}"))?;
    bed.step(both).arg("-refresh=false").destroy()?;
    Ok(())
}

#[test]
fn an_ephemeral_link_does_not_take_a_mac_over() -> Result {
    let (bed, server) = with_network_boot("mac-lease")?;
    bed.plan([])?;
    server.run(&["link", "/a.ign", "--mac", MAC, "--from", "127.0.0.1"]);
    let before = ids(&server.admin());
    bed.step([]).plan_fails("is still open")?;
    assert_eq!(ids(&server.admin()), before);
    Ok(())
}

#[test]
fn a_link_that_expired_unused_warns_until_it_is_revoked() -> Result {
    let bed = with_boot_listener("boot-link")?;
    let admin = Client::admin(bed.server().connection());
    bed.set_var("ttl", "1s").apply([])?;
    eventually("it has expired", || ids(&admin).is_empty());
    // A new link is what makes the server clear out old ones.
    let other = r#"{"path": "/other"}"#;
    admin.send("POST", "/.davkeep/links", &[], other).is(201);

    bed.plan([])?
        .assert_empty()
        .assert_warning("has ended before a machine used it: it has expired")
        .assert_warning("-replace");

    let state = bed.state()?;
    let id = state.attribute("remotefs_boot_link.it", "id");
    let route = format!("/.davkeep/links/{}", id.as_str().unwrap());
    admin.send("DELETE", &route, &[], "").is(204);
    bed.plan([])?.assert_no_warnings();
    Ok(())
}

#[test]
fn a_link_that_was_fetched_does_not_warn_when_it_has_expired() -> Result {
    let bed = with_boot_listener("boot-link")?;
    bed.server().write("/hosts/a b.ign", CONFIG)?;
    bed.set_var("ttl", "8s");
    bed.step([]).without_empty_plan_check().apply()?;
    let state = bed.state()?;
    assert_eq!(fetch(&bed, "GET", &state), 200);
    bed.plan([])?.assert_no_warnings();
    eventually("it has expired", || fetch(&bed, "HEAD", &state) == 404);
    bed.plan([])?.assert_no_warnings();
    Ok(())
}

#[test]
fn a_revoked_link_warns() -> Result {
    let (bed, server) = with_network_boot("mac-links")?;
    bed.apply([])?;
    let id = ids(&server.admin()).remove(0);
    server.run(&["links", "revoke", id.as_str().unwrap()]);
    bed.plan([])?.assert_empty().assert_warning("it is revoked");
    Ok(())
}
