//! `remotefs_boot_link`: a link that state holds, and its attributes, which the ephemeral one shares.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use serde_json::json;
use tokio::net::TcpStream;

use super::{Difference, compare_place, file_path};
use crate::endpoint::{self, Address, Endpoints, Owner, Place};
use crate::framework::{
    Attribute, Block, Change, Diagnostic, Diagnostics, Kind, Object, Plan, Resource, Result,
    Schema, Value,
};
use crate::remote::{Error, Links};

pub(super) const COMPUTED: [&str; 5] = ["id", "url", "token", "pointer_config", "expires"];

pub(crate) struct BootLink(pub(crate) Arc<Endpoints>);

impl Block for BootLink {
    fn schema(&self) -> Schema {
        let description = "A link by which a machine without a certificate fetches one file from a davkeep server. \
            **Its short-lived token is in state**, the only secret that this provider ever puts there.";
        let keepers = Attribute::optional(
            "keepers",
            Kind::Map(Box::new(Kind::String)),
            "A change to this map makes a new link.",
        );
        Schema::new(
            "remotefs_boot_link",
            description,
            [vec![keepers], attributes(Owner::Resource)].concat(),
        )
    }

    fn validate(&self, config: &Value) -> Result<()> {
        endpoint::validate(config)
    }
}

#[async_trait]
impl Resource for BootLink {
    /// A link that expired or was used up has done its work. A new one would rebuild the machine that it booted.
    async fn read(&self, prior: Object, _: &Diagnostics) -> Result<Option<Object>> {
        Ok(Some(prior))
    }

    async fn plan(
        &self,
        prior: Object,
        mut state: Value,
        _: &Value,
        _: &Diagnostics,
    ) -> Result<Plan> {
        let Object {
            state: prior,
            private,
        } = prior;
        let mut replace = Vec::new();
        if !prior.is_null() {
            endpoint::keep_spelling(&prior, &mut state)?;
            if state["ttl"].is_set()
                && endpoint::duration(&state["ttl"]) == endpoint::duration(&prior["ttl"])
            {
                state.set("ttl", prior["ttl"].clone());
            }
            replace.extend(
                ["ttl", "uses", "keepers"]
                    .into_iter()
                    .filter(|name| prior[name] != state[name]),
            );
            if compare_place(&self.0, &prior, &state)? != Difference::Same {
                replace.extend(["path", "webdav"]);
            }
        }
        Ok(Plan {
            object: Object { state, private },
            replace,
        })
    }

    async fn apply(
        &self,
        Change {
            prior,
            planned,
            stop,
            ..
        }: Change,
        _: &Diagnostics,
    ) -> Result<Object> {
        if !prior.is_null() {
            return Ok(planned);
        }
        let place = self.0.place(&planned.state)?;
        let state = stop.run(create(&place, planned.state)).await?;
        Ok(Object {
            state,
            private: json!({ "format": 1, "server": place.origin })
                .to_string()
                .into(),
        })
    }

    async fn delete(&self, prior: Object, notes: &Diagnostics) -> Result<()> {
        let place = self.0.stored_place(&prior.state)?;
        let expires = prior.state["expires"]
            .str()
            .and_then(|date| humantime::parse_rfc3339(date).ok());
        if revoke(&place, &prior.state).await?
            || expires.is_some_and(|expires| expires < SystemTime::now())
        {
            return Ok(());
        }
        let private: serde_json::Value = serde_json::from_slice(&prior.private).unwrap_or_default();
        match private["server"]
            .as_str()
            .filter(|server| *server != place.origin)
        {
            None => Ok(()),
            Some(server) if was_local_and_has_ended(server).await => {
                let detail =
                    "If it starts again on the same state folder, the link works until it expires.";
                notes.add(Diagnostic::warning(
                    format!("the link was not revoked, because {server} has ended"),
                    detail,
                ));
                Ok(())
            }
            Some(server) => Err(Diagnostic::error(
                format!(
                    "cannot revoke the link: it was made on {server}, and {} does not have it",
                    place.origin
                ),
                "Point the provider at that server. If it is gone, forget the link with `terraform state rm`.",
            )),
        }
    }
}

/// As is a server of `davkeep run`, which has a new port each time.
async fn was_local_and_has_ended(origin: &str) -> bool {
    if !Address::from_http_url(origin).is_ok_and(|address| address.is_loopback) {
        return false;
    }
    let connected = TcpStream::connect(origin.split_once("://").unwrap_or_default().1).await;
    connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

pub(super) fn attributes(owner: Owner) -> Vec<Attribute> {
    let computed = |name, description| Attribute::computed(name, Kind::String, description);
    let own = vec![
        file_path(),
        Attribute::optional(
            "ttl",
            Kind::String,
            "How long the link is good for, such as `30m`. The default is `1h`.",
        )
        .checked(|it| endpoint::duration(it).map(drop)),
        Attribute::optional(
            "uses",
            Kind::Number,
            "How often the file can be fetched. The default is 1.",
        )
        .checked(|it| {
            it.number::<u32>()
                .filter(|uses| *uses > 0)
                .map(drop)
                .ok_or("It must be a whole number from 1.".into())
        }),
        computed("id", "The link's name in the server's log and list."),
        computed(
            "url",
            "Where to fetch the file. It opens nothing without the token.",
        ),
        computed("token", "To be sent as `Authorization: Bearer`.").sensitive(),
        computed(
            "pointer_config",
            "An Ignition config for user data, which fetches the file: URL, token and CA.",
        )
        .sensitive(),
        computed(
            "expires",
            "When the link, as it was made, expires (RFC 3339).",
        ),
    ];
    let endpoint = endpoint::attributes(owner)
        .into_iter()
        .filter(|it| it.name == "webdav");
    own.into_iter().chain(endpoint).collect()
}

/// Makes the link that `config` describes, and returns `config` with its attributes.
pub(super) async fn create(place: &Place, config: Value) -> Result<Value> {
    let link = links(place)?
        .create(&place.path, config["ttl"].str(), config["uses"].number())
        .await
        .map_err(place.cannot("link to"))?;
    let values = [link.id, link.url, link.token, link.pointer, link.expires];
    Ok(COMPUTED
        .into_iter()
        .zip(values)
        .fold(config, |config, (name, value)| config.with(name, value)))
}

/// False if the server has no such link.
pub(super) async fn revoke(place: &Place, link: &Value) -> Result<bool> {
    let [id, token] = ["id", "token"].map(|name| link[name].str().unwrap_or_default());
    links(place)?
        .revoke(id, token)
        .await
        .map_err(place.cannot("revoke the link to"))
}

pub(super) fn links(place: &Place) -> Result<&dyn Links> {
    place
        .remote
        .links()
        .ok_or_else(Error::needs_davkeep)
        .map_err(place.cannot("link to"))
}
