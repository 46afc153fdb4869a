//! The server as a fixture for those who write no Rust.

use std::process::Command;

use davkeep_testkit::{Cli, Result, every_cli};
use davkeep_tests::{assert_contains, binary, builder, repository, run, tools};

every_cli!(terraform_test_runs_under_davkeep_run);

fn terraform_test_runs_under_davkeep_run() -> Result {
    let bed = builder(
        repository()
            .join("examples/terraform-test")
            .to_str()
            .unwrap(),
    )
    .start()?;
    let program = match bed.cli() {
        Cli::OpenTofu => "tofu",
        Cli::Terraform1_11 => "terraform-1.11",
        _ => "terraform",
    };
    let mut davkeep = Command::new(binary("davkeep"));
    davkeep
        .args(["run", "--"])
        .arg(tools().join("bin").join(program))
        .args(["test", "-no-color"])
        .current_dir(bed.path(""));
    assert_contains(
        run(davkeep.envs([("CHECKPOINT_DISABLE", "1"), ("NO_PROXY", "*")])),
        "2 passed, 0 failed",
    );
    Ok(())
}

#[test]
fn the_shell_fixture_passes() {
    let path = format!(
        "{}:{}",
        binary("davkeep").parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    assert_eq!(
        run(Command::new(repository().join("examples/fixture/test.sh")).env("PATH", path)),
        "ok\n"
    );
}
