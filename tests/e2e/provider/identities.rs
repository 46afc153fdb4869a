//! `remotefs_identity` and its import, with the real `davkeep enroll` as its host.

use std::fs;

use davkeep_testkit::{Bed, Fault, Result, every_cli};
use davkeep_tests::{Davkeep, Fails, bed, binary, builder, eventually, point_at, run};
use rustix::process::Signal;
use serde_json::json;

const IT: &str = "remotefs_identity.it";
const DB: &str = r#"["db"]"#;
const CONFIG: &str = r#"
[groups]
operators = ["cert:deploy", "cert:ann"]

[[issuer]]
who = "group:operators"
names = "h*"
groups = ["db", "web"]

[[allow]]
who = "group:db"
path = "/db"
access = "read"
"#;

every_cli!(
    admin_invites_regroups_and_revokes_a_host,
    an_issuer_invites_regroups_and_revokes_a_host,
    late_values_settle_and_a_successor_outlives_the_destroy_of_its_name,
    an_imported_host_can_be_regrouped_and_revoked,
    an_import_block_keeps_the_host_despite_keepers_and_values_that_are_unknown
);

/// A bed, and a server in a process of its own whose group `db` may read `/db`.
pub(super) struct Site {
    pub(super) bed: Bed,
    pub(super) server: Davkeep,
}

impl Site {
    pub(super) fn start(scenario: &str) -> Result<Self> {
        let bed = bed(scenario)?;
        let server = Davkeep::for_hosts(CONFIG);
        server.write("files/db", "for the group");
        point_at(&bed, &server);
        Ok(Self { bed, server })
    }

    pub(super) fn into_issuer(self) -> Self {
        self.act_as("deploy");
        self
    }

    fn act_as(&self, name: &str) {
        self.server.issue(name, &[]);
        let file = |extension| self.server.path(&format!("certs/{name}.{extension}"));
        self.bed
            .set_env("REMOTEFS_CERTIFICATE_PATH", file("crt"))
            .set_env("REMOTEFS_PRIVATE_KEY_PATH", file("key"));
    }

    pub(super) fn text(&self, address: &str, attribute: &str) -> Result<String> {
        let state = self.bed.state()?;
        let value = state.attribute(address, attribute);
        Ok(value.as_str().unwrap().to_owned())
    }

    /// Enrols into the identity folder `host`.
    pub(super) fn enroll(&self, address: &str, host: &str) -> Result {
        let invitation = self.text(address, "invitation")?;
        self.server.write("invitation.json", invitation);
        run(&mut self
            .server
            .host(host)
            .enroll(&self.server.path("invitation.json")));
        Ok(())
    }

    pub(super) fn restore(mut self) -> Self {
        self.server = self.server.restore();
        self
    }

    /// The status with which the host gets `/db`. It is `None` if the host is locked out.
    pub(super) fn access(&self, host: &str) -> Option<u16> {
        let reply = self
            .server
            .host(host)
            .client()
            .try_send("GET", "/db", &[], "");
        reply.ok().map(|reply| reply.status)
    }

    fn route(&self, address: &str) -> Result<String> {
        let id = self.text(address, "id")?;
        Ok(format!("/.davkeep/identities/{id}"))
    }
}

fn admin_invites_regroups_and_revokes_a_host() -> Result {
    invites_regroups_and_revokes(&Site::start("identity")?)
}

fn an_issuer_invites_regroups_and_revokes_a_host() -> Result {
    let site = Site::start("identity")?.into_issuer();
    site.bed
        .step([("name", "web1")])
        .apply_fails("cannot invite web1")?
        .assert_error("403");
    invites_regroups_and_revokes(&site)
}

fn invites_regroups_and_revokes(site: &Site) -> Result {
    let bed = &site.bed;
    bed.apply([])?.assert_no_warnings();
    let invited = bed.state()?;
    invited.assert_attribute(IT, "enrolled", false);

    // The host enrols and renews between the plan and its apply.
    bed.set_var("groups", DB).set_var("ttl", "5m");
    let plan = bed.plan([])?;
    site.enroll(IT, "h1")?;
    site.server.host("h1").renew(&["--force"]);
    assert_eq!(site.access("h1"), Some(403));
    bed.step([]).apply_saved(&plan)?.assert_updates(IT);
    assert_eq!(site.access("h1"), Some(200));

    let drift = json!({ "groups": ["web"] }).to_string();
    let admin = site.server.admin();
    admin.send("PATCH", &site.route(IT)?, &[], drift).is(200);
    bed.apply([])?.assert_updates(IT).assert_no_warnings();
    assert_eq!(site.access("h1"), Some(200));

    let described = admin.get(&site.route(IT)?).json();
    assert_ne!(described["expires"], *invited.attribute(IT, "expires"));
    bed.state()?
        .assert_attribute(IT, "enrolled", true)
        .assert_attribute(IT, "expires", described["expires"].clone())
        .assert_attribute(
            IT,
            "invitation",
            invited.attribute(IT, "invitation").clone(),
        );

    bed.destroy([])?;
    assert_eq!(site.access("h1"), None);
    Ok(())
}

fn late_values_settle_and_a_successor_outlives_the_destroy_of_its_name() -> Result {
    let site = Site::start("identity-late")?.into_issuer();
    let bed = &site.bed;
    bed.set_env("DAVKEEP", binary("davkeep"))
        .set_env("HOSTS", site.server.path(""));
    bed.apply([])?;
    bed.set_var("group", "web").apply([])?.assert_updates(IT);
    assert_eq!(site.access("round-1"), Some(200));

    bed.apply([("round", "2")])?.assert_replaces(IT);
    assert_eq!(site.access("round-1"), None);
    assert_eq!(site.access("round-2"), Some(200));
    Ok(())
}

#[test]
fn a_second_person_under_the_same_rule_manages_the_identity() -> Result {
    let site = Site::start("identity")?.into_issuer();
    site.bed.apply([])?;
    site.enroll(IT, "h1")?;

    site.act_as("ann");
    site.bed.plan([])?.assert_empty().assert_no_warnings();
    site.bed.set_var("groups", DB).apply([])?;
    assert_eq!(site.access("h1"), Some(200));
    site.bed.step([]).arg(format!("-replace={IT}")).apply()?;
    site.enroll(IT, "again")?;
    assert_eq!([site.access("h1"), site.access("again")], [None, Some(200)]);
    Ok(())
}

#[test]
fn an_identity_that_has_ended_warns_and_one_that_outlived_its_invitation_does_not() -> Result {
    let site = Site::start("identities")?;
    let address = |name: &str| format!("remotefs_identity.host[{name:?}]");
    let ttls = r#"{ alive = "6s", unused = "6s", revoked = "1h", off = "1h" }"#;
    site.bed.set_var("ttls", ttls);
    site.bed.step([]).without_empty_plan_check().apply()?;
    site.enroll(&address("alive"), "alive")?;
    site.enroll(&address("revoked"), "revoked")?;
    site.server.run(&["cert", "revoke", "revoked"]);
    site.server
        .reload(&format!("{CONFIG}[hosts]\ncertificate_lifetime = \"3s\""));
    site.enroll(&address("off"), "off")?;
    let admin = site.server.admin();
    for name in ["unused", "off"] {
        let route = site.route(&address(name))?;
        eventually("the identity has ended", || {
            admin.get(&route).json()["ended"].is_string()
        });
    }

    let plan = site.bed.plan([])?;
    plan.assert_empty().assert_warning("-replace");
    assert_eq!(plan.diagnostics.len(), 3);
    for name in ["unused", "revoked", "off"] {
        plan.assert_warning(&format!("the identity of {name} has ended"));
    }

    site.server.reload(CONFIG);
    let replace = format!("-replace={}", address("revoked"));
    site.bed.step([]).arg(replace).apply()?;
    site.enroll(&address("revoked"), "again")?;
    assert_eq!(site.access("again"), Some(200));
    site.bed.destroy([])?;
    assert_eq!([site.access("again"), site.access("alive")], [None, None]);
    Ok(())
}

#[test]
fn an_identity_that_a_restore_forgot_stays_in_state_and_can_be_regrouped_or_revoked() -> Result {
    let site = Site::start("identities")?.into_issuer();
    site.server.back_up();
    site.bed.set_var("ttls", r#"{ h1 = "1h", h2 = "1h" }"#);
    site.bed.apply([])?;
    site.enroll(r#"remotefs_identity.host["h1"]"#, "h1")?;
    site.enroll(r#"remotefs_identity.host["h2"]"#, "h2")?;
    let site = site.restore();

    site.bed
        .plan([])?
        .assert_empty()
        .assert_warning("does not know the identity of h1")
        .assert_warning("-replace");

    // Only h1 has made a request when the next apply comes.
    assert_eq!(site.access("h1"), Some(403));
    site.bed.apply([("ttls", r#"{ h1 = "1h" }"#)])?;
    assert_eq!([site.access("h1"), site.access("h2")], [Some(200), None]);
    Ok(())
}

#[test]
fn another_server_cannot_revoke_a_host_and_its_own_can_at_a_new_address() -> Result {
    let mut site = Site::start("identity")?;
    site.bed.apply([])?;
    site.enroll(IT, "h1")?;
    site.bed.plan([("name", "h2")])?.assert_replaces(IT);
    let own_endpoint = [("base_url", site.server.connection.url.as_str())];
    site.bed.plan(own_endpoint)?.assert_updates(IT);

    let other = Davkeep::for_hosts("");
    let own_endpoint = [("base_url", other.connection.url.as_str())];
    site.bed.plan(own_endpoint)?.assert_replaces(IT);
    point_at(&site.bed, &other);
    site.bed
        .step([("groups", DB)])
        .apply_fails("does not know the identity of h1")?;
    site.bed
        .step([])
        .destroy_fails("cannot revoke h1: it was invited on")?;
    site.bed.run(["taint", IT])?;
    site.bed
        .step([])
        .apply_fails("cannot revoke h1: it was invited on")?;
    assert_eq!(site.access("h1"), Some(403));

    site.server = site.server.restart(Signal::TERM, &[]);
    point_at(&site.bed, &site.server);
    site.bed.step([]).arg("-refresh=false").destroy()?;
    assert_eq!(site.access("h1"), None);
    Ok(())
}

#[test]
fn a_destroy_that_davkeep_has_not_confirmed_fails_and_a_lost_reply_is_asked_for_again() -> Result {
    let bed = builder("identity")
        .server(|server| server.boot_listen("127.0.0.1:0"))
        .intercept()
        .start()?;
    bed.wire().inject(Fault::lost_reply().on("POST"));
    bed.apply([])?;
    for (method, status) in [("GET", 404), ("DELETE", 404), ("DELETE", 204)] {
        bed.wire().inject(Fault::status(status).on(method));
        bed.step([]).destroy_fails("need a davkeep server")?;
        assert!(bed.state()?.resources.contains_key(IT));
    }

    bed.wire().inject(Fault::lost_reply().on("DELETE"));
    bed.destroy([])?.assert_sent("DELETE", 2);
    Ok(())
}

#[test]
fn an_invitation_needs_a_boot_listener() -> Result {
    let bed = bed("identity")?;
    bed.step([]).apply_fails("--boot-listen")?;
    Ok(())
}

#[test]
fn bad_names_groups_and_ttls_fail_at_validate() -> Result {
    let bed = bed("identity")?;
    let long_name = format!("name = \"{}\"", "h".repeat(65));
    let cases = [
        (r#"name = "Web 1""#, "invalid name"),
        (r#"name = """#, "invalid name"),
        (&long_name, "invalid name"),
        ("name = \"h1\"\ngroups = [\"group:db\"]", "invalid groups"),
        ("name = \"h1\"\ngroups = [null]", "invalid groups"),
        ("name = \"h1\"\nttl = \"soon\"", "invalid ttl"),
        ("name = \"h1\"\nttl = \"0s\"", "invalid ttl"),
    ];
    for (body, error) in cases {
        let config = format!("resource \"remotefs_identity\" \"it\" {{\n{body}\n}}\n");
        fs::write(bed.path("main.tf"), config)?;
        bed.step([]).validate_fails(error)?;
    }
    Ok(())
}

/// Enrols the host `h1` in `db`, into the folder `folder`, and then loses the state. Returns the ID.
fn enroll_and_forget(site: &Site, folder: &str) -> Result<String> {
    site.bed.apply([("groups", DB)])?;
    site.enroll(IT, folder)?;
    let id = site.text(IT, "id")?;
    fs::remove_file(site.bed.path("terraform.tfstate"))?;
    Ok(id)
}

fn an_imported_host_can_be_regrouped_and_revoked() -> Result {
    let site = Site::start("identity")?.into_issuer();
    let id = enroll_and_forget(&site, "h1")?;

    site.bed.step([]).import(IT, "h1")?;
    site.bed.apply([("groups", DB)])?.assert_no_warnings();
    site.bed
        .state()?
        .assert_attribute(IT, "id", id)
        .assert_attribute(IT, "invitation", "")
        .assert_attribute(IT, "enrolled", true);
    assert_eq!(site.access("h1"), Some(200));

    site.bed.apply([("groups", "[]")])?;
    assert_eq!(site.access("h1"), Some(403));
    site.bed.destroy([])?;
    assert_eq!(site.access("h1"), None);
    Ok(())
}

fn an_import_block_keeps_the_host_despite_keepers_and_values_that_are_unknown() -> Result {
    let site = Site::start("identity-late")?;
    let bed = &site.bed;
    bed.set_env("DAVKEEP", binary("davkeep"))
        .set_env("HOSTS", site.server.path(""));
    site.server.enroll("h1", &["--group", "db"]);

    bed.write(
        "import.tf",
        format!("import {{\nto = {IT}\nid = \"h1\"\n}}"),
    )?;
    bed.apply([])?.assert_updates(IT).assert_no_warnings();
    assert_eq!(site.access("h1"), Some(200));

    bed.apply([("round", "2")])?
        .assert_replaces(IT)
        .assert_no_warnings();
    assert_eq!(site.access("h1"), None);
    Ok(())
}

#[test]
fn an_import_into_the_wrong_resource_revokes_nobody() -> Result {
    let site = Site::start("identity")?;
    site.server.enroll("h2", &["--group", "db"]);
    site.bed.step([]).import(IT, "h2")?;
    site.bed
        .step([])
        .apply_fails("h2 was imported, but the configuration names the host h1")?;
    assert_eq!(site.access("h2"), Some(200));
    Ok(())
}

#[test]
fn an_identity_with_its_own_endpoint_is_imported_by_url() -> Result {
    let site = Site::start("identity")?;
    site.server.enroll("h1", &["--group", "db"]);
    let url = &site.server.connection.url;
    site.bed
        .set_env("REMOTEFS_BASE_URL", site.bed.server().url())
        .set_var("base_url", format!("{url}/team"));

    site.bed.step([]).import(IT, &format!("{url}/h1"))?;
    site.bed.apply([])?.assert_updates(IT);
    assert_eq!(site.access("h1"), Some(403));
    Ok(())
}

#[test]
fn an_import_passes_over_spare_invitations_and_revoked_hosts() -> Result {
    let site = Site::start("identity")?;
    site.server.enroll("h1", &[]);
    site.server.run(&["cert", "revoke", "h1"]);
    let id = enroll_and_forget(&site, "h1")?;
    site.server.invite("h1", &[]);

    site.bed.step([]).import(IT, "h1")?;
    assert_eq!(site.text(IT, "id")?, id);
    Ok(())
}

#[test]
fn of_two_hosts_with_one_name_the_user_must_choose() -> Result {
    let site = Site::start("identity")?;
    let old = enroll_and_forget(&site, "old")?;
    let new = enroll_and_forget(&site, "new")?;
    let refused =
        site.bed
            .step([])
            .import_fails(IT, "h1", "several enrolments have the name h1")?;
    refused.assert_error(&old).assert_error(&new);

    site.bed.step([]).import(IT, &new)?;
    site.bed.set_var("groups", DB);
    let advice = format!("davkeep cert revoke --serial {old}");
    site.bed.apply([])?.assert_warning(&advice);
    site.server.run(&["cert", "revoke", "--serial", &old]);
    site.bed.plan([])?.assert_no_warnings();
    assert_eq!([site.access("old"), site.access("new")], [None, Some(200)]);
    Ok(())
}

#[test]
fn a_host_that_a_restore_forgot_is_imported_after_its_next_request() -> Result {
    let site = Site::start("identity")?.into_issuer();
    site.server.back_up();
    enroll_and_forget(&site, "h1")?;
    let site = site.restore();
    site.bed
        .step([])
        .import_fails(IT, "h1", "restored from a backup")?;

    site.server.host("h1").renew(&[]);
    site.bed.step([]).import(IT, "h1")?;
    site.bed.apply([("groups", DB)])?;
    assert_eq!(site.access("h1"), Some(200));
    assert!(site.text(IT, "recipient")?.starts_with("age1"));
    Ok(())
}

#[test]
fn a_second_identity_for_an_enrolled_name_warns_at_each_plan() -> Result {
    let site = Site::start("identity")?.into_issuer();
    let id = enroll_and_forget(&site, "h1")?;
    let advice = format!("import it with the id {id}");
    site.bed.plan([])?.assert_warning(&advice);
    site.bed.apply([])?;
    site.bed.plan([])?.assert_warning("h1 is already enrolled");
    Ok(())
}
