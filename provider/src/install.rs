//! `install`: copies this binary into a filesystem mirror.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

const SOURCE: &str = "terraform.local/davkeep/remotefs";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const MEND: &str = "In each folder that uses it, remove the provider's block from .terraform.lock.hcl, and run init again.";

pub(crate) fn install(mirror: Option<PathBuf>, force: bool) -> Result<()> {
    let mirror = mirror
        .or_else(|| Some(std::env::home_dir()?.join(".terraform.d/plugins")))
        .context("this user has no home folder; give --dir")?;
    let folder = mirror.join(SOURCE).join(VERSION).join(platform());
    let target = folder.join(format!("terraform-provider-remotefs_v{VERSION}"));
    let ours = std::env::current_exe()
        .and_then(fs::read)
        .context("cannot read this program's own file")?;

    let installed = target.exists().then(|| fs::read(&target)).transpose();
    match installed.with_context(|| format!("cannot read {}", target.display()))? {
        Some(installed) if installed == ours => println!("Already installed: {}", target.display()),
        Some(_) if !force => bail!(
            "another build of version {VERSION} is installed at {}. Replacing it breaks every lock file that names it; to do so, add --force.",
            target.display()
        ),
        installed => {
            place(&ours, &folder, &target)
                .with_context(|| format!("cannot write {}", target.display()))?;
            println!("Installed {}", target.display());
            if installed.is_some() {
                println!("Lock files that name the old build no longer match. {MEND}");
            }
        }
    }
    println!(
        "\nterraform {{\n  required_providers {{\n    remotefs = {{ source = \"{SOURCE}\" }}\n  }}\n}}"
    );
    Ok(())
}

/// By rename, which works while the old build is running and never shows half a file.
fn place(binary: &[u8], folder: &Path, target: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(binary)?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o755))?;
    file.persist(target)?;
    Ok(())
}

/// This machine, in Go's words.
fn platform() -> String {
    let go = |name: &'static str| match name {
        "macos" => "darwin",
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!(
        "{}_{}",
        go(std::env::consts::OS),
        go(std::env::consts::ARCH)
    )
}
