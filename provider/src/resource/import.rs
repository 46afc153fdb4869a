//! The import of a file or a directory.
//!
//! An import gets only an id, and not the block with the host key or the CA that its host may need.
//! If the id is not enough, the first look at the host waits for the plan, which has that block.

use super::location;
use crate::endpoint::{ConnectedPlace, EndpointBlocks, Endpoints, LocationConfig};
use crate::framework::{Attr, Diagnostic, Result};

/// Returns the path and the endpoint blocks of an imported resource, and its URL.
pub(super) async fn start_import(
    endpoints: &Endpoints,
    id: &str,
) -> Result<(Attr<String>, EndpointBlocks, Attr<String>)> {
    let (path, mut endpoint, url) = location::import(endpoints, id)?;
    let location = location::new(&path, &endpoint);
    if location.has_own_endpoint() && !is_reachable(endpoints, &location).await {
        endpoint.mark_unverified();
    }
    Ok((path, endpoint, url))
}

/// If the import has not seen its host yet, this checks that there is something to import, and
/// returns its place as the configuration reaches it.
pub(super) async fn resume_import(
    endpoints: &Endpoints,
    prior: &LocationConfig,
    proposed: &LocationConfig,
) -> Result<Option<ConnectedPlace>> {
    if !prior.is_unverified() || endpoints.url(prior)? != endpoints.url(proposed)? {
        return Ok(None);
    }
    let Some(place) = endpoints.find(proposed)? else {
        return Ok(None);
    };
    let stat = place.remote.stat(&place.path).await;
    let error = match stat.map_err(place.cannot("import")) {
        Ok(Some(_)) => return Ok(Some(place)),
        Ok(None) => Diagnostic::error(
            format!("cannot import {}: nothing is there", place.url),
            "Check the import's id.",
        ),
        Err(error) => error,
    };
    let undo = "If it is already in state, `terraform state rm` undoes the import.";
    Err(Diagnostic {
        detail: format!("{}\n\n{undo}", error.detail),
        ..error
    })
}

async fn is_reachable(endpoints: &Endpoints, location: &LocationConfig) -> bool {
    match endpoints.place(location) {
        Ok(place) => place.remote.stat(&place.path).await.is_ok(),
        Err(_) => false,
    }
}
