//! Builds the SSH connection from a completed block.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use russh::keys::PrivateKey;
use russh::keys::ssh_key::Certificate;

use super::block::{HopConfig, KnownHostsSource, SftpBlock, parse_dns_server, parse_trust_anchor};
use super::private_key;
use crate::endpoint::attributes::is_left_out;
use crate::endpoint::text_or_file::{Input, local_path, normalize};
use crate::framework::{Attr, Diagnostic, Result};
use crate::remote::sftp::{Connection, Hop, KnownHosts, Login, PinnedKey, SshfpResolver, Trust};

const DEFAULT_KNOWN_HOSTS: [&str; 4] = [
    "~/.ssh/known_hosts",
    "~/.ssh/known_hosts2",
    "/etc/ssh/ssh_known_hosts",
    "/etc/ssh/ssh_known_hosts2",
];

pub(in crate::endpoint) fn connect(block: &SftpBlock) -> Result<Connection> {
    let jump = match block.jump.known() {
        Some(jump) => Some(hop(&jump.host, &jump.hop)?),
        None => None,
    };
    let target = hop(&block.host, &block.hop)?;
    let timeouts = block.timeouts.with_defaults();
    Ok(Connection::new(target, jump, timeouts))
}

fn hop(host: &Attr<String>, config: &HopConfig) -> Result<Hop> {
    let host = host.as_deref().unwrap_or_default();
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    let pinned_key = pinned_key(config)?;
    let sshfp = sshfp_resolver(config)?;
    let login = login(config, &host)?;
    let has_other_trust = pinned_key.is_some() || sshfp.is_some();
    let trust = Arc::new(Trust {
        host,
        port: config.port(),
        known_hosts: known_hosts(&config.known_hosts)?,
        trusts_known_hosts: !is_left_out(&config.known_hosts) || !has_other_trust,
        pinned_key,
        sshfp,
    });
    Ok(Hop { trust, login })
}

fn pinned_key(config: &HopConfig) -> Result<Option<PinnedKey>> {
    let Some(text) = config.host_key.as_deref() else {
        return Ok(None);
    };
    match text.parse() {
        Ok(key) => Ok(Some(key)),
        Err(reason) => Err(Diagnostic::error("invalid host_key", reason)),
    }
}

/// `None` unless `sshfp` is true.
fn sshfp_resolver(config: &HopConfig) -> Result<Option<SshfpResolver>> {
    let anchors = config.trust_anchor.as_deref().map(parse_trust_anchor);
    let Ok(anchors) = anchors.transpose() else {
        return Err(Diagnostic::error(
            "invalid trust_anchor",
            "It must be DNSKEY records.",
        ));
    };
    if config.sshfp.get() != Some(true) {
        return Ok(None);
    }
    let server = config.dns_server.as_deref();
    Ok(Some(SshfpResolver {
        server: server.and_then(|text| parse_dns_server(text).ok()),
        anchors,
    }))
}

fn known_hosts(source: &KnownHostsSource) -> Result<KnownHosts> {
    let mut known_hosts = KnownHosts::default();
    if let Some(text) = source.known_hosts.as_deref() {
        known_hosts.add(text.as_bytes());
    }
    for path in known_hosts_files(source) {
        known_hosts.add(&read_known_hosts(&path)?);
    }
    Ok(known_hosts)
}

fn known_hosts_files(source: &KnownHostsSource) -> Vec<PathBuf> {
    if is_left_out(source) {
        let defaults = DEFAULT_KNOWN_HOSTS.into_iter().map(local_path);
        return defaults.filter(|path| path.exists()).collect();
    }
    match source.known_hosts_path.as_deref() {
        Some(path) => vec![local_path(path)],
        None => Vec::new(),
    }
}

fn read_known_hosts(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |cause: &str| {
        Diagnostic::error(
            format!("cannot read {}: {cause}", path.display()),
            "Check known_hosts_path and the file.",
        )
    };
    let bytes = std::fs::read(path).map_err(|cause| unreadable(&cause.to_string()))?;
    // ssh cannot read a UTF-16 file, and would append to it in UTF-8. We would then silently lose
    // the revocations in one of the two parts.
    if bytes.contains(&0) {
        return Err(unreadable(
            "it is not UTF-8 text, and may have been saved as UTF-16",
        ));
    }
    Ok(bytes)
}

fn login(config: &HopConfig, host: &str) -> Result<Login> {
    let key_pair = &config.login.key_pair;
    let passphrase = key_pair.private_key_passphrase.as_deref();
    let key = match key_pair.private_key.text_or_file().read()? {
        Some(input) => Some(private_key::parse(&input, passphrase)?),
        None => None,
    };
    let certificate = key_pair.certificate.text_or_file().read()?;
    let use_agent = config.use_agent.get() == Some(true);
    let password = config.login.password.as_deref();

    let has_credential = key.is_some() || use_agent || password.is_some();
    let username = match config.login.username.as_deref() {
        Some(username) if has_credential => username.to_owned(),
        _ => {
            return Err(Diagnostic::error(
                format!("there is no way to log in to {host}"),
                "Set username, and one of private_key_path, private_key, use_agent and password.",
            ));
        }
    };
    let certificate = match certificate {
        Some(input) => Some(parse_certificate(&input, key.as_ref())?),
        None => None,
    };
    Ok(Login {
        username,
        key: key.map(Arc::new),
        certificate,
        use_agent,
        password: password.map(Into::into),
    })
}

fn parse_certificate(input: &Input, key: Option<&PrivateKey>) -> Result<Certificate> {
    if let Ok(certificate) = Certificate::from_openssh(normalize(&input.bytes).trim())
        && let Some(key) = key
        && key.public_key().key_data() == certificate.public_key()
    {
        return Ok(certificate);
    }
    Err(Diagnostic::error(
        format!("cannot use {}", input.name),
        "It must be an OpenSSH certificate, as in a -cert.pub file, for the private key beside it.",
    ))
}
