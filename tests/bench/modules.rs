//! `davkeep-test`, beside the same commands without it.

use std::fs;
use std::process::Command;

use anyhow::Result;
use davkeep_tests::{binary, davkeep_test, repository, run, tools};

use crate::load::timed;
use crate::report::Target::AtMost;
use crate::report::{Contestants, Report, Row};

/// What the three steps of examples/secrets come to.
const COMMANDS: &str = "terraform init
    for rotation in 1 1 2; do
      terraform plan -var rotation=$rotation -out saved; terraform show -json saved
      terraform apply saved; terraform plan -var rotation=$rotation -detailed-exitcode
    done
    terraform destroy -auto-approve";

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    let example = repository().join("examples/secrets");
    let with_bed = || {
        let mut command = davkeep_test();
        command
            .arg(&example)
            .arg("--cli")
            .arg(tools().join("bin/terraform"));
        timed(|| Ok(run(&mut command)))
    };
    let by_hand = || {
        let folder = tempfile::tempdir()?;
        fs::copy(example.join("main.tf"), folder.path().join("main.tf"))?;
        let mut install = Command::new(binary("terraform-provider-remotefs"));
        run(install
            .args(["install", "--dir", "mirror"])
            .current_dir(&folder));
        let mut command = Command::new(binary("davkeep"));
        command
            .args(["run", "--test", "--", "sh", "-ec", COMMANDS])
            .current_dir(&folder);
        command.env(
            "PATH",
            format!("{}:/usr/bin:/bin", tools().join("bin").display()),
        );
        command.env(
            "TF_CLI_ARGS_init",
            format!(
                "-plugin-dir=mirror -plugin-dir={}",
                tools().join("plugins").display()
            ),
        );
        command.envs([("CHECKPOINT_DISABLE", "1"), ("NO_PROXY", "127.0.0.1")]);
        timed(|| Ok(run(&mut command)))
    };
    let runs: Contestants = vec![
        ("", Box::new(with_bed)),
        ("its commands alone", Box::new(by_hand)),
    ];
    let row = Row {
        name: "davkeep-test of examples/secrets",
        unit: "s",
        target: AtMost(1.3),
        rounds: 5,
    };
    report.run(row, runs)
}
