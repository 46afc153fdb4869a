//! The server's side of enrolment. These tests speak EST themselves, without the agent.

mod invitations;
mod renewal;
mod rights;
mod waiting;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davkeep_certs::{Summary, est, new_key, pem, tls};
use davkeep_tests::{Client, Davkeep, Reply};
use rcgen::KeyPair;
use serde_json::{Value, json};

pub(crate) const RULES: &str = r#"
[[allow]]
who = "cert:*"
path = "/hosts/{name}"
access = "read"

[[allow]]
who = "group:db"
path = "/shared/db"
access = "read"
"#;

/// One certificate that no agent manages, and a client that has it. A test can keep an old one.
pub(crate) struct Credential {
    pub(crate) client: Client,
    pub(crate) certificate: Summary,
}

pub(crate) fn key() -> KeyPair {
    new_key().unwrap()
}

/// An invitation from `davkeep cert invite`.
pub(crate) fn invite(server: &Davkeep, name: &str, flags: &[&str]) -> Value {
    serde_json::from_str(&server.run(&[&["cert", "invite", name], flags].concat())).unwrap()
}

/// Asks the API for an invitation.
pub(crate) fn ask_to_invite(issuer: &Client, name: &str, groups: &[&str]) -> Reply {
    let body = json!({ "name": name, "groups": groups }).to_string();
    issuer.send("POST", "/.davkeep/identities", &[], body)
}

pub(crate) fn invited_by(issuer: &Client, name: &str) -> Value {
    ask_to_invite(issuer, name, &[]).is(201).json()["invitation"].take()
}

/// Changes a host's groups through the API.
pub(crate) fn ask_to_regroup(issuer: &Client, invitation: &Value, groups: &[&str]) -> Reply {
    let body = json!({ "groups": groups }).to_string();
    issuer.send("PATCH", &identity_path(invitation), &[], body)
}

pub(crate) fn identity_path(invitation: &Value) -> String {
    format!("/.davkeep/identities/{}", text(invitation, "id"))
}

/// Sends `body` to `simpleenroll`, with nothing but what the invitation holds.
pub(crate) fn post_to_enroll(invitation: &Value, body: String) -> Reply {
    let authorities = pem::certificates(text(invitation, "ca").as_bytes()).unwrap();
    let client = Client::with_tls(
        text(invitation, "enroll_url"),
        tls::client(Some(authorities), None),
    );
    let credentials = format!("{}:{}", text(invitation, "name"), text(invitation, "token"));
    let basic = format!("Basic {}", STANDARD.encode(credentials));
    client.send("POST", "/simpleenroll", &[("authorization", &basic)], body)
}

/// The request claims to be from `admin`, which must count for nothing.
pub(crate) fn ask_to_enroll(invitation: &Value, key: &KeyPair) -> Reply {
    post_to_enroll(invitation, est::encode_request("admin", key).unwrap())
}

pub(crate) fn ask_to_renew(client: &Client, key: &KeyPair) -> Reply {
    let request = est::encode_request("admin", key).unwrap();
    client.send("POST", "/.well-known/est/simplereenroll", &[], request)
}

pub(crate) fn list(server: &Davkeep, name: &str) -> Vec<Value> {
    let rows: Vec<Value> = serde_json::from_str(&server.run(&["cert", "list", "--json"])).unwrap();
    rows.into_iter().filter(|row| row["name"] == name).collect()
}

pub(crate) fn text<'a>(json: &'a Value, key: &str) -> &'a str {
    json[key].as_str().unwrap()
}

impl Credential {
    pub(crate) fn invited(server: &Davkeep, name: &str, flags: &[&str]) -> Self {
        Self::enroll(server, &invite(server, name, flags))
    }

    pub(crate) fn enroll(server: &Davkeep, invitation: &Value) -> Self {
        let key = key();
        Self::from_reply(server, ask_to_enroll(invitation, &key), key)
    }

    /// The successor. It has not been used yet.
    pub(crate) fn renew(&self, server: &Davkeep) -> Self {
        let key = key();
        Self::from_reply(server, ask_to_renew(&self.client, &key), key)
    }

    /// The status of the simplest request.
    pub(crate) fn status(&self) -> u16 {
        self.client.status("OPTIONS", "/", &[])
    }

    #[track_caller]
    pub(crate) fn from_reply(server: &Davkeep, reply: Reply, key: KeyPair) -> Self {
        let chain = est::decode_certificates(&reply.is(200).body).unwrap();
        let certificate = Summary::of(&chain[0]).unwrap();
        let identity = pem::certified_key(chain, key.into()).unwrap();
        let authorities = pem::read_certificates(&server.connection.ca).unwrap();
        let tls = tls::client(Some(authorities), Some(identity));
        Self {
            client: Client::with_tls(&server.connection.url, tls),
            certificate,
        }
    }
}
