//! TLS, credentials and proxies, and the errors and warnings that they give.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use davkeep::{Connection, Server};
use davkeep_testkit::{Bed, Result};
use davkeep_tests::{Fails, assert_contains, bed, binary, builder, eventually, run};
use serde_json::{Value, json};

use super::proxy::{proxy, tunnel};

fn assert_fails(bed: &Bed, webdav: Value, reason: &str) -> Result {
    let vars = [("content", "x"), ("provider_webdav", &*webdav.to_string())];
    bed.step(vars)
        .env("REMOTEFS_MAX_RETRIES", "1")
        .apply_fails(reason)?;
    Ok(())
}

#[test]
fn each_fault_of_tls_names_its_cause_and_its_fix() -> Result {
    let bed = bed("file")?;
    let other = Server::builder().start()?;
    let ours = bed.server().connection();
    let theirs = other.connection();

    for (webdav, reason) in [
        (
            json!({ "ca_file_path": theirs.ca }),
            "unknown CA Set ca_file_path",
        ),
        (
            json!({
                "certificate_path": theirs.client_cert,
                "private_key_path": theirs.client_key,
            }),
            "refused the client certificate Use one",
        ),
        (
            json!({ "private_key_path": theirs.client_key }),
            "does not match the certificate; use the key",
        ),
        (
            json!({ "ca_file": ours.ca }),
            "For a file, use the one that ends in _path",
        ),
        (
            json!({ "private_key_path": "QUJD".repeat(60) }),
            "private_key_path seems to hold the text itself",
        ),
        (
            json!({ "certificate_path": "absent.crt" }),
            "cannot read certificate_path (absent.crt)",
        ),
        (
            json!({ "authentication_method": "basic", "username": "a", "password": "b" }),
            "requires a client certificate",
        ),
        (
            json!({ "authentication_method": "basic" }),
            "needs a username and a password",
        ),
    ] {
        assert_fails(&bed, webdav, reason)?;
    }
    Ok(())
}

#[test]
fn an_expired_client_certificate_is_named() -> Result {
    let bed = bed("file")?;
    let settings = Server::builder().state(bed.path("state"));
    drop(
        settings
            .clone()
            .certificate_lifetime(Duration::from_secs(1))
            .start()?,
    );
    fs::copy(bed.path("state/admin.crt"), bed.path("old.crt"))?;
    let certificates = davkeep_certs::pem::read_certificates(&bed.path("old.crt")).unwrap();
    let not_after = davkeep::Summary::of(&certificates[0]).unwrap().not_after;
    // A certificate is still valid during the second that it names as its end.
    eventually("it has expired", || {
        SystemTime::now() > not_after + Duration::from_secs(1)
    });

    let server = settings.start()?;
    let webdav = json!({
        "base_url": server.url(),
        "ca_file_path": "state/ca.crt",
        "certificate_path": "old.crt",
        "private_key_path": "state/admin.key",
    });
    assert_fails(&bed, webdav, "it has expired Get a new one")
}

#[test]
fn an_expired_server_certificate_is_named() -> Result {
    let bed = bed("file")?;
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    bed.write(
        "expired.pem",
        params.self_signed(&key).unwrap().pem() + &key.serialize_pem(),
    )?;
    bed.write(
        "davkeep.toml",
        "[tls]\ncertificate = \"expired.pem\"\nkey = \"expired.pem\"",
    )?;
    let server = Server::builder().config(bed.path("davkeep.toml")).start()?;
    assert_fails(
        &bed,
        json!({ "base_url": server.url() }),
        "the server's certificate has expired Renew it",
    )
}

#[test]
fn pem_may_be_untidy_and_paths_may_start_at_home() -> Result {
    let bed = bed("file")?;
    let connection = bed.server().connection();
    let untidy = |path| {
        Ok::<_, io::Error>(
            format!(
                "\u{feff}Subject: é\n\n{}\nthe end",
                fs::read_to_string(path)?
            )
            .replace('\n', "\r\n"),
        )
    };
    bed.write("client.key", untidy(&connection.client_key)?)?;
    let webdav = json!({
        "ca_file": untidy(&connection.ca)?,
        "certificate": untidy(&connection.client_cert)?,
        "private_key_path": "~/client.key",
    });
    bed.step([("content", "x"), ("provider_webdav", &*webdav.to_string())])
        .env("HOME", bed.path(""))
        .apply()?;
    assert!(bed.server().exists("/file"));
    Ok(())
}

#[test]
fn the_systems_roots_are_used_unless_a_ca_is_given() -> Result {
    let bed = bed("file")?;
    let other = Server::builder().start()?;
    bed.set_env("REMOTEFS_CA_FILE_PATH", "");
    assert_fails(&bed, json!({}), "unknown CA")?;
    bed.set_env("SSL_CERT_FILE", &bed.server().connection().ca);
    assert_fails(
        &bed,
        json!({ "ca_file_path": other.connection().ca }),
        "unknown CA",
    )?;
    bed.apply([("content", "x")]).map(drop)
}

#[test]
fn credentials_do_not_travel_over_plain_http() -> Result {
    let bed = bed("file")?;
    let (proxy, requests) = proxy(None)?;
    bed.set_env("HTTP_PROXY", proxy);
    let mut webdav =
        json!({ "base_url": "http://files.example.test", "username": "a", "password": "b" });
    assert_fails(&bed, webdav.clone(), "refusing to send a password")?;
    assert_fails(
        &bed,
        json!({ "base_url": "http://files.example.test", "certificate_path": "a.crt" }),
        "Use an https:// base_url",
    )?;
    assert_eq!(requests.try_recv().ok(), None);

    webdav["allow_insecure_http"] = "true".into();
    assert_fails(&bed, webdav, "403 Forbidden")?;
    assert_eq!(
        requests.try_recv().unwrap(),
        "PUT http://files.example.test/file HTTP/1.1"
    );
    Ok(())
}

#[test]
fn the_proxy_variables_are_obeyed_and_the_host_name_is_checked() -> Result {
    let bed = builder("file")
        .server(|server| server.url("https://files.example.test"))
        .intercept()
        .start()?;
    let (proxy, requests) = proxy(Some(bed.server().url().replace("https://", "")))?;
    bed.set_env("HTTPS_PROXY", proxy)
        .set_env("NO_PROXY", "127.0.0.1")
        .apply([("content", "x")])?;
    assert_eq!(requests.try_recv().ok(), None);

    bed.step([("content", "y")])
        .env("REMOTEFS_BASE_URL", "https://files.example.test")
        .apply()?;
    assert_eq!(
        requests.try_recv().unwrap(),
        "CONNECT files.example.test:443 HTTP/1.1"
    );
    assert_fails(
        &bed,
        json!({ "base_url": "https://other.example.test" }),
        "is for another host name",
    )
}

#[test]
fn no_proxy_covers_addresses_and_run_exempts_its_own() -> Result {
    let bed = bed("file")?;
    let (proxy, requests) = proxy(None)?;
    bed.set_env("HTTPS_PROXY", &proxy)
        .set_env("NO_PROXY", "*")
        .apply([("content", "x")])?;

    let script = r#"echo "$NO_PROXY $no_proxy"; curl -fsS --cacert "$REMOTEFS_CA_FILE_PATH" \
        --cert "$REMOTEFS_CERTIFICATE_PATH" --key "$REMOTEFS_PRIVATE_KEY_PATH" \
        "$REMOTEFS_BASE_URL/.davkeep/health""#;
    let mut davkeep = Command::new(binary("davkeep"));
    davkeep
        .args(["run", "--", "sh", "-ec", script])
        .env_remove("no_proxy")
        .env_remove("https_proxy");
    let printed = run(davkeep
        .env("HTTPS_PROXY", &proxy)
        .env("NO_PROXY", "example.test"));
    assert_contains(printed, "example.test,127.0.0.1 example.test,127.0.0.1\n");
    assert_eq!(requests.try_recv().ok(), None);
    Ok(())
}

#[test]
fn a_socks_proxy_is_used() -> Result {
    let bed = bed("file")?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let target = bed.server().url().replace("https://", "");
    bed.set_env("ALL_PROXY", format!("socks5://{}", listener.local_addr()?));
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            // The greeting with one method, and then a request for an IPv4 address (RFC 1928).
            client.read_exact(&mut [0; 3])?;
            client.write_all(&[5, 0])?;
            let mut request = [0; 10];
            client.read_exact(&mut request)?;
            let _ = sender.send(request);
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
            tunnel(client, &target)?;
        }
        io::Result::Ok(())
    });
    bed.apply([("content", "x")])?;
    assert_eq!(
        requests.try_recv().unwrap()[..8],
        [5, 1, 0, 1, 127, 0, 0, 1]
    );
    Ok(())
}

#[test]
fn a_self_signed_certificate_is_its_own_ca_if_its_name_and_dates_fit() -> Result {
    let bed = bed("file")?;
    let serve = |name: &str, change: fn(&mut rcgen::CertificateParams)| -> Result<Server> {
        let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        change(&mut params);
        let key = rcgen::KeyPair::generate().unwrap();
        bed.write(
            format!("{name}.crt"),
            params.self_signed(&key).unwrap().pem(),
        )?;
        bed.write(format!("{name}.key"), key.serialize_pem())?;
        bed.write(
            "davkeep.toml",
            format!("[tls]\ncertificate = \"{name}.crt\"\nkey = \"{name}.key\""),
        )?;
        Ok(Server::builder().config(bed.path("davkeep.toml")).start()?)
    };
    let trusting = |name: &str, server: &Server| {
        let Connection {
            url,
            client_cert,
            client_key,
            ..
        } = server.connection();
        json!({
            "base_url": url,
            "ca_file_path": format!("{name}.crt"),
            "certificate_path": client_cert,
            "private_key_path": client_key,
        })
    };
    let expired = serve("expired", |params| {
        params.not_after = rcgen::date_time_ymd(2001, 1, 1)
    })?;
    assert_fails(&bed, trusting("expired", &expired), "has expired")?;
    let good = serve("good", |_| {})?;
    assert_fails(&bed, trusting("expired", &good), "unknown CA")?;
    bed.apply([
        ("content", "x"),
        ("provider_webdav", &*trusting("good", &good).to_string()),
    ])?;
    assert!(good.root().join("file").exists());

    let mut by_name = trusting("good", &good);
    let (proxy, _requests) = proxy(Some(good.url().replace("https://", "")))?;
    by_name["base_url"] = "https://127.0.0.2".into();
    bed.set_env("HTTPS_PROXY", proxy);
    assert_fails(&bed, by_name, "is for another host name")
}

#[test]
fn names_from_the_go_providers_examples_are_refused_with_the_right_one() -> Result {
    let bed = bed("file")?;
    for (wrong, right) in [
        ("ca_cert_file", "ca_file_path"),
        ("certificate_file", "certificate_path"),
        ("private_key_file", "private_key_path"),
    ] {
        assert_fails(
            &bed,
            json!({ wrong: "a.pem" }),
            &format!("is called {right}"),
        )?;
    }
    let sftp = json!({ "host": "127.0.0.1", "basepath": "/srv" }).to_string();
    bed.step([("sftp", &*sftp)])
        .plan_fails("is called base_path")?;
    Ok(())
}

#[test]
fn a_server_that_is_down_or_silent_is_named() -> Result {
    let bed = bed("file")?;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let webdav = json!({
        "base_url": format!("https://{}", silent.local_addr()?),
        "connect_timeout": "200ms",
    });
    assert_fails(&bed, webdav, "raise connect_timeout")?;
    bed.server().stop();
    assert_fails(&bed, json!({}), "Connection refused")?;
    bed.set_env("REMOTEFS_BASE_URL", "");
    assert_fails(&bed, json!({}), "no endpoint is configured")
}

const MINUTE: Duration = Duration::from_secs(60);

/// Writes `client.crt`, with a life of 100 minutes.
fn write_certificate(bed: &Bed, minutes_left: u32) -> Result {
    let end = SystemTime::now() + MINUTE * minutes_left;
    let mut params = rcgen::CertificateParams::default();
    params.not_before = (end - MINUTE * 100).into();
    params.not_after = end.into();
    let key = rcgen::KeyPair::generate().unwrap();
    bed.write("client.crt", params.self_signed(&key).unwrap().pem())
}

#[test]
fn the_providers_certificate_warns_in_the_last_tenth_of_its_life() -> Result {
    let bed = bed("directory")?;
    bed.set_env("REMOTEFS_CERTIFICATE_PATH", "client.crt");
    write_certificate(&bed, 15)?;
    bed.plan([])?.assert_no_warnings();
    write_certificate(&bed, 9)?;
    bed.plan([])?
        .assert_warning("the client certificate of the provider expires at")
        .assert_warning("client.crt");
    Ok(())
}

#[test]
fn a_certificate_in_credentials_warns_by_its_entry() -> Result {
    let bed = bed("file")?;
    write_certificate(&bed, 2)?;
    let credentials = json!({ "backup": { "certificate_path": "client.crt" } }).to_string();
    bed.plan([("content", "x"), ("credentials", &credentials)])?
        .assert_warning("the client certificate of the credentials \"backup\" expires at");
    Ok(())
}
