use std::sync::Arc;

use http::Method;
use serde::de::DeserializeOwned;

use crate::access::{OwnCertificate, Rights};
use crate::audit::Trail;
use crate::enrolments::Requester;
use crate::http::Refusal;
use crate::routes::context::{Context, Settings};

/// A request to the API, with its whole body. Its handler runs on a thread that may block.
pub(super) struct ApiCall {
    pub(super) context: Arc<Context>,
    pub(super) settings: Arc<Settings>,
    pub(super) rights: Arc<Rights>,
    /// The caller's certificate, if it is one of ours.
    pub(super) certificate: Option<OwnCertificate>,
    pub(super) trail: Trail,
    pub(super) method: Method,
    /// The member of the collection that it is about. Empty for the collection itself.
    pub(super) id: String,
    pub(super) query: String,
    pub(super) body: Vec<u8>,
}

impl ApiCall {
    pub(super) fn requester(&self) -> Requester<'_> {
        Requester {
            rights: &self.rights,
            certificate: self.certificate.as_ref(),
            policy: &self.settings.policy,
        }
    }

    pub(super) fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.query.as_bytes());
        pairs.find_map(|(key, value)| (key == name).then(|| value.into_owned()))
    }

    /// `example` is shown to a client whose body cannot be read.
    pub(super) fn json<T: DeserializeOwned>(&self, example: &str) -> Result<T, Refusal> {
        serde_json::from_slice(&self.body).map_err(|error| {
            Refusal::bad_request(format!("the body must be JSON such as {example}: {error}"))
        })
    }
}
