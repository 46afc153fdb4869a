//! The account at the CA, and the HTTP client that reaches the CA.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use davkeep_disk::text;
use davkeep_disk::versioned::{self, Unreadable};
use http_body_util::BodyExt;
use instant_acme::{
    Account, AccountCredentials, BodyWrapper, BytesResponse, ExternalAccountKey, HttpClient,
    NewAccount,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::error::BoxError;
use super::files::Files;
use crate::error::Error;
use crate::{pem, tls};

const FORMAT: u32 = 1;
pub(super) const FILE: &str = "account.json";

/// Opens or creates the account.
pub(super) struct AccountClient {
    http: Http,
    external_key: Option<ExternalAccountKey>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    credentials: AccountCredentials,
}

/// An HTTP client that has a timeout and obeys the proxy variables.
#[derive(Clone)]
struct Http {
    client: reqwest::Client,
    /// The `Retry-After` of the last answer, if that was an error. `instant-acme` drops it.
    retry_after: Arc<Mutex<Option<Duration>>>,
}

impl AccountClient {
    /// Reads every file that it will need, so that a bad file stops the server from starting.
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        let authorities = match &config.directory_ca {
            Some(path) => Some(pem::read_certificates(path)?),
            None => None,
        };
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client(authorities, None))
            .user_agent(concat!("davkeep/", env!("CARGO_PKG_VERSION")))
            .timeout(Duration::from_secs(30))
            .build()
            .map_err(|error| Error::Refused(format!("cannot set up the ACME client: {error}")))?;
        let external_key = match &config.external_account {
            Some(account) => {
                let mac_key = read_mac_key(&account.key_file)?;
                Some(ExternalAccountKey::new(account.key_id.clone(), &mac_key))
            }
            None => None,
        };
        let http = Http {
            client,
            retry_after: Arc::default(),
        };
        Ok(Self { http, external_key })
    }

    /// The pause that the CA asked for with its last error.
    pub(super) fn take_retry_after(&self) -> Option<Duration> {
        self.http.retry_after.lock().take()
    }

    /// The stored account, or else a new one.
    pub(super) async fn account(
        &self,
        config: &Config,
        files: &Files,
    ) -> Result<Account, BoxError> {
        let builder = Account::builder_with_http(Box::new(self.http.clone()));
        if let Some(credentials) = read_credentials(files)? {
            return Ok(builder.from_credentials(credentials).await?);
        }
        let mailto = config.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = mailto.as_deref();
        let request = NewAccount {
            contact: contact.as_slice(),
            terms_of_service_agreed: config.agree_to_terms,
            only_return_existing: false,
        };
        let directory = config.directory.clone();
        let (account, credentials) = builder
            .create(&request, directory, self.external_key.as_ref())
            .await?;
        let json = versioned::write(&Stored { credentials }, FORMAT);
        files.write(FILE, json.into_bytes());
        Ok(account)
    }
}

pub(super) fn read_credentials(files: &Files) -> Result<Option<AccountCredentials>, Error> {
    let Some(json) = files.read(FILE)? else {
        return Ok(None);
    };
    let path = files.path(FILE);
    match versioned::read::<Stored>(&json, FORMAT) {
        Ok(stored) => Ok(Some(stored.credentials)),
        Err(Unreadable::Damaged(_)) => Err(Error::damaged(&path, "it is not an ACME account")),
        Err(newer) => Err(Error::Refused(format!(
            "{} {newer}; use a newer davkeep",
            path.display()
        ))),
    }
}

impl Http {
    async fn send(
        self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Result<BytesResponse, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let request = http::Request::from_parts(head, body);
        let response = self.client.execute(request.try_into()?).await?;
        *self.retry_after.lock() = requested_pause(&response);
        Ok(http::Response::from(response).into())
    }
}

impl HttpClient for Http {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let response = self.clone().send(request);
        Box::pin(async { response.await.map_err(instant_acme::Error::Other) })
    }
}

fn requested_pause(response: &reqwest::Response) -> Option<Duration> {
    if response.status().is_success() {
        return None;
    }
    let header = response.headers().get(http::header::RETRY_AFTER)?;
    crate::retry_after(header.to_str().ok()?)
}

fn read_mac_key(path: &Path) -> Result<Vec<u8>, Error> {
    let text = text::read(path)?;
    match URL_SAFE_NO_PAD.decode(text.trim().trim_end_matches('=')) {
        Ok(key) if !key.is_empty() => Ok(key),
        _ => Err(Error::Refused(format!(
            "{} must hold the CA's MAC key as base64url, and nothing else",
            path.display()
        ))),
    }
}
