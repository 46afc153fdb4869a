//! The attributes of the `sftp` block, and what it inherits.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use crate::endpoint::address::{DEFAULT_SFTP_PORT, EndpointUrl, parse_sftp_host};
use crate::endpoint::attributes::{fields_of, inherit, is_left_out, unverified};
use crate::endpoint::credentials::{Credentials, LoginConfig, use_agent};
use crate::endpoint::text_or_file::normalize;
use crate::endpoint::timeouts::{TimeoutConfig, duration};
use crate::framework::{
    Attr, BlockKind, Declaration, Diagnostic, Result, flatten, model, optional, required,
};
use crate::remote::RemotePath;
use crate::remote::sftp::{Anchors, PinnedKey, Socket};

const DNS_PORT: u16 = 53;

model! {
    pub(crate) struct SftpBlock for block {
        host: Attr<String> = match block {
            BlockKind::Provider => host(optional),
            _ => host(required),
        },
        hop: HopConfig = flatten(),
        base_path: Attr<String> =
            optional("The folder that paths start from. The default is `/`.")
                .checked(RemotePath::from_str)
                .mistaken_as("basepath", ""),
        jump: Attr<JumpBlock> = optional(
            "One host to go through, verified just as strictly. \
             It inherits this block's user, keys, known hosts and SSHFP settings.",
        ),
        ssh_config: Attr<String> = optional(
            "An ssh_config file, such as `~/.ssh/config`, in which to look `host` up. Attributes win over it.",
        ),
        sftp_command: Attr<String> = optional(
            "A command to run in place of the host's SFTP subsystem, such as \
             `sudo /usr/libexec/openssh/sftp-server`. An empty one undoes an inherited one.",
        ),
        wait_for_host: Attr<String> =
            optional("How long to wait for a machine that is still starting, such as `5m`.").checked(duration),
        trust_hypervisor: Attr<bool> =
            optional("Accept any host key. Only for a `host` of `vsock/CID` or `vsock-mux/PATH`."),
        timeouts: TimeoutConfig = flatten(),
        unverified: Attr<bool> = unverified(block),
    }
}

model! {
    pub(crate) struct JumpBlock {
        host: Attr<String> = host(required),
        hop: HopConfig = flatten(),
    }
}

model! {
    /// How to log in to a host and how to verify it. The target and the jump host each have this.
    pub(crate) struct HopConfig {
        port: Attr<u16> = optional("The default is 22.").within(1.., "It must be from 1 to 65535."),
        login: LoginConfig = flatten(),
        use_agent: Attr<bool> = use_agent(),
        known_hosts: KnownHostsSource = flatten(),
        host_key: Attr<String> =
            optional("The host's public key line, or its `SHA256:` fingerprint.")
                .checked(PinnedKey::from_str),
        sshfp: Attr<bool> = optional("Trust the host's SSHFP records, if DNSSEC validates them.")
            .mistaken_as("use_sshfp", "It is true or false. A resolver goes into dns_server."),
        dns_server: Attr<String> = optional(
            "The `address` or `address:port` to ask for them. \
             The default is the system's resolver.",
        )
        .checked(parse_dns_server),
        trust_anchor: Attr<String> = optional(
            "DNSKEY records, as text, to validate from. The default is the root zone's key.",
        )
        .checked(parse_trust_anchor),
    }
}

model! {
    pub(crate) struct KnownHostsSource {
        known_hosts: Attr<String> = optional("Known hosts, as text in OpenSSH's format.")
            .formerly("known_hosts_entries", "It is one text, with a line for each entry."),
        known_hosts_path: Attr<String> = optional(
            "A known_hosts file. \
             With no source of trust set, the user's and the system's are used.",
        )
        .formerly("known_hosts_files", "It names one file.")
        .mistaken_as("use_known_hosts", "Leave it out to use the user's and the system's files."),
    }
}

impl SftpBlock {
    pub(in crate::endpoint) fn validate(&self) -> Result<()> {
        self.hop.login.key_pair.validate()?;
        if self.trust_hypervisor.get() == Some(true) && !self.host.is_unknown() {
            check_hypervisor_trust(self.host.as_deref().unwrap_or_default(), &self.hop)?;
        }
        if let Some(jump) = self.jump.known() {
            jump.hop.login.key_pair.validate()?;
        }
        Ok(())
    }

    /// `None` while the address is unknown.
    pub(in crate::endpoint) fn address(&self) -> Result<Option<EndpointUrl>> {
        let Some(host) = self.host.as_deref() else {
            return Ok(None);
        };
        if self.hop.port.is_unknown() || self.base_path.is_unknown() {
            return Ok(None);
        }
        let invalid = |reason: String| Diagnostic::error("invalid sftp address", reason);
        let base_path = self.base_path.as_deref().unwrap_or_default();
        let base_path = base_path.parse().map_err(invalid)?;
        let address = EndpointUrl::from_sftp(host, self.hop.port(), base_path).map_err(invalid)?;
        Ok(Some(address))
    }

    /// Completes this block from its `credentials` entry, and then from the provider's block.
    pub(in crate::endpoint) fn complete(&mut self, credentials: &Attr<Credentials>, parent: &Self) {
        self.hop.complete(credentials, &parent.hop);
        self.timeouts.inherit(&parent.timeouts);
        inherit(&mut self.ssh_config, &parent.ssh_config);
        inherit(&mut self.sftp_command, &parent.sftp_command);
        inherit(&mut self.wait_for_host, &parent.wait_for_host);
    }
}

impl HopConfig {
    fn port(&self) -> u16 {
        self.port.get().unwrap_or(DEFAULT_SFTP_PORT)
    }

    /// Completes these attributes from their `credentials` entry, and then from the block above.
    /// That block's password and host key are never inherited.
    pub(in crate::endpoint) fn complete(&mut self, credentials: &Attr<Credentials>, parent: &Self) {
        let has_own_login = !credentials.is_null()
            || !is_left_out(&self.login.key_pair.private_key)
            || !self.use_agent.is_null()
            || !self.login.password.is_null();
        let has_own_trust =
            !is_left_out(&self.known_hosts) || !self.host_key.is_null() || !self.sshfp.is_null();

        let credentials = fields_of(credentials);
        self.login.inherit_username_and_password(&credentials.login);
        self.login.key_pair.inherit(&credentials.login.key_pair);
        inherit(&mut self.use_agent, &credentials.use_agent);

        if !has_own_login {
            self.login.key_pair.inherit(&parent.login.key_pair);
            inherit(&mut self.use_agent, &parent.use_agent);
        }
        if !has_own_trust {
            inherit(&mut self.known_hosts, &parent.known_hosts);
            inherit(&mut self.sshfp, &parent.sshfp);
        }
        inherit(&mut self.login.username, &parent.login.username);
        inherit(&mut self.dns_server, &parent.dns_server);
        inherit(&mut self.trust_anchor, &parent.trust_anchor);
    }
}

pub(super) fn check_hypervisor_trust(host: &str, config: &HopConfig) -> Result<()> {
    if !matches!(Socket::parse(host), Ok(Some(socket)) if socket.is_vsock()) {
        return Err(Diagnostic::error(
            "trust_hypervisor needs a host of vsock/CID or vsock-mux/PATH",
            "On any other way, someone could pose as the host. Set host_key or known_hosts.",
        ));
    }
    if config.host_key.is_known() {
        return Err(Diagnostic::error(
            "trust_hypervisor and host_key are both set",
            "The key would not be checked. Leave one of them out.",
        ));
    }
    Ok(())
}

/// `presence` is `optional` or `required`.
fn host(presence: fn(&'static str) -> Declaration<String>) -> Declaration<String> {
    presence("The host's name or address, or `vsock/CID`, `vsock-mux/PATH` or `unix/PATH`.")
        .checked(parse_sftp_host)
        .formerly("address", "")
}

pub(super) fn parse_dns_server(text: &str) -> Result<SocketAddr, String> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(SocketAddr::new(address, DNS_PORT));
    }
    text.parse()
        .map_err(|_| "It must be an IP address, with or without a port.".to_owned())
}

pub(super) fn parse_trust_anchor(text: &str) -> Result<Anchors, String> {
    const EXPECTED: &str = "It must be DNSKEY records, \
        such as \"example.test. DNSKEY 257 3 13 ...\". DS records do not work.";
    normalize(text.as_bytes())
        .parse()
        .map_err(|()| EXPECTED.to_owned())
}
