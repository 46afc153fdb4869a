use std::path::PathBuf;

use clap::Parser;

const AFTER_HELP: &str = "\
It applies a copy of each module, with a state of its own and a throwaway server for remotefs, and destroys it
afterwards. Other providers act for real. The steps are in the module's davkeep-test.toml; without one, there is one.

Exit status:
  0  all steps have passed, and no secret is stored or printed
  1  a failure or a leak
  2  something could not be checked

Examples:
  davkeep-test
  davkeep-test modules/db modules/app --cli tofu --junit report.xml";

/// Test a Terraform module, and check that it keeps its secrets out of state, plans and logs.
#[derive(Parser)]
#[command(name = "davkeep-test", version, after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// The folder of a module
    #[arg(value_name = "DIR", default_value = ".")]
    pub(crate) folders: Vec<PathBuf>,
    /// The CLI to run; give it again for more [default: terraform and tofu, whichever are on PATH]
    #[arg(long = "cli", value_name = "PROGRAM")]
    pub(crate) programs: Vec<PathBuf>,
    /// Also write the results here, as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub(crate) junit: Option<PathBuf>,
    /// Keep each run's folder, with its states, plans and logs
    #[arg(long)]
    pub(crate) keep: bool,
}
