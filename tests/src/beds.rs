//! Test beds for the scenarios in `tests/scenarios`.

use std::path::PathBuf;

use davkeep_testkit::{Bed, Builder, Outcome, Plan, Result, Step};

use crate::programs::{provider, repository, tools};
use crate::server::Davkeep;

/// The folder of a scenario's configuration.
pub fn scenario(name: &str) -> PathBuf {
    repository().join("tests/scenarios").join(name)
}

/// A bed with the pinned CLIs and providers. `name` may also be an absolute path.
pub fn builder(name: &str) -> Builder {
    Bed::builder(scenario(name))
        .provider(provider())
        .programs(tools().join("bin"))
        .mirror(tools().join("plugins"))
}

pub fn bed(name: &str) -> Result<Bed> {
    builder(name).start()
}

/// Makes the bed's provider use `server`, as `admin`.
pub fn point_at(bed: &Bed, server: &Davkeep) {
    for (name, value) in server.connection.env() {
        bed.set_env(name, value);
    }
}

/// Commands that must fail, with an error that contains `cause`.
pub trait Fails {
    fn validate_fails(self, cause: &str) -> Result<Outcome>;
    fn plan_fails(self, cause: &str) -> Result<Outcome>;
    fn apply_fails(self, cause: &str) -> Result<Outcome>;
    fn apply_saved_fails(self, plan: &Plan, cause: &str) -> Result<Outcome>;
    fn refresh_fails(self, cause: &str) -> Result<Outcome>;
    fn import_fails(self, address: &str, id: &str, cause: &str) -> Result<Outcome>;
    fn destroy_fails(self, cause: &str) -> Result<Outcome>;
}

impl Fails for Step<'_> {
    #[track_caller]
    fn validate_fails(self, cause: &str) -> Result<Outcome> {
        Ok(self.failing().validate()?.assert_error(cause).clone())
    }

    #[track_caller]
    fn plan_fails(self, cause: &str) -> Result<Outcome> {
        Ok(self.failing().plan()?.assert_error(cause).clone())
    }

    #[track_caller]
    fn apply_fails(self, cause: &str) -> Result<Outcome> {
        Ok(self.failing().apply()?.assert_error(cause).clone())
    }

    #[track_caller]
    fn apply_saved_fails(self, plan: &Plan, cause: &str) -> Result<Outcome> {
        Ok(self
            .failing()
            .apply_saved(plan)?
            .assert_error(cause)
            .clone())
    }

    #[track_caller]
    fn refresh_fails(self, cause: &str) -> Result<Outcome> {
        Ok(self.failing().refresh()?.assert_error(cause).clone())
    }

    #[track_caller]
    fn import_fails(self, address: &str, id: &str, cause: &str) -> Result<Outcome> {
        Ok(self
            .failing()
            .import(address, id)?
            .assert_error(cause)
            .clone())
    }

    #[track_caller]
    fn destroy_fails(self, cause: &str) -> Result<Outcome> {
        Ok(self.failing().destroy()?.assert_error(cause).clone())
    }
}
