//! nginx serves a key and a certificate that Terraform keeps rotating.

use davkeep_testkit::Result;
use davkeep_tests::{Client, Daemon, bed, eventually, free_port, point_at, system};

use super::manual::code_blocks;
use crate::hosts::pull::start;

const ROTATIONS: usize = 50;

#[test]
#[ignore = "run by make interop"]
fn nginx_gets_fifty_pairs_and_never_a_wrong_one() -> Result {
    let (server, host) = start();
    let bed = bed("pair")?;
    point_at(&bed, &server);
    let new_pair = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        (made.signing_key.serialize_pem(), made.cert.pem())
    };
    let apply =
        |key: &str, certificate: &str| bed.apply([("key", key), ("certificate", certificate)]);

    let port = free_port();
    let url = format!("https://127.0.0.1:{port}");
    let is_served = |certificate: &str| {
        host.write("expected.pem", certificate);
        Client::new(&url, &host.path("expected.pem"), None).is_admitted()
    };
    host.write(
        "nginx.conf",
        format!(
            "daemon off; pid nginx.pid; events {{}} http {{ access_log off;
            client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
            server {{ listen 127.0.0.1:{port} ssl; ssl_certificate tls/cert.pem; ssl_certificate_key tls/key.pem; return 204; }} }}"
        ),
    );
    let mut tables = code_blocks("docs/pull.md", "toml").into_iter();
    let table = tables.find(|table| table.contains("validate")).unwrap();
    let table = table
        .replace("/shared/web/", "/in/")
        .replace("/etc/nginx/", "")
        .replace(
            "systemctl reload nginx",
            "echo >>hooks; test ! -e nginx.pid || kill -HUP $(cat nginx.pid)",
        );

    let (key, mut certificate) = new_pair();
    apply(&key, &certificate)?;
    // With no time to settle, only `validate` keeps the wrong pairs out.
    let agent = Daemon::spawn(&mut host.watch_config(&(table + "settle = '0s'")))
        .until_logged("has succeeded");
    let mut nginx = system("nginx");
    nginx
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(host.path(""));
    let nginx = Daemon::spawn(&mut nginx).until_listening(port);

    for _ in 0..ROTATIONS {
        let pair = new_pair();
        apply(&pair.0, &pair.1)?;
        certificate = pair.1;
        eventually("nginx serves the new pair", || is_served(&certificate));
    }
    let refusals = || agent.log().matches("`validate` has refused it").count();
    let before = refusals();
    apply(&new_pair().0, &certificate)?;
    eventually("the wrong pair is refused", || refusals() > before);
    assert!(is_served(&certificate));
    assert_eq!(host.hook_runs(), ROTATIONS + 1);
    assert!(!nginx.log().contains("emerg"), "{}", nginx.log());
    Ok(())
}
