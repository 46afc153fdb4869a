//! `davkeep enroll`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::thread;

use davkeep_certs::tls;
use davkeep_tests::{
    Davkeep, Host, IDENTITY_FILES, assert_contains, error_of, names, read_json, run,
};
use serde_json::{Value, json};

fn with_field(invitation: &Value, field: &str, value: impl Into<Value>) -> String {
    let mut changed = invitation.clone();
    changed[field] = value.into();
    changed.to_string()
}

#[test]
fn an_invitation_gives_a_private_folder_with_a_working_identity() {
    let server = Davkeep::for_hosts("");
    let invitation = server.invite("h1", &[]);
    let host = server.host("var/lib/h1");
    let printed = run(host
        .enroll("-".as_ref())
        .stdin(File::open(&invitation).unwrap()));

    assert_contains(printed, "Enrolled as h1");
    host.assert_works();
    let mode = |name| fs::metadata(host.identity.join(name)).unwrap().mode() & 0o777;
    assert_eq!((mode(""), IDENTITY_FILES.map(mode)), (0o700, [0o600; 4]));
    let token = read_json(&invitation)["token"].as_str().unwrap().to_owned();
    assert!(
        host.identity_files()
            .values()
            .all(|text| !text.contains(&token))
    );
}

#[test]
fn the_same_invitation_again_changes_nothing_even_after_a_renewal_and_without_the_server() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    host.renew(&["--force"]);
    let before = host.identity_files();
    let _server = server.restart_in_place(rustix::process::Signal::TERM, |server| {
        run(&mut host.enroll(&server.path("h1.json")));
    });
    assert_eq!(host.identity_files(), before);
}

#[test]
fn another_invitation_replaces_the_identity_only_if_it_is_accepted() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    let before = host.identity_files();
    server.enroll("used", &[]);
    let wrong = read_json(&server.invite("wrong", &[]));
    server.write("wrong.json", with_field(&wrong, "token", "not-the-token"));

    for (file, status) in [("used.json", "403"), ("wrong.json", "401")] {
        let error = error_of(host.enroll(&server.path(file)));
        assert_contains(&error, &format!("the server answered {status}"));
        assert_contains(&error, "Get a new invitation");
        assert!(!error.contains(read_json(&server.path(file))["token"].as_str().unwrap()));
        assert_eq!(host.identity_files(), before);
    }

    let other_server = Davkeep::for_hosts("");
    let host = Host::new(&other_server, host.path(""), host.identity);
    run(&mut host.enroll(&other_server.invite("h2", &[])));
    assert_eq!(host.certificate().name.unwrap(), "h2");
    host.renew(&["--force"]);
    host.assert_works();
}

#[test]
fn an_invitation_from_before_a_rotation_gives_both_cas() {
    let server = Davkeep::for_hosts("");
    let invitation = server.invite("h1", &[]);
    server.run(&["ca", "rotate"]);
    let host = server.host("h1");
    run(&mut host.enroll(&invitation));
    server.run(&["ca", "retire"]);
    host.assert_works();
}

#[test]
fn an_invitation_saved_by_powershell_works() {
    let server = Davkeep::for_hosts("");
    let invitation = server.invite("h1", &[]);
    let text = format!("\u{feff}{:#}\n\n", read_json(&invitation)).replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    server.write("h1.json", utf16);
    let host = server.host("h1");
    run(&mut host.enroll(&invitation));
    host.assert_works();
}

#[test]
fn an_unusable_invitation_is_explained_and_never_quoted() {
    let server = Davkeep::for_hosts("");
    let path = server.invite("h1", &[]);
    let good = read_json(&path);
    let token = good["token"].as_str().unwrap();
    let text = good.to_string();
    let plain_url = good["enroll_url"].as_str().unwrap().replace("s:", ":");
    let host = server.host("h1");
    for (content, explanation) in [
        (String::new(), "it is empty"),
        (token.to_owned(), "it is not the JSON"),
        (json!(text).to_string(), "add `-raw`"),
        (text[..text.len() - 1].to_owned(), "it is cut short"),
        (json!({"token": token}).to_string(), "missing field `name`"),
        (with_field(&good, "token", vec![token]), "line 1 is wrong"),
        (with_field(&good, "ca", token), "its `ca` is unusable"),
        (with_field(&good, "url", token), "its `url` is not a URL"),
        (with_field(&good, "enroll_url", plain_url), "https://"),
    ] {
        server.write("h1.json", content);
        let error = error_of(host.enroll(&path));
        assert_contains(&error, explanation);
        assert!(!error.contains(token), "{error}");
        assert!(!host.identity.exists());
    }
}

#[test]
fn a_server_of_another_ca_never_gets_the_token() {
    let server = Davkeep::for_hosts("");
    let path = server.invite("h1", &[]);
    let other_ca = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    server.write("other.json", with_field(&read_json(&path), "ca", other_ca));
    let error = error_of(server.host("h1").enroll(&server.path("other.json")));
    assert_contains(error, "from an unknown CA");

    // The invitation is still unused.
    run(&mut server.host("elsewhere").enroll(&path));
}

#[test]
fn a_redirect_is_not_followed_and_an_echoed_token_is_not_shown() {
    let server = Davkeep::for_hosts("");
    let mut invitation = read_json(&server.invite("h1", &[]));
    let token = invitation["token"].as_str().unwrap().to_owned();
    let reply = format!(
        "HTTP/1.1 307 Moved\r\nServer: davkeep\r\nLocation: {}/simpleenroll\r\nContent-Length: {}\r\n\r\n\x1b{token}",
        invitation["enroll_url"].as_str().unwrap(),
        token.len() + 1
    );
    let pair = davkeep_certs::pem::read_certified_key(
        &server.path("state/server.crt"),
        &server.path("state/server.key"),
    );
    let resolver = rustls::sign::SingleCertAndKey::from(pair.unwrap());
    let config = tls::server()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(resolver));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    invitation["enroll_url"] = format!("https://{}", listener.local_addr().unwrap()).into();
    server.write("h1.json", invitation.to_string());
    thread::spawn(move || {
        let session = rustls::ServerConnection::new(Arc::new(config)).unwrap();
        let stream = rustls::StreamOwned::new(session, listener.accept().unwrap().0);
        let mut stream = BufReader::new(stream);
        stream.fill_buf().unwrap();
        stream.get_mut().write_all(reply.as_bytes()).unwrap();
        stream.lines().map_while(Result::ok).count()
    });

    let error = error_of(server.host("h1").enroll(&server.path("h1.json")));
    assert_contains(error, "307 Temporary Redirect: (the token)\n");
}

#[test]
fn a_newer_format_and_a_foreign_identity_are_refused_and_left_alone() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    let invitation = server.invite("h2", &[]);
    server.write("h1/identity.json", r#"{"format": 2}"#);
    server.write("h1/.unfinished-x", "");
    let before = host.identity_files();
    for command in [host.enroll(&invitation), host.command(&["renew"])] {
        assert_contains(error_of(command), "identity.json has format 2");
        assert_eq!(host.identity_files(), before);
    }

    fs::remove_file(host.identity.join("identity.json")).unwrap();
    assert_contains(error_of(host.enroll(&invitation)), "move it away");
    assert_eq!(
        host.identity_files()["identity.pem"],
        before["identity.pem"]
    );
}

#[test]
fn a_damaged_file_is_named_and_a_new_invitation_repairs_it() {
    let server = Davkeep::for_hosts("");
    let host = server.host("h1");
    assert_contains(error_of(host.command(&["renew"])), "holds no identity");
    server.enroll("h1", &[]);
    // A damaged age key does not stop a renewal.
    for name in IDENTITY_FILES.into_iter().filter(|name| *name != "age.key") {
        server.write(&format!("h1/{name}"), &host.identity_files()[name][..30]);
        assert_contains(error_of(host.command(&["renew"])), name);
        server.enroll("h1", &[]);
        host.assert_works();
    }
    assert_eq!(names(&host.identity), IDENTITY_FILES);
}
