//! Trust anchors below the root.
//!
//! Given only a zone's key-signing key, hickory asks the parent zone about the zone's other keys.
//! A private zone has no parent. So we check the signature on the zone's key set here, and hand
//! hickory the whole set.

use std::str::FromStr;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use hickory_resolver::config::{ResolverConfig, ResolverOpts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::xfer::{DnsHandle, FirstAnswer};
use hickory_resolver::proto::dnssec::rdata::{DNSKEY, DNSSECRData, RRSIG};
use hickory_resolver::proto::dnssec::{TrustAnchors, Verifier};
use hickory_resolver::proto::op::{DnsRequestOptions, Query};
use hickory_resolver::proto::rr::{DNSClass, Name, RData, Record, RecordType, SerialNumber};
use hickory_resolver::proto::serialize::txt::trust_anchor::{Entry, Parser};
use hickory_resolver::{NameServerPool, PoolContext, TlsConfig};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// DNSKEY records, each with its zone.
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
    pub(super) async fn with_signed_keys(
        &self,
        servers: &ResolverConfig,
    ) -> Result<TrustAnchors, BoxError> {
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
