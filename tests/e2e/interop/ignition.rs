//! The real Ignition: as the machine that boots, and as a judge of mutated configs beside us.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use davkeep_testkit::Result;
use davkeep_tests::{Davkeep, assert_contains, bed, repository, run};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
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

/// It is valid under each spec from 3.0 to 3.3, and has every key that they know.
const CONFIG: &str = include_str!("../../fixtures/ignition/every-key.ign");
/// JSON values near the edge of some rule, one on each line.
const VALUES: &str = include_str!("../../fixtures/ignition/values.txt");
const INSERTED: &[char] = &[
    '/', '.', ':', '%', ' ', '#', '@', '-', '=', ';', ',', '[', ']', '\n', '\r', '\\', '"', '?',
    'é', 'A', '0',
];
/// Stands for a key that is given twice, which [`Value`] cannot hold.
const AGAIN: &str = "+again";

/// JSON pointers to all values below the root.
fn places(value: &Value, at: &str, found: &mut Vec<String>) {
    let mut visit = |key: String, child| {
        found.push(format!("{at}/{key}"));
        places(child, &format!("{at}/{key}"), found);
    };
    match value {
        Value::Object(map) => map
            .iter()
            .for_each(|(key, child)| visit(key.clone(), child)),
        Value::Array(list) => {
            for (index, child) in list.iter().enumerate() {
                visit(index.to_string(), child);
            }
        }
        _ => {}
    }
}

fn mutate(config: &mut Value, (kind, place, choice, position): (u8, Index, Index, Index)) {
    let mut all = Vec::new();
    places(config, "", &mut all);
    let place = place.get(&all);
    let old = config.pointer(place).unwrap().clone();
    let mut values: Vec<Value> = VALUES.lines().map(|line| line.parse().unwrap()).collect();
    if kind > 1 {
        // A value of the same type gets past the types, to the rules.
        values.extend(all.iter().map(|at| config.pointer(at).unwrap().clone()));
        values.retain(|value| std::mem::discriminant(value) == std::mem::discriminant(&old));
    }
    let mut new = choice.get(&values).clone();
    if let (2 | 3, Value::String(text)) = (kind, &old) {
        let mut letters: Vec<char> = text.chars().collect();
        let index = position.index(letters.len() + 1);
        if kind == 2 || index == letters.len() {
            letters.insert(index, *choice.get(INSERTED));
        } else {
            letters.remove(index);
        }
        new = json!(String::from_iter(letters));
    }
    let (parent, key) = place.rsplit_once('/').unwrap();
    match (kind, config.pointer_mut(parent).unwrap()) {
        (4, Value::Object(map)) => drop(map.remove(key)),
        (4, Value::Array(list)) => drop(list.remove(key.parse().unwrap())),
        (1 | 5, Value::Object(map)) => drop(map.insert(format!("{key}{AGAIN}"), new)),
        (5 | 6, Value::Array(list)) => list.push(old),
        (6, Value::Object(map)) => {
            map.remove(key);
            map.insert(key.to_uppercase(), new);
        }
        _ => *config.pointer_mut(place).unwrap() = new,
    }
}

/// Returns whether both accept it.
fn compare(text: &[u8]) -> std::result::Result<bool, TestCaseError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let validate = repository().join(".tools/debian/usr/bin/ignition-validate");
    let theirs = Command::new(validate).arg(file.path()).output().unwrap();
    let ours = davkeep_ignition::check(text).map(drop);
    let report = String::from_utf8_lossy(&theirs.stdout) + String::from_utf8_lossy(&theirs.stderr);
    let errors: Vec<&str> = report
        .lines()
        .filter(|line| !line.starts_with("warning"))
        .collect();
    prop_assert_eq!(
        ours.is_ok(),
        theirs.status.success(),
        "we: {:?}; Ignition: {:?}",
        ours,
        errors
    );
    Ok(ours.is_ok())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("DAVKEEP_CASES").map_or(1500, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(std::env::var("DAVKEEP_SEED").map_or(1, |seed| seed.parse().unwrap())),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..Default::default()
    })]

    #[test]
    #[ignore = "run by make interop"]
    fn the_verdicts_agree_on_mutated_configs(
        minor in 0..=3,
        mutations in prop::collection::vec((0..9_u8, any::<Index>(), any::<Index>(), any::<Index>()), 1..=2),
    ) {
        let mut config: Value = CONFIG.parse().unwrap();
        config["ignition"]["version"] = json!(format!("3.{minor}.0"));
        for mutation in mutations {
            mutate(&mut config, mutation);
        }
        let text = config.to_string().replace(AGAIN, "");
        // A later spec is newer than this `ignition-validate`.
        prop_assume!(!text.contains("\"3.10.0\"") && !text.contains("\"3.20.0\"") && !text.contains("\"3.30.0\""));
        compare(text.as_bytes())?;
    }
}

#[test]
#[ignore = "run by make interop"]
fn the_verdicts_agree_on_the_unchanged_config_and_on_odd_json() {
    for minor in 0..=3 {
        let config = CONFIG.replace("3.3.0", &format!("3.{minor}.0"));
        assert!(compare(config.as_bytes()).unwrap());
    }
    let deep = "[".repeat(300) + &"]".repeat(300);
    let mut values = vec![b"\"\xff\"".to_vec(), br#""\ud800""#.to_vec(), deep.into()];
    values.extend(["1e999", "-0", "1.0", "01", "\"\t\"", "9223372036854775808"].map(Vec::from));
    for length in [2030, 2050, 5000] {
        for start in [0, 1500, 3000, 4090] {
            let unit = format!(
                "[Unit]\n{}A={}\n",
                "#\n".repeat(start / 2),
                "x".repeat(length)
            );
            values.push(json!(unit).to_string().into());
        }
    }
    for (before, after) in [
        (r#""unknown":"#, "}"),
        (r#""passwd":{"users":[{"uid":"#, "}]}}"),
        (
            r#""systemd":{"units":[{"name":"a.service","contents":"#,
            "}]}}",
        ),
    ] {
        for value in &values {
            let start = br#"{"ignition":{"version":"3.3.0"},"#;
            let text = [start, before.as_bytes(), value, after.as_bytes()].concat();
            compare(&text).unwrap_or_else(|error| {
                panic!("{error}: {:.200}", text.escape_ascii().to_string())
            });
        }
    }
}
