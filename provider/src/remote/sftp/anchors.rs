//! Trust anchors below the root.
//!
//! Given only a zone's key-signing key, hickory asks the parent zone about the zone's other keys, and a private
//! zone has no parent. So we check the signature on the zone's key set here, and hand hickory the whole set.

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

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// DNSKEY records, each with its zone.
pub(crate) struct Anchors(Vec<(Name, DNSKEY)>);

impl FromStr for Anchors {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let anchor = |entry: Entry| {
            let Entry::DNSKEY(record) = entry else {
                return None;
            };
            let mut zone = record.name().clone();
            zone.set_fqdn(true);
            Some((zone, record.data().clone()))
        };
        // Zone files may leave the class out, as Knot's keymgr does, but this parser needs it.
        let with_class = |line: &str| {
            if line.split_whitespace().any(|word| word == "IN") {
                format!("{line}\n")
            } else {
                line.replacen("DNSKEY", "IN DNSKEY", 1) + "\n"
            }
        };
        let anchors: Vec<_> = Parser::new(text.lines().map(with_class).collect::<String>())
            .parse()
            .map_err(drop)?
            .into_iter()
            .filter_map(anchor)
            .collect();
        if anchors.is_empty() {
            Err(())
        } else {
            Ok(Self(anchors))
        }
    }
}

impl Anchors {
    /// The anchors, and the keys that they have signed.
    pub(super) async fn expand(&self, servers: &ResolverConfig) -> Result<TrustAnchors, Failure> {
        let context = Arc::new(PoolContext::new(ResolverOpts::default(), TlsConfig::new()?));
        let pool = NameServerPool::from_config(
            servers.name_servers().to_vec(),
            context,
            TokioRuntimeProvider::default(),
        );
        let mut options = DnsRequestOptions::default();
        (options.use_edns, options.edns_set_dnssec_ok) = (true, true);

        let mut trusted = TrustAnchors::empty();
        for (zone, anchor) in &self.0 {
            if zone.is_root() {
                trusted.insert(anchor.public_key());
                continue;
            }
            trusted.insert_with_name(anchor.public_key(), zone.into());
            // With no answer the anchor stays alone, and validation then fails.
            let Ok(reply) = pool
                .lookup(Query::query(zone.clone(), RecordType::DNSKEY), options)
                .first_answer()
                .await
            else {
                continue;
            };
            let of_zone = || reply.answers.iter().filter(|record| record.name == *zone);
            let keys: Vec<&Record> = of_zone()
                .filter(|record| {
                    record.record_type() == RecordType::DNSKEY && record.dns_class == DNSClass::IN
                })
                .collect();
            if of_zone().any(|record| matches!(&record.data, RData::DNSSEC(DNSSECRData::RRSIG(it)) if signs(anchor, it, zone, &keys))) {
                for record in keys {
                    if let RData::DNSSEC(DNSSECRData::DNSKEY(key)) = &record.data && key.zone_key() && !key.revoke() {
                        trusted.insert_with_name(key.public_key(), zone.into());
                    }
                }
            }
        }
        Ok(trusted)
    }
}

fn signs(anchor: &DNSKEY, signature: &RRSIG, zone: &Name, keys: &[&Record]) -> bool {
    let now = SerialNumber::new(
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs() as u32,
    );
    let input = signature.input();
    input.type_covered == RecordType::DNSKEY
        && input.signer_name == *zone
        && input.sig_inception <= now
        && now <= input.sig_expiration
        && anchor
            .verify_rrsig(zone, DNSClass::IN, signature, keys.iter().copied())
            .is_ok()
}
