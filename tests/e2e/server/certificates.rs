//! `cert`, `ca`, outside CAs, and the operator's own certificate.

use std::fs;
use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::io::{Read, Write};

use davkeep_certs::{Summary, pem};
use davkeep_tests::{Client, Davkeep, assert_contains, davkeep_in, eventually, names, run};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::allow;

pub(super) fn certificate_params(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = rcgen::DistinguishedName::new();
    if !name.is_empty() {
        params.distinguished_name.push(DnType::CommonName, name);
    }
    params
}

pub(super) fn outside_ca(server: &Davkeep, file: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = certificate_params(file, &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    server.write(file, ca.pem());
    ca
}

/// A certificate and its key, as one PEM text.
pub(super) fn signed_pem(ca: &CertifiedIssuer<KeyPair>, name: &str, hosts: &[&str]) -> String {
    let key = KeyPair::generate().unwrap();
    certificate_params(name, hosts)
        .signed_by(&key, ca)
        .unwrap()
        .pem()
        + &key.serialize_pem()
}

#[test]
fn every_key_that_we_make_is_on_p256() {
    let server = Davkeep::start(&[]);
    server.run(&["cert", "issue", "web1", "--out", "out"]);
    for name in [
        "state/ca/1/ca.key",
        "state/server.key",
        "state/admin.key",
        "out/web1.key",
    ] {
        let key = KeyPair::from_pem(&fs::read_to_string(server.path(name)).unwrap()).unwrap();
        assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256, "{name}");
    }
}

#[test]
fn issue_prints_a_rule_that_works_and_refuses_unsafe_names() {
    let server = Davkeep::configured("", &[]);
    server.write("files/hosts/web1/token", "x");
    let printed = server.run(&[
        "cert", "issue", "web1", "--out", "out", "--p12", "--ttl", "2d",
    ]);
    assert_eq!(
        names(server.path("out")),
        ["ca.crt", "web1.crt", "web1.key", "web1.p12"]
    );
    server.reload(&printed[printed.find("[[allow]]").unwrap()..]);
    server.issue("web1", &[]).get("/hosts/web1/token").is(200);

    let summary =
        Summary::of(&pem::read_certificates(&server.path("out/web1.crt")).unwrap()[0]).unwrap();
    // It lasts two days, and its start is backdated by one day.
    assert_eq!(
        summary
            .not_after
            .duration_since(summary.not_before)
            .unwrap()
            .as_secs(),
        3 * 86_400
    );
    assert!(
        printed.contains("cert:*") && !printed.contains("no access"),
        "{printed}"
    );
    for name in ["../x", "Web1", "a b", ".a", "é", ""] {
        assert_contains(
            server.error_of(&["cert", "issue", name, "--out", "out"]),
            "is not a valid name",
        );
    }
    assert_contains(
        server.error_of(&["cert", "issue", "server", "--out", "state"]),
        "the server's own files",
    );
}

#[test]
fn a_server_without_rules_points_to_the_browser_certificate_that_works() {
    let server = Davkeep::start(&[]);
    assert_contains(
        server.run(&["cert", "issue", "me", "--out", "certs", "--p12"]),
        "For your own browser, issue the name admin",
    );
    server.issue("admin", &["--p12"]).get("/").is(200);
    assert!(server.path("certs/admin.p12").exists());
}

#[test]
fn a_signing_request_supplies_its_key_and_nothing_else() {
    let server = Davkeep::start(&[]);
    let key = KeyPair::generate().unwrap();
    server.write(
        "request",
        certificate_params("admin", &["localhost"])
            .serialize_request(&key)
            .unwrap()
            .pem()
            .unwrap()
            .replace('\n', "\r\n"),
    );
    server.write("certs/host.key", key.serialize_pem());
    assert_contains(
        server
            .issue("host", &["--csr", "request"])
            .get("/")
            .is(403)
            .body,
        "cert:host",
    );
    assert!(
        Summary::of(&pem::read_certificates(&server.path("certs/host.crt")).unwrap()[0])
            .unwrap()
            .hosts
            .is_empty()
    );
    assert_contains(
        server.error_of(&[
            "cert",
            "issue",
            "a",
            "--out",
            "certs",
            "--csr",
            "certs/host.key",
        ]),
        "CERTIFICATE REQUEST",
    );
}

#[test]
fn revocation_ends_open_connections_downloads_and_resumed_sessions() {
    let server = Davkeep::configured(&allow("cert:*", "/", "read"), &[]);
    fs::File::create(server.path("files/large"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    let host = server.issue("host", &[]);
    let other = server.issue("other", &[]);
    let http2 = host.http2();
    assert!(host.is_admitted() && http2.is_admitted());
    let mut download = host.connect().unwrap();
    assert_eq!(
        download.conn.handshake_kind(),
        Some(rustls::HandshakeKind::Resumed)
    );
    download
        .write_all(b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n")
        .unwrap();
    download.read_exact(&mut [0; 1000]).unwrap();

    server.run(&["cert", "revoke", "host"]);
    eventually("the certificate is refused", || !host.is_admitted());
    assert!(!http2.is_admitted() && !host.at(&host.url).is_admitted() && other.is_admitted());
    let cut = std::io::copy(&mut download, &mut std::io::sink()).unwrap_err();
    assert!(
        matches!(cut.kind(), UnexpectedEof | ConnectionReset),
        "{cut}"
    );

    assert!(server.issue("host", &[]).is_admitted());
    let listed = server.run(&["cert", "list"]);
    let mut states: Vec<&str> = listed
        .lines()
        .filter(|line| line.starts_with("host "))
        .filter_map(|line| line.rsplit(' ').next())
        .collect();
    states.sort_unstable();
    assert_eq!(states, ["revoked", "valid"]);
    assert_contains(
        server.error_of(&["cert", "revoke", "nobody"]),
        "no certificate was issued",
    );
}

#[test]
fn a_damaged_server_key_holds_up_no_revocation() {
    let server = Davkeep::start(&[]);
    let host = server.issue("host", &[]);
    server.write("state/server.key", "damaged");
    server.run(&["cert", "revoke", "host"]);
    eventually("the certificate is refused", || !host.is_admitted());
}

#[test]
fn revoking_admin_gives_it_a_new_key() {
    let server = Davkeep::start(&[]);
    let old = server.admin();
    let key = fs::read(server.path("state/admin.key")).unwrap();
    server.run(&["cert", "revoke", "admin"]);
    assert!(!old.is_admitted() && server.admin().is_admitted());
    assert_ne!(fs::read(server.path("state/admin.key")).unwrap(), key);
}

#[test]
fn an_expired_certificate_loses_its_open_connection_too() {
    let server = Davkeep::configured(&allow("cert:*", "/", "read"), &[]);
    let client = server.issue("brief", &["--ttl", "3s"]);
    eventually("it is refused", || {
        client
            .try_send("GET", "/", &[], "")
            .map_or(true, |reply| reply.status == 403)
    });
    assert!(!client.at(&client.url).is_admitted());
}

#[test]
fn the_ca_is_replaced_without_locking_anyone_out() {
    let server = Davkeep::start(&[]);
    let old = server.issue("host", &[]);
    let _ = server.issue("forgotten", &[]);
    assert_contains(server.error_of(&["ca", "retire"]), "only one CA");

    server.run(&["ca", "rotate"]);
    let new = server.issue("host", &[]);
    assert!(old.at(&old.url).is_admitted() && new.is_admitted() && server.admin().is_admitted());
    assert_contains(server.error_of(&["ca", "rotate"]), "already under way");

    let printed = server.run(&["ca", "retire"]);
    assert!(
        printed.contains("forgotten had no certificate") && !printed.contains("host had"),
        "{printed}"
    );
    assert!(
        new.at(&new.url).is_admitted()
            && server.admin().is_admitted()
            && !old.at(&old.url).is_admitted()
    );
    assert_eq!(names(server.path("state/ca")), ["2"]);
}

#[test]
fn an_outside_ca_has_its_own_names_and_never_ours() {
    let server = Davkeep::configured("", &[]);
    let ca = outside_ca(&server, "corp.pem");
    server.reload(
        &[
            "[client_cas]\ncorp = \"corp.pem\"\n",
            &allow("corp:*", "/{name}", "write"),
            &allow("cert:web1", "/", "write"),
        ]
        .concat(),
    );
    let client = |name: &str, hosts: &[&str]| {
        server.write("client.pem", signed_pem(&ca, name, hosts));
        Client::new(
            &server.connection.url,
            &server.connection.ca,
            Some((&server.path("client.pem"), &server.path("client.pem"))),
        )
    };
    for name in ["admin", "web1", "a/..", "."] {
        assert_contains(
            client(name, &[]).put("/file", "x").is(403).body,
            &format!("known as corp:{name}"),
        );
    }
    client("", &["db.example.test"])
        .put("/db.example.test", "x")
        .is(201);
    assert!(!client("", &["a.example.test", "b.example.test"]).is_admitted());

    let open = client("web1", &[]);
    open.put("/web1", "x").is(201);
    server.reload("");
    eventually("the CA is no longer trusted", || !open.is_admitted());
}

#[test]
fn the_operators_certificate_is_served_and_reloaded_when_it_changes() {
    let server = Davkeep::configured("", &[]);
    let first = outside_ca(&server, "first.pem");
    let second = outside_ca(&server, "second.pem");
    server.write("site.pem", signed_pem(&first, "site", &["localhost"]));
    server.reload("[tls]\ncertificate = \"site.pem\"\nkey = \"site.pem\"\n");
    let connection = &server.connection;
    let trusts = |ca: &str| {
        let url = connection.url.replace("127.0.0.1", "localhost");
        Client::new(
            &url,
            &server.path(ca),
            Some((&connection.client_cert, &connection.client_key)),
        )
        .is_admitted()
    };
    assert!(trusts("first.pem") && server.admin().is_admitted());

    server.write("site.pem", "half written");
    eventually("health says so", || {
        server
            .admin()
            .get("/.davkeep/health")
            .text()
            .contains("degraded")
    });
    assert!(trusts("first.pem"));
    server.write("site.pem", signed_pem(&second, "site", &["localhost"]));
    eventually("the new certificate is served", || trusts("second.pem"));
    assert_contains(server.admin().get("/.davkeep/health").body, "\"ok\"");
}

#[test]
fn the_public_url_goes_into_the_certificate() {
    let server = Davkeep::start(&["--url", "https://Files.Example.test:9/"]);
    assert_eq!(server.connection.url, "https://files.example.test:9");
    let hosts = Summary::of(&pem::read_certificates(&server.path("state/server.crt")).unwrap()[0])
        .unwrap()
        .hosts;
    assert_eq!(
        hosts,
        ["127.0.0.1", "::1", "files.example.test", "localhost"]
    );
}

#[test]
fn issue_says_when_it_had_to_make_a_ca() {
    let folder = Davkeep::folder();
    let issue = || {
        let arguments = ["cert", "issue", "web1", "--out", "out", "--state", "typo"];
        run(&mut davkeep_in(folder.path(), &arguments))
    };
    assert_contains(issue(), "Made a new CA in typo");
    assert!(!issue().contains("new CA"));
}

#[test]
fn revocations_that_cannot_be_read_are_reported() {
    let server = Davkeep::start(&[]);
    server.write("state/revoked", "not a folder");
    server.assert_logs("cannot list");
    assert_contains(server.admin().get("/.davkeep/health").body, "degraded");
}
