//! Test beds for the scenarios in `tests/scenarios`.

use std::path::PathBuf;

use davkeep_testkit::{Bed, Builder, Result};

use crate::programs::{binary, repository, tools};

/// The folder of a scenario's configuration.
pub fn scenario(name: &str) -> PathBuf {
    repository().join("tests/scenarios").join(name)
}

/// A bed with the pinned CLIs and providers. `name` may also be an absolute path.
pub fn builder(name: &str) -> Builder {
    Bed::builder(scenario(name))
        .provider(binary("terraform-provider-remotefs"))
        .programs(tools().join("bin"))
        .mirror(tools().join("plugins"))
}

pub fn bed(name: &str) -> Result<Bed> {
    builder(name).start()
}
