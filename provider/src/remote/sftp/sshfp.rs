//! Host keys published in DNS (RFC 4255). We validate DNSSEC ourselves, and believe no resolver's word for it.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::{RData, RecordType};
use hickory_resolver::system_conf::read_system_conf;
use hickory_resolver::{Resolver, TokioResolver};
use russh::keys::{Algorithm, HashAlg, PublicKey};

use super::Anchors;
use crate::remote::{Error, Retry};

/// SSHFP's number for SHA-256. Records with SHA-1 are ignored.
const SHA256: u8 = 2;

pub(crate) struct Dns {
    /// The default is the system's.
    pub(crate) server: Option<SocketAddr>,
    /// The default is the root zone's.
    pub(crate) anchors: Option<Anchors>,
}

/// A host's validated records, as algorithm and SHA-256, or why there are none.
#[derive(Clone, Default)]
pub(super) struct Published {
    records: Vec<(u8, Vec<u8>)>,
    problem: Option<Error>,
}

impl Dns {
    pub(super) async fn published(&self, host: &str, timeout: Duration) -> Published {
        let timed_out = || {
            outage(
                host,
                format!("timed out after {}", humantime::format_duration(timeout)),
            )
        };
        match tokio::time::timeout(timeout, self.records(host))
            .await
            .unwrap_or_else(|_| Err(timed_out()))
        {
            Ok(records) => Published {
                records,
                problem: None,
            },
            Err(problem) => Published {
                records: Vec::new(),
                problem: Some(problem),
            },
        }
    }

    /// The host's addresses, if a DNS server is set and has any. They need no validation, since the key gets it.
    pub(super) async fn addresses(&self, host: &str) -> Option<Vec<IpAddr>> {
        self.server?;
        Some(
            self.resolver(false)
                .await
                .ok()?
                .lookup_ip(absolute(host))
                .await
                .ok()?
                .iter()
                .collect(),
        )
    }

    async fn records(&self, host: &str) -> Result<Vec<(u8, Vec<u8>)>, Error> {
        if host.parse::<IpAddr>().is_ok() {
            return Err(unproven("the host is an address, not a name"));
        }
        let resolver = self.resolver(true).await.map_err(unproven)?;
        let lookup = resolver
            .lookup(absolute(host), RecordType::SSHFP)
            .await
            .map_err(|error| {
                if is_temporary(&error) {
                    outage(host, error)
                } else {
                    unproven(error)
                }
            })?;
        let answers: Vec<_> = lookup
            .answers()
            .iter()
            .filter(|record| record.record_type() != RecordType::RRSIG)
            .collect();
        if let Some(record) = answers.iter().find(|record| !record.proof.is_secure()) {
            return Err(unproven(format!(
                "the answer is {}, not secure",
                record.proof.to_string().to_lowercase()
            )));
        }
        // A signed record of some other name proves nothing, so only the chain of aliases is followed.
        let mut name = lookup.query().name().clone();
        for _ in 0..answers.len() {
            let alias = answers.iter().find_map(|it| {
                if let RData::CNAME(alias) = &it.data {
                    (it.name == name).then_some(alias)
                } else {
                    None
                }
            });
            name = alias.map_or(name, |alias| alias.0.clone());
        }
        let records = answers
            .iter()
            .filter(|record| record.name == name)
            .filter_map(|record| match &record.data {
                RData::SSHFP(it) if u8::from(it.fingerprint_type) == SHA256 => {
                    Some((it.algorithm.into(), it.fingerprint.clone()))
                }
                _ => None,
            });
        Some(records.collect::<Vec<_>>())
            .filter(|it| !it.is_empty())
            .ok_or_else(|| unproven("there is no record with SHA-256"))
    }

    async fn resolver(&self, validate: bool) -> Result<TokioResolver, String> {
        let servers = match self.server {
            None => read_system_conf().map_err(|error| error.to_string())?.0,
            Some(address) => {
                let mut server = NameServerConfig::udp_and_tcp(address.ip());
                server
                    .connections
                    .iter_mut()
                    .for_each(|connection| connection.port = address.port());
                ResolverConfig::from_name_servers(vec![server])
            }
        };
        let mut builder =
            Resolver::builder_with_config(servers.clone(), TokioRuntimeProvider::default());
        if let Some(anchors) = self.anchors.as_ref().filter(|_| validate) {
            builder = builder.with_trust_anchor(Arc::new(
                anchors
                    .expand(&servers)
                    .await
                    .map_err(|error| error.to_string())?,
            ));
        }
        let options = builder.options_mut();
        (options.validate, options.edns0, options.use_hosts_file) =
            (validate, true, ResolveHosts::Never);
        builder.build().map_err(|error| error.to_string())
    }
}

impl Published {
    pub(super) fn has(&self, algorithm: &Algorithm) -> bool {
        self.records
            .iter()
            .any(|(published, _)| Some(*published) == number(algorithm))
    }

    pub(super) fn vouches_for(&self, key: &PublicKey) -> bool {
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        self.records.iter().any(|(algorithm, hash)| {
            Some(*algorithm) == number(&key.algorithm()) && hash == fingerprint.as_bytes()
        })
    }

    /// The error, if DNS gave no answer either way.
    pub(super) fn outage(&self) -> Option<&Error> {
        self.problem
            .as_ref()
            .filter(|problem| problem.retry != Retry::Never)
    }

    /// A sentence for an error, if DNS was asked.
    pub(super) fn complaint(&self) -> String {
        match &self.problem {
            Some(outage) if outage.retry != Retry::Never => format!("{} ", outage.advice),
            Some(problem) => format!("No SSHFP record could be validated with DNSSEC: {problem}. "),
            None if self.records.is_empty() => String::new(),
            None => "Its SSHFP records name other keys. ".to_owned(),
        }
    }
}

fn is_temporary(error: &NetError) -> bool {
    matches!(
        error,
        NetError::Timeout
            | NetError::Busy
            | NetError::Io(_)
            | NetError::NoConnections
            | NetError::ConnectionClosed
            | NetError::Dns(DnsError::ResponseCode(ResponseCode::ServFail))
    )
}

fn outage(host: &str, cause: impl Display) -> Error {
    let advice = "Check dns_server or the system's resolver, or raise connect_timeout.";
    Error::new(
        format!("cannot look up the SSHFP records of {host}: {cause}"),
        advice,
    )
    .transient()
}

/// DNS has answered, and the answer vouches for no key.
fn unproven(cause: impl Display) -> Error {
    Error::new(cause, "")
}

fn number(algorithm: &Algorithm) -> Option<u8> {
    match algorithm {
        Algorithm::Rsa { .. } => Some(1),
        Algorithm::Ecdsa { .. } => Some(3),
        Algorithm::Ed25519 => Some(4),
        _ => None,
    }
}

/// With the final dot, so that no search domain gets a say.
fn absolute(host: &str) -> String {
    format!("{}.", host.trim_end_matches('.'))
}
