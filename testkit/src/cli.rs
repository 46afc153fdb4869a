use std::cell::RefCell;
use std::env;
use std::path::PathBuf;

use crate::{Error, Result};

thread_local! {
    static CURRENT: RefCell<Option<Cli>> = const { RefCell::new(None) };
}

/// The program that runs a scenario.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cli {
    /// `DAVKEEP_TERRAFORM`, or else `terraform`.
    Terraform,
    /// The oldest Terraform with write-only attributes: `DAVKEEP_TERRAFORM_1_11`, or else `terraform-1.11`.
    Terraform1_11,
    /// `DAVKEEP_TOFU`, or else `tofu`.
    OpenTofu,
    /// A binary of either kind.
    At(PathBuf),
}

impl Cli {
    /// Runs `scenario` with this as the CLI of each bed that it starts on this thread.
    pub fn run<T>(self, scenario: impl FnOnce() -> T) -> T {
        struct Restore(Option<Cli>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(Some(self)));
        scenario()
    }

    /// The one that [`run`](Self::run) chose, or else Terraform, or OpenTofu where only that is installed.
    pub(crate) fn current(folders: &[PathBuf]) -> Self {
        let only_tofu =
            || Self::Terraform.locate(folders).is_err() && Self::OpenTofu.locate(folders).is_ok();
        CURRENT.with_borrow(Clone::clone).unwrap_or_else(|| {
            if only_tofu() {
                Self::OpenTofu
            } else {
                Self::Terraform
            }
        })
    }

    pub(crate) fn locate(&self, folders: &[PathBuf]) -> Result<PathBuf> {
        match self {
            Self::Terraform => locate("terraform", "DAVKEEP_TERRAFORM", folders),
            Self::Terraform1_11 => locate("terraform-1.11", "DAVKEEP_TERRAFORM_1_11", folders),
            Self::OpenTofu => locate("tofu", "DAVKEEP_TOFU", folders),
            Self::At(path) => existing(path.clone()),
        }
    }
}

/// The program that `variable` names, or else the first `name` in `folders` or on `PATH`.
pub(crate) fn locate(name: &str, variable: &str, folders: &[PathBuf]) -> Result<PathBuf> {
    if let Some(path) = env::var_os(variable).filter(|path| !path.is_empty()) {
        return existing(path.into());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let found = folders
        .iter()
        .cloned()
        .chain(env::split_paths(&path))
        .map(|it| it.join(name))
        .find(|it| it.is_file());
    existing(found.ok_or_else(|| {
        Error::Missing(format!(
            "{name} is not on PATH; install it, or set {variable} to its path"
        ))
    })?)
}

/// As an absolute path, since commands run in another folder.
pub(crate) fn existing(path: PathBuf) -> Result<PathBuf> {
    path.metadata()
        .and_then(|_| std::path::absolute(&path))
        .map_err(Error::file("find", &path))
}

/// Makes three tests of each named function: on Terraform 1.11, on the newest Terraform, and on OpenTofu.
///
/// ```
/// use davkeep_testkit::{Bed, Result, every_cli};
///
/// fn the_file_is_written() -> Result {
///     Bed::start("hello")?.apply([])?.assert_creates("remotefs_file.hello");
///     Ok(())
/// }
///
/// every_cli!(the_file_is_written);
/// ```
#[macro_export]
macro_rules! every_cli {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            $crate::every_cli!(@on $scenario, terraform_1_11, Terraform1_11);
            $crate::every_cli!(@on $scenario, terraform, Terraform);
            $crate::every_cli!(@on $scenario, opentofu, OpenTofu);
        }
    )+};
    (@on $scenario:ident, $test:ident, $cli:ident) => {
        #[test]
        fn $test() -> impl ::std::process::Termination {
            $crate::Cli::$cli.run(super::$scenario)
        }
    };
}
