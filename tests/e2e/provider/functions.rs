//! The provider has no functions.

use davkeep_testkit::{Cli, Result};
use davkeep_tests::Fails;

#[test]
fn opentofu_learns_that_there_are_no_functions() -> Result {
    let configuration = r#"resource "remotefs_directory" "it" { path = provider::remotefs::it() }"#;
    let bed = Cli::OpenTofu.run(|| super::blocks::bed_with(configuration))?;
    let plan = bed.step([]).plan_fails("Function not found in provider")?;
    assert!(!plan.stdout.contains("Unsupported plugin method"));
    Ok(())
}
