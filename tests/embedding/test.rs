use std::error::Error;
use std::fs;
use std::time::Duration;

use davkeep::{Certificates, Server};
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity};

const RULES: &str = r#"
[[allow]]
who = "cert:alice"
path = "/alice"
access = "write"
"#;

#[test]
fn alice_writes_only_in_her_own_folder() -> Result<(), Box<dyn Error>> {
    let config = tempfile::NamedTempFile::new()?;
    fs::write(&config, RULES)?;
    let server = Server::builder().config(config.path()).start()?;
    fs::create_dir(server.root().join("alice"))?;

    let hour = Duration::from_secs(3600);
    let alice = Certificates::open(server.state())?.issue("alice", hour, None)?;
    let pair = alice.certificate + &alice.key.ok_or("no key was made")?;
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let client = Client::builder()
        .tls_certs_only(Certificate::from_pem_bundle(alice.authorities.as_bytes())?)
        .identity(Identity::from_pem(pair.as_bytes())?)
        .no_proxy()
        .build()?;

    let put = |path| client.put(server.url().to_owned() + path).body("hi").send();
    assert_eq!(put("/alice/note")?.status(), 201);
    assert_eq!(put("/note")?.status(), 403);
    assert_eq!(fs::read_to_string(server.root().join("alice/note"))?, "hi");
    Ok(())
}
