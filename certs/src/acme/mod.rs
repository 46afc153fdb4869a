//! Gets and renews the server's public certificate (RFC 8555). It is never used for clients.

mod account;
mod config;
mod error;
mod files;
mod order;
mod proofs;
mod schedule;

pub use config::{Challenge, Config, ExternalAccount};
pub use proofs::{ALPN, Proofs};

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use instant_acme::CertificateIdentifier;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use self::account::AccountClient;
use self::error::{BoxError, describe, is_refusal, is_unknown_account};
use self::files::Files;
use self::order::OrderRequest;
use self::schedule::{Backoff, FailedAttempt, RenewalInfo};
use crate::error::{Error, PemError};
use crate::pem;
use crate::summary::Summary;

/// The certificate and its key are in one file, so that a crash cannot separate them.
const CERTIFICATE_FILE: &str = "certificate.pem";
/// How often a waiting task reads the clock, and tries to store what is only in memory.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// The pause after two orders in a row. A CA whose certificates are due as soon as they are issued
/// must not be asked in a loop.
const PAUSE_AFTER_REPEATED_ORDER: Duration = Duration::from_secs(3600);

/// Keeps a certificate current.
pub struct Acme {
    config: Config,
    /// The configured names: in lower case, sorted, and without duplicates.
    names: Vec<String>,
    files: Files,
    certificate: watch::Sender<Option<Arc<CertifiedKey>>>,
    client: AccountClient,
    proofs: Arc<Proofs>,
}

/// The result of one successful check of the certificate.
enum Renewal {
    Ordered,
    NotDue { check_again_at: SystemTime },
}

impl Acme {
    /// Checks the files that it needs. It does not contact the CA yet.
    pub fn new(config: Config, state: &Path, proofs: Arc<Proofs>) -> Result<Self, Error> {
        let client = AccountClient::new(&config)?;
        let files = Files::open(config.folder(state))?;
        account::read_credentials(&files)?;
        let certificate = read_certificate(&files)?;
        let mut names: Vec<String> = config
            .names
            .iter()
            .map(|name| name.to_ascii_lowercase())
            .collect();
        names.sort();
        names.dedup();
        Ok(Self {
            config,
            names,
            files,
            certificate: watch::Sender::new(certificate),
            client,
            proofs,
        })
    }

    /// Reads the files that `config` names, as [`new`](Self::new) would.
    pub fn check(config: &Config) -> Result<(), Error> {
        AccountClient::new(config)?;
        Ok(())
    }

    /// The certificate to present, once there is one.
    pub fn certificate(&self) -> watch::Receiver<Option<Arc<CertifiedKey>>> {
        self.certificate.subscribe()
    }

    /// Runs for ever. It calls `report` every few seconds with the current problem, if any.
    pub async fn run(self, report: impl Fn(Result<(), String>)) {
        let mut backoff = Backoff::default();
        let mut just_ordered = false;
        loop {
            let renewal = self.renew_if_due(backoff.is_first_try()).await;
            let now = SystemTime::now();
            let next_check = match &renewal {
                Ok(Renewal::NotDue { check_again_at }) => *check_again_at,
                Ok(Renewal::Ordered) if just_ordered => now + PAUSE_AFTER_REPEATED_ORDER,
                Ok(Renewal::Ordered) => now,
                Err(error) => now + backoff.next_pause(&self.failed_attempt(error)),
            };
            let status = match renewal {
                Ok(renewal) => {
                    backoff = Backoff::default();
                    just_ordered = matches!(renewal, Renewal::Ordered);
                    Ok(())
                }
                Err(error) => Err(format!(
                    "cannot get a certificate from {}: {}",
                    self.config.directory,
                    describe(&error)
                )),
            };
            loop {
                let saved = self
                    .files
                    .save()
                    .map_err(|error| format!("{error}; it is kept in memory meanwhile"));
                report(status.clone().and(saved));
                // This goes by the wall clock, since a timer stands still while the machine sleeps.
                let Ok(time_left) = next_check.duration_since(SystemTime::now()) else {
                    break;
                };
                tokio::time::sleep(time_left.min(POLL_INTERVAL)).await;
            }
        }
    }

    fn failed_attempt(&self, error: &BoxError) -> FailedAttempt {
        let life_left = self.current().map(|(_, summary)| {
            let life_left = summary.not_after.duration_since(SystemTime::now());
            life_left.unwrap_or_default()
        });
        FailedAttempt {
            was_refused: is_refusal(error),
            retry_after: self.client.take_retry_after(),
            life_left,
        }
    }

    async fn renew_if_due(&self, is_first_try: bool) -> Result<Renewal, BoxError> {
        let current = self.current();
        let now = SystemTime::now();
        let account = self.client.account(&self.config, &self.files).await?;

        let mut replaces = None;
        if let Some((certificate, summary)) = &current {
            let mut renewal_info = None;
            if now < summary.not_after
                && let Ok(id) = CertificateIdentifier::try_from(certificate)
                && let Ok((info, retry_after)) = account.renewal_info(&id).await
            {
                let window = info.suggested_window;
                renewal_info = Some(RenewalInfo {
                    window: window.start.into()..window.end.into(),
                    retry_after,
                });
                // A CA may refuse a second order that replaces the same certificate.
                if is_first_try {
                    replaces = Some(id);
                }
            }
            let next_check = schedule::next_check(summary.renew_at(), renewal_info, now);
            if let Some(check_again_at) = next_check {
                return Ok(Renewal::NotDue { check_again_at });
            }
        }

        let request = OrderRequest {
            config: &self.config,
            names: &self.names,
            proofs: &self.proofs,
        };
        let text = match request.place(&account, replaces).await {
            Ok(text) => text,
            Err(error) => {
                if is_unknown_account(&error) {
                    // The next attempt then creates a new account.
                    self.files.rename_to_old(account::FILE)?;
                }
                return Err(error);
            }
        };
        let certificate = parse_certificate(text.as_bytes())?;
        self.certificate.send_replace(Some(certificate));
        self.files.write(CERTIFICATE_FILE, text.into());
        tracing::info!(
            "got a certificate for {} from {}",
            self.names.join(", "),
            self.config.directory
        );
        Ok(Renewal::Ordered)
    }

    /// The certificate that we have, if it has all the names.
    fn current(&self) -> Option<(CertificateDer<'static>, Summary)> {
        let certificate = self.certificate.borrow().as_ref()?.cert[0].clone();
        let summary = Summary::of(&certificate).ok()?;
        if !self.names.iter().all(|name| summary.hosts.contains(name)) {
            return None;
        }
        Some((certificate, summary))
    }
}

fn read_certificate(files: &Files) -> Result<Option<Arc<CertifiedKey>>, Error> {
    let Some(text) = files.read(CERTIFICATE_FILE)? else {
        return Ok(None);
    };
    let certificate = parse_certificate(&text).map_err(|cause| Error::Pem {
        path: files.path(CERTIFICATE_FILE),
        cause,
    })?;
    Ok(Some(certificate))
}

/// Reads a chain and its key. A second key is an error, so a CA cannot slip its own into the chain.
fn parse_certificate(text: &[u8]) -> Result<Arc<CertifiedKey>, PemError> {
    let chain = pem::certificates(text)?;
    let key = pem::private_key(text, None)?;
    Ok(Arc::new(pem::certified_key(chain, key)?))
}
