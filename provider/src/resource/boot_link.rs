//! `resource "remotefs_boot_link"`: a link that is kept in the state.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use tokio::net::TcpStream;

use super::difference::Difference;
use super::link::{self, LinkModel};
use super::{issuing_server, location};
use crate::endpoint::{Address, Endpoints};
use crate::framework::{
    ApplyRequest, Block, Diagnostic, Diagnostics, Model, Object, Plan, PlanRequest, Resource,
    Result,
};

pub(crate) struct BootLink {
    endpoints: Arc<Endpoints>,
}

impl BootLink {
    pub(crate) fn new(endpoints: &Arc<Endpoints>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
        }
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
    /// A link that has expired or was used up stays in the state. A new one would rebuild the
    /// machine that it booted.
    async fn read(
        &self,
        prior: Object<LinkModel>,
        _: &Diagnostics,
    ) -> Result<Option<Object<LinkModel>>> {
        Ok(Some(prior))
    }

    async fn plan(
        &self,
        request: PlanRequest<LinkModel>,
        _: &Diagnostics,
    ) -> Result<Plan<LinkModel>> {
        let mut state = request.proposed;
        let mut requires_replace = Vec::new();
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
        let private = issuing_server::encode(&place);
        Ok(Object { state, private })
    }

    async fn delete(&self, prior: Object<LinkModel>, diagnostics: &Diagnostics) -> Result<()> {
        let place = self.endpoints.stored_place(&prior.state.location())?;
        let was_revoked = link::revoke(&place, &prior.state).await?;
        if was_revoked || has_expired(&prior.state) {
            return Ok(());
        }

        // This server does not have the link, but it may still work on the server that made it.
        let Some(server) = issuing_server::decode(&prior.private) else {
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
    // A link with a MAC can be rearmed after its end.
    link.mac.is_null()
        && humantime::parse_rfc3339(expires).is_ok_and(|expires| expires < SystemTime::now())
}

/// That is the usual case with `davkeep run`, whose server has a new port each time.
async fn is_stopped_local_server(origin: &str) -> bool {
    if !Address::from_http_url(origin).is_ok_and(|address| address.is_loopback) {
        return false;
    }
    let (_scheme, host_and_port) = origin.split_once("://").unwrap_or_default();
    let connected = TcpStream::connect(host_and_port).await;
    connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}
