//! The server as a fixture for those who write no Rust.

use std::fs;
use std::process::{Command, Output};

use davkeep_testkit::{Bed, Cli, Result, every_cli};
use davkeep_tests::{assert_contains, bed, binary, repository, run, tools};

every_cli!(terraform_test_checks_a_secret_and_keeps_it_out_of_its_output);

fn example_bed(name: &str) -> Result<Bed> {
    bed(repository().join("examples").join(name).to_str().unwrap())
}

/// Runs a line of shell with our programs on `PATH`, and the bed's CLI as `$TF`.
fn shell(bed: &Bed, line: &str) -> Output {
    let program = match bed.cli() {
        Cli::OpenTofu => "tofu",
        Cli::Terraform1_11 => "terraform-1.11",
        _ => "terraform",
    };
    let mut command = Command::new("sh");
    command.args(["-c", line]).current_dir(bed.path(""));
    command.env("TF", tools().join("bin").join(program));
    command.envs([("CHECKPOINT_DISABLE", "1"), ("PATH", &path_with_davkeep())]);
    command.output().unwrap()
}

#[track_caller]
fn succeeds(bed: &Bed, line: &str) -> String {
    let output = shell(bed, line);
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn path_with_davkeep() -> String {
    let ours = binary("davkeep");
    let others = std::env::var("PATH").unwrap();
    format!("{}:{others}", ours.parent().unwrap().display())
}

fn terraform_test_checks_a_secret_and_keeps_it_out_of_its_output() -> Result {
    let bed = example_bed("terraform-test")?;
    succeeds(
        &bed,
        "davkeep run --keep-uploads ../uploads -- $TF test -verbose -json >../test.json",
    );
    assert_contains(fs::read(bed.path("../test.json"))?, "6 passed, 0 failed");
    let scan = "davkeep-leaks ../test.json --secrets-in ../uploads";
    // With -verbose, OpenTofu prints the ephemeral values of a plan.
    if *bed.cli() == Cli::OpenTofu {
        assert_contains(shell(&bed, scan).stdout, "ephemeral.remotefs_file.actual");
        succeeds(&bed, "davkeep run -- $TF test -json >../test.json");
    }
    succeeds(&bed, scan);

    let tests = fs::read_to_string(bed.path("password.tftest.hcl"))?;
    bed.write("password.tftest.hcl", tests.replacen("first", "other", 1))?;
    let failed = shell(&bed, "davkeep run -- $TF test -no-color 2>&1");
    assert!(!failed.status.success());
    assert_contains(failed.stdout, "does not have the expected content");
    Ok(())
}

#[test]
fn two_commands_find_a_leak_of_a_secret_that_the_run_made() -> Result {
    let scans = [
        "davkeep-leaks . --secrets-in ../uploads",
        "$TF state pull | davkeep-leaks - --secrets-in ../uploads",
    ];
    let apply = "davkeep run --keep-uploads ../uploads -- $TF apply -auto-approve";
    let bed = example_bed("secrets")?;
    succeeds(&bed, apply);
    for scan in scans {
        succeeds(&bed, scan);
    }

    let leaky = example_bed("secrets")?;
    let in_state = r#"
        resource "random_password" "it" { length = 20 }
        resource "remotefs_file" "leak" {
          path           = "/leak"
          inline_content = yamlencode({ password = random_password.it.result })
        }"#;
    leaky.write("leak.tf", in_state)?;
    succeeds(&leaky, apply);
    for scan in scans {
        let found = shell(&leaky, scan);
        assert_eq!(found.status.code(), Some(1), "{found:?}");
    }
    Ok(())
}

#[test]
fn the_http_backend_works_with_put_and_without_locks() -> Result {
    let bed = davkeep_tests::builder("slow").without_init().start()?;
    let config = "terraform {\n backend \"http\" {}\n}\nresource \"terraform_data\" \"it\" {}";
    bed.write("main.tf", config)?;
    let script = r#"
        export TF_HTTP_ADDRESS=$REMOTEFS_BASE_URL/app.tfstate TF_HTTP_UPDATE_METHOD=PUT
        export TF_HTTP_CLIENT_CA_CERTIFICATE_PEM="$(cat "$REMOTEFS_CA_FILE_PATH")"
        export TF_HTTP_CLIENT_CERTIFICATE_PEM="$(cat "$REMOTEFS_CERTIFICATE_PATH")"
        export TF_HTTP_CLIENT_PRIVATE_KEY_PEM="$(cat "$REMOTEFS_PRIVATE_KEY_PATH")"
        $TF init && $TF apply -auto-approve && $TF state list &&
        ! TF_HTTP_LOCK_ADDRESS=$TF_HTTP_ADDRESS $TF plan"#;
    bed.write("script", script)?;
    let output = succeeds(&bed, "davkeep run --test -- sh script");
    assert_contains(output, "\nterraform_data.it\n");
    Ok(())
}

fn run_example(program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    command.current_dir(repository().join("examples/fixture"));
    run(command.args(arguments).env("PATH", path_with_davkeep()))
}

#[test]
fn the_shell_fixture_passes() {
    assert_eq!(run_example("sh", &["-c", "./test.sh"]), "ok\n");
}

#[test]
#[ignore = "run by make interop"]
fn the_pytest_fixture_passes() {
    let arguments = ["-B", "-m", "pytest", "-p", "no:cacheprovider"];
    assert_contains(run_example("/usr/bin/python3", &arguments), "6 passed");
}

#[test]
#[ignore = "run by make interop"]
fn the_node_fixture_passes() {
    let output = run_example("node", &["--test", "davkeep.test.mjs"]);
    assert_contains(&output, "finds no file after a reset");
    assert_contains(&output, "fail 0");
}
