//! Builds the WebDAV back end from a completed block.

use davkeep_certs::pem::{self, PemError};
use davkeep_certs::tls;
use davkeep_client::{Https, Options};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use secrecy::SecretString;

use super::block::WebdavBlock;
use crate::endpoint::address::EndpointUrl;
use crate::endpoint::credentials::{AuthMethod, CaSource, KeyPair};
use crate::endpoint::text_or_file::Input;
use crate::framework::{Diagnostic, Result};
use crate::remote;
use crate::remote::webdav::Webdav;

pub(in crate::endpoint) fn connect(block: &WebdavBlock, base: &EndpointUrl) -> Result<Webdav> {
    let uses_certificate = match block.http.method() {
        Some(method) => method == AuthMethod::Certificate,
        None => block.login.key_pair.has_certificate_or_key(),
    };
    if uses_certificate && base.is_plain_http() {
        return Err(Diagnostic::error(
            format!("a client certificate cannot be used with {base}"),
            "Use an https:// base_url.",
        ));
    }

    let basic_auth = basic_auth(block)?;
    if basic_auth.is_some() && block.exposes_secrets(base) {
        return Err(Diagnostic::error(
            format!("refusing to send a password to {base} without TLS"),
            "Anyone on the way could read it. Use https://, or set allow_insecure_http = true.",
        ));
    }

    let authorities = authorities(&block.http.ca)?;
    let identity = if uses_certificate {
        Some(certified_key(&block.login.key_pair)?)
    } else {
        None
    };
    let timeouts = block.timeouts.with_defaults();
    let options = Options {
        tls: tls::client(authorities, identity),
        login: basic_auth,
        connect_timeout: timeouts.connect,
        idle_timeout: timeouts.idle,
        max_retries: timeouts.max_retries,
    };
    let https = Https::new(&base.origin, options)
        .map_err(|error| remote::Error::from(error).about("reach", base))?;
    Ok(Webdav::new(https, base.path.clone()))
}

/// The username and the password, if Basic authentication is to be used.
fn basic_auth(block: &WebdavBlock) -> Result<Option<(String, SecretString)>> {
    let method = block.http.method();
    if method == Some(AuthMethod::Certificate) {
        return Ok(None);
    }
    let username = block.login.username.as_deref();
    let password = block.login.password.as_deref();
    match (username, password) {
        (None, None) if method.is_none() => Ok(None),
        (Some(username), Some(password)) if !username.contains(':') => {
            Ok(Some((username.to_owned(), password.into())))
        }
        _ => Err(Diagnostic::error(
            "Basic authentication needs a username and a password",
            "Set both, and use no colon in the username. \
             A resource takes its password from the provider's credentials.",
        )),
    }
}

/// `None` stands for the system's CAs.
fn authorities(source: &CaSource) -> Result<Option<Vec<CertificateDer<'static>>>> {
    match source.text_or_file().read()? {
        Some(input) => Ok(Some(certificates(&input)?)),
        None => Ok(None),
    }
}

fn certified_key(key_pair: &KeyPair) -> Result<CertifiedKey> {
    let certificate = key_pair.certificate.text_or_file().read()?;
    let key = key_pair.private_key.text_or_file().read()?;
    let (Some(certificate), Some(key)) = (certificate, key) else {
        return Err(Diagnostic::error(
            "a client certificate needs both the certificate and its private key",
            "Set certificate or certificate_path, and private_key or private_key_path.",
        ));
    };
    let chain = certificates(&certificate)?;
    let passphrase = key_pair.private_key_passphrase.as_deref();
    pem::private_key(&key.bytes, passphrase)
        .and_then(|private_key| pem::certified_key(chain, private_key))
        .map_err(|cause| explain_pem_error(&key, &cause))
}

fn certificates(input: &Input) -> Result<Vec<CertificateDer<'static>>> {
    pem::certificates(&input.bytes).map_err(|cause| explain_pem_error(input, &cause))
}

fn explain_pem_error(input: &Input, cause: &PemError) -> Diagnostic {
    let detail = match cause {
        PemError::NeedsPassphrase | PemError::WrongPassphrase => "Check private_key_passphrase.",
        _ if input.is_from_file => "",
        _ => "This attribute takes PEM text. For a file, use the one that ends in _path.",
    };
    Diagnostic::error(format!("cannot use {}: {cause}", input.name), detail)
}
