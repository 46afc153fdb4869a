//! The `sftp` block: its attributes, what it inherits, and the connection that it describes.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use davkeep_disk::text::decode_lossy;
use russh::keys::ssh_key::Certificate;
use russh::keys::{Algorithm, Error as KeyError, PrivateKey, decode_secret_key};

use super::Address;
use super::settings::{
    self, CERTIFICATE, Owner, PATIENCE, PRIVATE_KEY, has_any, inherit, local_path, text_or_file,
};
use crate::framework::{Attribute, Diagnostic, Kind, Result, Value};
use crate::remote::RemotePath;
use crate::remote::sftp::{Anchors, Connection, Dns, Hop, KnownHosts, Login, Pin, Trust};

const KNOWN_HOSTS: &[&str] = &["known_hosts", "known_hosts_path"];
const KEYS: [&[&str]; 4] = [
    CERTIFICATE,
    PRIVATE_KEY,
    &["private_key_passphrase"],
    &["use_agent"],
];

pub(super) fn attributes(owner: Owner) -> Vec<Attribute> {
    let base_path = Attribute::optional(
        "base_path",
        Kind::String,
        "The directory that paths start from. The default is `/`.",
    )
    .checked(|it| it.str().unwrap_or_default().parse::<RemotePath>().map(drop));
    let jump = "One host to go through, verified just as strictly. It inherits this block's user, keys, known hosts and SSHFP settings.";
    let jump = Attribute::optional("jump", Kind::Object(hop_attributes(owner, true)), jump);
    [
        hop_attributes(owner, owner != Owner::Provider),
        vec![base_path, jump],
        settings::patience_attributes(),
    ]
    .concat()
}

pub(super) fn use_agent() -> Attribute {
    Attribute::optional(
        "use_agent",
        Kind::Bool,
        "Try the keys of the SSH agent at `SSH_AUTH_SOCK`.",
    )
}

fn hop_attributes(owner: Owner, needs_host: bool) -> Vec<Attribute> {
    let text = |name, description| Attribute::optional(name, Kind::String, description);
    let place = vec![
        (if needs_host {
            Attribute::required
        } else {
            Attribute::optional
        })("host", Kind::String, "The host's name or address.")
        .checked(|it| {
            Address::from_sftp(it.str().unwrap_or_default(), 22, RemotePath::default()).map(drop)
        }),
        Attribute::optional("port", Kind::Number, "The default is 22.").checked(|it| {
            it.number::<u16>()
                .filter(|port| *port > 0)
                .map(drop)
                .ok_or("It must be from 1 to 65535.".into())
        }),
    ];
    let trust = vec![
        use_agent(),
        text("known_hosts", "Known hosts, as text in OpenSSH's format."),
        text(
            "known_hosts_path",
            "A known_hosts file. With no source of trust set, the user's and the system's are used.",
        ),
        text("host_key", "The host's public key line, or its `SHA256:` fingerprint.")
            .checked(|it| it.str().unwrap_or_default().parse::<Pin>().map(drop)),
        Attribute::optional("sshfp", Kind::Bool, "Trust the host's SSHFP records, if DNSSEC validates them."),
        text("dns_server", "The `address` or `address:port` to ask for them. The default is the system's resolver.")
            .checked(|it| dns_server(it).map(drop).ok_or("It must be an IP address, with or without a port.".into())),
        text("trust_anchor", "DNSKEY records, as text, to validate from. The default is the root zone's key.").checked(
            |it| {
                anchors(it).map(drop).ok_or(
                    "It must be DNSKEY records, such as \"example.test. DNSKEY 257 3 13 ...\". DS records do not work."
                        .into(),
                )
            },
        ),
    ];
    [place, owner.login(), trust].concat()
}

pub(super) fn validate(block: &Value) -> Result<()> {
    [block, &block["jump"]].into_iter().try_for_each(|hop| {
        [CERTIFICATE, PRIVATE_KEY]
            .iter()
            .try_for_each(|group| settings::at_most_one(hop, group))
    })
}

/// A block, completed from its `credentials` entry and from the block above it. No password or host key is inherited.
pub(super) fn complete(block: &Value, credentials: &Value, above: &Value) -> Value {
    if !block.is_set() {
        return block.clone();
    }
    let mut settings = block.clone();
    inherit(
        &mut settings,
        credentials,
        &[&KEYS[..], &[&["username"], &["password"]]].concat(),
    );
    if credentials.is_null() && !has_any(block, &[PRIVATE_KEY, &["use_agent", "password"]].concat())
    {
        inherit(&mut settings, above, &KEYS);
    }
    if !has_any(block, &[KNOWN_HOSTS, &["host_key", "sshfp"]].concat()) {
        inherit(&mut settings, above, &[KNOWN_HOSTS, &["sshfp"]]);
    }
    inherit(
        &mut settings,
        above,
        &[
            &PATIENCE[..],
            &[&["username"], &["dns_server"], &["trust_anchor"]],
        ]
        .concat(),
    );
    settings
}

/// `None` while it is unknown.
pub(super) fn address(block: &Value) -> Result<Option<Address>> {
    let Some(host) = block["host"]
        .str()
        .filter(|_| !block["port"].is_unknown() && !block["base_path"].is_unknown())
    else {
        return Ok(None);
    };
    let path = block["base_path"].str().unwrap_or_default().parse();
    path.and_then(|path| Address::from_sftp(host, port(block), path))
        .map(Some)
        .map_err(|reason| Diagnostic::error("invalid sftp address", reason))
}

pub(super) fn connect(settings: &Value) -> Result<Connection> {
    let jump = settings["jump"]
        .is_set()
        .then(|| hop(&settings["jump"]))
        .transpose()?;
    Ok(Connection::new(
        hop(settings)?,
        jump,
        settings::patience(settings),
    ))
}

fn hop(settings: &Value) -> Result<Hop> {
    let host = settings["host"]
        .str()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_ascii_lowercase();
    let pin = settings["host_key"]
        .str()
        .map(str::parse)
        .transpose()
        .map_err(|reason| Diagnostic::error("invalid host_key", reason))?;
    let anchors = anchors(&settings["trust_anchor"]);
    if anchors.is_none() && settings["trust_anchor"].is_set() {
        return Err(Diagnostic::error(
            "invalid trust_anchor",
            "It must be DNSKEY records.",
        ));
    }
    let sshfp = (settings["sshfp"].bool() == Some(true)).then(|| Dns {
        server: dns_server(&settings["dns_server"]),
        anchors,
    });
    let known_hosts_vouch = has_any(settings, KNOWN_HOSTS) || (pin.is_none() && sshfp.is_none());
    let login = login(settings, &host)?;
    Ok(Hop {
        trust: Arc::new(Trust {
            host,
            port: port(settings),
            known_hosts: known_hosts(settings)?,
            known_hosts_vouch,
            pin,
            sshfp,
        }),
        login,
    })
}

fn known_hosts(settings: &Value) -> Result<KnownHosts> {
    let mut known = KnownHosts::default();
    known.add(settings["known_hosts"].str().unwrap_or_default().as_bytes());
    let mut files: Vec<PathBuf> = settings["known_hosts_path"]
        .str()
        .map(local_path)
        .into_iter()
        .collect();
    if !has_any(settings, KNOWN_HOSTS) {
        let defaults = [
            "~/.ssh/known_hosts",
            "~/.ssh/known_hosts2",
            "/etc/ssh/ssh_known_hosts",
            "/etc/ssh/ssh_known_hosts2",
        ];
        files.extend(
            defaults
                .into_iter()
                .map(local_path)
                .filter(|path| path.exists()),
        );
    }
    for path in files {
        let unreadable = |cause: String| {
            Diagnostic::error(
                format!("cannot read {}: {cause}", path.display()),
                "Check known_hosts_path and the file.",
            )
        };
        let text = std::fs::read(&path).map_err(|cause| unreadable(cause.to_string()))?;
        // ssh cannot read such a file, and would append to it in UTF-8. Its revocations must not be lost in silence.
        if text.contains(&0) {
            return Err(unreadable(
                "it is not UTF-8 text, and may have been saved as UTF-16".into(),
            ));
        }
        known.add(&text);
    }
    Ok(known)
}

fn login(settings: &Value, host: &str) -> Result<Login> {
    let key = text_or_file(settings, PRIVATE_KEY)?
        .map(|(text, name)| private_key(&text, &name, settings["private_key_passphrase"].str()))
        .transpose()?;
    let certificate = text_or_file(settings, CERTIFICATE)?.map(|(text, name)| {
        let certificate = Certificate::from_openssh(tidy(&text).trim()).ok();
        certificate
            .filter(|it| key.as_ref().is_some_and(|key| key.public_key().key_data() == it.public_key()))
            .ok_or_else(|| {
                Diagnostic::error(
                    format!("cannot use {name}"),
                    "It must be an OpenSSH certificate, as in a -cert.pub file, for the private key beside it.",
                )
            })
    });
    let (use_agent, password) = (
        settings["use_agent"].bool() == Some(true),
        settings["password"].str().map(Into::into),
    );
    let Some(username) = settings["username"]
        .str()
        .filter(|_| key.is_some() || use_agent || password.is_some())
    else {
        let detail =
            "Set username, and one of private_key_path, private_key, use_agent and password.";
        return Err(Diagnostic::error(
            format!("there is no way to log in to {host}"),
            detail,
        ));
    };
    Ok(Login {
        username: username.to_owned(),
        certificate: certificate.transpose()?,
        key: key.map(Arc::new),
        use_agent,
        password,
    })
}

fn private_key(text: &[u8], name: &str, passphrase: Option<&str>) -> Result<PrivateKey> {
    const KINDS: &str = "It must be RSA, ECDSA or Ed25519, in OpenSSH's, PuTTY's or a PEM format.";
    const CONVERT: &str = "Convert a copy of it to OpenSSH's format with `ssh-keygen -p -f FILE`.";
    let text = tidy(text);
    // russh takes a PEM key for encrypted whenever it gets a passphrase, so it gets none at first.
    let decoded = decode_secret_key(&text, None).or_else(|error| match passphrase {
        Some(_) => decode_secret_key(&text, passphrase),
        None => Err(error),
    });
    let (cause, advice) = match decoded {
        Ok(key)
            if matches!(
                key.algorithm(),
                Algorithm::Rsa { .. } | Algorithm::Ecdsa { .. } | Algorithm::Ed25519
            ) =>
        {
            return Ok(key);
        }
        Ok(_) => (
            "its type is not supported",
            "It must be RSA, ECDSA or Ed25519. A security key needs use_agent.",
        ),
        Err(_) if has_unsupported_pem_encryption(&text) => (
            "it has legacy PEM encryption, which is supported only for RSA with AES-128",
            CONVERT,
        ),
        Err(_) if !is_encrypted(&text) => ("it is not a private key", KINDS),
        Err(_) if passphrase.is_none() => ("it is encrypted", "Set private_key_passphrase."),
        Err(error) if has_unsupported_cipher(&text, &error) => {
            ("its cipher is not supported", CONVERT)
        }
        Err(_) => (
            "it does not decrypt to a private key",
            "Check private_key_passphrase.",
        ),
    };
    Err(Diagnostic::error(
        format!("cannot use {name}: {cause}"),
        advice,
    ))
}

fn is_encrypted(text: &str) -> bool {
    // The words are those of PEM and of PuTTY's format.
    text.contains("ENCRYPTED")
        || text.contains("Encryption: aes")
        || matches!(decode_secret_key(text, None), Err(KeyError::KeyIsEncrypted))
}

fn has_unsupported_pem_encryption(text: &str) -> bool {
    text.contains("DEK-Info:")
        && !(text.contains("BEGIN RSA PRIVATE KEY") && text.contains("DEK-Info: AES-128-CBC,"))
}

fn has_unsupported_cipher(text: &str, error: &KeyError) -> bool {
    use pkcs8::pkcs5::Error::{NoPbes1CryptSupport, UnsupportedAlgorithm};
    match error {
        KeyError::Pkcs8(pkcs8::Error::EncryptedPrivateKey(
            UnsupportedAlgorithm { .. } | NoPbes1CryptSupport,
        )) => true,
        // The part that names the cipher is read before the passphrase is used.
        KeyError::Der(_) => text.contains("BEGIN ENCRYPTED PRIVATE KEY"),
        _ => PrivateKey::from_openssh(text).is_ok_and(|key| key.cipher().as_str() == "3des-cbc"),
    }
}

/// Without a byte-order mark, CRLF or indentation.
fn tidy(text: &[u8]) -> String {
    decode_lossy(text)
        .lines()
        .flat_map(|line| [line.trim(), "\n"])
        .collect()
}

fn port(block: &Value) -> u16 {
    block["port"].number().unwrap_or(22)
}

fn dns_server(value: &Value) -> Option<SocketAddr> {
    value
        .str()?
        .parse()
        .ok()
        .or_else(|| Some((value.str()?.parse::<IpAddr>().ok()?, 53).into()))
}

fn anchors(value: &Value) -> Option<Anchors> {
    tidy(value.str()?.as_bytes()).parse().ok()
}
