//! Where a resource is: its `path`, its import, and whether it has moved.

use super::difference::Difference;
use super::saved_plan;
use crate::endpoint::{ConnectedPlace, EndpointBlocks, Endpoints, LocationConfig};
use crate::framework::{Attr, Declaration, Diagnostic, Diagnostics, Result, required};
use crate::remote::RemotePath;

pub(super) fn new(path: &Attr<String>, endpoint: &EndpointBlocks) -> LocationConfig {
    LocationConfig {
        path: path.clone(),
        webdav: endpoint.webdav.clone(),
        sftp: endpoint.sftp.clone(),
    }
}

/// Keeps the prior spelling of a path or an address that still means the same.
pub(super) fn keep_spelling(
    prior: &LocationConfig,
    path: &mut Attr<String>,
    endpoint: &mut EndpointBlocks,
) -> Result<()> {
    let mut proposed = new(path, endpoint);
    proposed.keep_spelling(prior)?;
    *path = proposed.path;
    endpoint.webdav = proposed.webdav;
    endpoint.sftp = proposed.sftp;
    Ok(())
}

/// Returns the path and the endpoint blocks of an imported resource, and its URL.
pub(super) fn import(
    endpoints: &Endpoints,
    id: &str,
) -> Result<(Attr<String>, EndpointBlocks, Attr<String>)> {
    let (LocationConfig { path, webdav, sftp }, url) = endpoints.imported(id)?;
    Ok((path, EndpointBlocks { webdav, sftp }, Attr::Known(url)))
}

/// A change of the provider's endpoint does not count, because the refresh has already looked at
/// the new one.
pub(super) fn compare(
    endpoints: &Endpoints,
    prior: &LocationConfig,
    proposed: &LocationConfig,
) -> Result<Difference> {
    Ok(if prior.has_own_endpoint() || proposed.has_own_endpoint() {
        Difference::between_options(endpoints.url(prior)?, endpoints.url(proposed)?)
    } else {
        Difference::between_options(prior.remote_path()?, proposed.remote_path()?)
    })
}

pub(super) fn planned_url(
    endpoints: &Endpoints,
    proposed: &LocationConfig,
) -> Result<Attr<String>> {
    // The apply would find that out only after the delete of a replacement.
    endpoints.check_credentials(proposed)?;
    let Some(url) = endpoints.url(proposed)? else {
        return Ok(Attr::Unknown);
    };
    saved_plan::check(proposed, &url)?;
    Ok(Attr::Known(url))
}

/// Fails if a saved plan is being applied, and was made for another endpoint.
pub(super) fn check_saved_plan(endpoints: &Endpoints, location: &LocationConfig) -> Result<()> {
    planned_url(endpoints, location).map(drop)
}

/// Whether the apply may reach another host than the one that the state describes.
pub(super) fn host_may_change(
    endpoints: &Endpoints,
    prior_url: &Attr<String>,
    prior: &LocationConfig,
    proposed: &LocationConfig,
) -> Result<bool> {
    let has_new_url = prior_url.is_known() && planned_url(endpoints, proposed)? != *prior_url;
    let old_key = prior.host_key();
    let new_key = proposed.host_key();
    let has_new_key = old_key.is_known() && !new_key.is_null() && old_key != new_key;
    Ok(has_new_url || has_new_key)
}

/// No shell expands `~` on the host. The warning comes only when the URL is new.
pub(super) fn warn_of_tilde(
    prior_url: &Attr<String>,
    planned_url: &Attr<String>,
    diagnostics: &Diagnostics,
) {
    if let Attr::Known(url) = planned_url
        && planned_url != prior_url
        && url.split('/').any(|name| name == "~")
    {
        diagnostics.add(Diagnostic::warning(
            format!("{url} lies in a directory that is named \"~\""),
            "It does not stand for the home directory. Spell that out, as in /home/deploy.",
        ));
    }
}

/// Returns `None` if the provider's endpoint has changed since the last refresh, because what is
/// on the new one is not ours.
pub(super) fn place_to_delete(
    endpoints: &Endpoints,
    stored: &LocationConfig,
    stored_url: &Attr<String>,
    diagnostics: &Diagnostics,
) -> Result<Option<ConnectedPlace>> {
    let place = endpoints.stored_place(stored)?;
    if let Attr::Known(stored_url) = stored_url
        && *stored_url != place.url
    {
        saved_plan::check(stored, &place.url)?;
        diagnostics.add(Diagnostic::warning(
            format!("{stored_url} was left in place"),
            "The provider now points at another endpoint.",
        ));
        return Ok(None);
    }
    Ok(Some(place))
}

/// Returns the path and the endpoint blocks of an imported resource, and its URL.
///
/// An import gets only an id, and not the block with the host key or the CA that its host may need.
/// If the id is not enough, the first look at the host waits for the plan, which has that block.
pub(super) async fn start_import(
    endpoints: &Endpoints,
    id: &str,
) -> Result<(Attr<String>, EndpointBlocks, Attr<String>)> {
    let (path, mut endpoint, url) = import(endpoints, id)?;
    let location = new(&path, &endpoint);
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

pub(super) fn file_path() -> Declaration<String> {
    required("Where the file is, below the endpoint's base.").checked(|text| {
        if text.parse::<RemotePath>()?.is_root() {
            return Err("The path must name something below the endpoint's base.".to_owned());
        }
        Ok(())
    })
}

pub(super) fn directory_path() -> Declaration<String> {
    required("Where the folder is, below the endpoint's base.").checked(str::parse::<RemotePath>)
}

/// Text to append to the error about a path that was not found. It is empty for an ASCII path.
pub(super) fn accent_hint(path: &str) -> &'static str {
    if path.is_ascii() {
        return "";
    }
    " Terraform turns all text into Unicode's composed form (NFC), so it cannot name a file whose \
     accents are decomposed (NFD). Rename such a file."
}

async fn is_reachable(endpoints: &Endpoints, location: &LocationConfig) -> bool {
    match endpoints.place(location) {
        Ok(place) => place.remote.stat(&place.path).await.is_ok(),
        Err(_) => false,
    }
}
