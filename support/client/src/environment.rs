//! The `REMOTEFS_*` variables, which name a server and the credentials for it.
//!
//! The provider takes them as defaults for its `webdav` block. The agent and the commands have
//! nothing else. No error quotes a value, which may be a key in the wrong place.

use std::fmt::Display;
use std::path::PathBuf;

use davkeep_certs::{pem, tls};
use rustls::ClientConfig;
use url::Url;

use crate::https::{Options, is_loopback};

#[derive(Debug, thiserror::Error)]
#[error("invalid {variable}: {reason}")]
pub struct Invalid {
    pub variable: String,
    pub reason: String,
}

/// The variable of an attribute, such as `REMOTEFS_BASE_URL` for `base_url`.
pub struct Variable(String);

impl Variable {
    pub fn of(attribute: &str) -> Self {
        Self(format!("REMOTEFS_{}", attribute.to_uppercase()))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// An empty variable counts as not set.
    pub fn text(&self) -> Result<Option<String>, Invalid> {
        match std::env::var_os(&self.0).unwrap_or_default().into_string() {
            Ok(text) => Ok(Some(text).filter(|text| !text.is_empty())),
            Err(_) => Err(self.invalid("It must be UTF-8.")),
        }
    }

    pub fn flag(&self) -> Result<Option<bool>, Invalid> {
        match self
            .text()?
            .map(|text| text.to_ascii_lowercase())
            .as_deref()
        {
            None => Ok(None),
            Some("true" | "1") => Ok(Some(true)),
            Some("false" | "0") => Ok(Some(false)),
            Some(_) => Err(self.invalid("It must be true or false.")),
        }
    }

    pub fn invalid(&self, reason: impl Display) -> Invalid {
        Invalid {
            variable: self.0.clone(),
            reason: reason.to_string(),
        }
    }
}

/// The URL and the options that the variables describe. `None` without `REMOTEFS_BASE_URL`.
pub fn server() -> Result<Option<(Url, Options)>, Invalid> {
    let variable = Variable::of("base_url");
    let Some(text) = variable.text()? else {
        return Ok(None);
    };
    let url = base_url(&text).map_err(|reason| variable.invalid(reason))?;
    let allows_http = Variable::of("allow_insecure_http").flag()? == Some(true);
    if url.scheme() == "http" && !is_loopback(&url) && !allows_http {
        return Err(variable.invalid(
            "Over http://, anyone on the way could read or replace the files. Use https://, or \
             set REMOTEFS_ALLOW_INSECURE_HTTP=true.",
        ));
    }

    let method = Variable::of("authentication_method");
    let (uses_login, uses_certificate) = match method.text()?.map(|it| it.to_lowercase()).as_deref()
    {
        None => (true, true),
        Some("basic") => (true, false),
        Some("cert") => (false, true),
        Some(_) => return Err(method.invalid("It must be basic or cert.")),
    };
    let mut options = Options::new(tls_config(uses_certificate)?);
    let password = Variable::of("password");
    options.login = match (Variable::of("username").text()?, password.text()?) {
        _ if !uses_login => None,
        (None, None) => None,
        (Some(username), Some(password)) => Some((username, password.into())),
        _ => return Err(password.invalid("Set both it and REMOTEFS_USERNAME, or neither.")),
    };
    Ok(Some((url, options)))
}

/// Reads the URL of a server, or of a folder on it.
pub fn base_url(text: &str) -> Result<Url, String> {
    let expected = "It must be a URL such as https://files.example.test/base";
    let url = Url::parse(text).map_err(|error| format!("{expected} ({error})."))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(format!("{expected}."));
    }
    if !url.username().is_empty() || url.password().is_some() {
        let reason = "A URL ends up in state and in logs, so it may not hold credentials. \
            Use username and password.";
        return Err(reason.to_owned());
    }
    if url.query().is_some() || url.fragment().is_some() {
        let reason = "It may not have a query or a fragment. \
            In a name, spell ? as %3F and # as %23.";
        return Err(reason.to_owned());
    }
    Ok(url)
}

/// A path on this machine, where `~` is the home folder.
pub fn local_path(path: impl Into<PathBuf>) -> PathBuf {
    let path = path.into();
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(below_home), Some(home)) => home.join(below_home),
        _ => path,
    }
}

fn tls_config(uses_certificate: bool) -> Result<ClientConfig, Invalid> {
    let certificates = |attribute| match text_or_file(attribute)? {
        Some((variable, text)) => pem::certificates(&text)
            .map(Some)
            .map_err(|cause| variable.invalid(cause)),
        None => Ok(None),
    };
    let authorities = certificates("ca_file")?;
    if !uses_certificate {
        return Ok(tls::client(authorities, None));
    }
    let pair = match (certificates("certificate")?, text_or_file("private_key")?) {
        (None, None) => None,
        (Some(chain), Some((variable, key))) => {
            let passphrase = Variable::of("private_key_passphrase").text()?;
            let pair = pem::private_key(&key, passphrase.as_deref())
                .and_then(|key| pem::certified_key(chain, key));
            Some(pair.map_err(|cause| variable.invalid(cause))?)
        }
        _ => {
            let reason = "Set both it and REMOTEFS_CERTIFICATE_PATH, or neither.";
            return Err(Variable::of("private_key_path").invalid(reason));
        }
    };
    Ok(tls::client(authorities, pair))
}

/// The text of an attribute's variable, or the content of the file that its `_PATH` names.
fn text_or_file(attribute: &str) -> Result<Option<(Variable, Vec<u8>)>, Invalid> {
    let text = Variable::of(attribute);
    let path = Variable::of(&format!("{attribute}_path"));
    match (text.text()?, path.text()?) {
        (Some(_), Some(_)) => Err(path.invalid(format!("Set it or {}, not both.", text.0))),
        (value, None) => Ok(value.map(|value| (text, value.into_bytes()))),
        (None, Some(file)) => match std::fs::read(local_path(file)) {
            Ok(content) => Ok(Some((path, content))),
            Err(cause) => Err(path.invalid(format!("Its file cannot be read: {cause}."))),
        },
    }
}
