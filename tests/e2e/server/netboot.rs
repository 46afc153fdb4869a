//! Pointers by MAC, `from`, and rearming.

use std::io::{Read, Write};
use std::net::TcpStream;

use davkeep_tests::{Client, Davkeep, Reply, assert_contains, eventually, free_port};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::allow;
use super::boot::{CONFIG, fetch, link, post};

const MAC: &str = "52:54:00:0A:00:05";
const POINTER: &str = "/.davkeep/boot/52-54-00-0a-00-05.ign";
const FOR_MACHINE: [&str; 5] = ["/a.ign", "--mac", MAC, "--from", "127.0.0.0/8"];

struct Network {
    server: Davkeep,
    port: u16,
}

impl Network {
    fn start(rules: &str) -> Self {
        let port = free_port();
        let config =
            format!("{rules}[boot]\nhttp_listen = '127.0.0.1:{port}'\nmax_link_ttl = '2h'");
        let server = Davkeep::for_hosts(&config);
        server.write("files/a.ign", CONFIG);
        Self { server, port }
    }

    fn plain(&self) -> Client {
        let url = format!("http://127.0.0.1:{}", self.port);
        Client::new(&url, &self.server.connection.ca, None)
    }

    /// Does what Ignition would with a pointer.
    fn follow(&self, pointer: &Reply) -> u16 {
        let pointer = pointer.json();
        let target = &pointer["ignition"]["config"]["merge"][0];
        let bearer = target["httpHeaders"][0]["value"].as_str().unwrap();
        let link = json!({ "url": target["source"], "token": bearer["Bearer ".len()..] });
        fetch(&self.server.stranger(), "GET", &link).status
    }
}

#[test]
fn a_machine_boots_once_by_its_mac_and_again_after_a_rearm() {
    let mut network = Network::start("");
    let made = link(&network.server, &FOR_MACHINE);
    let id = made["id"].as_str().unwrap();
    let first = network.plain().get(POINTER).is(200);
    let second = network
        .plain()
        .get("/.davkeep/boot/52%3A54%3A00%3A0A%3A00%3A05.ign")
        .is(200);
    assert_ne!(first.body, second.body);
    assert_eq!(first.header("cache-control"), "no-store");
    network
        .plain()
        .get("/.davkeep/boot/52-54-00-0a-00-06.ign")
        .is(404);
    network.server.stranger().get(POINTER).is(404);
    network
        .server
        .assert_logs("mac=52:54:00:0a:00:06 client=127.0.0.1");
    let stored = std::fs::read(network.server.path(&format!("state/links/{id}.json"))).unwrap();
    let token = first.text().split("Bearer ").nth(1).unwrap()[..20].to_owned();
    assert!(!(String::from_utf8(stored).unwrap() + &network.server.daemon.log()).contains(&token));

    network.server = network.server.restart_in_place(Signal::KILL, |_| {});
    assert_eq!(
        [network.follow(&first), network.follow(&second)],
        [200, 404]
    );
    network
        .server
        .assert_logs("client=127.0.0.1 mac=52:54:00:0a:00:05");
    network.plain().get(POINTER).is(404);

    network.server.run(&["links", "rearm", id]);
    assert_eq!(
        [network.follow(&first), network.follow(&second)],
        [404, 404]
    );
    fetch(&network.server.stranger(), "GET", &made).is(404);
    assert_eq!(network.follow(&network.plain().get(POINTER).is(200)), 200);
}

#[test]
fn an_expired_link_with_a_mac_can_be_rearmed_until_it_is_revoked() {
    let network = Network::start("");
    let made = link(
        &network.server,
        &[&FOR_MACHINE[..], &["--ttl", "2s"]].concat(),
    );
    let id = made["id"].as_str().unwrap();
    let status = || network.plain().status("HEAD", POINTER, &[]);
    eventually("the link has expired", || status() == 404);
    let other = link(&network.server, &FOR_MACHINE);
    assert_contains(
        network.server.error_of(&["links", "rearm", id]),
        "still open",
    );
    network
        .server
        .run(&["links", "revoke", other["id"].as_str().unwrap()]);
    assert_contains(network.server.run(&["links", "rearm", id]), "\"live\"");
    network.server.run(&["links", "revoke", id]);
    assert_contains(
        network.server.error_of(&["links", "rearm", id]),
        "not found",
    );
}

#[test]
fn from_binds_the_pointer_and_the_link() {
    let network = Network::start("");
    for flags in [&["--mac", "5254.000a.0005"][..], &[]] {
        let made = link(
            &network.server,
            &[&["/a.ign", "--from", "192.0.2.7"], flags].concat(),
        );
        fetch(&network.server.stranger(), "GET", &made).is(404);
    }
    network.plain().get(POINTER).is(404);
    network.server.assert_logs("not in the link's from");
    assert!(!network.server.run(&["links", "list"]).contains("dead"));
}

#[test]
fn a_mac_needs_the_right_a_network_and_no_other_open_link() {
    let issuer = "[[issuer]]\nwho = 'cert:deploy'\nmacs = '52-54-00-0A-*'\n";
    let network = Network::start(&(allow("cert:*", "/", "write") + issuer));
    let deploy = network.server.issue("deploy", &[]);
    let request = |mac: &str| json!({ "path": "/a.ign", "mac": mac, "from": "127.0.0.1" });
    post(&network.server.issue("other", &[]), &request(MAC)).is(403);
    post(&deploy, &request("52:54:00:0b:00:05")).is(403);
    post(&deploy, &json!({ "path": "/a.ign", "mac": MAC })).is(400);
    for wrong in [
        "",
        "52:54:00:0a:00",
        "52:54:00:0a:00:0g",
        "5:254:00:0a:00:05",
    ] {
        assert_contains(post(&deploy, &request(wrong)).is(400).body, "not a MAC");
    }

    for spelling in ["52-54-00-0a-00-05", "5254000A0005", "52:54:0:a:0:5"] {
        post(&deploy, &request(spelling)).is(201);
    }
    let admin = network.server.admin();
    let other_file = json!({ "path": "/b.ign", "mac": MAC, "from": "127.0.0.1" });
    assert_contains(post(&admin, &other_file).is(409).body, "still open");
    network.plain().get(POINTER).is(200);
    network.server.run(&["cert", "revoke", "deploy"]);
    network.plain().get(POINTER).is(404);

    let without_http = Davkeep::for_hosts("");
    assert_contains(
        post(&without_http.admin(), &request(MAC)).is(409).body,
        "http_listen",
    );
}

/// `deploy` and `ann` may boot machines, and `other` may only write.
fn with_two_operators() -> (Network, [Client; 3]) {
    let rules = "[groups]\nops = ['cert:deploy', 'cert:ann']\n\
                 [[issuer]]\nwho = 'group:ops'\nmacs = '*'\n";
    let network = Network::start(&(allow("cert:*", "/", "write") + rules));
    let clients = ["deploy", "ann", "other"].map(|name| network.server.issue(name, &[]));
    (network, clients)
}

fn link_for_machine(client: &Client) -> Value {
    let request = json!({ "path": "/a.ign", "mac": MAC, "from": "127.0.0.1" });
    post(client, &request).is(201).json()
}

#[test]
fn a_new_link_to_the_same_file_takes_the_mac_over_from_a_colleague() {
    let (network, [deploy, ann, _]) = with_two_operators();
    let old = link_for_machine(&deploy);
    link_for_machine(&ann);
    fetch(&network.server.stranger(), "GET", &old).is(404);
    assert_eq!(network.follow(&network.plain().get(POINTER).is(200)), 200);
    network.plain().get(POINTER).is(404);
}

#[test]
fn whoever_could_make_a_link_may_rearm_it_and_then_answers_for_it() {
    let (network, [deploy, ann, other]) = with_two_operators();
    let made = link_for_machine(&deploy);
    let rearm = format!("/.davkeep/links/{}/rearm", made["id"].as_str().unwrap());
    other.send("POST", &rearm, &[], "").is(404);
    ann.send("POST", &rearm, &[], "").is(200);
    network.plain().get(POINTER).is(200);
    network.server.run(&["cert", "revoke", "ann"]);
    network.plain().get(POINTER).is(404);
}

#[test]
fn one_use_for_a_config_with_kernel_arguments_is_warned_of() {
    let server = Davkeep::for_hosts("");
    let config =
        json!({ "ignition": { "version": "3.3.0" }, "kernelArguments": { "shouldExist": ["a"] } });
    server.write("files/a.ign", config.to_string());
    assert_contains(server.command(&["link", "/a.ign"]).stderr, "uses = 2");
    assert!(
        server
            .command(&["link", "/a.ign", "--uses", "2"])
            .stderr
            .is_empty()
    );
}

#[test]
fn grub_finds_the_length_in_its_spelling() {
    let network = Network::start("");
    link(&network.server, &FOR_MACHINE);
    let request = format!("GET {POINTER} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    let mut stream = TcpStream::connect(("127.0.0.1", network.port)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert_contains(reply, "\r\nContent-Length: ");
    assert_contains(
        network.server.stranger().raw(request),
        "\r\nContent-Length: ",
    );
}

#[test]
fn behind_nat_a_machine_is_shown_the_certificate_for_the_boot_address() {
    let outside = rcgen::generate_simple_self_signed(["192.0.2.1".to_owned()]).unwrap();
    let folder = Davkeep::folder();
    let write = |name, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    write("tls.crt", outside.cert.pem());
    write("tls.key", outside.signing_key.serialize_pem());
    write(
        "davkeep.toml",
        "[tls]\ncertificate = 'tls.crt'\nkey = 'tls.key'".to_owned(),
    );
    let listen = format!("127.0.0.1:{}", free_port());
    let flags = [
        "--config",
        "davkeep.toml",
        "--boot-url",
        "https://192.0.2.1",
        "--boot-listen",
        &listen,
    ];
    let server = Davkeep::start_in(folder, &flags);
    let tls = davkeep_certs::tls::client_from_files(&server.path("tls.crt"), None).unwrap();
    let name = "192.0.2.1".try_into().unwrap();
    let mut session = rustls::ClientConnection::new(tls.into(), name).unwrap();
    session
        .complete_io(&mut TcpStream::connect(listen).unwrap())
        .unwrap();
}

#[test]
fn the_log_says_why_a_client_that_knows_only_rsa_is_refused() {
    let server = Davkeep::for_hosts("");
    let mut crypto = rustls::crypto::aws_lc_rs::default_provider();
    crypto
        .cipher_suites
        .retain(|suite| format!("{suite:?}").contains("ECDHE_RSA"));
    let tls = rustls::ClientConfig::builder_with_provider(crypto.into())
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let url = server.connection.boot_url.as_ref().unwrap();
    assert!(!Client::with_tls(url, tls).is_admitted());
    server.assert_logs("only RSA certificates, as iPXE does");
}
