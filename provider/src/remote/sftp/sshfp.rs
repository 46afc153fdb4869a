//! Host keys published in DNS (RFC 4255).
//!
//! We validate DNSSEC ourselves, and do not rely on a resolver that says it has done so.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::xfer::{DnsHandle, FirstAnswer};
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::dnssec::rdata::{DNSKEY, DNSSECRData, RRSIG};
use hickory_resolver::proto::dnssec::{TrustAnchors, Verifier};
use hickory_resolver::proto::op::{DnsRequestOptions, Query, ResponseCode};
use hickory_resolver::proto::rr::{DNSClass, Name, RData, Record, RecordType, SerialNumber};
use hickory_resolver::proto::serialize::txt::trust_anchor::{Entry, Parser};
use hickory_resolver::system_conf::read_system_conf;
use hickory_resolver::{NameServerPool, PoolContext, Resolver, TlsConfig, TokioResolver};
use russh::keys::{Algorithm, HashAlg, PublicKey};

use crate::remote::error::Error;

/// SSHFP's number for SHA-256. Records with SHA-1 are ignored.
const SHA256: u8 = 2;

pub(crate) struct SshfpResolver {
    /// The default is the system's.
    pub(crate) server: Option<SocketAddr>,
    /// The default is the root zone's.
    pub(crate) anchors: Option<Anchors>,
}

/// A host's validated records, or the reason why there are none.
#[derive(Clone, Default)]
pub(super) struct SshfpRecords {
    keys: Vec<PublishedKey>,
    problem: Option<Error>,
}

#[derive(Clone)]
struct PublishedKey {
    /// SSHFP's number for the key's algorithm.
    algorithm: u8,
    sha256: Vec<u8>,
}

impl SshfpResolver {
    pub(super) async fn look_up(&self, host: &str, timeout: Duration) -> SshfpRecords {
        let outcome = match tokio::time::timeout(timeout, self.published_keys(host)).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let waited = humantime::format_duration(timeout);
                Err(outage(host, format!("timed out after {waited}")))
            }
        };
        match outcome {
            Ok(keys) => SshfpRecords {
                keys,
                problem: None,
            },
            Err(problem) => SshfpRecords {
                keys: Vec::new(),
                problem: Some(problem),
            },
        }
    }

    /// The host's addresses, if a DNS server is set and has any. They need no validation, because
    /// the host's key is verified.
    pub(super) async fn addresses(&self, host: &str) -> Option<Vec<IpAddr>> {
        self.server?;
        let resolver = self.resolver(false).await.ok()?;
        let lookup = resolver.lookup_ip(absolute(host)).await.ok()?;
        Some(lookup.iter().collect())
    }

    async fn published_keys(&self, host: &str) -> Result<Vec<PublishedKey>, Error> {
        if host.parse::<IpAddr>().is_ok() {
            return Err(not_validated("the host is an address, not a name"));
        }
        let resolver = self.resolver(true).await.map_err(not_validated)?;
        let lookup = match resolver.lookup(absolute(host), RecordType::SSHFP).await {
            Ok(lookup) => lookup,
            Err(error) if is_temporary(&error) => return Err(outage(host, error)),
            Err(error) => return Err(not_validated(error)),
        };
        let answers: Vec<&Record> = lookup
            .answers()
            .iter()
            .filter(|record| record.record_type() != RecordType::RRSIG)
            .collect();
        if let Some(record) = answers.iter().find(|record| !record.proof.is_secure()) {
            let proof = record.proof.to_string().to_lowercase();
            return Err(not_validated(format!("the answer is {proof}, not secure")));
        }

        // A signed record of some other name proves nothing about this host.
        let name = follow_aliases(lookup.query().name(), &answers);
        let mut keys = Vec::new();
        for record in answers {
            if record.name == name
                && let RData::SSHFP(sshfp) = &record.data
                && u8::from(sshfp.fingerprint_type) == SHA256
            {
                keys.push(PublishedKey {
                    algorithm: sshfp.algorithm.into(),
                    sha256: sshfp.fingerprint.clone(),
                });
            }
        }
        if keys.is_empty() {
            return Err(not_validated("there is no record with SHA-256"));
        }
        Ok(keys)
    }

    async fn resolver(&self, validate: bool) -> Result<TokioResolver, String> {
        let servers = self.name_servers()?;
        let mut builder =
            Resolver::builder_with_config(servers.clone(), TokioRuntimeProvider::default());
        if validate && let Some(anchors) = &self.anchors {
            let trusted = anchors
                .with_signed_keys(&servers)
                .await
                .map_err(|error| error.to_string())?;
            builder = builder.with_trust_anchor(Arc::new(trusted));
        }
        let options = builder.options_mut();
        options.validate = validate;
        options.edns0 = true;
        options.use_hosts_file = ResolveHosts::Never;
        builder.build().map_err(|error| error.to_string())
    }

    fn name_servers(&self) -> Result<ResolverConfig, String> {
        let Some(address) = self.server else {
            let (servers, _options) = read_system_conf().map_err(|error| error.to_string())?;
            return Ok(servers);
        };
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        for connection in &mut server.connections {
            connection.port = address.port();
        }
        Ok(ResolverConfig::from_name_servers(vec![server]))
    }
}

impl SshfpRecords {
    pub(super) fn has(&self, algorithm: &Algorithm) -> bool {
        let number = algorithm_number(algorithm);
        self.keys
            .iter()
            .any(|published| Some(published.algorithm) == number)
    }

    pub(super) fn matches(&self, key: &PublicKey) -> bool {
        let number = algorithm_number(&key.algorithm());
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        self.keys.iter().any(|published| {
            Some(published.algorithm) == number && published.sha256 == fingerprint.as_bytes()
        })
    }

    /// The error, if DNS gave no answer at all.
    pub(super) fn outage(&self) -> Option<&Error> {
        self.problem
            .as_ref()
            .filter(|problem| problem.is_temporary())
    }

    /// A sentence that says why the records did not confirm a key. It is empty if DNS was not
    /// asked.
    pub(super) fn explain_mismatch(&self) -> String {
        match &self.problem {
            Some(outage) if outage.is_temporary() => format!("{} ", outage.advice),
            Some(problem) => format!("No SSHFP record could be validated with DNSSEC: {problem}. "),
            None if self.keys.is_empty() => String::new(),
            None => "Its SSHFP records name other keys. ".to_owned(),
        }
    }
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// DNSKEY records, each with its zone.
///
/// Given only a zone's key-signing key, hickory asks the parent zone about the zone's other keys.
/// A private zone has no parent. So we check the signature on the zone's key set here, and hand
/// hickory the whole set.
pub(crate) struct Anchors(Vec<(Name, DNSKEY)>);

impl FromStr for Anchors {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let text: String = text.lines().map(|line| with_class(line) + "\n").collect();
        let mut anchors = Vec::new();
        for entry in Parser::new(text).parse().map_err(drop)? {
            let Entry::DNSKEY(record) = entry else {
                continue;
            };
            let mut zone = record.name().clone();
            zone.set_fqdn(true);
            anchors.push((zone, record.data().clone()));
        }
        if anchors.is_empty() {
            return Err(());
        }
        Ok(Self(anchors))
    }
}

impl Anchors {
    /// The anchors, and the keys that they have signed.
    async fn with_signed_keys(&self, servers: &ResolverConfig) -> Result<TrustAnchors, BoxError> {
        let context = Arc::new(PoolContext::new(ResolverOpts::default(), TlsConfig::new()?));
        let pool = NameServerPool::from_config(
            servers.name_servers().to_vec(),
            context,
            TokioRuntimeProvider::default(),
        );
        let mut options = DnsRequestOptions::default();
        options.use_edns = true;
        options.edns_set_dnssec_ok = true;

        let mut trusted = TrustAnchors::empty();
        for (zone, anchor) in &self.0 {
            if zone.is_root() {
                trusted.insert(anchor.public_key());
                continue;
            }
            trusted.insert_with_name(anchor.public_key(), zone.into());
            let query = Query::query(zone.clone(), RecordType::DNSKEY);
            // Without an answer only the anchor is trusted, and validation fails later.
            let Ok(reply) = pool.lookup(query, options).first_answer().await else {
                continue;
            };
            for key in signed_keys(anchor, zone, &reply.answers) {
                trusted.insert_with_name(key.public_key(), zone.into());
            }
        }
        Ok(trusted)
    }
}

/// The name at the end of the chain of CNAME records that starts at `start`.
fn follow_aliases(start: &Name, answers: &[&Record]) -> Name {
    let mut name = start;
    // The limit on the steps ends a chain that is a loop.
    for _ in 0..answers.len() {
        let alias = answers.iter().find_map(|record| match &record.data {
            RData::CNAME(alias) if record.name == *name => Some(&alias.0),
            _ => None,
        });
        match alias {
            Some(alias) => name = alias,
            None => break,
        }
    }
    name.clone()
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
    Error::temporary(
        format!("cannot look up the SSHFP records of {host}: {cause}"),
        "Check dns_server or the system's resolver, or raise connect_timeout.",
    )
}

/// DNS has answered, but the answer confirms no key.
fn not_validated(cause: impl Display) -> Error {
    Error::new(cause, "")
}

fn algorithm_number(algorithm: &Algorithm) -> Option<u8> {
    match algorithm {
        Algorithm::Rsa { .. } => Some(1),
        Algorithm::Ecdsa { .. } => Some(3),
        Algorithm::Ed25519 => Some(4),
        _ => None,
    }
}

/// Adds the final dot, so that no search domain is tried.
fn absolute(host: &str) -> String {
    format!("{}.", host.trim_end_matches('.'))
}

/// Zone files may leave the class out, as Knot's keymgr does, but hickory's parser needs it.
fn with_class(line: &str) -> String {
    if line.split_whitespace().any(|word| word == "IN") {
        line.to_owned()
    } else {
        line.replacen("DNSKEY", "IN DNSKEY", 1)
    }
}

/// The zone's usable keys among `answers`. There are none unless `anchor` has signed the key set.
fn signed_keys<'a>(anchor: &DNSKEY, zone: &Name, answers: &'a [Record]) -> Vec<&'a DNSKEY> {
    let mut key_set = Vec::new();
    let mut signatures = Vec::new();
    for record in answers.iter().filter(|record| record.name == *zone) {
        if record.record_type() == RecordType::DNSKEY && record.dns_class == DNSClass::IN {
            key_set.push(record);
        } else if let RData::DNSSEC(DNSSECRData::RRSIG(signature)) = &record.data {
            signatures.push(signature);
        }
    }
    let is_signed = signatures
        .iter()
        .any(|signature| is_valid_signature(anchor, signature, zone, &key_set));
    if !is_signed {
        return Vec::new();
    }

    let mut keys = Vec::new();
    for record in key_set {
        if let RData::DNSSEC(DNSSECRData::DNSKEY(key)) = &record.data
            && key.zone_key()
            && !key.revoke()
        {
            keys.push(key);
        }
    }
    keys
}

fn is_valid_signature(anchor: &DNSKEY, signature: &RRSIG, zone: &Name, keys: &[&Record]) -> bool {
    let since_epoch = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    let now = SerialNumber::new(since_epoch.as_secs() as u32);
    let input = signature.input();
    input.type_covered == RecordType::DNSKEY
        && input.signer_name == *zone
        && input.sig_inception <= now
        && now <= input.sig_expiration
        && anchor
            .verify_rrsig(zone, DNSClass::IN, signature, keys.iter().copied())
            .is_ok()
}
