//! The account at the CA, and the way there.

use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use http_body_util::BodyExt;
use instant_acme::{
    Account, AccountCredentials, BodyWrapper, BytesResponse, ExternalAccountKey, HttpClient,
    NewAccount,
};

use serde::{Deserialize, Serialize};

use super::files::Files;
use super::{Config, Failure};
use crate::{Error, Result, pem, tls};
use davkeep_disk::text;

const FORMAT: u32 = 1;
pub(super) const FILE: &str = "account.json";

pub(super) struct Login {
    http: Http,
    external: Option<ExternalAccountKey>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    credentials: AccountCredentials,
}

/// With timeouts, and the proxy variables.
#[derive(Clone)]
struct Http {
    client: reqwest::Client,
    /// From the last answer, if that was an error. `instant-acme` does not pass it on.
    retry_after: Arc<Mutex<Option<Duration>>>,
}

impl Login {
    /// Reads every file that it will need, so that a bad one stops the start.
    pub(super) fn new(config: &Config) -> Result<Self> {
        let external = config.external_account.as_ref().map(|it| {
            Ok::<_, Error>(ExternalAccountKey::new(
                it.key_id.clone(),
                &mac_key(&it.key_file)?,
            ))
        });
        let authorities = config
            .directory_ca
            .as_deref()
            .map(pem::read_certificates)
            .transpose()?;
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client(authorities, None))
            .user_agent(concat!("davkeep/", env!("CARGO_PKG_VERSION")))
            .timeout(Duration::from_secs(30))
            .build();
        let client = client
            .map_err(|error| Error::Refused(format!("cannot set up the ACME client: {error}")))?;
        Ok(Self {
            http: Http {
                client,
                retry_after: Arc::default(),
            },
            external: external.transpose()?,
        })
    }

    /// The pause that the CA asked for with its last error.
    pub(super) fn take_retry_after(&self) -> Option<Duration> {
        self.http
            .retry_after
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
    }

    /// The stored account, or else a new one.
    pub(super) async fn account(
        &self,
        config: &Config,
        files: &Files,
    ) -> std::result::Result<Account, Failure> {
        let builder = Account::builder_with_http(Box::new(self.http.clone()));
        if let Some(credentials) = stored(files)? {
            return Ok(builder.from_credentials(credentials).await?);
        }
        let contact = config
            .email
            .as_ref()
            .map(|address| format!("mailto:{address}"));
        let contact: Vec<&str> = contact.as_deref().into_iter().collect();
        let wish = NewAccount {
            contact: &contact,
            terms_of_service_agreed: config.agree_to_terms,
            only_return_existing: false,
        };
        let (account, credentials) = builder
            .create(&wish, config.directory.clone(), self.external.as_ref())
            .await?;
        files.write(
            FILE,
            serde_json::to_vec(&Stored {
                format: FORMAT,
                credentials,
            })?,
        );
        Ok(account)
    }
}

pub(super) fn stored(files: &Files) -> Result<Option<AccountCredentials>> {
    let Some(json) = files.read(FILE)? else {
        return Ok(None);
    };
    match serde_json::from_slice(&json) {
        Ok(Stored {
            format: FORMAT,
            credentials,
        }) => Ok(Some(credentials)),
        _ => Err(Error::damaged(
            &files.path(FILE),
            format!("it is not an ACME account of format {FORMAT}"),
        )),
    }
}

impl HttpClient for Http {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = std::result::Result<BytesResponse, instant_acme::Error>> + Send>>
    {
        let Self {
            client,
            retry_after,
        } = self.clone();
        let exchange = async move {
            let (head, body) = request.into_parts();
            let request = http::Request::from_parts(head, body.collect().await?.to_bytes());
            let response = client.execute(request.try_into()?).await?;
            *retry_after.lock().unwrap_or_else(PoisonError::into_inner) =
                requested_pause(&response);
            Ok::<_, Failure>(http::Response::from(response).into())
        };
        Box::pin(async { exchange.await.map_err(instant_acme::Error::Other) })
    }
}

fn requested_pause(response: &reqwest::Response) -> Option<Duration> {
    let header = response
        .headers()
        .get(http::header::RETRY_AFTER)
        .filter(|_| !response.status().is_success());
    davkeep_api::retry_after(header?.to_str().ok()?)
}

fn mac_key(path: &Path) -> Result<Vec<u8>> {
    let key = URL_SAFE_NO_PAD
        .decode(text::read(path)?.trim().trim_end_matches('='))
        .ok()
        .filter(|key| !key.is_empty());
    key.ok_or_else(|| {
        Error::Refused(format!(
            "{} must hold the CA's MAC key as base64url, and nothing else",
            path.display()
        ))
    })
}
