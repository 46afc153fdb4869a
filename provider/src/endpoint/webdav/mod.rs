//! The `webdav` block: its attributes, what it inherits, and the client that it describes.

use davkeep_certs::pem::{self, PemError};
use davkeep_certs::tls;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::Address;
use super::settings::{
    self, CERTIFICATE, Owner, PATIENCE, PRIVATE_KEY, has_any, inherit, text_or_file,
};
use crate::framework::{Attribute, Diagnostic, Kind, Result, Value};
use crate::remote::webdav::{Settings, Webdav};

const CA: &[&str] = &["ca_file", "ca_file_path"];
const KEY_PAIR: [&[&str]; 3] = [CERTIFICATE, PRIVATE_KEY, &["private_key_passphrase"]];
const PASSWORD: [&[&str]; 3] = [&["username"], &["password"], &["authentication_method"]];

pub(super) fn attributes(owner: Owner) -> Vec<Attribute> {
    let description =
        "The folder that paths start from, such as `https://files.example.test/team`.";
    let base_url = if owner == Owner::Provider {
        Attribute::optional
    } else {
        Attribute::required
    };
    let own = vec![
        base_url("base_url", Kind::String, description)
            .checked(|url| Address::from_http_url(url.str().unwrap_or_default()).map(drop)),
        Attribute::optional(
            "allow_insecure_http",
            Kind::Bool,
            "Send a password over `http://` to a host other than loopback.",
        ),
    ];
    [
        own,
        trust_attributes(),
        owner.login(),
        settings::patience_attributes(),
    ]
    .concat()
}

/// What an entry of `credentials` has for WebDAV alone.
pub(super) fn trust_attributes() -> Vec<Attribute> {
    let text = |name, description| Attribute::optional(name, Kind::String, description);
    vec![
        text(
            "ca_file",
            "The CAs to trust in place of the system's, as PEM text.",
        ),
        text(
            "ca_file_path",
            "A PEM file of the CAs to trust in place of the system's.",
        ),
        settings::misspelled!("ca_cert_file", "ca_file_path"),
        text(
            "authentication_method",
            "`basic` or `cert`, to use only that. By default, whatever is configured is used.",
        )
        .checked(|it| {
            matches!(it.str(), Some("basic" | "cert"))
                .then_some(())
                .ok_or("It must be \"basic\" or \"cert\".".into())
        }),
    ]
}

pub(super) fn validate(block: &Value) -> Result<()> {
    [CA, CERTIFICATE, PRIVATE_KEY]
        .into_iter()
        .try_for_each(|group| settings::at_most_one(block, group))
}

/// The provider's block, with what it leaves out taken from its `credentials` entry and from `REMOTEFS_*`.
pub(super) fn provider_settings(block: &Value, credentials: &Value) -> Result<Value> {
    if block.is_unknown() {
        return Ok(Value::Unknown);
    }
    let (mut settings, env) = (with_credentials(block, credentials), environment()?);
    if !is_plain(block) {
        inherit(&mut settings, &env, &KEY_PAIR);
    }
    inherit(
        &mut settings,
        &env,
        &[
            &[&["base_url"], &["allow_insecure_http"], CA][..],
            &PASSWORD,
            &PATIENCE,
        ]
        .concat(),
    );
    Ok(settings)
}

/// A resource's block, completed from the provider's. The provider's password is for its own host alone.
pub(super) fn resource_settings(block: &Value, credentials: &Value, provider: &Value) -> Value {
    let mut settings = with_credentials(block, credentials);
    if credentials.is_null()
        && !is_plain(block)
        && !has_any(block, &[CERTIFICATE, PRIVATE_KEY].concat())
    {
        inherit(&mut settings, provider, &KEY_PAIR);
    }
    inherit(&mut settings, provider, &[&[CA][..], &PATIENCE].concat());
    settings
}

pub(super) fn address(settings: &Value) -> Result<Option<Address>> {
    let parse = |url: &str| {
        Address::from_http_url(url).map_err(|reason| Diagnostic::error("invalid base_url", reason))
    };
    settings["base_url"].str().map(parse).transpose()
}

pub(super) fn connect(settings: &Value, base: &Address) -> Result<Webdav> {
    let method = settings["authentication_method"].str();
    let is_plain = base.origin.starts_with("http:");
    let wants_certificate = method.map_or(
        has_any(settings, &[CERTIFICATE, PRIVATE_KEY].concat()),
        |it| it == "cert",
    );
    if is_plain && wants_certificate {
        return Err(Diagnostic::error(
            format!("a client certificate cannot be used with {base}"),
            "Use an https:// base_url.",
        ));
    }
    let password = match (settings["username"].str(), settings["password"].str()) {
        _ if method == Some("cert") => None,
        (None, None) if method.is_none() => None,
        (Some(user), Some(password)) if !user.contains(':') => {
            Some((user.to_owned(), password.into()))
        }
        _ => {
            let detail = "Set both, and use no colon in the username. A resource takes its password from the provider's credentials.";
            return Err(Diagnostic::error(
                "Basic authentication needs a username and a password",
                detail,
            ));
        }
    };
    let in_the_clear =
        is_plain && password.is_some() && settings["allow_insecure_http"].bool() != Some(true);
    if in_the_clear && !base.is_loopback {
        let detail =
            "Anyone on the way could read it. Use https://, or set allow_insecure_http = true.";
        return Err(Diagnostic::error(
            format!("refusing to send a password to {base} without TLS"),
            detail,
        ));
    }

    let tls = tls::client(
        authorities(settings)?,
        wants_certificate.then(|| key_pair(settings)).transpose()?,
    );
    // A proxy would carry that password off this machine.
    let client = Settings {
        tls,
        password,
        patience: settings::patience(settings),
        use_proxy: !in_the_clear && !is_proxy_off(),
    };
    Webdav::new(base.origin.clone(), base.path.clone(), client)
        .map_err(|error| error.about("reach", base))
}

/// Our HTTP library takes `NO_PROXY=*` to cover only names, and not addresses.
fn is_proxy_off() -> bool {
    let list = std::env::var("NO_PROXY")
        .or_else(|_| std::env::var("no_proxy"))
        .unwrap_or_default();
    list.split(',').any(|host| host.trim() == "*")
}

fn with_credentials(block: &Value, credentials: &Value) -> Value {
    let mut settings = block.clone();
    inherit(
        &mut settings,
        credentials,
        &[&[CA][..], &KEY_PAIR, &PASSWORD].concat(),
    );
    settings
}

fn is_plain(block: &Value) -> bool {
    address(block).is_ok_and(|address| address.is_some_and(|it| it.origin.starts_with("http:")))
}

/// The block that the `REMOTEFS_*` variables spell. An empty variable is not set.
fn environment() -> Result<Value> {
    let mut block = Value::Null;
    for attribute in attributes(Owner::Provider) {
        let name = format!("REMOTEFS_{}", attribute.name.to_uppercase());
        let Some(text) = std::env::var_os(&name).filter(|text| !text.is_empty()) else {
            continue;
        };
        let invalid = |reason: String| Diagnostic::error(format!("invalid {name}"), reason);
        let text = text
            .into_string()
            .map_err(|_| invalid("It must be UTF-8.".into()))?;
        let value = match (&attribute.kind, text.to_ascii_lowercase().as_str()) {
            (Kind::Bool, "true" | "1") => true.into(),
            (Kind::Bool, "false" | "0") => false.into(),
            (Kind::Bool, _) => return Err(invalid("It must be true or false.".into())),
            (Kind::Number, _) => text.parse().map_or(text.into(), Value::Number),
            _ => text.into(),
        };
        attribute.judge(&value).map_err(invalid)?;
        block.set(attribute.name, value);
    }
    Ok(block)
}

fn authorities(settings: &Value) -> Result<Option<Vec<CertificateDer<'static>>>> {
    let parse = |(text, name): (Vec<u8>, String)| {
        pem::certificates(&text).map_err(|cause| unusable(&name, &cause))
    };
    text_or_file(settings, CA)?.map(parse).transpose()
}

fn key_pair(settings: &Value) -> Result<CertifiedKey> {
    let (Some((chain, chain_name)), Some((key, key_name))) = (
        text_or_file(settings, CERTIFICATE)?,
        text_or_file(settings, PRIVATE_KEY)?,
    ) else {
        let detail = "Set certificate or certificate_path, and private_key or private_key_path.";
        return Err(Diagnostic::error(
            "a client certificate needs both the certificate and its private key",
            detail,
        ));
    };
    let chain = pem::certificates(&chain).map_err(|cause| unusable(&chain_name, &cause))?;
    let pair = pem::private_key(&key, settings["private_key_passphrase"].str())
        .and_then(|key| pem::certified_key(chain, key));
    pair.map_err(|cause| unusable(&key_name, &cause))
}

fn unusable(name: &str, cause: &PemError) -> Diagnostic {
    let detail = match cause {
        PemError::NeedsPassphrase | PemError::WrongPassphrase => "Check private_key_passphrase.",
        _ if !name.contains("_path") => {
            "This attribute takes PEM text. For a file, use the one that ends in _path."
        }
        _ => "",
    };
    Diagnostic::error(format!("cannot use {name}: {cause}"), detail)
}
