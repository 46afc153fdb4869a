//! The configuration file.

use davkeep_tests::{Client, Davkeep, assert_contains, davkeep_in, error_of};

use super::allow;

#[test]
fn sighup_reloads_and_a_bad_file_keeps_the_old_rules() {
    let server = Davkeep::configured("", &[]);
    let client = server.issue("host", &[]);
    client.get("/").is(403);
    server.reload(
        &format!("\u{feff}# réglages\n\n{}", allow("cert:host", "/", "Read")).replace('\n', "\r\n"),
    );
    davkeep_tests::eventually("the open connection has the new rule", || {
        client.get("/").status == 200
    });

    server.reload("[[allow]]\nwho = \"cert:host\"\npath = \"/\"\nacess = \"read\"\n");
    server.assert_logs("line 4: unknown field `acess`");
    client.get("/").is(200);
    assert_contains(server.admin().get("/.davkeep/health").body, "line 4");
    assert_contains(
        client.get("/.davkeep/health").body,
        r#"{"problems":{"configuration":"see the log"},"status":"degraded"}"#,
    );
}

#[test]
fn files_that_powershell_wrote_work_and_other_encodings_are_refused_by_name() {
    let utf16 = |text: &str| -> Vec<u8> {
        format!("\u{feff}{text}")
            .replace('\n', "\r\n")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    let folder = Davkeep::folder();
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    write("davkeep.toml", b"# r\xe9glages\n");
    assert_contains(
        Davkeep::startup_error(folder.path(), &["--config", "davkeep.toml"]),
        "save it as UTF-8",
    );

    write(
        "users",
        &utf16(&format!("zoë:{}\n", bcrypt::hash("secret", 4).unwrap())),
    );
    write(
        "davkeep.toml",
        &utf16(&(allow("user:zoë", "/", "read") + "[passwords]\nhtpasswd = \"users\"\n")),
    );
    let server = Davkeep::start_in(folder, &["--config", "davkeep.toml"]);
    let client = Client::new(&server.admin().url, &server.path("state/ca.crt"), None);
    assert_eq!(
        client
            .request("GET", "/", &[])
            .basic_auth("zoë", Some("secret"))
            .send()
            .unwrap()
            .status(),
        200
    );
}

#[test]
fn a_configuration_that_cannot_mean_what_it_says_is_refused() {
    let folder = Davkeep::folder();
    std::fs::create_dir(folder.path().join("files")).unwrap();
    for (name, content) in [("md5", "ann:$apr1$abc$def\n"), ("files/users", "")] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    for (config, reason) in [
        (allow("host", "/", "read"), "line 2: \"host\" names nobody"),
        (allow("cert:web*", "/", "read"), "names nobody"),
        (allow("cert:Web1", "/", "read"), "can never match"),
        (allow("corp:a", "/", "read"), "[client_cas]"),
        (allow("cert:*", "/hosts/{Name}", "read"), "line 3"),
        (allow("cert:*", "/a/../b", "read"), "may not contain"),
        (allow("cert:*", "/", "all"), "expected `read` or `write`"),
        (
            "[client_cas]\ncert = \"ca.pem\"".into(),
            "cannot be called \"cert\"",
        ),
        ("[limits]\nstall_timeout = \"0s\"".into(), "line 2"),
        (
            "[passwords]\nhtpasswd = \"md5\"".into(),
            "line 1: the hash is not bcrypt",
        ),
        (
            "[passwords]\nhtpasswd = \"files/users\"".into(),
            "inside the root",
        ),
    ] {
        std::fs::write(folder.path().join("davkeep.toml"), config).unwrap();
        assert_contains(
            Davkeep::startup_error(folder.path(), &["--config", "davkeep.toml"]),
            reason,
        );
    }
}

#[test]
fn a_path_with_a_stray_space_is_refused_by_name() {
    let folder = Davkeep::folder();
    for config in [
        "[history]\npaths = ['/shared ']",
        "[audit]\npaths = ['/shared ']",
        "[boot]\npublic = ['/shared ']",
        &allow("cert:*", "/shared ", "read"),
    ] {
        std::fs::write(folder.path().join("davkeep.toml"), config).unwrap();
        let check = davkeep_in(folder.path(), &["check", "--config", "davkeep.toml"]);
        assert_contains(
            error_of(check),
            "\"/shared \" has a control character, or a space",
        );
    }
}

#[test]
fn a_bad_value_is_answered_with_a_good_one() {
    let folder = Davkeep::folder();
    for (config, example) in [
        (
            "[limits]\nupload_size = \"1 gig\"",
            "upload_size = \"16 GiB\"",
        ),
        ("[limits]\nconnections = \"10\"", "connections = 4096"),
        ("[limits]\nstall_timeout=30", "stall_timeout = \"30s\""),
        (
            "limits = { xml_depth = 3, path_length = -1 }",
            "path_length = 2048",
        ),
        ("boot.public = \"/pub\"", "public = [\"/pub\"]"),
    ] {
        std::fs::write(folder.path().join("davkeep.toml"), config).unwrap();
        assert_contains(
            Davkeep::startup_error(folder.path(), &["--config", "davkeep.toml"]),
            &format!("for example: {example}"),
        );
    }
    Davkeep::configured(
        &(allow("cert:*", "/", "READ") + "[limits]\nupload_size = 4"),
        &[],
    )
    .admin()
    .put("/a", "12345")
    .is(413);
}

#[test]
fn check_gives_the_verdict_that_a_start_or_a_reload_would() {
    let server = Davkeep::configured("", &[]);
    server.write("files/users", "");
    let check = |config: &str, flags: &[&str]| {
        server.write("new.toml", config);
        let output = server.command(&[&["check", "--config", "new.toml"], flags].concat());
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    };
    assert_eq!(
        check(&allow("cert:*", "/", "read"), &["--for-reload"]),
        (0, String::new())
    );
    assert_eq!(check("limits.threads = 1", &[]), (0, String::new()));
    for (config, flags, reason) in [
        ("acess = 1", &[][..], "line 1: unknown field `acess`"),
        ("client_cas.corp = \"absent.pem\"", &[], "absent.pem"),
        ("boot.http_listen = \"8080\"", &[], "HOST:PORT"),
        (
            "passwords.htpasswd = \"files/users\"",
            &["--root", "files"],
            "inside the root",
        ),
        ("limits.threads = 1", &["--for-reload"], "needs a restart"),
    ] {
        let (code, printed) = check(config, flags);
        assert!(code == 1 && printed.contains(reason), "{config}: {printed}");
    }
}
