//! The command line: a plugin when Terraform starts it, and an installer when a person does.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;

use crate::arguments::Command;
use crate::remote::CLEANUP_TASKS;
use crate::{plugin, provider};

/// The CLI kills a plugin that takes two seconds to end.
const CLEANUP_TIMEOUT: Duration = Duration::from_millis(1400);

const SOURCE: &str = "terraform.local/davkeep/remotefs";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The whole program.
pub fn main() -> ExitCode {
    // A provisioner inherits Terraform's environment, so the arguments have to count too.
    let outcome = if plugin::is_launched() && std::env::args_os().len() == 1 {
        serve()
    } else {
        let Command::Install { dir, force } = Command::parse();
        install(dir, force)
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("terraform-provider-remotefs: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let dispatcher = Arc::new(provider::dispatcher());
    let outcome = runtime.block_on(plugin::serve(Arc::clone(&dispatcher)));
    CLEANUP_TASKS.close();
    runtime.block_on(async {
        let cleanup = async { tokio::join!(dispatcher.close_leases(), CLEANUP_TASKS.wait()) };
        let _ = tokio::time::timeout(CLEANUP_TIMEOUT, cleanup).await;
    });
    runtime.shutdown_background();
    outcome
}

/// Copies this binary into a filesystem mirror.
fn install(mirror: Option<PathBuf>, force: bool) -> Result<()> {
    let mirror = match mirror {
        Some(mirror) => mirror,
        None => default_mirror()?,
    };
    let folder = mirror
        .join(PathBuf::from_iter(SOURCE.split('/')))
        .join(VERSION)
        .join(platform());
    let target = folder.join(format!(
        "terraform-provider-remotefs_v{VERSION}{EXE_SUFFIX}"
    ));
    let binary = std::env::current_exe()
        .and_then(fs::read)
        .context("cannot read this program's own file")?;

    let mut out = std::io::stdout();
    match read_installed(&target)? {
        Some(installed) if installed == binary => {
            writeln!(out, "Already installed: {}", target.display())?;
        }
        Some(_) if !force => bail!(
            "another build of version {VERSION} is installed at {}. \
             Replacing it breaks every lock file that names it; to do so, add --force.",
            target.display()
        ),
        installed => {
            write_executable(&binary, &folder, &target)
                .with_context(|| format!("cannot write {}", target.display()))?;
            writeln!(out, "Installed {}", target.display())?;
            if installed.is_some() {
                writeln!(
                    out,
                    "Lock files that name the old build no longer match. \
                     In each folder that uses it, \
                     remove the provider's block from .terraform.lock.hcl, and run init again."
                )?;
            }
        }
    }
    writeln!(
        out,
        r#"
terraform {{
  required_providers {{
    remotefs = {{ source = "{SOURCE}" }}
  }}
}}"#
    )?;
    Ok(())
}

/// Where both CLIs look if no CLI configuration says otherwise.
fn default_mirror() -> Result<PathBuf> {
    if cfg!(windows) {
        let data = std::env::var_os("APPDATA").context("APPDATA is not set; give --dir")?;
        return Ok(Path::new(&data).join("terraform.d").join("plugins"));
    }
    let home = std::env::home_dir().context("this user has no home folder; give --dir")?;
    Ok(home.join(".terraform.d/plugins"))
}

/// `None` if no build is installed there.
fn read_installed(target: &Path) -> Result<Option<Vec<u8>>> {
    if !target.exists() {
        return Ok(None);
    }
    let binary = fs::read(target).with_context(|| format!("cannot read {}", target.display()))?;
    Ok(Some(binary))
}

/// This renames a temporary file. That works while the old build is running, and nobody ever sees
/// half a file.
fn write_executable(binary: &[u8], folder: &Path, target: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(binary)?;
    #[cfg(unix)]
    file.as_file()
        .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    file.persist(target)?;
    Ok(())
}

/// This machine's platform, as Go names it.
fn platform() -> String {
    let os = match std::env::consts::OS {
        "macos" => "darwin",
        other => other,
    };
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!("{os}_{arch}")
}
