//! What the `webdav` and `sftp` blocks have in common.

use std::path::PathBuf;
use std::time::Duration;

use crate::framework::{Attribute, Diagnostic, Kind, Result, Value};
use crate::remote::Patience;

pub(super) const PATIENCE: [&[&str]; 3] =
    [&["connect_timeout"], &["idle_timeout"], &["max_retries"]];
pub(super) const CERTIFICATE: &[&str] = &["certificate", "certificate_path"];
pub(super) const PRIVATE_KEY: &[&str] = &["private_key", "private_key_path"];

/// Declares a name that people write by mistake, so that it is refused. The CLI drops unknown keys of an object.
macro_rules! misspelled {
    ($wrong:literal, $right:literal) => {
        Attribute::optional(
            $wrong,
            Kind::String,
            concat!("Always an error. Use `", $right, "`."),
        )
        .checked(|_| Err(concat!("This attribute is called ", $right, ".").to_owned()))
    };
}
pub(super) use misspelled;

/// Where an endpoint's block stands, which decides what may be in it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    Provider,
    /// Terraform stores the block, and gives no write-only value to a refresh or a destroy.
    Resource,
    /// Terraform stores the block, and write-only attributes do not exist.
    DataSource,
    Ephemeral,
}

impl Owner {
    pub(super) fn secret(self, name: &'static str, description: &'static str) -> Attribute {
        let refused = || {
            let description = "Always an error here. Put it in the provider's `credentials`, and name that entry.";
            Attribute::optional(name, Kind::String, description)
                .checked(|_| Err(USE_CREDENTIALS.to_owned()))
        };
        match self {
            Self::Provider | Self::Ephemeral => {
                Attribute::optional(name, Kind::String, description).sensitive()
            }
            Self::Resource => refused().write_only(),
            Self::DataSource => refused().sensitive(),
        }
    }

    /// The attributes that say who we are, for either protocol.
    pub(super) fn login(self) -> Vec<Attribute> {
        let text = |name, description| Attribute::optional(name, Kind::String, description);
        vec![
            text("username", "The user to log in as."),
            self.secret("password", "That user's password."),
            text(
                "certificate",
                "The client certificate, as text: PEM for WebDAV, an OpenSSH certificate for SFTP.",
            ),
            text("certificate_path", "The file of the client certificate."),
            self.secret("private_key", "The private key, as text."),
            text("private_key_path", "The file of the private key."),
            self.secret(
                "private_key_passphrase",
                "The passphrase of an encrypted private key.",
            ),
            text(
                "credentials",
                "The name of an entry in the provider's `credentials`.",
            ),
            misspelled!("certificate_file", "certificate_path"),
            misspelled!("private_key_file", "private_key_path"),
        ]
    }
}

pub(super) fn patience_attributes() -> Vec<Attribute> {
    let time = |name, description| {
        Attribute::optional(name, Kind::String, description).checked(|it| duration(it).map(drop))
    };
    vec![
        time(
            "connect_timeout",
            "How long to wait for a connection. The default is `10s`.",
        ),
        time(
            "idle_timeout",
            "How long a transfer may make no progress. The default is `60s`.",
        ),
        Attribute::optional(
            "max_retries",
            Kind::Number,
            "How often to try again after a temporary failure. The default is 4.",
        )
        .checked(|it| {
            it.number::<u8>()
                .map(drop)
                .ok_or("It must be a whole number from 0 to 255.".to_owned())
        }),
    ]
}

const USE_CREDENTIALS: &str = r#"A secret cannot stand in this block: Terraform would have to store it to refresh or destroy. Put it in the provider's credentials, and name the entry here:

  provider "remotefs" {
    credentials = {
      backup = { username = "deploy", password = var.password }
    }
  }

  webdav = { base_url = "https://backup.example.test", credentials = "backup" }"#;

/// Fills in from `source` each group of attributes of which `settings` has none.
///
/// A group is the ways to say one thing, such as a key's text and its path.
pub(super) fn inherit(settings: &mut Value, source: &Value, groups: &[&[&str]]) {
    for group in groups {
        if !has_any(settings, group) {
            group
                .iter()
                .for_each(|name| settings.set(name, source[name].clone()));
        }
    }
}

pub(super) fn has_any(settings: &Value, names: &[&str]) -> bool {
    names.iter().any(|name| !settings[name].is_null())
}

/// Refuses two attributes that say the same thing.
pub(super) fn at_most_one(settings: &Value, group: &[&str]) -> Result<()> {
    if group.iter().filter(|name| settings[name].is_set()).count() < 2 {
        return Ok(());
    }
    Err(Diagnostic::error(
        format!("{} are both set", group.join(" and ")),
        "Keep only one of them.",
    ))
}

/// The text that a group gives, in place or in a file, and what to call it in an error.
pub(super) fn text_or_file(settings: &Value, group: &[&str]) -> Result<Option<(Vec<u8>, String)>> {
    at_most_one(settings, group)?;
    if let Some(text) = settings[group[0]].str() {
        return Ok(Some((text.into(), group[0].to_owned())));
    }
    let Some(path) = settings[group[1]].str().map(local_path) else {
        return Ok(None);
    };
    if settings[group[1]].str().is_some_and(|path| {
        path.contains("-----BEGIN")
            || path.contains('\n')
            || (path.len() > 150 && !local_path(path).exists())
    }) {
        return Err(Diagnostic::error(
            format!("{} seems to hold the text itself, not a path", group[1]),
            format!("Use {}.", group[0]),
        ));
    }
    let name = format!("{} ({})", group[1], path.display());
    match std::fs::read(&path) {
        Ok(text) => Ok(Some((text, name))),
        Err(cause) => Err(Diagnostic::error(
            format!("cannot read {name}: {cause}"),
            "Check the path and the file's mode.",
        )),
    }
}

/// A path on this machine, where `~` is the home folder.
pub(crate) fn local_path(path: &str) -> PathBuf {
    let path = PathBuf::from(path);
    path.strip_prefix("~")
        .ok()
        .and_then(|rest| Some(std::env::home_dir()?.join(rest)))
        .unwrap_or(path)
}

pub(super) fn patience(settings: &Value) -> Patience {
    Patience {
        connect: duration(&settings["connect_timeout"]).unwrap_or(Duration::from_secs(10)),
        idle: duration(&settings["idle_timeout"]).unwrap_or(Duration::from_secs(60)),
        retries: settings["max_retries"].number().unwrap_or(4),
    }
}

pub(crate) fn duration(value: &Value) -> std::result::Result<Duration, String> {
    let parsed = value
        .str()
        .and_then(|text| davkeep_api::duration(text).ok());
    parsed.ok_or_else(|| "It must be a duration above zero, such as \"30s\" or \"2h\".".to_owned())
}
