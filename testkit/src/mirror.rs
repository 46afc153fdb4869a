//! The filesystem mirrors from which a bed's CLI installs providers.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::cli::existing_path;
use crate::error::{Error, Result};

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
