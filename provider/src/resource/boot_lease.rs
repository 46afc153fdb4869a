//! `ephemeral "remotefs_boot_link"`: made at Open, extended at Renew, revoked at Close.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::boot_link::{COMPUTED, attributes, create, links};
use crate::endpoint::{self, Endpoints, Owner, Place};
use crate::framework::{Block, Diagnostic, Ephemeral, Lease, Result, Schema, Value};

/// Renew and Close get no configuration, so the open leases are remembered here, by the link's id.
pub(crate) struct BootLease {
    endpoints: Arc<Endpoints>,
    open: Mutex<HashMap<Vec<u8>, Arc<Open>>>,
}

struct Open {
    place: Place,
    id: String,
    ttl: Value,
}

impl BootLease {
    pub(crate) fn new(endpoints: Arc<Endpoints>) -> Self {
        Self { endpoints, open: Mutex::default() }
    }

    fn leases(&self) -> MutexGuard<'_, HashMap<Vec<u8>, Arc<Open>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Block for BootLease {
    fn schema(&self) -> Schema {
        let description = "A boot link that is stored nowhere, and lasts only while Terraform needs it: it is made when \
            it is opened, extended for as long as the run goes on, and then revoked.";
        Schema::new("remotefs_boot_link", description, attributes(Owner::Ephemeral))
    }

    fn validate(&self, config: &Value) -> Result<()> {
        endpoint::validate(config)
    }
}

#[async_trait]
impl Ephemeral for BootLease {
    async fn open(&self, config: Value) -> Result<(Value, Option<Lease>)> {
        let Some(place) = self.endpoints.find(&config)? else {
            return Ok((COMPUTED.into_iter().fold(config, |config, name| config.with(name, Value::Unknown)), None));
        };
        let result = create(&place, config).await?;
        let open = Open { place, id: result["id"].str().unwrap_or_default().to_owned(), ttl: result["ttl"].clone() };
        let lease = Lease { key: open.id.clone().into(), renew_at: open.renew_at() };
        self.leases().insert(lease.key.clone(), Arc::new(open));
        Ok((result, Some(lease)))
    }

    async fn renew(&self, key: &[u8]) -> Result<Option<SystemTime>> {
        let Some(open) = self.leases().get(key).cloned() else { return Ok(None) };
        if links(&open.place)?
            .extend(&open.id, open.ttl.str())
            .await
            .map_err(open.place.cannot("extend the link to"))?
        {
            return Ok(Some(open.renew_at()));
        }
        let detail = "It was revoked, or has reached the longest life that the server allows.";
        Err(Diagnostic::error(format!("the link to {} has ended before the run", open.place.url), detail))
    }

    async fn close(&self, key: &[u8]) -> Result<()> {
        let Some(open) = self.leases().remove(key) else { return Ok(()) };
        links(&open.place)?.revoke(&open.id).await.map_err(open.place.cannot("revoke the link to"))
    }
}

impl Open {
    /// Early enough for the retries of a renewal to fit.
    fn renew_at(&self) -> SystemTime {
        SystemTime::now() + endpoint::duration(&self.ttl).unwrap_or(Duration::from_secs(3600)) / 3
    }
}
