//! The `sftp` block, and the SSH connection that it describes.

mod block;
mod login;
mod settings;
mod ssh_config;

pub(crate) use block::SftpBlock;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::block::{HopConfig, check_hypervisor_trust, parse_dns_server, parse_trust_anchor};
use self::login::login;
use self::settings::Settings;
use crate::endpoint::attributes::is_left_out;
use crate::endpoint::text_or_file::local_path;
use crate::endpoint::timeouts::duration;
use crate::framework::{Diagnostic, Result};
use crate::remote::sftp::{Connection, Hop, KnownHosts, PinnedKey, Socket, SshfpResolver, Trust};

pub(in crate::endpoint) fn connect(block: &SftpBlock) -> Result<Connection> {
    let host = block.host.as_deref().unwrap_or_default();
    let target = Settings::new(host, block.hop.clone(), block.ssh_config.as_deref())?;
    let jump = match jump_settings(block, &target)? {
        Some(jump) if jump.proxy_jump()?.is_some() => return Err(jump.second_hop()),
        Some(jump) => Some(hop(&jump, false)?),
        None => None,
    };
    let target = hop(&target, block.trust_hypervisor.get() == Some(true))?;
    let command = block
        .sftp_command
        .known()
        .filter(|command| !command.is_empty());
    let wait = block
        .wait_for_host
        .as_deref()
        .and_then(|text| duration(text).ok());
    let timeouts = block.timeouts.with_defaults();
    Ok(Connection::new(
        target,
        jump,
        command.cloned(),
        wait,
        timeouts,
    ))
}

fn jump_settings(block: &SftpBlock, target: &Settings) -> Result<Option<Settings>> {
    let ssh_config = block.ssh_config.as_deref();
    if let Some(jump) = block.jump.known() {
        let host = jump.host.as_deref().unwrap_or_default();
        return Settings::new(host, jump.hop.clone(), ssh_config).map(Some);
    }
    let jump = target.proxy_jump()?;
    jump.map(|jump| Settings::for_proxy_jump(&jump, target, ssh_config))
        .transpose()
}

fn hop(settings: &Settings, trusts_hypervisor: bool) -> Result<Hop> {
    let config = &settings.attributes;
    let host = settings.host();
    // This is checked again, because a HostName may have led somewhere else.
    if trusts_hypervisor {
        check_hypervisor_trust(&host, config)?;
    }
    let socket =
        Socket::parse(&host).map_err(|reason| Diagnostic::error("invalid HostName", reason))?;
    let pinned_key = pinned_key(config)?;
    let sshfp = sshfp_resolver(config)?.filter(|_| socket.is_none());
    let login = login(settings)?;
    let has_other_trust = pinned_key.is_some() || sshfp.is_some();
    let trust = Arc::new(Trust {
        host: host.to_ascii_lowercase(),
        port: settings.port(),
        key_alias: settings.host_key_alias(),
        trusts_hypervisor,
        known_hosts: known_hosts(settings)?,
        trusts_known_hosts: !is_left_out(&config.known_hosts) || !has_other_trust,
        pinned_key,
        sshfp,
    });
    Ok(Hop {
        trust,
        login,
        socket,
    })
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

fn known_hosts(settings: &Settings) -> Result<KnownHosts> {
    let source = &settings.attributes.known_hosts;
    let mut known_hosts = KnownHosts::default();
    if let Some(text) = source.known_hosts.as_deref() {
        known_hosts.add(text.as_bytes());
    }
    for path in known_hosts_files(settings)? {
        known_hosts.add(&read_known_hosts(&path)?);
    }
    Ok(known_hosts)
}

fn known_hosts_files(settings: &Settings) -> Result<Vec<PathBuf>> {
    let source = &settings.attributes.known_hosts;
    if is_left_out(source) {
        let mut files = settings.known_hosts_files()?;
        files.retain(|path| path.exists());
        return Ok(files);
    }
    Ok(Vec::from_iter(
        source.known_hosts_path.as_deref().map(local_path),
    ))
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
