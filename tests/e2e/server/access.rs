//! Rules and passwords.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davkeep_testkit::Result;
use davkeep_tests::{Client, Davkeep, Fails, assert_contains, bed, eventually};

use super::allow;

#[test]
fn a_host_reads_its_own_folder_and_learns_nothing_of_anothers() {
    let server = Davkeep::configured(&allow("cert:*", "/hosts/{name}", "read"), &[]);
    for path in ["hosts/a/token", "hosts/ab/token", "top"] {
        server.write(&format!("files/{path}"), path);
    }
    let host = server.issue("a", &[]);
    assert_eq!(host.get("/hosts/a/token").text(), "hosts/a/token");
    assert_contains(
        host.put("/hosts/a/token", "x").is(403).body,
        "known as cert:a",
    );

    for method in [
        "GET",
        "HEAD",
        "PUT",
        "DELETE",
        "MKCOL",
        "PROPFIND",
        "PROPPATCH",
        "COPY",
        "MOVE",
        "LOCK",
        "UNLOCK",
        "OPTIONS",
    ] {
        let answer = |path: &str| {
            let reply = host.send(
                method,
                path,
                &[
                    ("depth", "0"),
                    ("destination", "/hosts/a/x"),
                    ("if-none-match", "*"),
                ],
                "",
            );
            (reply.status, reply.text())
        };
        assert_eq!(
            answer("/hosts/ab/token"),
            answer("/hosts/absent/file"),
            "{method}"
        );
        assert_eq!(
            answer("/hosts/ab/token").0,
            if method == "OPTIONS" { 200 } else { 403 }
        );
    }
    let etag = server
        .admin()
        .get("/hosts/ab/token")
        .header("etag")
        .to_owned();
    assert_eq!(
        host.status(
            "GET",
            "/hosts/a/token",
            &[("if", &format!("</hosts/ab/token> ([{etag}])"))]
        ),
        412
    );

    for path in ["/", "/hosts/"] {
        for listing in [
            host.send("PROPFIND", path, &[("depth", "1")], "")
                .is(207)
                .text(),
            host.get(path).is(200).text(),
        ] {
            assert!(
                listing.contains("/hosts/")
                    && !listing.contains("ab/")
                    && !listing.contains("/top"),
                "{listing}"
            );
        }
    }
    assert!(
        !host
            .send("PROPFIND", "/hosts/", &[("depth", "0")], "")
            .text()
            .contains("getlastmodified")
    );
}

#[test]
fn copy_and_move_need_rights_at_both_ends() {
    let server = Davkeep::configured(
        &[
            allow("cert:a", "/pub", "read"),
            allow("cert:a", "/own/a", "write"),
        ]
        .concat(),
        &[],
    );
    server.write("files/pub/file", "x");
    let client = server.issue("a", &[]);
    assert_eq!(
        ["/own", "/own/a", "/own/b"].map(|path| client.status("MKCOL", path, &[])),
        [201, 201, 403]
    );
    for (method, from, to, status) in [
        ("COPY", "/pub/file", "/own/a/file", 201),
        ("MOVE", "/pub/file", "/own/a/other", 403),
        ("COPY", "/own/a/file", "/pub/file", 403),
        ("MOVE", "/own/a/file", "/own/file", 403),
        ("COPY", "/own", "/own/a/all", 403),
    ] {
        assert_eq!(
            client.status(method, from, &[("destination", to)]),
            status,
            "{method} {from} {to}"
        );
    }
    assert_eq!(
        server
            .issue("stranger", &[])
            .status("PROPFIND", "/", &[("depth", "0")]),
        403
    );
}

fn with_passwords() -> (Davkeep, Client) {
    let folder = Davkeep::folder();
    let line = |name: &str| format!("{name}:{}\r\n", bcrypt::hash("clé: secrète", 4).unwrap());
    std::fs::write(
        folder.path().join("users"),
        format!("\u{feff}# people\r\n\r\n{}{}", line("ann"), line("admin")),
    )
    .unwrap();
    let config = format!(
        "[passwords]\nhtpasswd = \"users\"\n{}",
        allow("user:*", "/{name}", "write")
    );
    std::fs::write(folder.path().join("davkeep.toml"), config).unwrap();
    let server = Davkeep::start_in(folder, &["--config", "davkeep.toml"]);
    let anonymous = Client::new(&server.connection.url, &server.connection.ca, None);
    (server, anonymous)
}

fn basic(credentials: &str) -> String {
    format!("Basic {}", STANDARD.encode(credentials))
}

#[test]
fn passwords_admit_users_and_slow_down_guessing() {
    let (server, client) = with_passwords();
    let status = |credentials: &str, path: &str| {
        client.status("PUT", path, &[("authorization", &basic(credentials))])
    };
    assert_contains(
        client
            .get("/.davkeep/health")
            .is(401)
            .header("www-authenticate"),
        "Basic",
    );
    assert_eq!(
        [
            status("ann:clé: secrète", "/ann"),
            status("admin:clé: secrète", "/ann"),
            status("bob:clé: secrète", "/bob")
        ],
        [201, 403, 401]
    );

    eventually("guessing is slowed down", || {
        status("ann:guess", "/ann") == 429
    });
    assert_eq!(status("admin:clé: secrète", "/admin"), 201);
    eventually("the pause is over", || {
        status("ann:clé: secrète", "/ann") == 204
    });

    server.write("users", "");
    eventually("the removed user is refused", || {
        status("admin:clé: secrète", "/admin") == 401
    });
    server.assert_logs("caller=user:ann");
    assert!(
        !server.daemon.log().contains("secr")
            && !server.daemon.log().contains(&STANDARD.encode("ann:cl"))
    );
}

#[test]
fn the_provider_logs_in_with_a_password_and_shows_the_servers_reason() -> Result {
    let (server, _) = with_passwords();
    let bed = bed("file")?;
    bed.set_env("REMOTEFS_BASE_URL", &server.connection.url)
        .set_env("REMOTEFS_CA_FILE_PATH", &server.connection.ca);
    bed.set_env("REMOTEFS_AUTHENTICATION_METHOD", "basic")
        .set_env("REMOTEFS_USERNAME", "ann")
        .set_env("REMOTEFS_PASSWORD", "clé: secrète");
    bed.set_var("content", "x")
        .step([("path", "/bob/file")])
        .apply_fails("known as user:ann, and no rule lets it write")?;
    bed.apply([("path", "/ann/file")])?;
    assert!(server.path("files/ann/file").exists());
    Ok(())
}

#[test]
fn revoking_a_name_that_keeps_its_password_is_no_success() {
    let (server, _) = with_passwords();
    let certificate = server.issue("ann", &[]);
    let output = server.command(&["cert", "revoke", "ann"]);
    assert_eq!(output.status.code(), Some(1));
    assert_contains(output.stderr, "user:ann still gets in with a password");
    assert!(!certificate.is_admitted());
}
