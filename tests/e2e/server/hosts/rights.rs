//! What groups give a host, and what an issuer may do.

use davkeep_tests::{Davkeep, assert_contains};
use serde_json::Value;

use super::*;

const PASSWORD: &str = "/shared/db/password";

fn start(config: &str) -> Davkeep {
    let server = Davkeep::for_hosts(config);
    server.write("files/shared/db/password", "secret");
    server
}

#[test]
fn a_change_of_groups_takes_effect_with_no_new_certificate() {
    let server = start(RULES);
    let invitation = invite(&server, "h1", &["--group", "db"]);
    let host = Credential::enroll(&server, &invitation);
    let set_groups = |groups: &[&str]| ask_to_regroup(&server.admin(), &invitation, groups).is(200);
    host.client.get(PASSWORD).is(200);
    set_groups(&[]);
    host.client.get(PASSWORD).is(403);

    server.reload(&format!("{RULES}[groups]\ndb = [\"cert:h1\"]"));
    host.client.get(PASSWORD).is(200);
    server.reload(RULES);
    host.client.get(PASSWORD).is(403);
    set_groups(&["web", "db"]);
    host.renew(&server).client.get(PASSWORD).is(200);
}

#[test]
fn a_group_holds_its_members_and_no_other_certificate_of_the_same_name() {
    let server = start(&format!("{RULES}[groups]\ndb = [\"cert:by-hand\"]"));
    server.issue("by-hand", &[]).get(PASSWORD).is(200);
    Credential::invited(&server, "h1", &["--group", "db"]);
    server.issue("h1", &[]).get(PASSWORD).is(403);
    server.issue("db", &[]).get(PASSWORD).is(403);
}

#[test]
fn a_mistake_in_groups_or_issuers_is_refused_by_name() {
    let folder = Davkeep::folder();
    let rule = "path = \"/\"\naccess = \"read\"";
    for (config, reason) in [
        (
            "client_cas.group = \"ca.crt\"",
            "an outside CA cannot be called \"group\"",
        ),
        (
            "[groups]\nDB = [\"cert:a\"]",
            "the group \"DB\" is not a valid name",
        ),
        ("[groups]\ndb = [\"h1\"]", "\"h1\" names nobody"),
        ("[groups]\ndb = [\"group:web\"]", "cannot be a member"),
        ("[groups]\ndb = [\"corp:a\"]", "\"corp:\""),
        (
            &format!("[[allow]]\nwho = \"group:DB\"\n{rule}"),
            "the group \"DB\"",
        ),
        ("[[issuer]]\nwho = \"cert:a\"", "needs `names` or `macs`"),
        (
            "[[issuer]]\nwho = \"cert:a\"\nnames = \"H[0-9]\"",
            "can never match",
        ),
        (
            "[[issuer]]\nwho = \"cert:a\"\nnames = [\"h*\"]",
            "for example: names = \"h*\"",
        ),
        ("[acme]\nnames = \"a\"", "for example: names = [\"files"),
        (
            "[hosts]\ncertificate_lifetime = 30",
            "certificate_lifetime = \"30d\"",
        ),
    ] {
        std::fs::write(folder.path().join("bad.toml"), config).unwrap();
        assert_contains(
            Davkeep::startup_error(folder.path(), &["--config", "bad.toml"]),
            reason,
        );
    }
}

const ISSUERS: &str = r#"
[groups]
root = ["cert:h-root"]

[[issuer]]
who = "cert:deploy"
names = "h*"
groups = ["db", "ops"]

[[issuer]]
who = "cert:h-issuer"
names = "*"

[[issuer]]
who = "group:ops"
names = "x*"
"#;

#[test]
fn an_issuer_gains_nothing_beyond_its_rule() {
    let server = Davkeep::for_hosts(ISSUERS);
    let deploy = server.issue("deploy", &[]);
    let wide = server.issue("h-issuer", &[]);
    let nobody = server.issue("h-by-hand", &[]);
    invite(&server, "h-invited", &["--group", "root"]);
    Credential::invited(&server, "h-enrolled", &["--group", "root"]);

    ask_to_invite(&deploy, "h1", &["db"]).is(201);
    for (client, name, groups, reason) in [
        (
            &nobody,
            "h1",
            &[][..],
            "no [[issuer]] rule gives it the name h1",
        ),
        (
            &deploy,
            "web1",
            &[],
            "no [[issuer]] rule gives it the name web1",
        ),
        (&wide, "admin", &[], "no host can be called admin"),
        (&deploy, "h2", &["db", "root"], "in these groups: db, root"),
        (&deploy, "h-root", &[], "in these groups: root"),
        (&deploy, "h-issuer", &[], "would itself be an issuer"),
        (&deploy, "h2", &["ops"], "would itself be an issuer"),
        (
            &deploy,
            "h-by-hand",
            &[],
            "someone else has given h-by-hand",
        ),
        (
            &deploy,
            "h-invited",
            &[],
            "someone else has given h-invited",
        ),
        (
            &deploy,
            "h-enrolled",
            &[],
            "someone else has given h-enrolled",
        ),
    ] {
        assert_contains(ask_to_invite(client, name, groups).is(403).text(), reason);
    }
    server.run(&["cert", "revoke", "h-by-hand"]);
    ask_to_invite(&deploy, "h-by-hand", &[]).is(201);
}

#[test]
fn an_issuer_manages_only_the_identities_that_its_rule_covers() {
    let server = Davkeep::for_hosts(ISSUERS);
    let deploy = server.issue("deploy", &[]);
    let own = invited_by(&deploy, "h1");
    let own_host = Credential::enroll(&server, &own);
    invite(&server, "web1", &[]);
    let other = invite(&server, "h2", &["--group", "root"]);
    let other_host = Credential::enroll(&server, &other);

    let listed = deploy.get("/.davkeep/identities").json();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    for (method, body) in [
        ("GET", ""),
        ("PATCH", r#"{"groups": []}"#),
        ("DELETE", r#"{"name": "h1"}"#),
    ] {
        deploy
            .send(method, &identity_path(&other), &[], body)
            .is(403);
        own_host
            .client
            .send(method, &identity_path(&own), &[], body)
            .is(403);
    }
    // A serial is no identity's ID, and revoking it as one ends nobody's certificate.
    let by_serial = format!("/.davkeep/identities/{}", other_host.certificate.serial);
    deploy.send("DELETE", &by_serial, &[], r#"{"name": "h2"}"#);
    assert_eq!(other_host.status(), 200);

    ask_to_regroup(&deploy, &own, &["root"]).is(403);
    ask_to_regroup(&deploy, &own, &["db"]).is(200);
    deploy.send("DELETE", &identity_path(&own), &[], "").is(200);
    assert!(!own_host.client.is_admitted());
}

#[test]
fn an_issuer_invites_the_successor_of_a_host_that_someone_else_invited() {
    let server = Davkeep::for_hosts(ISSUERS);
    let first = invite(&server, "h1", &["--group", "db"]);
    let old = Credential::enroll(&server, &first);

    let deploy = server.issue("deploy", &[]);
    let new = Credential::enroll(&server, &invited_by(&deploy, "h1"));
    deploy
        .send("DELETE", &identity_path(&first), &[], "")
        .is(200);
    assert!(new.client.is_admitted() && !old.client.is_admitted());
}

#[test]
fn open_invitations_die_with_their_issuer_but_enrolled_hosts_do_not() {
    let server = Davkeep::for_hosts(ISSUERS);
    let deploy = server.issue("deploy", &[]);
    let host = Credential::enroll(&server, &invited_by(&deploy, "h1"));
    let open = invited_by(&deploy, "h2");
    let overtaken = invited_by(&deploy, "h3");
    let refusal = |invitation: &Value| ask_to_enroll(invitation, &key()).is(403).text();

    server.issue("h3", &[]);
    assert_contains(refusal(&overtaken), "someone else has given h3");
    server.reload("");
    assert_contains(refusal(&open), "lost the right");
    server.reload(ISSUERS);
    server.run(&["cert", "revoke", "deploy"]);
    assert_contains(refusal(&open), "the certificate that made it is revoked");
    assert_eq!(host.renew(&server).status(), 200);
}

#[test]
fn an_enrolled_issuer_has_its_rule_through_a_group_and_loses_it_with_that_group() {
    let server = Davkeep::for_hosts(ISSUERS);
    let invitation = invite(&server, "runner", &["--group", "ops"]);
    let runner = Credential::enroll(&server, &invitation);
    let first = invited_by(&runner.client, "x1");
    let second = invited_by(&runner.client, "x2");

    assert_eq!(runner.renew(&server).status(), 200);
    Credential::enroll(&server, &first);
    ask_to_regroup(&server.admin(), &invitation, &[]).is(200);
    assert_contains(
        ask_to_enroll(&second, &key()).is(403).text(),
        "lost the right",
    );
}
