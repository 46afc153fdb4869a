//! Other people's clients against our server.

use std::process::Command;

use davkeep_testkit::Result;
use davkeep_tests::{Davkeep, Fails, assert_contains, bed, run, system};
use serde_json::json;

use crate::server::allow;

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
    let summaries: Vec<&str> = printed
        .lines()
        .filter(|line| line.contains("<- summary"))
        .collect();
    assert!(
        summaries.len() == 5 && summaries.iter().all(|line| line.contains(" 0 failed")),
        "{printed}"
    );
    // Of its 104 tests, one is skipped over TLS.
    assert_eq!(
        (
            printed.matches(" pass\n").count(),
            printed.matches("WARNING").count()
        ),
        (103, 0),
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
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]);
    if rustix::process::geteuid().is_root() {
        chromium.arg("--no-sandbox");
    }
    if let Some(file) = std::env::var_os("DAVKEEP_SCREENSHOT").filter(|_| path == "/") {
        chromium.arg(format!("--screenshot={}", file.display()));
    }
    run(chromium
        .args([
            "--user-data-dir=profile",
            "--dump-dom",
            &format!("{url}{path}"),
        ])
        .env("HOME", home.path())
        .current_dir(home.path()))
}
