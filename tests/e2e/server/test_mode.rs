//! `davkeep serve --test`.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;

use davkeep::Connection;
use davkeep_certs::{pem, tls};
use davkeep_tests::{
    Client, Davkeep, Reply, assert_contains, binary, eventually, read_until_closed,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::allow;

const LOCK: &str = "<lockinfo xmlns='DAV:'><lockscope><exclusive/></lockscope>\
    <locktype><write/></locktype></lockinfo>";
const PATCH: &str = "<propertyupdate xmlns='DAV:'><set><prop><colour xmlns='x'>red</colour>\
    </prop></set></propertyupdate>";

/// Dropping it closes the server's standard input, which stops the server.
struct Fixture {
    process: Child,
    connection: Connection,
    admin: Client,
}

impl Fixture {
    fn start(flags: &[&str]) -> Self {
        let mut command = Command::new(binary("davkeep"));
        command.args(["serve", "--test", "--exit-with-stdin", "--no-access-log"]);
        command.args(flags).env("DAVKEEP_STATE", "/nowhere");
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        let connection = serde_json::from_str(&line).unwrap();
        Self {
            process,
            admin: Client::admin(&connection),
            connection,
        }
    }

    fn post(&self, route: &str, body: Value) -> Reply {
        self.admin.send(
            "POST",
            &format!("/.davkeep/test/{route}"),
            &[],
            body.to_string(),
        )
    }

    fn fault(&self, fault: Value) {
        self.post("faults", fault).is(204);
    }

    fn requests(&self) -> Vec<Value> {
        serde_json::from_slice(&self.admin.get("/.davkeep/test/requests").is(200).body).unwrap()
    }

    fn client(&self, name: &str, flaw: Option<&str>) -> Client {
        let reply = self
            .post("certificates", json!({ "name": name, "flaw": flaw }))
            .is(200);
        let pair = reply.json();
        let text = |key: &str| pair[key].as_str().unwrap().as_bytes();
        let chain = pem::certificates(text("certificate")).unwrap();
        let pair = pem::certified_key(chain, pem::private_key(text("key"), None).unwrap());
        let authorities = pem::read_certificates(&self.connection.ca).ok();
        Client::with_tls(&self.connection.url, tls::client(authorities, pair.ok()))
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

/// Asserts that the server took the request, and then broke the connection or the stream.
#[track_caller]
fn assert_cut_off(error: &reqwest::Error) {
    assert!(
        !error.is_connect() && !error.is_timeout() && !error.is_builder(),
        "{error:?}"
    );
}

#[test]
fn each_fault_works_over_both_protocols() {
    let fixture = Fixture::start(&[]);
    let alice = fixture.client("alice", None);
    for client in [alice.clone(), alice.http2()] {
        fixture.post("reset", json!({})).is(204);
        let large = vec![7; 3 << 20];
        fixture.fault(
            json!({ "method": "put", "path": "/a b", "status": 503, "retry_after": 2, "times": 1 }),
        );
        client.put("/other", "x").is(201);
        assert_eq!(
            client
                .put("/a%20b", large.clone())
                .is(503)
                .header("retry-after"),
            "2"
        );
        client.put("/a%20b", large.clone()).is(201);

        fixture.fault(json!({ "cut_after": 1000, "times": 2 }));
        assert_cut_off(
            &client
                .try_send("PUT", "/cut", &[], large.clone())
                .unwrap_err(),
        );
        let mut received = Vec::new();
        let mut download = client.request("GET", "/a%20b", &[]).send().unwrap();
        let cut = download.read_to_end(&mut received).unwrap_err();
        assert_cut_off(&cut.downcast().unwrap());
        assert_eq!(received.len(), 1000);
        client.get("/cut").is(404);

        fixture.fault(json!({ "lose_reply": true, "times": 1 }));
        assert_cut_off(&client.try_send("PUT", "/lost", &[], "x").unwrap_err());
        fixture.fault(json!({ "delay": "10ms" }));
        assert_eq!(client.get("/lost").text(), "x");

        let requests = fixture.requests();
        let column = |key: &str| Value::from_iter(requests.iter().map(|entry| entry[key].clone()));
        assert_eq!(
            column("status"),
            json!([201, 503, 201, null, 200, 404, 201, 200])
        );
        let faults = json!([
            null,
            "status",
            null,
            "cut_after",
            "cut_after",
            null,
            "lose_reply",
            "delay"
        ]);
        assert_eq!(column("fault"), faults);
        assert!(requests.iter().all(|entry| entry["caller"] == "cert:alice"));
        assert_eq!(
            requests[1]["body_sha256"],
            hex::encode(Sha256::digest(&large))
        );
        assert_eq!(requests[3]["body_size"], 1000);
    }
}

#[test]
fn rules_still_hold_under_a_fault_and_credentials_are_not_recorded() {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, allow("cert:alice", "/", "read")).unwrap();
    let fixture = Fixture::start(&["--config", config.path().to_str().unwrap()]);
    let alice = fixture.client("alice", None);
    fixture.fault(json!({ "delay": "1ms" }));
    let headers = [
        ("authorization", "Bearer hunter2"),
        ("x-a", "1"),
        ("x-a", "2"),
    ];
    alice
        .send("PUT", "/a?token=hunter2&b=1", &headers, "body")
        .is(403);
    alice.send("POST", "/.davkeep/test/reset", &[], "").is(403);
    let [entry] = &fixture.requests()[..] else {
        panic!("one request is recorded")
    };
    assert!(!entry.to_string().contains("hunter2"));
    assert_eq!(entry["query"], "token=redacted&b=1");
    assert_eq!(
        (&entry["headers"]["x-a"], &entry["body_size"]),
        (&json!("1, 2"), &json!(4))
    );
}

#[test]
fn a_fault_with_an_unknown_key_or_no_effect_is_refused_by_name() {
    let fixture = Fixture::start(&[]);
    for (fault, reason) in [
        (json!({ "staus": 503 }), "`staus`"),
        (json!({ "method": "PUT" }), "no effect"),
        (json!({ "lose_reply": false }), "no effect"),
        (json!({ "status": 503, "times": 0 }), "times"),
        (json!({ "status": 99 }), "status"),
        (
            json!({ "delay": "2s", "retry_after": 1 }),
            "retry_after needs status",
        ),
        (json!({ "delay": "soon" }), "delay"),
        (json!({ "status": 503, "delay": "2s" }), "[status, delay]"),
        (json!({ "status": 503, "path": "/a*" }), "path"),
        (
            json!({ "status": 503, "path": "/.davkeep/test/reset" }),
            "no effect",
        ),
    ] {
        assert_contains(fixture.post("faults", fault).is(400).body, reason);
    }
    assert_contains(
        fixture
            .post("certificates", json!({ "name": "a", "flaw": "old" }))
            .is(400)
            .body,
        "not_yet_valid",
    );
    fixture.admin.get("/").is(200);
}

#[test]
fn each_flaw_is_refused_and_recorded_and_harms_no_other_certificate() {
    let fixture = Fixture::start(&[]);
    let good = fixture.client("alice", None);
    for (index, (flaw, reason)) in [
        ("expired", "expired"),
        ("not_yet_valid", "not valid yet"),
        ("revoked", "revoked"),
        ("untrusted", "CA"),
    ]
    .into_iter()
    .enumerate()
    {
        assert!(!fixture.client("alice", Some(flaw)).is_admitted());
        let entry = &fixture.requests()[index];
        assert_contains(entry["refused"].as_str().unwrap(), reason);
        assert_eq!(entry["caller"], "cert:alice");
    }
    good.put("/a", "x").is(201);
}

#[test]
fn a_reset_leaves_nothing_but_the_ca_and_ends_delayed_requests() {
    let fixture = Fixture::start(&["--boot-listen", "127.0.0.1:0"]);
    let alice = fixture.client("alice", None);
    alice.send("MKCOL", "/d", &[], "").is(201);
    alice.put("/d/a", "x").is(201);
    for path in ["/", "/d/a"] {
        alice.send("PROPPATCH", path, &[], PATCH).is(207);
    }
    alice.send("LOCK", "/", &[], LOCK).is(200);
    alice
        .send("POST", "/.davkeep/links", &[], r#"{"path": "/d/a"}"#)
        .is(201);
    let everything = || alice.send("PROPFIND", "/", &[], "").is(207).text();
    assert_eq!(everything().matches(">red<").count(), 2);

    fixture.post("faults", json!({ "method": "PUT", "delay": "1h" }));
    thread::scope(|scope| {
        let late = scope.spawn(|| alice.try_send("PUT", "/late", &[], "x"));
        eventually("it is held", || {
            fixture
                .requests()
                .iter()
                .any(|entry| entry["path"] == "/late")
        });
        fixture.post("reset", json!({})).is(204);
        assert_cut_off(&late.join().unwrap().unwrap_err());
    });
    assert!(fixture.requests().is_empty());
    assert_eq!(everything().matches("<D:response>").count(), 1);
    assert!(!everything().contains(">red<"));
    assert_eq!(alice.get("/.davkeep/links").text().trim(), "[]");
    fixture.admin.put("/a", "x").is(201);
}

#[test]
fn a_reset_forgets_wrong_passwords() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("davkeep.toml");
    std::fs::write(&config, "passwords.htpasswd = 'users'").unwrap();
    let hash = bcrypt::hash("right", 4).unwrap();
    std::fs::write(folder.path().join("users"), format!("ann:{hash}")).unwrap();
    let fixture = Fixture::start(&["--config", config.to_str().unwrap()]);
    let client = Client::new(&fixture.connection.url, &fixture.connection.ca, None);
    let status = |password| {
        let request = client.request("GET", "/.davkeep/health", &[]);
        request
            .basic_auth("ann", Some(password))
            .send()
            .unwrap()
            .status()
    };
    eventually("guessing is slowed down", || status("wrong") == 429);
    fixture.post("reset", json!({})).is(204);
    assert_eq!(status("right"), 200);
}

#[test]
fn an_upload_that_began_before_a_reset_does_not_land() {
    let fixture = Fixture::start(&[]);
    let mut upload = fixture
        .admin
        .begin("PUT /late HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 2\r\n\r\nx");
    eventually("it has begun", || fixture.requests().len() == 1);
    fixture.post("reset", json!({})).is(204);
    // The server may have hung up already.
    let _ = upload.write_all(b"x");
    assert_eq!(read_until_closed(upload), "");
    fixture.admin.get("/late").is(404);
}

#[test]
fn a_fault_can_name_a_method_with_a_hyphen() {
    let fixture = Fixture::start(&[]);
    fixture.fault(json!({ "method": "VERSION-CONTROL", "status": 503 }));
    fixture.admin.send("VERSION-CONTROL", "/", &[], "").is(503);
}

#[test]
fn an_injected_401_has_a_challenge() {
    let fixture = Fixture::start(&[]);
    fixture.fault(json!({ "status": 401 }));
    assert_contains(
        fixture.admin.get("/").is(401).header("www-authenticate"),
        "Basic",
    );
}

#[test]
fn a_fault_matches_the_path_that_the_record_shows() {
    let fixture = Fixture::start(&[]);
    fixture.admin.get("/a%2520b").is(404);
    fixture.fault(json!({ "path": fixture.requests()[0]["path"], "status": 503 }));
    fixture.admin.get("/a%2520b").is(503);
}

#[test]
fn the_record_says_how_much_it_has_dropped() {
    let fixture = Fixture::start(&[]);
    let request = "OPTIONS / HTTP/1.1\r\nHost: a\r\n\r\n";
    for _ in 0..20 {
        fixture
            .admin
            .raw(request.repeat(500) + "OPTIONS / HTTP/1.0\r\n\r\n");
    }
    let reply = fixture.admin.get("/.davkeep/test/requests");
    assert_eq!(reply.header("davkeep-dropped"), "20");
    assert_eq!(reply.text().matches("OPTIONS").count(), 10_000);
}

#[test]
fn test_mode_never_meets_real_files_or_other_machines() {
    let folder = tempfile::tempdir().unwrap();
    for command in [&["serve"][..], &["run", "true"]] {
        for (flag, value) in [
            ("--root", "a"),
            ("--state", "a"),
            ("--listen", "192.0.2.1:0"),
            ("--boot-listen", "192.0.2.1:0"),
        ] {
            let mut davkeep = Command::new(binary("davkeep"));
            davkeep
                .args([command[0], "--test", flag, value])
                .args(&command[1..]);
            let output = davkeep.current_dir(&folder).output().unwrap();
            assert_eq!(output.status.code(), Some(1));
            assert_contains(&output.stderr, "--test");
            assert_contains(&output.stderr, flag);
        }
    }
    assert!(davkeep_tests::names(&folder).is_empty());

    let ordinary = Davkeep::start(&[]);
    for route in ["faults", "requests", "certificates", "reset"] {
        for method in ["GET", "POST"] {
            ordinary
                .admin()
                .send(method, &format!("/.davkeep/test/{route}"), &[], "{}")
                .is(404);
        }
    }
}

#[test]
fn the_server_ends_with_its_standard_input_and_takes_its_keys_along() {
    let fixture = Fixture::start(&[]);
    let key: PathBuf = fixture.connection.client_key.clone();
    assert!(key.exists());
    drop(fixture);
    assert!(!key.exists());
}

#[test]
fn a_reset_makes_a_root_that_a_test_has_removed() {
    let script = r#"rm -r "$DAVKEEP_ROOT"
        curl -fsS -u a:b -X POST "$DAVKEEP_LOCAL_URL/.davkeep/test/reset"; test -d "$DAVKEEP_ROOT""#;
    let mut command = std::process::Command::new(davkeep_tests::binary("davkeep"));
    command.args([
        "run",
        "--test",
        "--local-listen",
        "127.0.0.1:0",
        "--login",
        "a:b",
    ]);
    davkeep_tests::run(
        command
            .args(["--", "sh", "-ec", script])
            .env("NO_PROXY", "*"),
    );
}
