//! One thing to pull: from where, to where, and what to run afterwards.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use davkeep_client::environment::local_path;
use nix::unistd::{Group, User};
use serde::Deserialize;

const DEFAULT_MODE: u32 = 0o600;

/// A job as the user typed it, in flags or in a `[[file]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobText {
    pub remote: String,
    pub local: PathBuf,
    pub mode: Option<String>,
    pub owner: Option<String>,
    pub exec: Option<String>,
    pub decrypt_with: Option<PathBuf>,
    #[serde(default)]
    pub sealed_only: bool,
}

pub struct Job {
    /// It starts with a slash. That of a folder also ends with one.
    pub(super) remote: String,
    pub(super) local: PathBuf,
    /// The name in `local`'s folder. A job for a folder has none.
    pub(super) file_name: Option<String>,
    pub(super) permissions: Permissions,
    pub(super) hook: Option<String>,
    /// The files of the keys that open sealed files.
    pub(super) keys: Vec<PathBuf>,
    pub(super) sealed_only: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Permissions {
    pub(super) mode: u32,
    pub(super) user: Option<u32>,
    pub(super) group: Option<u32>,
}

impl Job {
    /// A relative `local` starts from `base`.
    pub fn new(text: JobText, base: &Path) -> Result<Self> {
        let remote = remote_path(&text.remote)?;
        ensure!(
            !text.local.as_os_str().is_empty(),
            "the local path is empty"
        );
        let local = base.join(local_path(text.local));
        let mut file_name = None;
        if !remote.ends_with('/') {
            file_name = Some(name_of_file(&local)?);
        }
        let mode = text.mode.as_deref().map_or(Ok(DEFAULT_MODE), mode)?;
        let (user, group) = text.owner.as_deref().map_or(Ok((None, None)), owner)?;
        Ok(Self {
            remote,
            local,
            file_name,
            permissions: Permissions { mode, user, group },
            hook: text.exec,
            keys: Vec::from_iter(text.decrypt_with.map(|path| base.join(local_path(path)))),
            sealed_only: text.sealed_only,
        })
    }

    pub(super) fn is_folder(&self) -> bool {
        self.file_name.is_none()
    }

    /// The folder that the job writes into.
    pub(super) fn folder(&self) -> &Path {
        match self.local.parent() {
            _ if self.is_folder() => &self.local,
            Some(parent) if !parent.as_os_str().is_empty() => parent,
            _ => Path::new("."),
        }
    }
}

impl Permissions {
    pub(super) const PRIVATE: Self = Self {
        mode: DEFAULT_MODE,
        user: None,
        group: None,
    };

    /// Whoever may read the files may enter their folder.
    pub(super) fn of_folder(self) -> Self {
        let readers = self.mode & 0o044;
        let mode = 0o700 | readers | readers >> 2;
        Self { mode, ..self }
    }
}

fn remote_path(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "the remote path is empty");
    ensure!(
        !text.contains("://"),
        "the remote path is a URL; give only its path, such as /shared/password"
    );
    let mut path = String::new();
    for name in text.split('/').filter(|name| !name.is_empty()) {
        ensure!(
            !matches!(name, "." | ".."),
            "the remote path {text:?} may not hold . or .."
        );
        path = format!("{path}/{name}");
    }
    if text.ends_with('/') {
        path.push('/');
    }
    Ok(path)
}

fn name_of_file(local: &Path) -> Result<String> {
    let names_folder = local.is_dir() || local.as_os_str().as_encoded_bytes().ends_with(b"/");
    match local.file_name().map(|name| name.to_str()) {
        Some(Some(name)) if !names_folder => Ok(name.to_owned()),
        Some(None) => bail!("the name of {} is not UTF-8", local.display()),
        _ => bail!(
            "{} is a folder; name the file in it, or end the remote path with / to pull a folder",
            local.display()
        ),
    }
}

fn mode(text: &str) -> Result<u32> {
    match u32::from_str_radix(text, 8) {
        Ok(mode @ 0o400..=0o777) => Ok(mode),
        _ => bail!("the mode {text:?} is not an octal number from 0400 to 0777, such as 0640"),
    }
}

/// Like chown, this takes `USER`, `USER:GROUP` or `:GROUP`, by name or by number.
fn owner(text: &str) -> Result<(Option<u32>, Option<u32>)> {
    let (user, group) = text.split_once(':').unwrap_or((text, ""));
    ensure!(
        !text.is_empty() && !text.ends_with(':'),
        "the owner {text:?} is not USER, USER:GROUP or :GROUP"
    );
    let user = id("user", user, |name| {
        Some(User::from_name(name).ok()??.uid.as_raw())
    })?;
    let group = id("group", group, |name| {
        Some(Group::from_name(name).ok()??.gid.as_raw())
    })?;
    Ok((user, group))
}

fn id(kind: &str, name: &str, look_up: fn(&str) -> Option<u32>) -> Result<Option<u32>> {
    if name.is_empty() {
        return Ok(None);
    }
    let id = look_up(name).or(name.parse().ok());
    // To chown, the largest number means "leave it as it is".
    let id = id.filter(|id| *id != u32::MAX);
    Ok(Some(id.with_context(|| {
        format!("this host has no {kind} {name:?}")
    })?))
}
