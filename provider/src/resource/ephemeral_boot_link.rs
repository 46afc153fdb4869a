//! `ephemeral "remotefs_boot_link"`: made at Open, extended at Renew, revoked at Close or when the provider ends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::future::join_all;

use super::boot_link::{COMPUTED, attributes, create, links, revoke};
use crate::endpoint::{self, Endpoints, Owner, Place};
use crate::framework::{Block, Diagnostic, Ephemeral, Lease, Result, Schema, Value};

const DEFAULT_TTL: Duration = Duration::from_secs(3600);
/// Between a renewal that has failed and the next.
const PAUSE: Duration = Duration::from_secs(1);

/// Renew and Close get no configuration, so the open leases are remembered here, by the link's id.
pub(crate) struct BootLease {
    endpoints: Arc<Endpoints>,
    open: Mutex<HashMap<Vec<u8>, Open>>,
}

#[derive(Clone)]
struct Open {
    place: Place,
    link: Value,
    /// `None` once the server has said that the link has ended.
    good_until: Option<SystemTime>,
}

impl BootLease {
    pub(crate) fn new(endpoints: Arc<Endpoints>) -> Self {
        Self {
            endpoints,
            open: Mutex::default(),
        }
    }

    fn leases(&self) -> MutexGuard<'_, HashMap<Vec<u8>, Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Block for BootLease {
    fn schema(&self) -> Schema {
        let description = "A boot link that is stored nowhere, and lasts only while Terraform needs it: it is made when \
            it is opened, extended for as long as the run goes on, and then revoked.";
        Schema::new(
            "remotefs_boot_link",
            description,
            attributes(Owner::Ephemeral),
        )
    }

    fn validate(&self, config: &Value) -> Result<()> {
        endpoint::validate(config)
    }
}

#[async_trait]
impl Ephemeral for BootLease {
    async fn open(&self, config: Value) -> Result<(Value, Option<Lease>)> {
        let Some(place) = self.endpoints.find(&config)? else {
            return Ok((
                COMPUTED
                    .into_iter()
                    .fold(config, |config, name| config.with(name, Value::Unknown)),
                None,
            ));
        };
        let link = create(&place, config).await?;
        let now = SystemTime::now();
        let lease = Lease {
            key: link["id"].str().unwrap_or_default().into(),
            renew_at: now + ttl(&link) / 3,
        };
        let open = Open {
            place,
            link: link.clone(),
            good_until: Some(now + ttl(&link)),
        };
        self.leases().insert(lease.key.clone(), open);
        Ok((link, Some(lease)))
    }

    async fn renew(&self, key: &[u8]) -> Option<SystemTime> {
        let Open { place, link, .. } = self.leases().get(key).cloned()?;
        let extend = links(&place)
            .ok()?
            .extend(link["id"].str()?, link["ttl"].str());
        // A request that hangs must leave time for another.
        let limit = (ttl(&link) / 4).max(PAUSE);
        let Ok(Ok(is_alive)) = tokio::time::timeout(limit, extend).await else {
            return Some(SystemTime::now() + PAUSE.min(ttl(&link) / 10));
        };
        let now = SystemTime::now();
        self.leases().get_mut(key)?.good_until = is_alive.then(|| now + ttl(&link));
        is_alive.then(|| now + ttl(&link) / 3)
    }

    async fn close(&self, key: &[u8]) -> Result<()> {
        let Some(open) = self.leases().get(key).cloned() else {
            return Ok(());
        };
        let is_overdue = open
            .good_until
            .is_none_or(|until| until < SystemTime::now());
        let was_alive = revoke(&open.place, &open.link).await?;
        self.leases().remove(key);
        if was_alive || !is_overdue {
            return Ok(());
        }
        Err(Diagnostic::error(
            format!("the link to {} has ended before the run", open.place.url),
            "It was revoked, could not be extended in time, or reached the longest life that the server allows. \
             A machine that had not fetched the file by then did not get it.",
        ))
    }

    async fn close_all(&self) {
        let keys: Vec<Vec<u8>> = self.leases().keys().cloned().collect();
        for error in join_all(keys.iter().map(|key| self.close(key)))
            .await
            .into_iter()
            .filter_map(Result::err)
        {
            eprintln!("[ERROR] {}", error.summary);
        }
    }
}

fn ttl(link: &Value) -> Duration {
    endpoint::duration(&link["ttl"]).unwrap_or(DEFAULT_TTL)
}
