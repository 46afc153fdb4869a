//! One thing to pull: from where, to where, and what to run afterwards.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use davkeep_client::environment::local_path;
use nix::unistd::{Group, User};
use serde::{Deserialize, Deserializer, Serialize};

use crate::identity::Identity;

const DEFAULT_MODE: u32 = 0o600;
/// In a remote path, this stands for the host's name.
pub(super) const NAME: &str = "{name}";

/// A job as the user typed it, in flags or in a `[[file]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobText {
    pub remote: String,
    pub local: PathBuf,
    #[serde(default, deserialize_with = "text_or_octal")]
    pub mode: Option<String>,
    #[serde(default, deserialize_with = "text_or_decimal")]
    pub owner: Option<String>,
    pub exec: Option<String>,
    pub validate: Option<String>,
    pub settle: Option<String>,
    pub timeout: Option<String>,
    pub remove_after: Option<String>,
    pub decrypt: Option<bool>,
    pub decrypt_with: Option<PathBuf>,
    #[serde(default)]
    pub sealed_only: bool,
}

#[derive(Clone, PartialEq)]
pub(super) struct Job {
    /// It starts with a slash. That of a folder also ends with one.
    pub(super) remote: String,
    pub(super) local: PathBuf,
    /// The name in `local`'s folder. A job for a folder has none.
    pub(super) file_name: Option<String>,
    mode: u32,
    /// It is looked up at each pull, since the user may be added later.
    owner: Option<String>,
    pub(super) hook: Option<String>,
    pub(super) validate: Option<String>,
    pub(super) settle: Duration,
    pub(super) timeout: Duration,
    pub(super) remove_after: Duration,
    pub(super) decrypts: bool,
    /// The files of the keys that open sealed files.
    pub(super) keys: Vec<PathBuf>,
    pub(super) sealed_only: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Permissions {
    pub(super) mode: u32,
    pub(super) user: Option<u32>,
    pub(super) group: Option<u32>,
}

impl Job {
    /// A relative `local` starts from `base`.
    pub(super) fn new(text: JobText, base: &Path) -> Result<Self> {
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
        if let Some(owner) = &text.owner {
            ensure!(
                !owner.is_empty() && !owner.ends_with(':'),
                "the owner {owner:?} is not USER, USER:GROUP or :GROUP"
            );
        }
        let decrypts = text.decrypt.unwrap_or(true);
        ensure!(
            decrypts || text.decrypt_with.is_none(),
            "decrypt_with has no use for a file that is not decrypted"
        );
        let timeout = duration("timeout", text.timeout, "5m")?;
        ensure!(!timeout.is_zero(), "the timeout must be above zero");
        Ok(Self {
            remote,
            local,
            file_name,
            mode: text.mode.as_deref().map_or(Ok(DEFAULT_MODE), mode)?,
            owner: text.owner,
            hook: text.exec,
            validate: text.validate,
            settle: duration("settle", text.settle, "1s")?,
            timeout,
            remove_after: duration("remove_after", text.remove_after, "24h")?,
            decrypts,
            keys: Vec::from_iter(text.decrypt_with.map(|path| base.join(local_path(path)))),
            sealed_only: text.sealed_only,
        })
    }

    /// The job as this host does it: with its name, and its own key.
    pub(super) fn for_host(&self, identity: Option<&Identity>) -> Result<Self> {
        let mut job = self.clone();
        if let Some(identity) = identity {
            job.keys.push(identity.age_key_path());
            if job.remote.contains(NAME) {
                let name = identity.certificate()?.name.unwrap_or_default();
                job.remote = job.remote.replace(NAME, &name);
            }
        }
        Ok(job)
    }

    pub(super) fn permissions(&self) -> Result<Permissions> {
        let (user, group) = self.owner.as_deref().map_or(Ok((None, None)), owner)?;
        Ok(Permissions {
            mode: self.mode,
            user,
            group,
        })
    }

    pub(super) fn is_folder(&self) -> bool {
        self.file_name.is_none()
    }

    /// Where on the server the file `path` of its folder comes from.
    pub(super) fn source_of(&self, path: &str) -> String {
        match self.file_name {
            Some(_) => self.remote.clone(),
            None => format!("{}{path}", self.remote),
        }
    }

    /// The folder that the job writes into.
    pub(super) fn folder(&self) -> &Path {
        match self.local.parent() {
            _ if self.is_folder() => &self.local,
            Some(parent) if !parent.as_os_str().is_empty() => parent,
            _ => Path::new("."),
        }
    }

    /// Where `file` is in that folder, if this job may write it.
    pub(super) fn path_of(&self, file: &Path) -> Option<String> {
        let file = std::path::absolute(file).ok()?;
        let real = file.parent()?.canonicalize().ok()?.join(file.file_name()?);
        let path = real
            .strip_prefix(self.folder().canonicalize().ok()?)
            .ok()?
            .to_str()?;
        self.file_name
            .as_ref()
            .is_none_or(|name| name == path)
            .then(|| path.to_owned())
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

    /// Whether anyone but the agent's own user is meant to read the files.
    pub(super) fn are_shared(self) -> bool {
        self.user.is_some() || self.mode & 0o044 != 0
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
    match u32::from_str_radix(text.trim_start_matches("0o"), 8) {
        Ok(mode @ 0o400..=0o777) => Ok(mode),
        _ => bail!("the mode {text:?} is not an octal number from 0400 to 0777, such as 0640"),
    }
}

/// Like chown, this takes `USER`, `USER:GROUP` or `:GROUP`, by name or by number.
fn owner(text: &str) -> Result<(Option<u32>, Option<u32>)> {
    let (user, group) = text.split_once(':').unwrap_or((text, ""));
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

fn duration(key: &str, text: Option<String>, default: &str) -> Result<Duration> {
    let text = text.as_deref().unwrap_or(default);
    if humantime::parse_duration(text).is_ok_and(|time| time.is_zero()) {
        return Ok(Duration::ZERO);
    }
    davkeep_client::duration(text)
        .map_err(|_| anyhow!("{key} is {text:?}, which is no duration such as 0s, 90s or 24h"))
}

fn text_or_octal<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    text_or_number(input, |number| format!("{number:04o}"))
}

fn text_or_decimal<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    text_or_number(input, |number| number.to_string())
}

fn text_or_number<'de, D: Deserializer<'de>>(
    input: D,
    spell: fn(i64) -> String,
) -> Result<Option<String>, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(text) => Ok(Some(text)),
        toml::Value::Integer(number) => Ok(Some(spell(number))),
        _ => Err(serde::de::Error::custom("expected a string or a number")),
    }
}
