//! `ephemeral "remotefs_boot_link"`.
//!
//! Open makes the link, and Renew extends it. It is revoked at Close, or when the provider ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use davkeep_client::links::LinkStatus;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::link::{self, IssuedLink, LinkModel, LinkState};
use crate::endpoint::{ConnectedPlace, Endpoints};
use crate::framework::{Block, Diagnostic, Diagnostics, Ephemeral, Lease, Model, Result};

const DEFAULT_TTL: Duration = Duration::from_secs(3600);
/// The time between a renewal that has failed and the next.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct EphemeralBootLink {
    endpoints: Arc<Endpoints>,
    /// By the link's id. They are kept here because Renew and Close get no configuration.
    open_links: Mutex<HashMap<Vec<u8>, OpenLink>>,
}

#[derive(Clone)]
struct OpenLink {
    place: ConnectedPlace,
    link: LinkModel,
    ttl: Duration,
    /// `None` once the server has said that the link has ended.
    valid_until: Option<SystemTime>,
}

impl EphemeralBootLink {
    pub(crate) fn new(endpoints: &Arc<Endpoints>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
            open_links: Mutex::default(),
        }
    }

    fn open_link(&self, key: &[u8]) -> Option<OpenLink> {
        self.open_links.lock().get(key).cloned()
    }
}

impl Block for EphemeralBootLink {
    type Model = LinkModel;

    const NAME: &str = "remotefs_boot_link";
    const DESCRIPTION: &str = "A boot link that is stored nowhere, and lasts only while Terraform \
        needs it: it is made when it is opened, extended for as long as the run goes on, and then \
        revoked.";

    fn validate(&self, config: &LinkModel) -> Result<()> {
        config.validate()
    }
}

#[async_trait]
impl Ephemeral for EphemeralBootLink {
    async fn open(
        &self,
        mut link: LinkModel,
        diagnostics: &Diagnostics,
    ) -> Result<(LinkModel, Option<Lease>)> {
        let Some(place) = self.endpoints.find(&link.location())? else {
            link.issued = IssuedLink::unknown();
            return Ok((link, None));
        };
        check_mac_is_free(&place, &link).await?;
        link.issued = link::create(&place, &link, diagnostics).await?;

        let now = SystemTime::now();
        let ttl = link.ttl().unwrap_or(DEFAULT_TTL);
        let lease = Lease {
            key: link.id().into(),
            renew_at: now + ttl / 3,
        };
        let open = OpenLink {
            place,
            link: link.clone(),
            ttl,
            valid_until: Some(now + ttl),
        };
        self.open_links.lock().insert(lease.key.clone(), open);
        Ok((link, Some(lease)))
    }

    async fn renew(&self, key: &[u8]) -> Option<SystemTime> {
        let open = self.open_link(key)?;
        // A request that hangs must leave time for another.
        let limit = (open.ttl / 4).max(RETRY_DELAY);
        let extend = link::extend(&open.place, &open.link);
        let Ok(Ok(is_alive)) = tokio::time::timeout(limit, extend).await else {
            return Some(SystemTime::now() + RETRY_DELAY.min(open.ttl / 10));
        };
        let now = SystemTime::now();
        self.open_links.lock().get_mut(key)?.valid_until = is_alive.then(|| now + open.ttl);
        is_alive.then(|| now + open.ttl / 3)
    }

    async fn close(&self, key: &[u8]) -> Result<()> {
        let Some(open) = self.open_link(key) else {
            return Ok(());
        };
        let now = SystemTime::now();
        let is_overdue = open.valid_until.is_none_or(|until| until < now);
        let has_ended = is_overdue
            && matches!(
                link::look_up(&open.place, &open.link).await?,
                LinkState::Dead(_) | LinkState::Unknown
            );
        link::revoke(&open.place, &open.link).await?;
        self.open_links.lock().remove(key);
        if !has_ended {
            return Ok(());
        }
        Err(Diagnostic::error(
            format!("the link to {} has ended before the run", open.place.url),
            "It was revoked, could not be extended in time, or reached the longest life that the \
             server allows. A machine that had not fetched the file by then did not get it.",
        ))
    }

    async fn close_all(&self) {
        let keys: Vec<Vec<u8>> = self.open_links.lock().keys().cloned().collect();
        for outcome in join_all(keys.iter().map(|key| self.close(key))).await {
            if let Err(error) = outcome {
                eprintln!("[ERROR] {}", error.summary);
            }
        }
    }
}

/// A new link would take the MAC over. A mere plan opens one too, and must not end the link that a
/// machine is waiting for.
async fn check_mac_is_free(place: &ConnectedPlace, link: &LinkModel) -> Result<()> {
    let Some(mac) = link.mac() else {
        return Ok(());
    };
    let api = place.api().map_err(place.cannot("link to"))?;
    let mut links = api.list_links().await.map_err(place.cannot("link to"))?;
    links.retain(|other| other.mac == Some(mac) && other.status == LinkStatus::Live);
    let Some(open) = links.first() else {
        return Ok(());
    };
    Err(Diagnostic::error(
        format!("the link {} for the MAC {mac} is still open", open.id),
        format!(
            "Another run may be booting that machine. Wait for it, or run `davkeep links revoke {}`.",
            open.id
        ),
    ))
}
