//! The account at the CA, and the way there.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use http_body_util::BodyExt;
use instant_acme::{
    Account, AccountCredentials, BodyWrapper, BytesResponse, ExternalAccountKey, HttpClient, NewAccount,
};

use serde::{Deserialize, Serialize};

use super::{Config, Failure};
use crate::{Error, Result, durable, pem, text, tls};

const FORMAT: u32 = 1;

pub(super) struct Login {
    path: PathBuf,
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
struct Http(reqwest::Client);

impl Login {
    /// Reads every file that it will need, so that a bad one stops the start.
    pub(super) fn new(config: &Config, path: PathBuf) -> Result<Self> {
        let external = config
            .external_account
            .as_ref()
            .map(|it| Ok::<_, Error>(ExternalAccountKey::new(it.key_id.clone(), &mac_key(&it.key_file)?)));
        let authorities = config.directory_ca.as_deref().map(pem::read_certificates).transpose()?;
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client(authorities, None))
            .user_agent(concat!("davkeep/", env!("CARGO_PKG_VERSION")))
            .timeout(Duration::from_secs(30))
            .build();
        let http = Http(client.map_err(|error| Error::Refused(format!("cannot set up the ACME client: {error}")))?);
        let login = Self { path, http, external: external.transpose()? };
        login.stored()?;
        Ok(login)
    }

    /// The stored account, or else a new one.
    pub(super) async fn account(&self, config: &Config) -> std::result::Result<Account, Failure> {
        let builder = Account::builder_with_http(Box::new(self.http.clone()));
        if let Some(credentials) = self.stored()? {
            return Ok(builder.from_credentials(credentials).await?);
        }
        let contact = config.email.as_ref().map(|address| format!("mailto:{address}"));
        let contact: Vec<&str> = contact.as_deref().into_iter().collect();
        let wish = NewAccount {
            contact: &contact,
            terms_of_service_agreed: config.agree_to_terms,
            only_return_existing: false,
        };
        let (account, credentials) = builder.create(&wish, config.directory.clone(), self.external.as_ref()).await?;
        durable::write(&self.path, serde_json::to_vec(&Stored { format: FORMAT, credentials })?)?;
        Ok(account)
    }

    /// For an account that the CA no longer knows. Its key is kept under another name.
    pub(super) fn set_aside(&self) -> Result<()> {
        std::fs::rename(&self.path, self.path.with_extension("json.old")).map_err(Error::file("rename", &self.path))
    }

    fn stored(&self) -> Result<Option<AccountCredentials>> {
        let Some(json) = durable::read(&self.path)? else { return Ok(None) };
        match serde_json::from_slice(&json) {
            Ok(Stored { format: FORMAT, credentials }) => Ok(Some(credentials)),
            _ => Err(Error::damaged(&self.path, format!("it is not an ACME account of format {FORMAT}"))),
        }
    }
}

impl HttpClient for Http {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = std::result::Result<BytesResponse, instant_acme::Error>> + Send>> {
        let client = self.0.clone();
        let exchange = async move {
            let (head, body) = request.into_parts();
            let request = http::Request::from_parts(head, body.collect().await?.to_bytes());
            Ok::<_, Failure>(http::Response::from(client.execute(request.try_into()?).await?).into())
        };
        Box::pin(async { exchange.await.map_err(instant_acme::Error::Other) })
    }
}

fn mac_key(path: &Path) -> Result<Vec<u8>> {
    let key = URL_SAFE_NO_PAD.decode(text::read(path)?.trim().trim_end_matches('=')).ok().filter(|key| !key.is_empty());
    key.ok_or_else(|| {
        Error::Refused(format!("{} must hold the CA's MAC key as base64url, and nothing else", path.display()))
    })
}
