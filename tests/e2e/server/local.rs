//! The local listener, and the faults that other people's suites give through it.

use std::fs;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use davkeep::{Connection, Server};
use davkeep_tests::{
    Client, Davkeep, Reply, assert_contains, davkeep_in, error_of, eventually, mode, names,
    read_json, run,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::allow;

pub(crate) const LOCAL_LISTEN: [&str; 2] = ["--local-listen", "127.0.0.1:0"];

const LOCK: &str = "<lockinfo xmlns='DAV:'><lockscope><exclusive/></lockscope>\
    <locktype><write/></locktype></lockinfo>";
const PATCH: &str = "<propertyupdate xmlns='DAV:'><set><prop><colour xmlns='x'>red</colour>\
    </prop></set></propertyupdate>";
const FIND: &str = "<propfind xmlns='DAV:'><prop><getcontentlength/><resourcetype/>\
    <colour xmlns='x'/></prop></propfind>";

type Headers<'a> = &'a [(&'a str, &'a str)];

/// A client of the local listener.
#[derive(Clone)]
pub(crate) struct Local {
    pub(crate) url: String,
    pub(crate) user: String,
    pub(crate) password: String,
    /// It sends no login.
    stranger: Client,
}

impl Local {
    pub(crate) fn of(connection: &Connection) -> Self {
        let url = connection.local_url.clone().unwrap();
        Self {
            stranger: Client::new(&url, &connection.ca, None),
            url,
            user: connection.local_user.clone().unwrap(),
            password: connection.local_password.clone().unwrap(),
        }
    }

    pub(crate) fn url_with_login(&self) -> String {
        let login = format!("//{}:{}@", self.user, self.password);
        self.url.replace("//", &login)
    }

    #[track_caller]
    pub(crate) fn send(&self, method: &str, path: &str, headers: Headers, body: &str) -> Reply {
        let login = format!("Basic {}", self.encoded_login());
        let headers = [headers, &[("authorization", &login)]].concat();
        self.stranger.send(method, path, &headers, body.to_owned())
    }

    #[track_caller]
    pub(crate) fn fault(&self, fault: Value) {
        self.try_fault(fault).is(204);
    }

    pub(crate) fn requests(&self) -> Vec<Value> {
        let reply = self.send("GET", "/.davkeep/test/requests", &[], "").is(200);
        serde_json::from_slice(&reply.body).unwrap()
    }

    fn try_fault(&self, fault: Value) -> Reply {
        self.send("POST", "/.davkeep/test/faults", &[], &fault.to_string())
    }

    fn put(&self, path: &str) -> Reply {
        self.send("PUT", path, &[], "x")
    }

    fn encoded_login(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password))
    }
}

pub(crate) fn test_server() -> (Server, Local) {
    start(Server::builder().test_mode())
}

fn real_server() -> (Server, Local) {
    start(Server::builder())
}

fn start(builder: davkeep::Builder) -> (Server, Local) {
    let server = builder.local_listen("127.0.0.1:0").start().unwrap();
    let local = Local::of(server.connection());
    (server, local)
}

#[test]
fn the_listener_is_off_unless_asked_for() {
    let server = Davkeep::start(&[]);
    let ready = read_json(&server.path("ready.json"));
    for key in ["local_url", "local_user", "local_password"] {
        assert_eq!(ready[key], Value::Null);
    }
    assert!(!server.run(&["env"]).contains("DAVKEEP_LOCAL"));
    assert!(!server.path("state/local").exists());
}

#[test]
fn an_address_that_is_not_loopback_is_refused() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        let error = Server::builder().local_listen(address).start().unwrap_err();
        assert_contains(error.to_string(), "must be on loopback");
    }
}

#[test]
fn only_a_host_on_loopback_is_answered() {
    let (_server, local) = real_server();
    for host in ["localhost", "localhost:1", "127.0.0.1:1", "[::1]:1"] {
        local.send("GET", "/", &[("host", host)], "").is(200);
    }
    for host in [
        "example.test",
        "localhost.example.test",
        "127.0.0.1.example.test:1",
    ] {
        let reply = local.send("GET", "/", &[("host", host)], "").is(403);
        assert_contains(reply.body, "answers only to localhost");
    }
}

#[test]
fn a_request_of_another_origin_is_refused_in_spite_of_the_login() {
    let (server, local) = test_server();
    local.put("/file").is(201);
    for header in [
        ("origin", "http://example.test"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        for (method, path) in [
            ("GET", "/file"),
            ("OPTIONS", "/"),
            ("PUT", "/new"),
            ("DELETE", "/file"),
            ("POST", "/.davkeep/test/reset"),
        ] {
            let reply = local.send(method, path, &[header], "").is(403);
            assert_contains(reply.body, "other origins");
        }
    }
    assert_eq!(names(server.root()), ["file"]);
}

#[test]
fn a_link_may_lead_to_a_file_but_a_frame_may_not() {
    let (_server, local) = real_server();
    local.put("/file").is(201);
    let navigate = |method, destination| {
        let headers = [
            ("sec-fetch-site", "cross-site"),
            ("sec-fetch-mode", "navigate"),
            ("sec-fetch-dest", destination),
        ];
        local.send(method, "/file", &headers, "")
    };
    let page = navigate("GET", "document").is(200);
    assert_eq!(page.header("x-frame-options"), "DENY");
    assert_eq!(page.header("cross-origin-resource-policy"), "same-origin");
    navigate("GET", "iframe").is(403);
    navigate("POST", "document").is(403);
}

#[test]
fn nothing_is_served_without_the_right_login() {
    let (_server, local) = test_server();
    let mut wrong_password = local.clone();
    wrong_password.password.pop();
    let mut wrong_user = local.clone();
    wrong_user.user = "admin".to_owned();
    for (method, path) in [
        ("GET", "/"),
        ("OPTIONS", "/"),
        ("PUT", "/new"),
        ("GET", "/.davkeep/health"),
        ("POST", "/.davkeep/test/reset"),
    ] {
        let reply = local.stranger.send(method, path, &[], "").is(401);
        assert_contains(reply.header("www-authenticate"), "Basic ");
        assert_contains(reply.body, "`davkeep env` prints");
        wrong_password.send(method, path, &[], "").is(401);
        wrong_user.send(method, path, &[], "").is(401);
    }
}

#[test]
fn the_password_stays_over_a_restart() {
    let server = Davkeep::start(&LOCAL_LISTEN);
    let password = Local::of(&server.connection).password;
    assert_ne!(password, real_server().1.password);

    let server = server.restart(Signal::KILL, &LOCAL_LISTEN);
    let local = Local::of(&server.connection);
    assert_eq!(local.password, password);
    local.put("/file").is(201);
}

#[test]
fn deleting_the_stored_login_draws_a_new_password() {
    let mut server = Davkeep::start(&LOCAL_LISTEN);
    let password = Local::of(&server.connection).password;
    server.daemon.stop(Signal::TERM);
    fs::remove_dir_all(server.path("state/local")).unwrap();
    let server = Davkeep::start_in(server.folder, &LOCAL_LISTEN);
    assert_ne!(Local::of(&server.connection).password, password);
}

#[test]
fn the_password_is_only_in_private_files() {
    let mut server = Davkeep::configured("[audit]\npaths = ['/']", &LOCAL_LISTEN);
    let local = Local::of(&server.connection);
    local.put("/file").is(201);
    let holders = server.shell(&format!("grep -rlF {} . | sort", local.password));
    assert_eq!(
        holders,
        "./ready.json\n./state/local/login.json\n./state/running.json\n"
    );
    for file in holders.lines() {
        assert_eq!(mode(server.path(file)), "0600", "{file}");
    }

    server.daemon.stop(Signal::TERM);
    let printed = server.daemon.log() + &format!("{:?}", server.connection);
    assert_contains(&printed, "local:davkeep");
    assert!(!printed.contains(&local.password) && !printed.contains(&local.encoded_login()));
}

#[test]
fn env_prints_what_the_ready_file_has() {
    let server = Davkeep::start(&LOCAL_LISTEN);
    let ready = read_json(&server.path("ready.json"));
    let variables = server.run(&["env"]);
    for key in ["root", "local_url", "local_user", "local_password"] {
        let name = key.to_uppercase();
        let value = server.shell(&format!("{variables}\nprintf %s \"$DAVKEEP_{name}\""));
        assert_eq!(ready[key], value);
    }
    let root = server.path("files").canonicalize().unwrap();
    assert_eq!(server.connection.root, root);
}

#[test]
fn run_exports_the_login_that_was_set() {
    let folder = Davkeep::folder();
    let script = r#"curl -fsS -u "$DAVKEEP_LOCAL_USER:$DAVKEEP_LOCAL_PASSWORD" -X PUT -d hello \
        "$DAVKEEP_LOCAL_URL/file"; cat "$DAVKEEP_ROOT/file"; echo " $DAVKEEP_LOCAL_PASSWORD""#;
    let mut command = davkeep_in(folder.path(), &["run", "--test", "--login", "me:a:b"]);
    command.args(LOCAL_LISTEN).args(["--", "sh", "-ec", script]);
    assert_eq!(run(&mut command), "hello a:b\n");
}

#[test]
fn a_login_is_taken_only_whole_and_in_test_mode() {
    let folder = Davkeep::folder();
    for (flags, reason) in [
        (
            "--login me:hunter2 --local-listen 127.0.0.1:0",
            "needs --test",
        ),
        ("--login me:hunter2 --test", "--local-listen"),
        (
            "--login hunter2 --test --local-listen 127.0.0.1:0",
            "NAME:PASSWORD",
        ),
        (
            "--login me: --test --local-listen 127.0.0.1:0",
            "NAME:PASSWORD",
        ),
    ] {
        let mut command = davkeep_in(folder.path(), &["run"]);
        command.args(flags.split(' ')).args(["--", "true"]);
        let error = error_of(command);
        assert_contains(&error, reason);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn the_login_has_every_file_whatever_the_rules_say() {
    let server = Davkeep::configured(&allow("cert:alice", "/alice", "read"), &LOCAL_LISTEN);
    let local = Local::of(&server.connection);
    local.put("/file").is(201);
    assert_eq!(local.send("GET", "/file", &[], "").text(), "x");
}

#[test]
fn the_login_manages_neither_links_nor_identities() {
    for (_server, local) in [real_server(), test_server()] {
        for (method, path) in [
            ("GET", "/.davkeep/links"),
            ("POST", "/.davkeep/links"),
            ("GET", "/.davkeep/identities"),
            ("POST", "/.davkeep/identities"),
        ] {
            let reply = local.send(method, path, &[], "{}").is(403);
            assert_contains(reply.body, "needs a certificate");
        }
    }
}

#[test]
fn the_login_reaches_the_test_routes_only_in_test_mode() {
    for ((server, local), status, left) in [(test_server(), 204, 0), (real_server(), 404, 1)] {
        local.put("/file").is(201);
        local
            .send("POST", "/.davkeep/test/reset", &[], "")
            .is(status);
        assert_eq!(names(server.root()).len(), left);
    }
}

#[test]
fn test_mode_and_a_real_server_answer_alike() {
    let table: &[(&str, &str, Headers, &str, u16)] = &[
        ("OPTIONS", "/", &[], "", 200),
        ("MKCOL", "/d", &[], "", 201),
        ("MKCOL", "/d", &[], "", 405),
        ("MKCOL", "/no/parent", &[], "", 409),
        ("PUT", "/d/a", &[], "hello", 201),
        ("PUT", "/d/a", &[("if-none-match", "*")], "other", 412),
        ("GET", "/d/a", &[("range", "bytes=1-2")], "", 206),
        ("HEAD", "/d/a", &[], "", 200),
        ("GET", "/d", &[], "", 301),
        ("GET", "/missing", &[], "", 404),
        ("PROPPATCH", "/d/a", &[], PATCH, 207),
        ("PROPFIND", "/", &[], FIND, 207),
        ("PROPFIND", "/", &[("depth", "infinity")], FIND, 207),
        ("PROPFIND", "/", &[("depth", "1")], FIND, 207),
        ("PROPFIND", "/", &[("depth", "2")], FIND, 400),
        ("COPY", "/d", &[("destination", "/e")], "", 201),
        (
            "MOVE",
            "/e",
            &[("destination", "/d"), ("overwrite", "F")],
            "",
            412,
        ),
        ("DELETE", "/e", &[], "", 204),
        ("POST", "/d/a", &[], "", 405),
        ("LOCK", "/d/a", &[], LOCK, 200),
        ("PUT", "/d/a", &[], "other", 423),
    ];
    let answers = |send: &dyn Fn(&str, &str, Headers, &str) -> Reply| -> Vec<String> {
        let answer = |&(method, path, headers, body, status)| {
            let mut reply = send(method, path, headers, body);
            assert_eq!(reply.status, status, "{method} {path}: {}", reply.text());
            if method == "LOCK" {
                // Its token is drawn anew each time.
                reply.body.clear();
            }
            let mut names: Vec<&str> = reply.headers.keys().map(|name| name.as_str()).collect();
            // Only a real server hangs up on a body that it has not read.
            names.retain(|name| *name != "connection");
            names.sort_unstable();
            format!("{method} {path} {names:?} {}", reply.text())
        };
        table.iter().map(answer).collect()
    };
    let [real, test] = [real_server(), test_server()].map(|(_server, local)| {
        answers(&|method, path, headers, body| local.send(method, path, headers, body))
    });
    assert_eq!(real, test);
    let [real, test] = [real_server(), test_server()].map(|(server, _)| {
        let admin = Client::admin(server.connection());
        answers(&|method, path, headers, body| admin.send(method, path, headers, body.to_owned()))
    });
    assert_eq!(real, test);
}

#[test]
fn a_fault_lets_some_requests_pass_first() {
    let (_server, local) = test_server();
    local.fault(json!({ "method": "PUT", "after": 2, "times": 1, "status": 507 }));
    local.send("GET", "/", &[], "").is(200);
    let statuses = ["/a", "/b", "/c", "/d"].map(|path| local.put(path).status);
    assert_eq!(statuses, [201, 201, 507, 201]);
}

#[test]
fn a_refused_request_uses_up_no_fault() {
    let (_server, local) = test_server();
    local.fault(json!({ "times": 1, "status": 503 }));
    local.stranger.get("/").is(401);
    local.send("GET", "/", &[("origin", "null")], "").is(403);
    local.send("GET", "/", &[], "").is(503);
}

#[test]
fn a_path_with_a_star_covers_all_below_its_folder() {
    let (_server, local) = test_server();
    local.fault(json!({ "path": "/a b/*", "status": 503 }));
    local.send("MKCOL", "/a%20b/", &[], "").is(201);
    local.put("/a%20bc").is(201);
    local.put("/a%20b/file").is(503);
    local.put("/a%20b/deep/file").is(503);
}

#[test]
fn a_status_comes_with_its_headers_and_body() {
    let (_server, local) = test_server();
    let headers = json!({ "Content-Type": "text/xml", "Server": "other" });
    local.fault(json!({ "status": 207, "headers": headers, "body": "<broken" }));
    let reply = local.send("PROPFIND", "/", &[], "").is(207);
    assert_eq!(reply.header("content-type"), "text/xml");
    assert_eq!(reply.header("server"), "other");
    assert_eq!(reply.text(), "<broken");
}

#[test]
fn a_reply_that_cannot_be_sent_is_refused_as_a_fault() {
    let (_server, local) = test_server();
    for (fault, reason) in [
        (json!({ "delay": "1s", "body": "x" }), "body needs status"),
        (json!({ "status": 204, "body": "x" }), "cannot have a body"),
        (
            json!({ "status": 200, "headers": { "Content-Length": "1" } }),
            "Content-Length",
        ),
        (
            json!({ "status": 200, "headers": { "a": "\n" } }),
            "cannot be sent",
        ),
        (json!({ "status": 200, "path": "/*/a" }), "final /*"),
        (json!({ "delay_reply": "soon" }), "delay_reply: "),
    ] {
        assert_contains(local.try_fault(fault).is(400).body, reason);
    }
}

#[test]
fn a_write_takes_effect_while_its_reply_is_delayed() {
    let (server, local) = test_server();
    local.fault(json!({ "method": "PUT", "delay_reply": "1h" }));
    let request = local.stranger.request("PUT", "/file", &[]).body("x");
    let request = request.basic_auth(&local.user, Some(&local.password));
    let waiting = std::thread::spawn(|| request.timeout(Duration::from_secs(60)).send());
    eventually("the record has the status", || {
        local.requests().iter().any(|entry| entry["status"] == 201)
    });
    assert_eq!(names(server.root()), ["file"]);
    assert_eq!(local.requests()[0]["fault"], "delay_reply");
    assert!(!waiting.is_finished());
    local.send("POST", "/.davkeep/test/reset", &[], "").is(204);
    assert!(!waiting.join().unwrap().unwrap_err().is_timeout());
}

#[test]
fn a_delayed_reply_arrives_in_the_end() {
    let (_server, local) = test_server();
    local.fault(json!({ "delay_reply": "10ms" }));
    local.put("/file").is(201);
}

#[test]
fn deleting_the_faults_leaves_the_files_and_the_record() {
    let (_server, local) = test_server();
    local.put("/file").is(201);
    local.fault(json!({ "status": 503 }));
    local
        .send("DELETE", "/.davkeep/test/faults", &[], "")
        .is(204);
    local.send("GET", "/file", &[], "").is(200);
    assert_eq!(local.requests().len(), 2);
}

#[test]
fn deleting_the_record_leaves_the_files_and_the_faults() {
    let (server, local) = test_server();
    local.put("/file").is(201);
    local.fault(json!({ "status": 503 }));
    local
        .send("DELETE", "/.davkeep/test/requests", &[], "")
        .is(204);
    local.send("GET", "/file", &[], "").is(503);
    let [entry] = &local.requests()[..] else {
        panic!("one request is recorded")
    };
    assert_eq!(entry["caller"], "local:davkeep");
    assert_eq!(names(server.root()), ["file"]);
}
