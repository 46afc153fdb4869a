//! From the apply to the boot, with the real Ignition as the machine.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use davkeep_testkit::Result;
use davkeep_tests::{Davkeep, assert_contains, bed, repository, run};
use serde_json::{Value, json};

use super::pebble::{NAME, Pebble};
use crate::hosts::fleet::Fleet;

/// Runs only the fetch stage on the file platform: other stages write disks, and other platforms
/// ask a cloud.
fn boot(pointer: &str, system_roots: &Path) -> (Output, Option<Value>) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("pointer.ign"), pointer).unwrap();
    fs::write(folder.path().join("hosts"), format!("127.0.0.1 {NAME}\n")).unwrap();
    let mut ignition = Command::new("unshare");
    ignition.args([
        "-Urm",
        "sh",
        "-ec",
        "mount --bind hosts /etc/hosts; exec \"$@\"",
        "sh",
    ]);
    ignition.arg(repository().join(".tools/debian/usr/lib/dracut/modules.d/30ignition/ignition"));
    ignition.args([
        "-platform=file",
        "-stage=fetch",
        "-root=.",
        "-config-cache=fetched.ign",
        "-state-file=state",
        "-neednet=neednet",
    ]);
    ignition
        .args(["-log-to-stdout", "-fetch-timeout=5s"])
        .env("IGNITION_CONFIG_FILE", "pointer.ign")
        .env("SSL_CERT_FILE", system_roots);
    let output = ignition
        .env("no_proxy", "*")
        .current_dir(folder.path())
        .output()
        .unwrap();
    let fetched = fs::read(folder.path().join("fetched.ign")).ok();
    let config = fetched.map(|json| serde_json::from_slice(&json).unwrap());
    (output, config)
}

/// Applies the example, boots from its pointer twice, and returns the pointer.
fn boots_once(server: &Davkeep, system_roots: &Path) -> Result<String> {
    let bed = bed(repository().join("examples/ignition").to_str().unwrap())?;
    for (name, value) in server.connection.env() {
        bed.set_env(name, value);
    }
    bed.apply([])?;
    let pointer = bed.state()?.outputs["pointer_config"]
        .as_str()
        .unwrap()
        .to_owned();
    let written: Value =
        serde_json::from_slice(&fs::read(server.path("files/hosts/web1/config.ign"))?)?;

    let (output, fetched) = boot(&pointer, system_roots);
    let fetched = fetched.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stdout)));
    let sources = |config: &Value| {
        [0, 1].map(|index| {
            config["storage"]["files"][index]["contents"]["source"]
                .as_str()
                .unwrap()
                .to_owned()
        })
    };
    assert_eq!(sources(&fetched), sources(&written));

    let (output, fetched) = boot(&pointer, system_roots);
    assert!(!output.status.success() && fetched.is_none());
    assert_contains(output.stdout, "Not Found");
    bed.plan([])?.assert_empty();
    bed.assert_nowhere_stored(sources(&written)[1].trim_start_matches("data:,"));
    Ok(pointer)
}

#[test]
#[ignore = "run by make interop"]
fn a_machine_boots_once_with_our_ca() -> Result {
    let server = Davkeep::start(&["--boot-listen", "127.0.0.1:0"]);
    assert_contains(
        boots_once(&server, Path::new("/dev/null"))?,
        "certificateAuthorities",
    );

    for flags in [&["--pointer"][..], &["--pointer", "--in-url"]] {
        let pointer = server.run(&[&["link", "/hosts/web1/config.ign"], flags].concat());
        assert!(boot(&pointer, Path::new("/dev/null")).1.is_some());
    }
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_machine_boots_once_with_an_acme_certificate() -> Result {
    let pebble = Pebble::new(&json!({})).start();
    let listen = format!("127.0.0.1:{}", pebble.tls_port);
    let url = format!("https://{NAME}:{}", pebble.tls_port);
    let server = Davkeep::configured(
        &pebble.section(""),
        &["--boot-listen", &listen, "--boot-url", &url],
    );
    pebble.wait_for_certificate(&server, NAME);
    assert!(!boots_once(&server, &pebble.root())?.contains("certificateAuthorities"));

    server.reload(&format!(
        "{}[boot]\npointer_ca = {:?}",
        pebble.section(""),
        pebble.root()
    ));
    assert!(
        boot(
            &server.run(&["link", "/hosts/web1/config.ign", "--pointer"]),
            Path::new("/dev/null")
        )
        .1
        .is_some()
    );
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn ignition_fetches_and_accepts_a_config_of_the_fleet() -> Result {
    let fleet = Fleet::apply()?;
    let validate = repository().join(".tools/debian/usr/bin/ignition-validate");
    let warnings = run(Command::new(validate).arg(fleet.config_file("h01")));
    assert_eq!(warnings.trim(), "");

    let (output, fetched) = boot(&fleet.pointer("h01")?, Path::new("/dev/null"));
    let fetched = fetched.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stdout)));
    assert_eq!(fetched["systemd"]["units"].as_array().unwrap().len(), 2);
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_config_can_fetch_more_from_the_boot_listener() {
    let flags = ["--boot-listen", "127.0.0.1:0"];
    let server = Davkeep::configured("[boot]\npublic = ['/pub']", &flags);
    let version = json!({ "version": "3.3.0" });
    let more = json!({ "ignition": version, "passwd": { "users": [{ "name": "more" }] } });
    server.write("files/pub/more.ign", more.to_string());
    let source = format!(
        "{}/pub/more.ign",
        server.connection.boot_url.as_ref().unwrap()
    );
    let config = json!({ "ignition": { "version": "3.3.0", "config": { "merge": [{ "source": source }] } } });
    server.write("files/a.ign", config.to_string());
    let pointer = server.run(&["link", "/a.ign", "--pointer"]);
    assert_contains(&pointer, "httpResponseHeaders");
    let (_, fetched) = boot(&pointer, Path::new("/dev/null"));
    assert_eq!(fetched.unwrap()["passwd"]["users"][0]["name"], "more");
}

#[test]
#[ignore = "run by make interop"]
fn a_machine_boots_from_the_example_for_butane() -> Result {
    let server = Davkeep::start(&["--boot-listen", "127.0.0.1:0"]);
    let bed = bed(repository().join("examples/butane").to_str().unwrap())?;
    for (name, value) in server.connection.env() {
        bed.set_env(name, value);
    }
    bed.apply([])?.assert_no_warnings();
    let pointer = bed.state()?.outputs["pointer_config"].clone();
    let fetched = boot(pointer.as_str().unwrap(), Path::new("/dev/null"))
        .1
        .unwrap();
    assert_eq!(fetched["passwd"]["users"][0]["name"], "core");
    let files = fetched["storage"]["files"].as_array().unwrap();
    let secret = files.iter().find(|file| file["path"] == "/etc/join-token");
    let source = secret.unwrap()["contents"]["source"].as_str().unwrap();
    assert_eq!(files.len(), 2);
    bed.assert_nowhere_stored(source.trim_start_matches("data:;base64,"));
    Ok(())
}
