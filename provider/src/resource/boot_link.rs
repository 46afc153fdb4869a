//! `resource "remotefs_boot_link"`: a link that is kept in the state.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use davkeep_client::network::Mac;
use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::difference::Difference;
use super::link::{self, LinkModel, LinkState};
use super::location;
use super::stored::Issued;
use crate::endpoint::{EndpointUrl, Endpoints};
use crate::framework::{
    ApplyRequest, Block, Diagnostic, Diagnostics, Model, Object, Plan, PlanRequest, Resource,
    Result,
};

pub(crate) struct BootLink {
    endpoints: Arc<Endpoints>,
    /// The IDs of the links that the refresh has found open and unused.
    waiting: Mutex<HashSet<String>>,
    /// The URL that each MAC of each server is to boot from, among the links planned so far.
    macs: Mutex<HashMap<(String, Mac), String>>,
}

impl BootLink {
    pub(crate) fn new(endpoints: &Arc<Endpoints>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
            waiting: Mutex::default(),
            macs: Mutex::default(),
        }
    }

    /// The later of two links for one MAC would take it over, and the machine would boot as the
    /// wrong host.
    fn claim_mac(&self, link: &LinkModel) -> Result<()> {
        let Some(mac) = link.mac() else {
            return Ok(());
        };
        let Some(place) = self.endpoints.find(&link.location())? else {
            return Ok(());
        };
        let mut macs = self.macs.lock();
        let first = macs.entry((place.origin, mac)).or_insert(place.url.clone());
        if *first == place.url {
            return Ok(());
        }
        let error = Diagnostic::error(
            format!(
                "two links have the MAC {mac}: to {first} and to {}",
                place.url
            ),
            "A machine boots from one link. Correct one mac.",
        );
        Err(error.with_way_to_destroy().at(LinkModel::names().mac))
    }
}

impl Block for BootLink {
    type Model = LinkModel;

    const NAME: &str = "remotefs_boot_link";
    const DESCRIPTION: &str = "A link by which a machine without a certificate fetches one file \
        from a davkeep server. **Its short-lived token is in state.**";

    fn validate(&self, config: &LinkModel) -> Result<()> {
        config.validate()
    }
}

#[async_trait]
impl Resource for BootLink {
    /// A link that has ended stays in the state. A new one would rebuild the machine that it booted.
    async fn read(
        &self,
        prior: Object<LinkModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Object<LinkModel>>> {
        let link = &prior.state;
        let Some(place) = self.endpoints.find_stored(&link.location())? else {
            return Ok(Some(prior));
        };
        let warn = |what: String| {
            diagnostics.add(Diagnostic::warning(
                format!("the link to {} {what}", place.url),
                format!(
                    "Nothing is planned for it. If its machine has yet to boot, apply with -replace \
                     and this resource's address. If not, this warning ends once the link has \
                     expired and is revoked: `davkeep links revoke {}`.",
                    link.id()
                ),
            ));
        };
        match link::look_up(&place, link).await {
            Ok(LinkState::Waiting) => drop(self.waiting.lock().insert(link.id().to_owned())),
            Ok(LinkState::Dead(reason)) => {
                warn(format!("has ended before a machine used it: {reason}"))
            }
            Ok(LinkState::Unknown) if !has_expired(link) => warn(
                "has ended: it is revoked or replaced, unless it is beyond this client's rights"
                    .to_owned(),
            ),
            Ok(LinkState::Fetched | LinkState::Unknown) => {}
            // No plan depends on the answer.
            Err(error) => diagnostics.add(error.into_warning()),
        }
        Ok(Some(prior))
    }

    async fn plan(
        &self,
        request: PlanRequest<LinkModel>,
        _: &Diagnostics,
    ) -> Result<Plan<LinkModel>> {
        let mut state = request.proposed;
        let mut requires_replace = Vec::new();
        let is_create = request.prior.is_none();
        if let Some(prior) = request.prior {
            location::keep_spelling(&prior.location(), &mut state.path, &mut state.endpoint)?;
            if state.ttl.is_known() && state.ttl() == prior.ttl() {
                state.ttl = prior.ttl.clone();
            }
            if state.mac.is_known() && state.mac() == prior.mac() {
                state.mac = prior.mac.clone();
            }
            if state.from.is_known() && state.network() == prior.network() {
                state.from = prior.from.clone();
            }

            let names = LinkModel::names();
            if state.mac != prior.mac {
                requires_replace.push(names.mac);
            }
            if state.from != prior.from {
                requires_replace.push(names.from);
            }
            if state.ttl != prior.ttl {
                requires_replace.push(names.ttl);
            }
            if state.uses != prior.uses {
                requires_replace.push(names.uses);
            }
            if state.keepers != prior.keepers {
                requires_replace.push(names.keepers);
            }
            let place = location::compare(&self.endpoints, &prior.location(), &state.location())?;
            if place != Difference::Same {
                requires_replace.extend([names.path, names.endpoint.webdav]);
            }
        }
        if is_create || !requires_replace.is_empty() || self.waiting.lock().contains(state.id()) {
            self.claim_mac(&state)?;
        }
        Ok(Plan {
            state,
            private: request.private,
            requires_replace,
        })
    }

    async fn apply(
        &self,
        request: ApplyRequest<LinkModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<LinkModel>> {
        if request.prior.is_some() {
            return Ok(request.planned);
        }
        let mut state = request.planned.state;
        let place = self.endpoints.place(&state.location())?;
        state.issued = request
            .stop
            .run(link::create(&place, &state, diagnostics))
            .await?;
        let private = Issued::by(&place).encode();
        Ok(Object { state, private })
    }

    async fn delete(&self, prior: Object<LinkModel>, diagnostics: &Diagnostics) -> Result<()> {
        let place = self.endpoints.stored_place(&prior.state.location())?;
        let was_revoked = link::revoke(&place, &prior.state).await?;
        // A link with a MAC can be rearmed after its end.
        if was_revoked || (prior.state.mac.is_null() && has_expired(&prior.state)) {
            return Ok(());
        }

        // This server does not have the link, but it may still work on the server that made it.
        let Some(server) = Issued::decode(&prior.private)?.server else {
            return Ok(());
        };
        if server == place.origin {
            return Ok(());
        }
        if is_stopped_local_server(&server).await {
            diagnostics.add(Diagnostic::warning(
                format!("the link was not revoked, because {server} has ended"),
                "If it starts again on the same state folder, the link works until it expires.",
            ));
            return Ok(());
        }
        Err(Diagnostic::error(
            format!(
                "cannot revoke the link: it was made on {server}, and {} does not have it",
                place.origin
            ),
            "Point the provider at that server. If it is gone, forget the link with \
             `terraform state rm`.",
        ))
    }
}

fn has_expired(link: &LinkModel) -> bool {
    let expires = link.issued.expires.as_deref().unwrap_or_default();
    humantime::parse_rfc3339(expires).is_ok_and(|expires| expires < SystemTime::now())
}

/// That is the usual case with `davkeep run`, whose server has a new port each time.
async fn is_stopped_local_server(origin: &str) -> bool {
    if !EndpointUrl::from_http_url(origin).is_ok_and(|address| address.is_loopback) {
        return false;
    }
    let (_scheme, host_and_port) = origin.split_once("://").unwrap_or_default();
    let connected = TcpStream::connect(host_and_port).await;
    connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}
