//! One method for each call of the API.

use std::collections::BTreeSet;

use async_trait::async_trait;
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::history::RestoreRequest;
use crate::identities::{
    GroupsRequest, Identity, InviteRequest, NewIdentity, RevokeIdentityRequest, RevokedIdentity,
};
use crate::links::{Link, LinkRequest, NewLink, RevokeRequest};
use crate::routes;

/// A call of the API, ready to be sent.
pub struct Request {
    pub method: Method,
    /// It starts with `/`, and is percent-encoded.
    pub path: String,
    /// JSON, or nothing.
    pub body: Vec<u8>,
}

/// Carries calls to a server. Credentials, retries and the wording of errors are its business.
#[async_trait]
pub trait Transport: Send + Sync {
    type Error;

    /// Returns the body of a successful reply. Any other reply is an error.
    async fn send(&self, request: &Request) -> Result<Vec<u8>, Self::Error>;

    /// Whether the error is a 404.
    fn is_not_found(error: &Self::Error) -> bool;

    /// The error for a successful reply that is not what davkeep sends.
    fn unexpected_reply() -> Self::Error;
}

/// A client of the API on the mTLS listener.
pub struct Client<T> {
    transport: T,
}

impl<T: Transport> Client<T> {
    pub fn new(transport: T) -> Self {
        Self { transport }
    }

    /// A retry may leave a spare link behind. Nobody has its token, and it expires.
    pub async fn create_link(&self, request: &LinkRequest) -> Result<NewLink, T::Error> {
        let request = with_json(Method::POST, routes::LINKS.to_owned(), request);
        self.call(&request).await
    }

    /// Opens a link again, with a new token.
    pub async fn rearm_link(&self, id: &str) -> Result<NewLink, T::Error> {
        let path = routes::member(routes::LINKS, id) + routes::REARM;
        self.call(&with_json(Method::POST, path, &LinkRequest::default()))
            .await
    }

    pub async fn restore(&self, request: &RestoreRequest) -> Result<(), T::Error> {
        let request = with_json(Method::POST, routes::RESTORE.to_owned(), request);
        self.transport.send(&request).await.map(drop)
    }

    /// Whether the server refuses a `.ign` file that is no Ignition config.
    pub async fn checks_ignition(&self) -> Result<bool, T::Error> {
        let health: serde_json::Value = self.call(&get(routes::HEALTH.to_owned())).await?;
        Ok(health["checks_ignition"] == true)
    }

    pub async fn health(&self) -> Result<serde_json::Value, T::Error> {
        self.call(&get(routes::HEALTH.to_owned())).await
    }

    pub async fn list_links(&self) -> Result<Vec<Link>, T::Error> {
        self.call(&get(routes::LINKS.to_owned())).await
    }

    /// `None` if the server has no such link, or this client may not manage it.
    pub async fn link(&self, id: &str) -> Result<Option<Link>, T::Error> {
        self.call_if_found(&get(routes::member(routes::LINKS, id)))
            .await
    }

    /// Makes the link last `ttl` from now. False if it has expired or was revoked.
    pub async fn extend_link(&self, id: &str, ttl: Option<&str>) -> Result<bool, T::Error> {
        let body = LinkRequest {
            ttl: ttl.map(str::to_owned),
            ..LinkRequest::default()
        };
        let request = with_json(Method::PATCH, routes::member(routes::LINKS, id), &body);
        Ok(self.send_if_found(&request).await?.is_some())
    }

    /// False if the server has no such link.
    pub async fn revoke_link(&self, id: &str, token: Option<&str>) -> Result<bool, T::Error> {
        let body = RevokeRequest {
            token: token.map(str::to_owned),
        };
        let request = with_json(Method::DELETE, routes::member(routes::LINKS, id), &body);
        Ok(self.send_if_found(&request).await?.is_some())
    }

    /// A retry may leave a spare invitation behind. Nobody has its token, and it expires.
    pub async fn invite(&self, request: &InviteRequest) -> Result<NewIdentity, T::Error> {
        let request = with_json(Method::POST, routes::IDENTITIES.to_owned(), request);
        self.call(&request).await
    }

    /// Those that this client may manage, oldest first.
    pub async fn identities(&self) -> Result<Vec<Identity>, T::Error> {
        self.call(&get(routes::IDENTITIES.to_owned())).await
    }

    /// Those of [`identities`](Self::identities) that have this name.
    pub async fn identities_named(&self, name: &str) -> Result<Vec<Identity>, T::Error> {
        let encoded = utf8_percent_encode(name, NON_ALPHANUMERIC);
        let request = get(format!("{}?name={encoded}", routes::IDENTITIES));
        let mut identities: Vec<Identity> = self.call(&request).await?;
        // Whatever drops the query must not make another host pass for this one.
        identities.retain(|identity| identity.name == name);
        Ok(identities)
    }

    /// `None` if the server does not know it. After a restore, its host may still be alive.
    pub async fn identity(&self, id: &str) -> Result<Option<Identity>, T::Error> {
        self.call_if_found(&get(routes::member(routes::IDENTITIES, id)))
            .await
    }

    /// `None` if the server does not know the identity.
    pub async fn set_groups(
        &self,
        id: &str,
        groups: BTreeSet<String>,
    ) -> Result<Option<Identity>, T::Error> {
        let path = routes::member(routes::IDENTITIES, id);
        let request = with_json(Method::PATCH, path, &GroupsRequest { groups });
        self.call_if_found(&request).await
    }

    /// Ends the invitation and every certificate that came of it, even if the server has no record
    /// of them. It returns once they are refused.
    pub async fn revoke_identity(&self, id: &str, name: &str) -> Result<(), T::Error> {
        let body = RevokeIdentityRequest {
            name: Some(name.to_owned()),
        };
        let path = routes::member(routes::IDENTITIES, id);
        let request = with_json(Method::DELETE, path, &body);
        // Another server would delete a file of that name, and answer with something else.
        let confirmed: RevokedIdentity = self.call(&request).await?;
        if confirmed.revoked != id {
            return Err(T::unexpected_reply());
        }
        Ok(())
    }

    async fn call_if_found<R: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<Option<R>, T::Error> {
        match self.call(request).await {
            Err(error) if T::is_not_found(&error) => Ok(None),
            reply => reply.map(Some),
        }
    }

    async fn call<R: DeserializeOwned>(&self, request: &Request) -> Result<R, T::Error> {
        let body = self.transport.send(request).await?;
        // serde's own message could quote a token.
        serde_json::from_slice(&body).map_err(|_| T::unexpected_reply())
    }

    async fn send_if_found(&self, request: &Request) -> Result<Option<Vec<u8>>, T::Error> {
        match self.transport.send(request).await {
            Ok(body) => Ok(Some(body)),
            Err(error) if T::is_not_found(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn get(path: String) -> Request {
    Request {
        method: Method::GET,
        path,
        body: Vec::new(),
    }
}

fn with_json(method: Method, path: String, body: &impl Serialize) -> Request {
    let body = serde_json::to_vec(body).expect("the API's types have only text keys");
    Request { method, path, body }
}
