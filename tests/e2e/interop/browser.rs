//! Headless Chromium, with a client certificate.

use std::process::Command;

use davkeep_tests::{Davkeep, run};
use serde_json::json;

/// Returns the page at `path` after its scripts have run. The browser logs in with `certs/me.p12`.
pub(super) fn dom(server: &Davkeep, path: &str) -> String {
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
