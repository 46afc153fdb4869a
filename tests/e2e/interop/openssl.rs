//! Certificates, keys and chains as OpenSSL makes and reads them.

use davkeep_testkit::Result;
use davkeep_tests::{Client, Davkeep, Fails, Peer, assert_contains, bed, shell_in};
use serde_json::json;

/// Makes `NAME.key`, and `NAME.crt` from the CA `corp`.
fn issue(server: &Davkeep, name: &str, subject: &str, extension: &str) {
    let extensions = if extension.is_empty() {
        String::new()
    } else {
        format!("-extfile {name}.ext")
    };
    server.shell(&format!(
        "key='-noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256'
             echo '{extension}' >{name}.ext
             [ -e corp.crt ] || openssl req -x509 $key -subj /CN=corp -keyout corp.key -out corp.crt
             openssl req -new $key -subj '{subject}' -keyout {name}.key |
               openssl x509 -req -CA corp.crt -CAkey corp.key {extensions} -out {name}.crt"
    ));
}

#[test]
#[ignore = "run by make interop"]
fn an_outside_client_is_named_or_the_log_says_why_not() {
    let server = Davkeep::configured("", &[]);
    let usage = "extendedKeyUsage=clientAuth";
    issue(
        &server,
        "directory",
        "/DC=test/DC=example/CN=Users/CN=ann",
        usage,
    );
    issue(&server, "ambiguous", "/CN=ann/CN=Users", usage);
    issue(&server, "old", "/CN=ann", "");
    server.reload("client_cas.corp = \"corp.crt\"");
    let client = |name: &str| {
        let certificate = server.path(&format!("{name}.crt"));
        let key = server.path(&format!("{name}.key"));
        Client::new(
            &server.connection.url,
            &server.connection.ca,
            Some((&certificate, &key)),
        )
    };
    assert_contains(client("directory").get("/").body, "known as corp:ann,");
    for (name, cause) in [
        ("ambiguous", "exactly one common name"),
        ("old", "X.509 version 1"),
    ] {
        assert!(!client(name).is_admitted());
        server.assert_logs(cause);
    }
}

#[test]
#[ignore = "run by make interop"]
fn a_server_certificate_without_a_san_is_refused_by_name() {
    let server = Davkeep::configured("", &[]);
    issue(
        &server,
        "site",
        "/CN=localhost",
        "extendedKeyUsage=serverAuth",
    );
    server.reload("[tls]\ncertificate = \"site.crt\"\nkey = \"site.key\"");
    assert_contains(server.health(), "no subject alternative name");
}

#[test]
#[ignore = "run by make interop"]
fn a_signing_request_works_with_each_usual_key_and_hash_or_is_refused_by_name() {
    let server = Davkeep::start(&[]);
    let request = |options: &str| {
        server.shell(&format!(
            "mkdir -p certs; openssl req -new -noenc -subj /CN=x -keyout certs/host.key \
                 -out request -newkey {options}"
        ));
    };
    for options in [
        "ec -pkeyopt ec_paramgen_curve:P-521 -sha512",
        "ec -pkeyopt ec_paramgen_curve:P-521",
        "ec -pkeyopt ec_paramgen_curve:P-256 -sha512",
        "ec -pkeyopt ec_paramgen_curve:P-384 -sha512",
        "rsa:2048 -sha512",
        "ed25519",
    ] {
        request(options);
        assert!(
            server.issue("host", &["--csr", "request"]).is_admitted(),
            "{options}"
        );
    }
    for (options, cause) in [
        (
            "ec -pkeyopt ec_paramgen_curve:secp256k1",
            "P-256, P-384 or P-521",
        ),
        ("rsa:1024 -sha1", "2048 bits"),
    ] {
        request(options);
        assert_contains(
            server.error_of(&[
                "cert", "issue", "host", "--out", "certs", "--csr", "request",
            ]),
            cause,
        );
    }
}

#[test]
#[ignore = "run by make interop"]
fn a_p12_file_gets_the_password_that_is_given() {
    let server = Davkeep::start(&[]);
    server.write("password", "\u{feff}clé secrète\r\n");
    server.run(&[
        "cert",
        "issue",
        "me",
        "--out",
        "certs",
        "--p12-password-file",
        "password",
    ]);
    assert_contains(
        server.shell("openssl pkcs12 -in certs/me.p12 -noenc -passin 'pass:clé secrète'"),
        "BEGIN PRIVATE KEY",
    );
    server.shell("! openssl pkcs12 -in certs/me.p12 -noenc -passin pass:");
}

#[test]
#[ignore = "run by make interop"]
fn every_kind_of_key_works_behind_an_intermediate_ca() -> Result {
    let bed = bed("file")?;
    let peer = Peer::prepare();
    let folder = bed.path("");
    shell_in(
        &folder,
        "
        new='openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256'
        $new -subj /CN=root -keyout root.key -out root.crt
        $new -subj /CN=middle -keyout middle.key -out middle.crt -CA root.crt -CAkey root.key
        openssl genrsa -traditional -out pkcs1.key 2048
        openssl ecparam -genkey -name secp384r1 -out sec1.key
        openssl genpkey -algorithm ed25519 -out ed25519.key
        openssl pkcs8 -topk8 -nocrypt -in pkcs1.key -out pkcs8.key
        openssl pkcs8 -topk8 -passout pass:sésame -in sec1.key -out encrypted.key
        openssl rsa -traditional -aes128 -passout pass:sésame -in pkcs1.key -out obsolete.key
        for name in pkcs1 sec1 ed25519 pkcs8 encrypted obsolete; do
            openssl req -x509 -subj /CN=client -key $name.key -passin pass:sésame \
                -CA middle.crt -CAkey middle.key \
                -addext basicConstraints=CA:FALSE -text | cat - middle.crt >$name.crt
        done",
    );
    shell_in(
        &folder,
        &format!("cat root.crt >>{}", peer.connection.ca.display()),
    );
    let peer = peer.nginx(true);

    bed.set_env("REMOTEFS_BASE_URL", &peer.connection.url)
        .set_env("REMOTEFS_CA_FILE_PATH", &peer.connection.ca);
    let step = |name: &str, passphrase: &str| {
        let webdav = json!({
            "certificate_path": format!("{name}.crt"),
            "private_key_path": format!("{name}.key"),
        });
        bed.step([("content", name), ("provider_webdav", &*webdav.to_string())])
            .env("REMOTEFS_PRIVATE_KEY_PASSPHRASE", passphrase)
    };
    for name in ["pkcs1", "sec1", "ed25519", "pkcs8", "encrypted"] {
        step(name, "sésame").without_empty_plan_check().apply()?;
        assert_eq!(std::fs::read_to_string(peer.root().join("file"))?, name);
    }
    step("encrypted", "wrong").plan_fails("the passphrase does not decrypt the key")?;
    step("encrypted", "").plan_fails("no passphrase was given")?;
    step("obsolete", "sésame").plan_fails("openssl pkcs8 -topk8")?;
    Ok(())
}
