use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use instant_acme::CertificateIdentifier;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use super::account::{self, Login};
use super::files::Files;
use super::retry::{Attempt, Failures};
use super::schedule::{self, Advice};
use super::{Config, Failure, Proofs};
use crate::pem::{self, PemError};
use crate::{Error, Result, Summary};

/// The certificate and its key are in one file, so that no crash parts them.
pub(super) const CERTIFICATE: &str = "certificate.pem";
/// How often a waiting task looks at the clock, and tries to store what is only in memory.
const LOOK: Duration = Duration::from_secs(5);

/// Keeps a certificate current.
pub struct Acme {
    pub(super) config: Config,
    pub(super) names: Vec<String>,
    pub(super) files: Files,
    pub(super) certificate: watch::Sender<Option<Arc<CertifiedKey>>>,
    login: Login,
    pub(super) proofs: Arc<Proofs>,
}

impl Acme {
    /// Checks the files that it needs, and asks the CA nothing yet.
    pub fn new(config: Config, state: &Path, proofs: Arc<Proofs>) -> Result<Self> {
        let login = Login::new(&config)?;
        let files = Files::open(config.folder(state))?;
        account::stored(&files)?;
        let stored = files
            .read(CERTIFICATE)?
            .map(|text| read_pair(&text))
            .transpose();
        let stored = stored.map_err(|cause| Error::Pem {
            path: files.path(CERTIFICATE),
            cause,
        })?;
        let names: BTreeSet<String> = config
            .names
            .iter()
            .map(|name| name.to_ascii_lowercase())
            .collect();
        Ok(Self {
            names: names.into_iter().collect(),
            certificate: watch::Sender::new(stored),
            login,
            config,
            files,
            proofs,
        })
    }

    /// Reads the files that `config` names, as [`new`](Self::new) would.
    pub fn check(config: &Config) -> Result<()> {
        Login::new(config).map(drop)
    }

    /// The certificate to show, once there is one.
    pub fn certificate(&self) -> watch::Receiver<Option<Arc<CertifiedKey>>> {
        self.certificate.subscribe()
    }

    /// Runs for ever, and tells `report` how things stand.
    pub async fn run(self, report: impl Fn(std::result::Result<(), String>)) {
        let mut failures = Failures::default();
        let mut just_ordered = false;
        loop {
            let outcome = self.round(failures.is_empty()).await;
            let until = match &outcome {
                Ok(next) => {
                    // A CA that hands out certificates which are due at once must not be asked in a loop.
                    let pause = Duration::from_secs(if just_ordered { 3600 } else { 0 });
                    failures = Failures::default();
                    just_ordered = next.is_none();
                    next.unwrap_or(SystemTime::now() + pause)
                }
                Err(failure) => SystemTime::now() + failures.add(&self.attempt(failure)),
            };
            let directory = &self.config.directory;
            let outcome = outcome.map(drop).map_err(|failure| {
                format!(
                    "cannot get a certificate from {directory}: {}",
                    describe(&*failure)
                )
            });
            loop {
                let saved = self
                    .files
                    .save()
                    .map_err(|error| format!("{error}; it is kept in memory meanwhile"));
                report(outcome.clone().and(saved));
                // By the wall clock, since a timer stands still while the machine sleeps.
                let Ok(left) = until.duration_since(SystemTime::now()) else {
                    break;
                };
                tokio::time::sleep(left.min(LOOK)).await;
            }
        }
    }

    fn attempt(&self, failure: &Failure) -> Attempt {
        let is_temporary = |kind: &str| {
            [":badNonce", ":serverInternal", ":accountDoesNotExist"]
                .iter()
                .any(|it| kind.ends_with(it))
        };
        let end = self.current().map(|(_, summary)| summary.not_after);
        Attempt {
            was_refused: !problem(failure).is_none_or(is_temporary),
            requested: self.login.take_retry_after(),
            life_left: end.map(|end| end.duration_since(SystemTime::now()).unwrap_or_default()),
        }
    }

    /// Orders a certificate if one is due, and otherwise returns when to look again.
    async fn round(&self, is_first_try: bool) -> std::result::Result<Option<SystemTime>, Failure> {
        let (current, now) = (self.current(), SystemTime::now());
        let account = self.login.account(&self.config, &self.files).await?;
        let mut replaces = None;
        if let Some((certificate, summary)) = &current {
            let id = CertificateIdentifier::try_from(certificate)
                .ok()
                .filter(|_| now < summary.not_after);
            let advice = match &id {
                Some(id) => account.renewal_info(id).await.ok(),
                None => None,
            };
            // A CA may refuse to hear of one replacement twice.
            replaces = id.filter(|_| advice.is_some() && is_first_try);
            let advice = advice.map(|(info, ask_again_in)| Advice {
                window: info.suggested_window.start.into()..info.suggested_window.end.into(),
                ask_again_in,
            });
            if let Some(next) = schedule::next_look(summary.renew_at(), advice, now) {
                return Ok(Some(next));
            }
        }
        let ordered = self.order(&account, replaces).await;
        if ordered.as_ref().is_err_and(|failure| {
            problem(failure).is_some_and(|kind| kind.ends_with(":accountDoesNotExist"))
        }) {
            self.files.set_aside(account::FILE)?;
        }
        ordered?;
        tracing::info!(
            "got a certificate for {} from {}",
            self.names.join(", "),
            self.config.directory
        );
        Ok(None)
    }

    /// The certificate that we have, if it has all the names.
    fn current(&self) -> Option<(CertificateDer<'static>, Summary)> {
        let certificate = self.certificate.borrow().as_ref()?.cert[0].clone();
        let summary = Summary::of(&certificate).ok()?;
        self.names
            .iter()
            .all(|name| summary.hosts.contains(name))
            .then_some((certificate, summary))
    }
}

/// It refuses a chain that brings a key of its own.
pub(super) fn read_pair(text: &[u8]) -> std::result::Result<Arc<CertifiedKey>, PemError> {
    pem::certified_key(pem::certificates(text)?, pem::private_key(text, None)?).map(Arc::new)
}

/// The type of the problem, if the CA itself has refused.
fn problem(failure: &Failure) -> Option<&str> {
    match failure.downcast_ref()? {
        instant_acme::Error::Api(problem) => problem.r#type.as_deref(),
        _ => None,
    }
}

/// The error and its causes, on one line, since part of it is the CA's text.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let causes: Vec<String> = std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .collect();
    causes.join(": ").replace(char::is_control, " ")
}
