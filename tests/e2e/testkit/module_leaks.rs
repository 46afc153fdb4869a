//! `davkeep-test` finds leaks with no secret given, and passes clean modules.

use std::fs;

use davkeep_testkit::{Result, every_cli};
use davkeep_tests::{assert_contains, binary, builder, davkeep_test, names, repository, run};

use super::module_runs::Module;

/// Makes a test for each file of a folder in `tests/modules`. Each runs on both CLIs.
macro_rules! modules {
    ($folder:ident: $($name:ident)+) => {
        mod $folder {
            $(
                #[test]
                fn $name() {
                    super::check(stringify!($folder), stringify!($name));
                }
            )+
        }
    };
}

modules!(leaky: data_source digest_as_version ignition keeper local_file output provisioner random_bytes sealed sensitive_variable trigger url yaml);
modules!(clean: each_key env_file read_back sealed text tracked_variable tree);

/// The first line of a leaky module says where it leaks.
fn check(folder: &str, name: &str) {
    let text =
        fs::read_to_string(repository().join(format!("tests/modules/{folder}/{name}.tf"))).unwrap();
    let module = Module::new(&text);
    module.write("password.txt", "correct horse battery");
    let output = module.test(i32::from(folder == "leaky"), &[]);
    assert!(
        !output.contains("correct horse") && !output.contains("FAILED"),
        "{output}"
    );
    match text.lines().next().unwrap().strip_prefix("# Leaks in: ") {
        None => assert_contains(output, "6 passed, 0 failed"),
        Some(place) => {
            let reports = output
                .split("--- LEAK")
                .filter(|it| it.contains(&format!("\n{place}")));
            assert_eq!(reports.count(), 2, "{output}");
        }
    }
}

#[test]
fn each_example_that_needs_no_machine_passes() {
    let examples = repository().join("examples");
    let mut tested = names(&examples);
    tested.retain(|name| examples.join(name).join("davkeep-test.toml").exists());
    assert_eq!(tested.len(), 8);
    let output = run(davkeep_test().current_dir(examples).args(tested));
    assert_eq!(output.matches("ok         destroy").count(), 16, "{output}");
}

#[test]
fn what_no_rule_can_judge_gets_a_note() {
    let module = Module::new(
        r#"
        variable "plain" { default = "open-sesame" }
        variable "short" {
          default   = "abc"
          ephemeral = true
        }
        resource "remotefs_file" "it" {
          path           = "/it"
          inline_content = var.plain
        }"#,
    );
    let output = module.test(0, &[]);
    assert_contains(
        &output,
        "note: var.plain goes into the write-only inline_content",
    );
    assert_contains(
        &output,
        "note: the ephemeral var.short was not searched for",
    );
}

every_cli!(a_write_only_value_in_private_state_is_caught);

fn a_write_only_value_in_private_state_is_caught() -> Result {
    let provider = binary("terraform-provider-careless");
    let bed = builder("careless")
        .local_provider("example.test/tests/careless", "1.0.0", provider)
        .listen()
        .start()?;
    bed.apply([])?;
    let leaks = bed.check_secrets(&[])?.leaks;
    assert_eq!(
        Vec::from_iter(leaks.iter().map(ToString::to_string)),
        [
            "terraform.tfstate: careless_digest.it.private (SHA-256 as hex, inside base64), from the write-only value_wo",
            "terraform.tfstate: careless_value.it.private (base64), from the write-only value_wo",
        ]
    );
    bed.assert_keeps_secrets(&["careless_*"]);
    Ok(())
}

/// Each password is printed, so each must be hidden in the output that shows the failure.
fn assert_hears_100_passwords() {
    let module = Module::new(
        r#"
        ephemeral "random_password" "it" {
          count   = 100
          length  = 20
          special = false
        }
        resource "terraform_data" "it" {
          provisioner "local-exec" {
            command     = "printenv ALL >all"
            environment = { ALL = join(" ", [for it in ephemeral.random_password.it : it.result]) }
          }
        }"#,
    );
    module.write("davkeep-test.toml", "[[step]]\nafter = 'cat all; false'");
    let output = module.test(1, &[]);
    let hidden = format!("\n{}\n", ["(secret)"; 100].join(" "));
    assert_eq!(output.matches(&hidden).count(), 2, "{output}");
}

mod slow {
    #[test]
    #[ignore = "run by make soak"]
    fn it_hears_100_passwords_in_20_runs_of_20() {
        (0..20).for_each(|_| super::assert_hears_100_passwords());
    }
}
