//! What the stored and the ephemeral `remotefs_boot_link` share: their attributes and API calls.

use std::time::Duration;

use davkeep_client::links::{Link, LinkRequest};
use davkeep_client::network::{Mac, Network};

use super::location::{self, file_path};
use crate::endpoint::{self, ConnectedPlace, EndpointBlocks, LocationConfig};
use crate::framework::{
    Attr, BlockKind, Diagnostic, Diagnostics, Map, Model, Result, computed, flatten, model,
    optional,
};
use crate::remote;

model! {
    pub(crate) struct LinkModel for block {
        keepers: Attr<Map<String>> = optional("A change to this map makes a new link.")
            .only_if(block == BlockKind::Resource),
        path: Attr<String> = file_path(),
        ttl: Attr<String> =
            optional("How long the link is good for, such as `30m`. The default is `1h`.")
                .checked(endpoint::duration),
        uses: Attr<u32> = optional("How often the file can be fetched. The default is 1.")
            .within(1.., "It must be a whole number from 1."),
        mac: Attr<String> = optional(
            "The machine that fetches the pointer from `http_listen`, at \
             `/.davkeep/boot/MAC.ign`. It needs `from`."
        )
        .checked(str::parse::<Mac>),
        from: Attr<String> = optional("Only these addresses may use the link, such as `192.0.2.0/24`.")
            .checked(str::parse::<Network>),
        issued: IssuedLink = flatten(),
        endpoint: EndpointBlocks = flatten().without(EndpointBlocks::names().sftp),
    }
}

model! {
    /// What the server says about a link that it has made.
    pub(crate) struct IssuedLink {
        id: Attr<String> = computed("The link's name in the server's log and list."),
        url: Attr<String> =
            computed("Where to fetch the file. It opens nothing without the token."),
        token: Attr<String> = computed("To be sent as `Authorization: Bearer`.").sensitive(),
        pointer_config: Attr<String> =
            computed("An Ignition config for user data, which fetches the file: URL, token and CA.")
                .sensitive(),
        expires: Attr<String> = computed("When the link, as it was made, expires (RFC 3339)."),
    }
}

impl LinkModel {
    pub(super) fn location(&self) -> LocationConfig {
        location::new(&self.path, &self.endpoint)
    }

    pub(super) fn ttl(&self) -> Option<Duration> {
        endpoint::duration(self.ttl.as_deref()?).ok()
    }

    pub(super) fn mac(&self) -> Option<Mac> {
        self.mac.as_deref()?.parse().ok()
    }

    pub(super) fn network(&self) -> Option<Network> {
        self.from.as_deref()?.parse().ok()
    }

    pub(super) fn validate(&self) -> Result<()> {
        if self.mac.is_known() && self.from.is_null() {
            let error = Diagnostic::error(
                "mac needs from",
                "Anyone can claim a MAC. Set from to the machine's network or address.",
            );
            return Err(error.at(Self::names().mac));
        }
        self.location().validate()
    }

    pub(super) fn id(&self) -> &str {
        self.issued.id.as_deref().unwrap_or_default()
    }
}

/// Makes the link that `config` describes.
pub(super) async fn create(
    place: &ConnectedPlace,
    config: &LinkModel,
    diagnostics: &Diagnostics,
) -> Result<IssuedLink> {
    let api = place.api().map_err(place.cannot("link to"))?;
    let request = LinkRequest {
        path: place.server_path(),
        ttl: config.ttl.known().cloned(),
        uses: config.uses.get(),
        in_url: false,
        mac: config.mac(),
        from: config.network(),
        request_id: None,
    };
    let created = api.create_link(&request).await;
    let created = created.map_err(place.cannot("link to"))?;
    // davkeep always names the URL of a link that it has just made.
    let Some(url) = created.link.url else {
        return Err(place.cannot("link to")(remote::Error::needs_davkeep()));
    };
    for warning in created.warnings {
        let summary = format!("a machine may not boot from {}", place.url);
        diagnostics.add(Diagnostic::warning(
            summary,
            format!("The server says: {warning}."),
        ));
    }
    Ok(IssuedLink {
        id: Attr::Known(created.link.id),
        url: Attr::Known(url),
        token: Attr::Known(created.token),
        pointer_config: Attr::Known(created.pointer),
        expires: Attr::Known(created.link.expires),
    })
}

/// What has become of a link.
#[derive(PartialEq)]
pub(super) enum LinkState {
    /// It works, and nothing has fetched it yet.
    Waiting,
    Fetched,
    /// Nothing has fetched it, and nothing can, for this reason.
    Dead(String),
    /// It is revoked, or was fetched and has expired since, or this client may not manage it.
    Unknown,
}

pub(super) async fn look_up(place: &ConnectedPlace, link: &LinkModel) -> Result<LinkState> {
    let action = "look up the link to";
    let api = place.api().map_err(place.cannot(action))?;
    let found = api.link(link.id()).await.map_err(place.cannot(action))?;
    Ok(match found {
        None => LinkState::Unknown,
        Some(Link { uses, .. }) if uses < link.uses.get().unwrap_or(1) => LinkState::Fetched,
        Some(Link { reason, .. }) => reason.map_or(LinkState::Waiting, LinkState::Dead),
    })
}

/// Makes the link last for its `ttl` from now. Returns false if it has ended already.
pub(super) async fn extend(place: &ConnectedPlace, link: &LinkModel) -> remote::Result<bool> {
    place
        .api()?
        .extend_link(link.id(), link.ttl.as_deref())
        .await
}

/// Returns false if the server has no such link.
pub(super) async fn revoke(place: &ConnectedPlace, link: &LinkModel) -> Result<bool> {
    let api = place.api().map_err(place.cannot("link to"))?;
    let token = link.issued.token.as_deref().unwrap_or_default();
    let revoked = api.revoke_link(link.id(), Some(token)).await;
    revoked.map_err(place.cannot("revoke the link to"))
}
