//! Other people's clients against our server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::thread;

use davkeep_testkit::Result;
use davkeep_tests::{
    Daemon, Davkeep, Fails, assert_contains, bed, free_port, repository, run, system,
};
use serde_json::json;

use super::manual::{code_blocks, run_script};
use crate::server::allow;
use crate::server::local::{LOCAL_LISTEN, Local, test_server};

/// Tries to read and to change the files at `TARGET`, in each way that a page has.
const FOREIGN_PAGE: &str = r#"<!doctype html><p id=result></p><iframe name=sink></iframe>
<form method=post action="TARGET/.davkeep/test/reset" target=sink></form>
<script src="TARGET/secret.js"></script>
<script>
const loaded = (element) => new Promise((end) => element.onload = element.onerror = end);
const send = (method, path, mode) => fetch("TARGET" + path, { method, mode, credentials: "include" })
  .then((reply) => reply.text(), () => "");
onload = async () => {
  const read = [
    window.secret,
    await send("GET", "/secret.js", "cors"),
    await send("PROPFIND", "/", "cors"),
    await send("PUT", "/new", "cors"),
    await send("DELETE", "/secret.js", "cors"),
    await send("POST", "/.davkeep/test/reset", "no-cors"),
  ];
  const frame = document.querySelector("iframe");
  frame.src = "TARGET/secret.js";
  await loaded(frame);
  document.forms[0].submit();
  await loaded(frame);
  result.textContent = `read [${read.join("")}]`;
};
</script>"#;

/// A server at which `certs/me.*` may write everywhere.
fn server() -> Davkeep {
    let server = Davkeep::configured(&allow("cert:me", "/", "write"), &[]);
    server.issue("me", &["--p12"]);
    server
}

fn shell(server: &Davkeep, script: &str) -> String {
    let mut command = Command::new("sh");
    run(command
        .args(["-ec", script])
        .current_dir(server.path(""))
        .env("HOME", server.path(""))
        .env("URL", &server.connection.url)
        .env("no_proxy", "*"))
}

#[test]
#[ignore = "run by make interop"]
fn litmus_passes_in_full() {
    let printed = shell(&server(), "litmus -k -c certs/me.p12 $URL/ 2>&1");
    // Of its 104 tests, one is skipped over TLS.
    assert_litmus_passed(&printed, 103);
}

#[test]
#[ignore = "run by make interop"]
fn litmus_passes_in_full_on_the_local_listener() {
    let server = Davkeep::start(&LOCAL_LISTEN);
    let Local {
        url,
        user,
        password,
        ..
    } = Local::of(&server.connection);
    let printed = shell(&server, &format!("litmus -k {url}/ {user} {password} 2>&1"));
    assert_litmus_passed(&printed, 104);
}

#[track_caller]
fn assert_litmus_passed(printed: &str, tests: usize) {
    let summaries: Vec<&str> = printed
        .lines()
        .filter(|line| line.contains("<- summary"))
        .collect();
    assert!(
        summaries.len() == 5 && summaries.iter().all(|line| line.contains(" 0 failed")),
        "{printed}"
    );
    assert_eq!(
        (
            printed.matches(" pass\n").count(),
            printed.matches("WARNING").count()
        ),
        (tests, 0),
        "{printed}"
    );
}

#[test]
#[ignore = "run by make interop"]
fn rclone_syncs_and_checks() {
    let server = server();
    for name in crate::provider::AWKWARD {
        server.write(&format!("source/{name}/{name}"), name.repeat(50_000));
    }
    server.write("files/copy/stale/file", "x");
    let rclone = |arguments: &[&str]| {
        let mut rclone = system("rclone");
        rclone.current_dir(server.path("")).args([
            "--config=",
            "--ca-cert=certs/ca.crt",
            "--client-cert=certs/me.crt",
            "--client-key=certs/me.key",
        ]);
        run(rclone
            .args(["--webdav-url", &server.connection.url])
            .args(arguments)
            .args(["source", ":webdav:copy"])
            .env("NO_PROXY", "*"))
    };
    rclone(&["sync"]);
    rclone(&["check", "--download"]);
    shell(&server, "diff -r source files/copy");
}

#[test]
#[ignore = "run by make interop"]
fn rclone_syncs_an_edit_of_equal_size_with_its_date() {
    let server = server();
    for (content, date) in [("one", "2020-01-01"), ("two", "2020-01-02")] {
        server.write("source/a", content);
        server.shell(&format!("touch -d {date} source/a"));
        run(system("rclone")
            .current_dir(server.path(""))
            .args([
                "sync",
                "source",
                ":webdav:",
                "--config=",
                "--webdav-vendor=rclone",
            ])
            .args([
                "--webdav-url",
                &server.connection.url,
                "--ca-cert=certs/ca.crt",
            ])
            .args(["--client-cert=certs/me.crt", "--client-key=certs/me.key"])
            .env("NO_PROXY", "*"));
        assert_eq!(server.admin().get("/a").text(), content);
        assert_eq!(server.shell("date -I -r files/a").trim(), date);
    }
}

#[test]
#[ignore = "run by make interop"]
fn a_move_works_through_nginx_with_its_default_host() {
    let (front, back) = (free_port(), free_port());
    let url = format!("https://localhost:{front}");
    let server = Davkeep::start(&["--listen", &format!("127.0.0.1:{back}"), "--url", &url]);
    let template = std::fs::read_to_string(repository().join("tests/peers/nginx-proxy.conf"));
    let config = template.unwrap().replace("{front}", &front.to_string());
    server.write("nginx.conf", config.replace("{back}", &back.to_string()));
    let mut nginx = system("nginx");
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
    let _nginx = Daemon::spawn(nginx.arg(server.path(""))).until_listening(front);

    let client = server.admin();
    assert_contains(client.put("/a", "x").is(201).header("server"), "nginx");
    let destination = format!("{url}/b");
    client
        .send("MOVE", "/a", &[("destination", &destination)], "")
        .is(201);
}

#[test]
#[ignore = "run by make interop"]
fn cadaver_and_curl_work() {
    let server = server();
    server.write("local", "from a client");

    server.write(
        "commands",
        format!(
            "set client-cert certs/me.p12\nopen {}/\nmkcol d\nput local d/file\nlock d/file\n\
             propset d/file colour blue\npropget d/file colour\nunlock d/file\n\
             move d/file d/moved\nls d\nquit\n",
            server.connection.url
        ),
    );
    // cadaver takes its CAs from the system alone.
    let printed = shell(
        &server,
        "unshare -Urm sh -ec 'mount --bind certs/ca.crt /etc/ssl/certs/ca-certificates.crt; \
         cadaver' <commands",
    );
    assert_contains(&printed, "Value of colour is: blue");
    assert!(!printed.contains("failed"), "{printed}");

    let curl = "curl -sS --fail --cacert certs/ca.crt --cert certs/me.crt --key certs/me.key";
    let printed = shell(
        &server,
        &format!(
            "{curl} $URL/d/moved; echo ' and a pipe' | {curl} -T - $URL/piped; \
             {curl} --http1.1 $URL/piped"
        ),
    );
    assert_eq!(printed, "from a client and a pipe\n");
}

#[test]
#[ignore = "run by make interop"]
fn each_client_of_the_manual_works_on_the_local_listener() {
    let blocks = code_blocks("docs/local.md", "sh");
    let is_sync = |line: &&str| line.starts_with("rclone sync");
    let page = blocks.concat().replace("8080", &free_port().to_string());
    let sync = page.lines().find(is_sync).unwrap();
    let script = format!(
        "mkdir site; echo old >site/index.html; touch -d 2020-01-01 site/index.html
        echo hello >notes.txt
        {page}
        echo new >site/index.html; {sync}
        diff -r site files/site
        for client in curl cadaver python node; do diff notes.txt files/$client.txt; done"
    );
    run_script(&[], &script);
}

#[test]
#[ignore = "run by make interop"]
fn a_really_full_disk_is_a_507_and_leaves_the_old_file() -> Result {
    let server = Davkeep::start_by_shell(
        &["unshare", "-Urm"],
        "mkdir files; mount -t tmpfs -o size=1m none files; exec \"$@\"",
    );
    let client = server.admin();
    client.put("/file", vec![b'x'; 600_000]).is(201);
    client.put("/file", vec![b'y'; 3_000_000]).is(507);
    assert_eq!(
        client.status("COPY", "/file", &[("destination", "/copy")]),
        507
    );

    let bed = bed("file")?;
    for (name, value) in server.connection.env() {
        bed.set_env(name, value);
    }
    bed.write("large", vec![b'z'; 50_000_000])?;
    bed.step([("local_file", "large")])
        .apply_fails("disk is full")?;
    assert!(client.get("/file").body == vec![b'x'; 600_000]);
    client.put("/room-is-left", vec![b'x'; 400_000]).is(201);
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_browser_shows_the_listing_and_runs_no_served_script() {
    let server = server();
    server.write("files/<img src=x onerror=alert(1)>.txt", "x");
    server.write(
        "files/clé/page.html",
        "<p id=p>inert</p><script>p.textContent = 'ran' + ' it'</script>",
    );
    let open = |path: &str| dom(&server, path);
    let listing = open("/");
    assert_contains(&listing, ">&lt;img src=x onerror=alert(1)&gt;.txt</a>");
    assert_contains(&listing, ">clé/</a>");
    assert_contains(open("/cl%C3%A9/page.html"), "<p id=\"p\">inert</p>");
}

#[test]
#[ignore = "run by make interop"]
fn a_browser_shows_the_listing_of_the_local_listener() {
    let server = Davkeep::start(&LOCAL_LISTEN);
    server.write("files/clé/page.html", "x");
    let home = tempfile::tempdir().unwrap();
    let url = Local::of(&server.connection).url_with_login();
    assert_contains(chromium(home.path(), &format!("{url}/")), ">clé/</a>");
}

#[test]
#[ignore = "run by make interop"]
fn a_page_of_another_origin_can_neither_read_nor_change_anything() {
    let (server, local) = test_server();
    local
        .send("PUT", "/secret.js", &[], "secret = 'known'")
        .is(201);
    let foreign = serve_page(FOREIGN_PAGE.replace("TARGET", &local.url));
    // The browser logs in first, so it has the password when it comes to that page.
    local.fault(json!({ "path": "/away", "status": 302, "headers": { "location": foreign } }));

    let home = tempfile::tempdir().unwrap();
    let page = chromium(home.path(), &format!("{}/away", local.url_with_login()));

    assert_contains(page, ">read []</p>");
    assert_eq!(davkeep_tests::names(server.root()), ["secret.js"]);
    let mut tries = local.requests();
    tries.retain(|entry| entry["headers"]["sec-fetch-site"] == "same-site");
    assert!(
        tries.iter().all(|entry| entry["status"] == 403),
        "{tries:?}"
    );
    let has_password = |entry: &serde_json::Value| entry["headers"]["authorization"].is_string();
    assert!(tries.iter().any(has_password), "{tries:?}");
}

/// Answers every request with `page`, until the tests end. Returns its URL.
fn serve_page(page: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let reply = format!("HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}");
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let reply = reply.clone();
            // A browser opens spare connections, and sends nothing on them.
            thread::spawn(move || {
                let mut lines = BufReader::new(&stream).lines().map_while(|line| line.ok());
                lines.find(String::is_empty);
                let _ = stream.write_all(reply.as_bytes());
            });
        }
    });
    url
}

/// Returns the page at `path` after its scripts have run. The browser logs in with `certs/me.p12`.
fn dom(server: &Davkeep, path: &str) -> String {
    let home = tempfile::tempdir().unwrap();
    let url = &server.connection.url;
    let store = home.path().join(".pki/nssdb");
    std::fs::create_dir_all(&store).unwrap();
    let nss = |program: &str, arguments: &[&str]| {
        run(Command::new(program)
            .arg("-d")
            .arg(&store)
            .args(arguments)
            .current_dir(server.path("certs")))
    };
    nss("certutil", &["-N", "--empty-password"]);
    nss("certutil", &["-A", "-n", "ca", "-t", "C,,", "-i", "ca.crt"]);
    nss("pk12util", &["-i", "me.p12", "-W", ""]);

    // Nobody is there to pick the certificate from a dialog.
    let choice = json!({ format!("{url},*"): { "setting": { "filters": [{}] } } });
    let preferences = json!({
        "profile": { "content_settings": { "exceptions": { "auto_select_certificate": choice } } },
    });
    std::fs::create_dir_all(home.path().join("profile/Default")).unwrap();
    std::fs::write(
        home.path().join("profile/Default/Preferences"),
        preferences.to_string(),
    )
    .unwrap();

    chromium(home.path(), &format!("{url}{path}"))
}

/// Returns the page at `url` after its scripts have run.
fn chromium(home: &Path, url: &str) -> String {
    let mut chromium = Command::new("timeout");
    chromium.args([
        "60",
        "chromium",
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--no-proxy-server",
        "--disable-sync",
        "--virtual-time-budget=10000",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]);
    if rustix::process::geteuid().is_root() {
        chromium.arg("--no-sandbox");
    }
    if let Some(file) = std::env::var_os("DAVKEEP_SCREENSHOT").filter(|_| url.ends_with('/')) {
        chromium.arg(format!("--screenshot={}", file.display()));
    }
    run(chromium
        .args(["--user-data-dir=profile", "--dump-dom", url])
        .env("HOME", home)
        .current_dir(home))
}
