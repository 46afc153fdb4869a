//! Reaches any WebDAV server by the provider's `REMOTEFS_*` variables.

use anyhow::{Context, Result, bail, ensure};
use davkeep_certs::{pem, tls};
use rustls::ClientConfig;
use url::{Host, Url};

use crate::identity::{Connection, client_builder};

/// A client, and the login that goes with each of its requests.
#[derive(Clone)]
pub(super) struct Access {
    pub(super) connection: Connection,
    pub(super) login: Option<(String, String)>,
}

pub(super) fn access() -> Result<Access> {
    let url = base_url()?;
    let method = variable("AUTHENTICATION_METHOD")?.map(|text| text.to_lowercase());
    let (uses_login, uses_certificate) = match method.as_deref() {
        None => (true, true),
        Some("basic") => (true, false),
        Some("cert") => (false, true),
        Some(_) => bail!("REMOTEFS_AUTHENTICATION_METHOD must be basic or cert"),
    };
    let login = if uses_login { login()? } else { None };
    let mut client = client_builder(tls_config(uses_certificate)?);
    if url.scheme() == "http" {
        let is_allowed = variable("ALLOW_INSECURE_HTTP")?
            .is_some_and(|text| text == "1" || text.eq_ignore_ascii_case("true"));
        ensure!(
            is_loopback(&url) || is_allowed,
            "over http://, anyone on the way could read or replace the files; use https://, or \
             set REMOTEFS_ALLOW_INSECURE_HTTP=true"
        );
        // A proxy would carry what is meant for loopback off this machine.
        client = client.https_only(false).no_proxy();
    }
    let connection = Connection {
        client: client.build()?,
        url: url.as_str().trim_end_matches('/').to_owned(),
    };
    Ok(Access { connection, login })
}

fn base_url() -> Result<Url> {
    let text = variable("BASE_URL")?
        .context("give --identity, or set REMOTEFS_BASE_URL to name a WebDAV server")?;
    let url = Url::parse(&text).context("REMOTEFS_BASE_URL is not a URL")?;
    ensure!(
        matches!(url.scheme(), "http" | "https"),
        "REMOTEFS_BASE_URL must start with https:// or http://"
    );
    ensure!(
        !url.authority().contains('@') && url.query().is_none() && url.fragment().is_none(),
        "REMOTEFS_BASE_URL may hold no login, query or fragment"
    );
    Ok(url)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn login() -> Result<Option<(String, String)>> {
    match (variable("USERNAME")?, variable("PASSWORD")?) {
        (None, None) => Ok(None),
        (Some(username), Some(password)) => Ok(Some((username, password))),
        _ => bail!("set both REMOTEFS_USERNAME and REMOTEFS_PASSWORD, or neither"),
    }
}

fn tls_config(uses_certificate: bool) -> Result<ClientConfig> {
    let authorities = text_or_file("CA_FILE")?.map(|text| pem::certificates(&text));
    let authorities = authorities
        .transpose()
        .context("cannot use REMOTEFS_CA_FILE or REMOTEFS_CA_FILE_PATH")?;
    if !uses_certificate {
        return Ok(tls::client(authorities, None));
    }
    let pair = match (text_or_file("CERTIFICATE")?, text_or_file("PRIVATE_KEY")?) {
        (None, None) => None,
        (Some(certificate), Some(key)) => {
            let passphrase = variable("PRIVATE_KEY_PASSPHRASE")?;
            let chain = pem::certificates(&certificate).context("cannot use the certificate")?;
            let pair = pem::private_key(&key, passphrase.as_deref())
                .and_then(|key| pem::certified_key(chain, key));
            Some(pair.context("cannot use the private key")?)
        }
        _ => bail!("set both REMOTEFS_CERTIFICATE_PATH and REMOTEFS_PRIVATE_KEY_PATH, or neither"),
    };
    Ok(tls::client(authorities, pair))
}

/// The text of the variable `name`, or the content of the file that `name_PATH` names.
fn text_or_file(name: &str) -> Result<Option<Vec<u8>>> {
    match (variable(name)?, variable(&format!("{name}_PATH"))?) {
        (Some(_), Some(_)) => bail!("set REMOTEFS_{name} or REMOTEFS_{name}_PATH, not both"),
        (text, None) => Ok(text.map(String::into_bytes)),
        // The value is not shown, because it may be the key itself by mistake.
        (None, Some(path)) => std::fs::read(path)
            .map(Some)
            .with_context(|| format!("cannot read the file in REMOTEFS_{name}_PATH")),
    }
}

/// An empty variable counts as not set.
fn variable(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(format!("REMOTEFS_{name}")).unwrap_or_default();
    match value.into_string() {
        Ok(text) => Ok(Some(text).filter(|text| !text.is_empty())),
        Err(_) => bail!("REMOTEFS_{name} is not UTF-8"),
    }
}
