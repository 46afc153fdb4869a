//! Our verdict on a config against that of `ignition-validate`, on seeded mutations of a valid one.

use std::fs;
use std::process::Command;

use davkeep_tests::repository;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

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
fn compare(text: &[u8]) -> Result<bool, TestCaseError> {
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
