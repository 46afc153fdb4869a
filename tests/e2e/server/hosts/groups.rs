use davkeep_tests::{Davkeep, assert_contains};

use super::support::*;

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
