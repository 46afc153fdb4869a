//! Keys and chains as OpenSSL writes them.

use davkeep_testkit::Result;
use davkeep_tests::{Fails, Peer, bed, shell_in};
use serde_json::json;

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
