//! The leak scan undoes any stack of encodings, and takes no other secret for the one that it was
//! given.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davkeep_testkit::Result;
use davkeep_tests::{assert_contains, bed};
use proptest::collection::vec;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use super::encodings::{ENCODINGS, gzip, saved_plan, state};
use super::scan::Folder;

/// Every mark of ASCII, some words, and things that look as if they were escaped already.
const PIECES: &str = concat!(
    r#"! " # $ % & ' ( ) * + , - . / : ; < = > ? @ [ \ ] ^ _ ` { | } ~ "#,
    r"\n \L \u0041 %41 &amp; '' ö 🔑 n 7 Qx ab"
);

/// Draws the same cases in every run.
struct Cases(TestRunner);

impl Cases {
    fn new() -> Self {
        Self(TestRunner::deterministic())
    }

    fn draw<S: Strategy>(&mut self, strategy: S) -> S::Value {
        strategy.new_tree(&mut self.0).unwrap().current()
    }

    /// Indices into `ENCODINGS`, innermost first.
    fn stacks(&mut self, count: usize) -> Vec<Vec<usize>> {
        self.draw(vec(vec(0..ENCODINGS.len(), 1..=3), count))
    }

    /// A secret with `K3y` in the middle of each line.
    fn secret(&mut self, lines: usize) -> String {
        let pieces: Vec<_> = PIECES.split(' ').chain([" "; 6]).collect();
        let halves = self.draw(vec(vec(proptest::sample::select(pieces), 3..40), 2 * lines));
        halves
            .chunks(2)
            .map(|pair| pair[0].concat() + "K3y" + &pair[1].concat())
            .collect::<Vec<_>>()
            .join("\n")
    }
}

fn encode_with_each(secret: &str, stacks: &[Vec<usize>]) -> Vec<String> {
    let apply = |stack: &Vec<usize>| {
        stack.iter().fold(secret.to_owned(), |value, &index| {
            (ENCODINGS[index].model)(&value)
        })
    };
    stacks.iter().map(apply).collect()
}

fn expression(value: &str, stack: &[usize]) -> String {
    stack.iter().fold(value.to_owned(), |value, &index| {
        ENCODINGS[index].expression.replace("VALUE", &value)
    })
}

fn folder_with(values: &[String]) -> Folder {
    let folder = Folder::new();
    folder
        .write("state", state(values))
        .write("plan", saved_plan(values));
    folder
}

#[track_caller]
fn assert_each_found(report: &str, prefixes: [&str; 2], stacks: &[Vec<usize>]) {
    for (index, stack) in stacks.iter().enumerate() {
        for prefix in prefixes {
            assert!(
                report.contains(&format!("{prefix}s{index} (")),
                "{prefix}s{index}: {}",
                expression("secret", stack)
            );
        }
    }
}

fn private_key() -> String {
    rcgen::KeyPair::generate().unwrap().serialize_pem()
}

#[test]
fn random_stacks_are_found_in_state_and_in_a_saved_plan() {
    let mut cases = Cases::new();
    for lines in [1, 1, 4].repeat(12) {
        let secret = cases.secret(lines);
        let stacks = cases.stacks(60);
        let report = folder_with(&encode_with_each(&secret, &stacks))
            .scan(&secret, ".")
            .leaks();
        assert_each_found(&report, ["state: a.b.", "plan!tfplan: "], &stacks);
    }
}

#[test]
fn another_secret_of_the_same_shape_raises_no_alarm() {
    let mut cases = Cases::new();
    let mut pairs = vec![(private_key(), private_key())];
    for (lines, middle) in [(1, "K4y"), (4, "K4y"), (1, "K3-y"), (4, "K3")] {
        let secret = cases.secret(lines);
        pairs.push((secret.replacen("K3y", middle, 1), secret));
    }
    for (one, other) in [
        ("it's a p@ss!", "it's a p#ss!"),
        ("open sesame!", "open-sesame!"),
        ("Tr0ub4&3!", "Tr0ub4&3?"),
    ] {
        pairs.push((one.to_owned(), other.to_owned()));
    }
    for (stored, other) in pairs {
        let stacks = cases.stacks(30);
        let folder = folder_with(&encode_with_each(&stored, &stacks));
        folder.scan(&other, ".").assert_clean();
        assert_each_found(
            &folder.scan(&stored, ".").leaks(),
            ["state: a.b.", "plan!tfplan: "],
            &stacks,
        );
    }
}

#[test]
fn stacks_made_by_terraform_are_found() -> Result {
    let mut cases = Cases::new();
    let mut stacks: Vec<_> = (0..ENCODINGS.len()).map(|index| vec![index]).collect();
    stacks.extend(cases.stacks(60));
    let line = [cases.secret(1), cases.secret(1), cases.secret(1)].join("  ");
    let lines = private_key() + &cases.secret(2);

    let bed = bed("encoded")?;
    let entries = |name: &str| -> String {
        let entry = |(index, stack): (usize, &Vec<_>)| {
            format!(
                "{name}_s{index} = {}\n",
                expression(&format!("var.{name}"), stack)
            )
        };
        stacks.iter().enumerate().map(entry).collect()
    };
    bed.write(
        "stacks.tf",
        format!(
            "locals {{\nstacks = {{\n{}{}}}\n}}\n",
            entries("line"),
            entries("lines")
        ),
    )?;
    let plan = bed
        .set_var("line", &line)
        .set_var("lines", &lines)
        .plan([])?;
    bed.step([]).without_empty_plan_check().apply_saved(&plan)?;

    let folder = Folder::new();
    folder
        .write("state", std::fs::read(bed.path("terraform.tfstate"))?)
        .write("plan", std::fs::read(plan.file())?);
    for (name, secret) in [("line", line), ("lines", lines)] {
        let prefixes = [
            format!("state: terraform_data.it.input.value.{name}_"),
            format!("plan!tfplan: {name}_"),
        ];
        assert_each_found(
            &folder.scan(&secret, ".").leaks(),
            prefixes.each_ref().map(String::as_str),
            &stacks,
        );
    }
    folder.scan(&private_key(), ".").assert_clean();
    Ok(())
}

#[test]
fn a_private_key_is_found_however_its_lines_are_laid_out() {
    let key = private_key();
    let lines: Vec<_> = key.lines().collect();
    let body = lines[1..lines.len() - 1].concat();
    let cloud_config = format!(
        "write_files:\n  - content: |\n      {}",
        lines.join("\n      ")
    );
    let layouts = [
        lines.join("\r\n"),
        lines.join(" "),
        lines.concat(),
        format!("# {}", lines.join("\n# ")),
        serde_json::json!(lines).to_string(),
        body.as_bytes()
            .chunks(50)
            .map(|line| format!("{}\n", str::from_utf8(line).unwrap()))
            .collect(),
        body,
        STANDARD.encode(gzip(format!(
            "--MIMEBOUNDARY\r\nContent-Type: text/cloud-config\r\n\r\n{cloud_config}"
        ))),
    ];
    let folder = folder_with(&layouts);
    let report = folder.scan(&key, ".").leaks();
    for index in 0..layouts.len() {
        assert_contains(&report, &format!("state: a.b.s{index} ("));
    }
    folder.scan(&private_key(), ".").assert_clean();
    assert_contains(
        Folder::new()
            .write("list", &layouts[4])
            .scan(&key, ".")
            .leaks(),
        "list",
    );
}

#[test]
fn the_length_before_a_string_in_a_saved_plan_hides_nothing() {
    let secret = "ab&cd\"ef's secret";
    let packed = STANDARD.encode(gzip(secret));
    let escaped = secret.replace('&', "\\u0026").replace('\'', "''");
    let values: Vec<_> = (0..100)
        .flat_map(|more| [&packed, &escaped].map(|value| value.clone() + &" ".repeat(more)))
        .collect();
    let report = Folder::new()
        .write("plan", saved_plan(&values))
        .scan(secret, ".")
        .leaks();
    assert_eq!(report.lines().count(), values.len(), "{report}");
}
