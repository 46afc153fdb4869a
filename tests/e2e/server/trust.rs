//! Trust changes only when the operator says so, and at once.

use std::time::{Duration, SystemTime};

use davkeep_tests::{Client, Davkeep, assert_contains, certificate_in, eventually};
use rcgen::{BasicConstraints, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;

use super::allow;
use super::certificates::{certificate_params, outside_ca, signed_pem};
use super::locks::lock;

fn is_admitted_on_new_connection(client: &Client) -> bool {
    client.at(&client.url).is_admitted()
}

#[test]
fn a_server_whose_state_folder_is_lost_keeps_its_ca_and_says_so() {
    let server = Davkeep::start(&[]);
    server.assert_logs("made a new CA");
    let admin = server.admin();
    let host = server.issue("host", &[]);
    let revoked = server.issue("revoked", &[]);
    server.run(&["cert", "revoke", "revoked"]);
    let health_has =
        |text: &str| eventually(text, || admin.get("/.davkeep/health").text().contains(text));

    server.shell("mv state away");
    health_has("the CA is missing");
    server.assert_logs("the CA is missing");
    lock(&admin, "/file", "shared", &[]).is(500);
    assert!(
        is_admitted_on_new_connection(&host)
            && !is_admitted_on_new_connection(&revoked)
            && !server.path("state").exists()
    );

    let stranger = server.issue("stranger", &[]);
    health_has("another CA");
    assert!(is_admitted_on_new_connection(&host) && !is_admitted_on_new_connection(&stranger));

    server.shell("rm -r state away/revoked; cp -Rp away state");
    health_has("\"ok\"");
    assert!(is_admitted_on_new_connection(&host) && !is_admitted_on_new_connection(&revoked));
    server.run(&["env"]);
    server.run(&["cert", "revoke", "host"]);
    assert!(!is_admitted_on_new_connection(&host));
}

#[test]
fn revoking_a_name_ends_certificates_that_a_restore_has_forgotten() {
    let mut server = Davkeep::start(&[]);
    let first = server.issue("h1", &[]);
    server.shell("cp -Rp state backup");
    let forgotten = [server.issue("h1", &[]), server.issue("h2", &[])];
    server.daemon.stop(Signal::TERM);
    server.shell("rm -r state; mv backup state");
    let server = Davkeep::start_in(server.folder, &[]);
    let works = |client: &Client| client.at(&server.connection.url).is_admitted();
    assert!(forgotten.iter().all(works));

    server.run(&["cert", "revoke", "h1"]);
    assert_contains(
        server.error_of(&["cert", "revoke", "h2"]),
        "The revocation is stored",
    );
    assert!(!forgotten.iter().chain([&first]).any(works));
    assert!(works(&server.issue("h1", &[])) && works(&server.issue("h2", &[])));
}

#[test]
fn a_restore_under_a_running_server_brings_no_revoked_certificate_back() {
    let server = Davkeep::start(&[]);
    server.issue("h1", &[]);
    server.shell("cp -Rp state backup");
    for name in ["h1", "admin"] {
        server.run(&["cert", "revoke", name]);
    }
    server.shell("mv state lost; mv backup state");
    eventually("admin has a new certificate", || {
        // The key and the certificate are two files, so for a moment they do not match.
        let connection = &server.connection;
        let pair = (&*connection.client_cert, &*connection.client_key);
        let tls = davkeep_certs::tls::client_from_files(&connection.ca, Some(pair));
        tls.is_ok_and(|tls| Client::with_tls(&connection.url, tls).is_admitted())
    });
    assert_contains(
        server
            .run(&["cert", "list"])
            .lines()
            .find(|line| line.starts_with("h1"))
            .unwrap(),
        "revoked",
    );
}

#[test]
fn a_mistyped_revocation_fails_with_the_nearest_name() {
    let server = Davkeep::start(&[]);
    server.issue("web1", &[]);
    server.issue("db1", &[]);
    assert_contains(
        server.error_of(&["cert", "revoke", "web-1"]),
        "no certificate was issued to \"web-1\". The nearest is web1.",
    );
}

#[test]
fn a_revocation_can_be_repeated() {
    let server = Davkeep::for_hosts("");
    server.issue("issued", &[]);
    server.enroll("enrolled", &[]);
    for name in ["issued", "enrolled", "issued", "enrolled"] {
        assert_contains(server.run(&["cert", "revoke", name]), name);
    }
}

#[test]
fn one_certificate_of_a_name_is_revoked_by_its_serial() {
    let server = Davkeep::start(&[]);
    let first = server.issue("h1", &[]);
    let serial = certificate_in(&server.path("certs/h1.crt")).serial;
    let second = server.issue("h1", &[]);
    let as_openssl_prints_it = serial
        .to_uppercase()
        .as_bytes()
        .chunks(2)
        .collect::<Vec<_>>()
        .join(&b':');
    assert_contains(
        server.run(&[
            "cert",
            "revoke",
            "--serial",
            str::from_utf8(&as_openssl_prints_it).unwrap(),
        ]),
        &serial,
    );
    assert!(!is_admitted_on_new_connection(&first) && is_admitted_on_new_connection(&second));
    for foreign in ["../ca.crt", &"12".repeat(16)] {
        assert_contains(
            server.error_of(&["cert", "revoke", "--serial", foreign]),
            "is not a serial of this CA",
        );
    }
}

#[test]
fn a_revocation_is_in_force_when_the_command_returns() {
    let server = Davkeep::start(&[]);
    server.write("state/issued/damaged.crt", "holds up nothing");
    for _ in 0..10 {
        let host = server.issue("host", &[]);
        assert!(host.is_admitted());
        server.run(&["cert", "revoke", "host"]);
        assert!(!host.is_admitted() && !is_admitted_on_new_connection(&host));
    }
}

#[test]
fn a_revocation_that_the_server_does_not_confirm_is_no_success() {
    let server = Davkeep::start(&[]);
    server.issue("host", &[]);
    server.daemon.signal(Signal::STOP);
    assert_contains(
        server.error_of(&["cert", "revoke", "host"]),
        "is stored, but the running server has not confirmed it",
    );
}

type Ca = CertifiedIssuer<'static, KeyPair>;

/// A CA below `parent`. The file `NAME.pem` holds both.
fn child_ca(server: &Davkeep, name: &str, parent: &Ca) -> Ca {
    let mut params = certificate_params(name, &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), parent).unwrap();
    server.write(&format!("{name}.pem"), ca.pem() + &parent.pem());
    ca
}

/// Who the server takes the client `x` of the first of these CAs for. The client sends them all.
fn known_as(server: &Davkeep, chain: &[&Ca]) -> String {
    let authorities: String = chain.iter().map(|ca| ca.pem()).collect();
    server.write("client.pem", signed_pem(chain[0], "x", &[]) + &authorities);
    let file = server.path("client.pem");
    let connection = &server.connection;
    let client = Client::new(&connection.url, &connection.ca, Some((&file, &file)));
    let reply = client.try_send("GET", "/", &[], "");
    reply.map_or("nobody".to_owned(), |reply| {
        reply.text().split([' ', ',']).nth(5).unwrap().to_owned()
    })
}

#[test]
fn a_file_with_a_ca_and_its_root_admits_no_client_of_a_sibling() {
    let server = Davkeep::configured("", &[]);
    let root = outside_ca(&server, "root.pem");
    let [listed, sibling] = ["listed", "sibling"].map(|name| child_ca(&server, name, &root));
    let below = child_ca(&server, "below", &listed);
    let known_as = |ca: &Ca| known_as(&server, &[ca, &listed, &root]);
    let clients = [&root, &listed, &below, &sibling];

    server.reload("client_cas.corp = 'root.pem'");
    assert_eq!(clients.map(known_as), ["corp:x"; 4]);
    server.reload("client_cas.corp = 'listed.pem'");
    assert_eq!(
        clients.map(known_as),
        ["corp:x", "corp:x", "corp:x", "nobody"]
    );
}

#[test]
fn a_root_beside_its_successor_still_admits_the_cas_below_it() {
    let server = Davkeep::configured("", &[]);
    let roots = ["root.pem"; 2].map(|name| outside_ca(&server, name));
    server.write("root.pem", roots[0].pem() + &roots[1].pem());
    server.reload("client_cas.corp = 'root.pem'");
    for root in &roots {
        let issuing = child_ca(&server, "issuing", root);
        assert_eq!(known_as(&server, &[&issuing]), "corp:x");
    }
}

#[test]
fn a_client_belongs_to_the_ca_that_issued_it() {
    let server = Davkeep::configured("", &[]);
    let root = outside_ca(&server, "root.pem");
    let [a, b] = ["a", "b"].map(|name| child_ca(&server, name, &root));
    let known_as = |ca: &Ca| known_as(&server, &[ca, &root]);
    server.reload("[client_cas]\na = \"a.pem\"\nb = \"b.pem\"");
    assert_eq!([&a, &b, &root].map(known_as), ["a:x", "b:x", "nobody"]);
    server.reload("[client_cas]\nall = \"root.pem\"\nb = \"b.pem\"");
    assert_eq!([&a, &b, &root].map(known_as), ["all:x", "b:x", "all:x"]);

    server.reload("[client_cas]\none = \"a.pem\"\ntwo = \"a.pem\"");
    server.assert_logs("[client_cas] one and two both name the CA \"a\"");
}

#[test]
fn the_operator_is_told_of_a_certificate_that_cuts_clients_off_and_can_keep_ours() {
    let server = Davkeep::configured(
        &allow("cert:*", "/", "read"),
        &["--boot-listen", "127.0.0.1:0"],
    );
    server.write(
        "site.pem",
        signed_pem(&outside_ca(&server, "public.pem"), "site", &["127.0.0.1"]),
    );
    let host = server.issue("host", &[]);
    let section = "[tls]\ncertificate = \"site.pem\"\nkey = \"site.pem\"\n";
    server.reload(section);
    server.assert_logs("those that trust only ca.crt cannot connect");

    server.reload(&format!("{section}boot_only = true"));
    assert!(is_admitted_on_new_connection(&host));
    Client::new(
        server.connection.boot_url.as_ref().unwrap(),
        &server.path("public.pem"),
        None,
    )
    .get("/")
    .is(404);
}

#[test]
fn certificates_are_dated_back_a_day_and_renewed_by_their_true_age() {
    let server = Davkeep::start(&[]);
    server.issue("host", &["--ttl", "3h"]);
    for file in [
        "state/ca.crt",
        "state/server.crt",
        "state/admin.crt",
        "certs/host.crt",
    ] {
        assert!(
            certificate_in(&server.path(file)).not_before
                <= SystemTime::now() - Duration::from_secs(86_400),
            "{file}"
        );
    }
    let host = certificate_in(&server.path("certs/host.crt"));
    assert_eq!(
        host.not_after.duration_since(host.renew_at()).unwrap(),
        Duration::from_secs(3600)
    );
}
