//! `remotefs_boot_link`: stored and ephemeral, ended before its machine has booted, or sharing a MAC.

use std::time::Duration;
use std::{fs, thread};

use davkeep_testkit::{Bed, Fault, Result, Running, State, every_cli};
use davkeep_tests::{
    Client, Davkeep, Fails, assert_contains, bed, builder, eventually, free_port, point_at,
};
use serde_json::{Value, json};

const LINK: &str = "remotefs_boot_link.it";

every_cli!(
    a_spent_link_plans_nothing_and_a_destroyed_one_is_revoked,
    a_lease_outlasts_its_ttl_and_ends_with_the_apply,
    a_lease_ends_with_an_apply_that_fails_or_is_interrupted,
    a_lease_outlasts_a_failed_renewal_and_its_loss_is_reported,
    a_link_with_a_mac_is_replaced_under_create_before_destroy
);

pub(super) fn with_boot_listener(scenario: &str) -> Result<Bed> {
    builder(scenario)
        .server(|server| server.boot_listen("127.0.0.1:0"))
        .start()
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
    bed.server()
        .write("/hosts/a b.ign", r#"{"ignition": {"version": "3.3.0"}}"#)?;
    bed.apply([])?;
    let first = bed.state()?;
    assert_eq!(
        [(); 3].map(|()| fetch(&bed, "GET", &first)),
        [200, 200, 404]
    );
    bed.plan([("ttl", "60m")])?.assert_empty();

    bed.apply([("ttl", "1s")])?.assert_replaces(LINK);
    let short_lived = bed.state()?;
    eventually("it has expired", || {
        fetch(&bed, "HEAD", &short_lived) == 404
    });
    bed.plan([("ttl", "1s")])?.assert_empty();
    bed.plan([("ttl", "1s"), ("round", "2")])?
        .assert_replaces(LINK);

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
    let admin = Client::admin(bed.server().connection());
    let booting = bed.path("../booting");
    let booted = bed.path("../booted");
    thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the machine is booting", || booting.exists());
            // This link is younger than the lease and has a longer ttl. Once it has expired, only
            // its renewals can have kept the lease alive.
            wait_for_a_new_link_to_expire(&admin, "5s");
            fs::write(booted, "").unwrap();
        });
        bed.apply([])
    })?;

    assert_eq!(
        fs::read_to_string(bed.path("../fetched"))?,
        "for the machine"
    );
    assert_eq!(
        Client::admin(bed.server().connection())
            .get("/.davkeep/links")
            .text(),
        "[]\n"
    );
    bed.assert_nowhere_stored(fs::read(bed.path("../token"))?);
    Ok(())
}

fn wait_for_a_new_link_to_expire(admin: &Client, ttl: &str) {
    let request = json!({ "path": "/secret", "ttl": ttl }).to_string();
    let headers = [("content-type", "application/json")];
    let reply = admin.send("POST", "/.davkeep/links", &headers, request);
    let link = reply.is(201).json();
    let id = link["id"].as_str().unwrap();
    eventually("the link has expired", || {
        !admin.get("/.davkeep/links").is(200).text().contains(id)
    });
}

fn links(bed: &Bed) -> Vec<Value> {
    serde_json::from_str(
        &Client::admin(bed.server().connection())
            .get("/.davkeep/links")
            .text(),
    )
    .unwrap()
}

/// Starts an apply of the scenario `lease-held`, and waits until it holds its link.
fn start_holding_a_link(bed: &Bed) -> Result<Running<'_>> {
    for name in ["begun", "end", "terraform.tfstate"] {
        let _ = fs::remove_file(bed.path(name));
    }
    let running = bed.step([]).start_apply()?;
    eventually("the machine boots", || bed.path("begun").exists());
    Ok(running)
}

fn a_lease_ends_with_an_apply_that_fails_or_is_interrupted() -> Result {
    let bed = with_boot_listener("lease-held")?;
    let running = start_holding_a_link(&bed)?;
    assert_eq!(links(&bed).len(), 1);
    bed.write("end", "1")?;
    let failed = running.wait()?;
    assert!(!failed.assert_error("local-exec").succeeded() && links(&bed).is_empty());

    let interrupted = start_holding_a_link(&bed)?.interrupt()?;
    assert_contains(&interrupted.stdout, "Interrupt received");
    assert!(!interrupted.succeeded() && links(&bed).is_empty());
    Ok(())
}

fn a_lease_outlasts_a_failed_renewal_and_its_loss_is_reported() -> Result {
    let bed = builder("lease-held")
        .server(|server| server.boot_listen("127.0.0.1:0"))
        .intercept()
        .start()?;
    let renewals = |status| {
        bed.wire()
            .requests()
            .iter()
            .filter(|request| request.method == "PATCH" && request.status == Some(status))
            .count()
    };
    bed.set_var("ttl", "9s")
        .set_env("REMOTEFS_MAX_RETRIES", "0")
        .wire()
        .inject(Fault::status(503).on("PATCH"));
    let running = start_holding_a_link(&bed)?;
    eventually("the link is renewed after all", || renewals(200) > 0);

    let path = format!("/.davkeep/links/{}", links(&bed)[0]["id"].as_str().unwrap());
    assert_eq!(
        Client::admin(bed.server().connection()).status("DELETE", &path, &[]),
        204
    );
    eventually("a renewal finds it gone", || renewals(404) > 0);
    bed.write("end", "0")?;
    running.wait()?.assert_error("has ended before the run");
    Ok(())
}

#[test]
fn a_link_is_revoked_under_another_certificate_and_not_taken_for_revoked_on_another_server()
-> Result {
    let bed = with_boot_listener("boot-link")?;
    bed.server()
        .write("/hosts/a b.ign", r#"{"ignition": {"version": "3.3.0"}}"#)?;
    bed.apply([])?;
    let state = bed.state()?;

    let other = davkeep::Server::builder().start()?;
    let elsewhere = other
        .connection()
        .env()
        .into_iter()
        .fold(bed.step([]), |step, (name, value)| step.env(name, value));
    elsewhere.destroy_fails("cannot revoke the link: it was made on")?;
    assert_eq!(fetch(&bed, "HEAD", &state), 200);

    let issued = davkeep::Certificates::open(&bed.path("../state"))?.issue(
        "colleague",
        Duration::from_secs(600),
        None,
    )?;
    bed.write("colleague.crt", &issued.certificate)?;
    bed.write("colleague.key", issued.key.as_ref().unwrap())?;
    bed.set_env("REMOTEFS_CERTIFICATE_PATH", "colleague.crt")
        .set_env("REMOTEFS_PRIVATE_KEY_PATH", "colleague.key");
    bed.destroy([])?;
    assert_eq!(fetch(&bed, "HEAD", &state), 404);

    bed.set_env(
        "REMOTEFS_CERTIFICATE_PATH",
        &bed.server().connection().client_cert,
    );
    bed.set_env(
        "REMOTEFS_PRIVATE_KEY_PATH",
        &bed.server().connection().client_key,
    )
    .apply([])?;
    bed.server().stop();
    let elsewhere = other
        .connection()
        .env()
        .into_iter()
        .fold(bed.step([]), |step, (name, value)| step.env(name, value));
    elsewhere.destroy()?.assert_warning("has ended");
    Ok(())
}

#[test]
fn the_provider_shows_why_a_config_was_refused() -> Result {
    let bed = with_boot_listener("file")?;
    bed.set_var("path", "/a.ign")
        .apply([("content", r#"{"ignition": {"version": "3.3.0"}}"#)])?;
    bed.step([("content", "variant: fcos\nversion: 1.5.0\n")])
        .apply_fails("it is Butane YAML")?;
    assert!(bed.server().read_text("/a.ign")?.contains("3.3.0"));
    Ok(())
}

#[test]
fn a_server_without_a_boot_listener_says_so() -> Result {
    bed("boot-link")?.step([]).apply_fails("--boot-listen")?;
    Ok(())
}

const CONFIG: &str = r#"{"ignition": {"version": "3.3.0"}}"#;
const MAC: &str = "52:54:00:0a:00:05";
const HOST: &str = r#"remotefs_boot_link.host["a"]"#;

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
