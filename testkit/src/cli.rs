//! The Terraform or OpenTofu binary, and the mirrors from which it installs providers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs};

use walkdir::WalkDir;

use crate::error::{Error, Result};

thread_local! {
    static CURRENT: RefCell<Option<Cli>> = const { RefCell::new(None) };
}

/// The program that runs a scenario.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cli {
    /// `DAVKEEP_TERRAFORM`, or else `terraform`.
    Terraform,
    /// The oldest Terraform with write-only attributes: `DAVKEEP_TERRAFORM_1_11`, or else
    /// `terraform-1.11`.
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

    /// The CLI that [`run`](Self::run) chose. The default is Terraform, unless only OpenTofu is
    /// installed.
    pub(crate) fn current(folders: &[PathBuf]) -> Self {
        if let Some(chosen) = CURRENT.with_borrow(Clone::clone) {
            return chosen;
        }
        if Self::Terraform.find(folders).is_err() && Self::OpenTofu.find(folders).is_ok() {
            Self::OpenTofu
        } else {
            Self::Terraform
        }
    }

    pub(crate) fn find(&self, folders: &[PathBuf]) -> Result<PathBuf> {
        match self {
            Self::Terraform => find_program("terraform", "DAVKEEP_TERRAFORM", folders),
            Self::Terraform1_11 => {
                find_program("terraform-1.11", "DAVKEEP_TERRAFORM_1_11", folders)
            }
            Self::OpenTofu => find_program("tofu", "DAVKEEP_TOFU", folders),
            Self::At(path) => existing_path(path),
        }
    }
}

/// The program that `variable` names, or else the first `name` in `folders` or on `PATH`.
pub(crate) fn find_program(name: &str, variable: &str, folders: &[PathBuf]) -> Result<PathBuf> {
    if let Some(path) = env::var_os(variable)
        && !path.is_empty()
    {
        return existing_path(Path::new(&path));
    }
    let search_path = env::var_os("PATH").unwrap_or_default();
    for folder in folders
        .iter()
        .cloned()
        .chain(env::split_paths(&search_path))
    {
        let candidate = folder.join(name);
        if candidate.is_file() {
            return existing_path(&candidate);
        }
    }
    Err(Error::Missing(format!(
        "{name} is not on PATH; install it, or set {variable} to its path"
    )))
}

/// Makes three tests of each named function: on Terraform 1.11, on the newest Terraform, and on
/// OpenTofu.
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

/// A binary that is offered as one version of a provider.
#[derive(Clone, Debug)]
pub(crate) struct LocalProvider {
    /// The full address: `HOST/NAMESPACE/NAME`.
    pub(crate) source: String,
    pub(crate) version: String,
    pub(crate) binary: PathBuf,
}

impl LocalProvider {
    /// Links the binary into `mirror`, at the path where the CLI looks for it.
    pub(crate) fn install(&self, mirror: &Path) -> Result {
        let Self {
            source,
            version,
            binary,
        } = self;
        let parts: Vec<&str> = source.split('/').collect();
        let [_, _, name] = parts[..] else {
            return Err(Error::Missing(format!(
                "{source:?} is not a full provider address: HOST/NAMESPACE/NAME"
            )));
        };
        let folder = mirror.join(source).join(version).join(platform());
        fs::create_dir_all(&folder)?;
        let link = folder.join(format!("terraform-provider-{name}_v{version}"));
        Ok(symlink(existing_path(binary)?, link)?)
    }
}

/// The CLI configuration that lists `own_mirror`, which holds `providers`, and the other mirrors.
pub(crate) fn cli_config(
    own_mirror: &Path,
    providers: &[LocalProvider],
    other_mirrors: &[PathBuf],
) -> Result<String> {
    // A local binary is the one under test, so no other mirror may offer its provider.
    let sources: Vec<&String> = providers.iter().map(|provider| &provider.source).collect();
    let exclude = serde_json::to_string(&sources)?;

    let path = serde_json::to_string(own_mirror)?;
    let mut config = String::from("provider_installation {\n");
    config += &format!("  filesystem_mirror {{ path = {path} }}\n");
    for mirror in other_mirrors {
        let path = serde_json::to_string(&existing_path(mirror)?)?;
        config +=
            &format!("  filesystem_mirror {{\n    path = {path}\n    exclude = {exclude}\n  }}\n");
    }
    config += "}\n";
    Ok(config)
}

/// Checks that `path` exists, and makes it absolute, since commands run in another folder.
fn existing_path(path: &Path) -> Result<PathBuf> {
    path.metadata().map_err(Error::file("find", path))?;
    std::path::absolute(path).map_err(Error::file("find", path))
}

/// This machine's platform as Terraform names it, such as `linux_amd64`.
fn platform() -> String {
    let os = match env::consts::OS {
        "macos" => "darwin",
        other => other,
    };
    let arch = match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("{os}_{arch}")
}

/// The program of each provider that `init` has installed, by its address.
pub(crate) fn installed_providers(work: &Path) -> BTreeMap<String, PathBuf> {
    let folder = work.join(".terraform/providers");
    // Below it are HOST/NAMESPACE/NAME/VERSION/PLATFORM/PROGRAM.
    let files = WalkDir::new(&folder)
        .follow_links(true)
        .min_depth(6)
        .max_depth(6)
        .sort_by_file_name();
    let mut providers = BTreeMap::new();
    for file in files.into_iter().flatten() {
        let is_program = file
            .metadata()
            .is_ok_and(|it| it.is_file() && it.mode() & 0o100 != 0);
        let inside = file.path().strip_prefix(&folder).unwrap_or(file.path());
        if is_program
            && file
                .file_name()
                .to_string_lossy()
                .starts_with("terraform-provider-")
        {
            providers.insert(
                PathBuf::from_iter(inside.iter().take(3))
                    .display()
                    .to_string(),
                file.into_path(),
            );
        }
    }
    providers
}
