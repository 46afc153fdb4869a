//! One method for each call of the API.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::time::Duration;

use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, Retry, with_retries};
use crate::hosts::{Copies, HostStatus, HostsQuery, Report};
use crate::https::Https;
use crate::identities::{
    GroupsRequest, Identity, InviteRequest, NewIdentity, RecipientRequest, RevokeIdentityRequest,
    RevokedIdentity,
};
use crate::links::{Link, LinkRequest, NewLink, RevokeRequest};
use crate::routes::Route;

const MAX_REPLY_SIZE: usize = 128 << 20;

/// A client of the API on the mTLS listener. Its errors become `E`, which adds the caller's advice.
pub struct Api<E = Error> {
    https: Https,
    error: PhantomData<fn() -> E>,
}

/// Makes an old version of a file its content again.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RestoreRequest {
    pub path: String,
    pub version: u64,
}

/// A call that is ready to be sent.
struct Call<'a> {
    https: &'a Https,
    route: Route,
    id: &'a str,
    query: Vec<(&'a str, &'a str)>,
    json: Option<Vec<u8>>,
    /// How long the server may hold it.
    wait: Duration,
}

impl<E: From<Error>> Api<E> {
    pub fn new(https: Https) -> Self {
        let error = PhantomData;
        Self { https, error }
    }

    pub async fn health(&self) -> Result<serde_json::Value, E> {
        Ok(self.call(Route::Health, "").read().await?)
    }

    /// Whether the server refuses a `.ign` file that is no Ignition config.
    pub async fn checks_ignition(&self) -> Result<bool, E> {
        Ok(self.health().await?["checks_ignition"] == true)
    }

    pub async fn restore(&self, request: &RestoreRequest) -> Result<(), E> {
        self.call(Route::Restore, "").json(request).send().await?;
        Ok(())
    }

    /// A retry may leave a spare link behind. Nobody has its token, and it expires.
    pub async fn create_link(&self, request: &LinkRequest) -> Result<NewLink, E> {
        Ok(self
            .call(Route::CreateLink, "")
            .json(request)
            .read()
            .await?)
    }

    /// Opens a link again, with a new token.
    pub async fn rearm_link(&self, id: &str) -> Result<NewLink, E> {
        Ok(self.call(Route::RearmLink, id).read().await?)
    }

    pub async fn list_links(&self) -> Result<Vec<Link>, E> {
        Ok(self.call(Route::ListLinks, "").read().await?)
    }

    /// `None` if the server has no such link, or this client may not manage it.
    pub async fn link(&self, id: &str) -> Result<Option<Link>, E> {
        Ok(link_if_found(self.call(Route::Link, id).read().await)?)
    }

    /// Makes the link last `ttl` from now. False if it has expired or was revoked.
    pub async fn extend_link(&self, id: &str, ttl: Option<&str>) -> Result<bool, E> {
        let body = LinkRequest {
            ttl: ttl.map(str::to_owned),
            ..LinkRequest::default()
        };
        let call = self.call(Route::ExtendLink, id).json(&body);
        Ok(link_if_found(call.send().await)?.is_some())
    }

    /// False if the server has no such link.
    pub async fn revoke_link(&self, id: &str, token: Option<&str>) -> Result<bool, E> {
        let token = token.map(str::to_owned);
        let call = self
            .call(Route::RevokeLink, id)
            .json(&RevokeRequest { token });
        Ok(link_if_found(call.send().await)?.is_some())
    }

    /// A retry may leave a spare invitation behind. Nobody has its token, and it expires.
    pub async fn invite(&self, request: &InviteRequest) -> Result<NewIdentity, E> {
        Ok(self.call(Route::Invite, "").json(request).read().await?)
    }

    /// Those that this client may manage, oldest first.
    pub async fn identities(&self) -> Result<Vec<Identity>, E> {
        Ok(self.call(Route::ListIdentities, "").read().await?)
    }

    /// Those of [`identities`](Self::identities) that have this name.
    pub async fn identities_named(&self, name: &str) -> Result<Vec<Identity>, E> {
        let mut call = self.call(Route::ListIdentities, "");
        call.query.push(("name", name));
        let mut identities: Vec<Identity> = call.read().await?;
        // Whatever drops the query must not make another host pass for this one.
        identities.retain(|identity| identity.name == name);
        Ok(identities)
    }

    /// `None` if the server does not know it. After a restore, its host may still be alive.
    pub async fn identity(&self, id: &str) -> Result<Option<Identity>, E> {
        Ok(if_found(self.call(Route::Identity, id).read().await)?)
    }

    /// `None` if the server does not know the identity.
    pub async fn set_groups(
        &self,
        id: &str,
        groups: BTreeSet<String>,
    ) -> Result<Option<Identity>, E> {
        let call = self
            .call(Route::SetGroups, id)
            .json(&GroupsRequest { groups });
        Ok(if_found(call.read().await)?)
    }

    /// Ends the invitation and every certificate that came of it, even if the server has no record
    /// of them. It returns once they are refused.
    pub async fn revoke_identity(&self, id: &str, name: &str) -> Result<(), E> {
        let name = Some(name.to_owned());
        let call = self.call(Route::RevokeIdentity, id);
        // Another server would delete a file of that name, and answer with something else.
        let confirmed: RevokedIdentity = call.json(&RevokeIdentityRequest { name }).read().await?;
        if confirmed.revoked != id {
            return Err(Error::NotDavkeep(StatusCode::OK).into());
        }
        Ok(())
    }

    /// Tells the server this host's key for sealed files. It takes one only if it has none.
    pub async fn set_recipient(&self, recipient: String) -> Result<(), E> {
        let call = self.call(Route::SetRecipient, "");
        call.json(&RecipientRequest { recipient }).send().await?;
        Ok(())
    }

    /// A watching agent lets the server `hold` this, which shows that the agent is alive.
    pub async fn report(&self, report: &Report, hold: Duration) -> Result<(), E> {
        self.call(Route::Report, "")
            .json(report)
            .held(hold)
            .send()
            .await?;
        Ok(())
    }

    /// Returns as soon as all are current, or after `wait` in whole seconds.
    pub async fn hosts(&self, query: &HostsQuery, wait: Duration) -> Result<Vec<HostStatus>, E> {
        Ok(self
            .call(Route::QueryHosts, "")
            .json(query)
            .held(wait)
            .read()
            .await?)
    }

    /// With `has_vanished`, the path is known to have had a file. The server then waits for the
    /// hosts to notice, and also counts those that pull it as a single file.
    pub async fn copies(&self, path: &str, has_vanished: bool) -> Result<Copies, E> {
        let mut call = self.call(Route::Copies, "");
        call.query.push(("path", path));
        if has_vanished {
            call.query.push(("vanished", "true"));
            call.wait = Duration::from_secs(20);
        }
        Ok(call.read().await?)
    }

    fn call<'a>(&'a self, route: Route, id: &'a str) -> Call<'a> {
        Call {
            https: &self.https,
            route,
            id,
            query: Vec::new(),
            json: None,
            wait: Duration::ZERO,
        }
    }
}

impl Call<'_> {
    fn held(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    fn json(mut self, body: &impl Serialize) -> Self {
        self.json = Some(serde_json::to_vec(body).expect("the API's types have only text keys"));
        self
    }

    async fn read<T: DeserializeOwned>(self) -> Result<T> {
        // serde's own message could quote a token.
        serde_json::from_slice(&self.send().await?).map_err(|_| Error::NotDavkeep(StatusCode::OK))
    }

    async fn send(self) -> Result<Vec<u8>> {
        with_retries(self.https.max_retries, Error::retry, || self.send_once()).await
    }

    async fn send_once(&self) -> Result<Vec<u8>> {
        let (method, mut path) = self.route.call(self.id);
        if !self.query.is_empty() {
            let mut query = url::form_urlencoded::Serializer::new(String::new());
            path = format!("{path}?{}", query.extend_pairs(&self.query).finish());
        }
        let mut request = self.https.request(method, &path);
        if let Some(json) = &self.json {
            request = request
                .header(CONTENT_TYPE, "application/json")
                .body(json.clone());
        }
        if !self.wait.is_zero() {
            request = request.header("prefer", format!("wait={}", self.wait.as_secs()));
        }
        let mut reply = self.https.send(request, self.wait).await?;
        let status = reply.status();
        if matches!(status.as_u16(), 200 | 201 | 204) {
            return reply.body(MAX_REPLY_SIZE).await;
        }
        let is_from_davkeep = reply.is_from_davkeep();
        let error = reply.into_error().await;
        // A temporary failure or a 401 may come from a proxy in front of davkeep.
        if is_from_davkeep || error.retry() != Retry::Never || status == StatusCode::UNAUTHORIZED {
            return Err(error);
        }
        Err(Error::NotDavkeep(status))
    }
}

/// Only davkeep's own 404 says that it does not know an identity.
fn if_found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Refused(refusal)) if refusal.status == StatusCode::NOT_FOUND => Ok(None),
        other => other.map(Some),
    }
}

/// A link expires by itself, so the 404 of any server will do.
fn link_if_found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::NotDavkeep(StatusCode::NOT_FOUND)) => Ok(None),
        other => if_found(other),
    }
}
