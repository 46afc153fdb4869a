//! Gets and renews the server's public certificate (RFC 8555). It is never used for clients.

mod account;
mod config;
mod order;
mod proofs;
mod schedule;

pub use config::{Challenge, Config, ExternalAccount};
pub use proofs::{ALPN, Proofs};

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use instant_acme::CertificateIdentifier;
use rustls::pki_types::CertificateDer;

use self::account::Login;
use self::schedule::Advice;
use crate::{Result, Summary, durable, pem};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Keeps the file at [`Config::certificate_path`] current.
pub struct Acme {
    config: Config,
    names: Vec<String>,
    certificate_path: PathBuf,
    login: Login,
    proofs: Arc<Proofs>,
}

impl Acme {
    /// Checks the files that it needs, and asks the CA nothing yet.
    pub fn new(config: Config, state: &Path, proofs: Arc<Proofs>) -> Result<Self> {
        let certificate_path = config.certificate_path(state);
        let folder = certificate_path.parent().unwrap_or(state);
        durable::create_folder(folder)?;
        durable::sweep(folder)?;
        let names: BTreeSet<String> = config.names.iter().map(|name| name.to_ascii_lowercase()).collect();
        Ok(Self {
            login: Login::new(&config, folder.join("account.json"))?,
            names: names.into_iter().collect(),
            config,
            certificate_path,
            proofs,
        })
    }

    /// Runs for ever, and tells `report` how each round went.
    pub async fn run(self, report: impl Fn(std::result::Result<(), String>)) {
        let (mut failures, mut just_ordered) = (0, false);
        loop {
            let outcome = self.round(failures == 0).await;
            let until = match outcome {
                Ok(next) => {
                    report(Ok(()));
                    // A CA that hands out certificates which are due at once must not be asked in a loop.
                    let pause = Duration::from_secs(if just_ordered { 3600 } else { 0 });
                    (failures, just_ordered) = (0, next.is_none());
                    next.unwrap_or(SystemTime::now() + pause)
                }
                Err(failure) => {
                    report(Err(format!(
                        "cannot get a certificate from {}: {}",
                        self.config.directory,
                        describe(&*failure)
                    )));
                    failures += 1;
                    SystemTime::now() + backoff(&failure, failures)
                }
            };
            // By the wall clock, since a timer stands still while the machine sleeps.
            while let Ok(left) = until.duration_since(SystemTime::now()) {
                tokio::time::sleep(left.min(Duration::from_secs(60))).await;
            }
        }
    }

    /// Orders a certificate if one is due, and otherwise returns when to look again.
    async fn round(&self, is_first_try: bool) -> std::result::Result<Option<SystemTime>, Failure> {
        let (current, now) = (self.current()?, SystemTime::now());
        let account = self.login.account(&self.config).await?;
        let mut replaces = None;
        if let Some((certificate, summary)) = &current {
            let id = CertificateIdentifier::try_from(certificate).ok().filter(|_| now < summary.not_after);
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
        if ordered
            .as_ref()
            .is_err_and(|failure| problem(failure).is_some_and(|kind| kind.ends_with(":accountDoesNotExist")))
        {
            self.login.set_aside()?;
        }
        ordered?;
        tracing::info!("got a certificate for {} from {}", self.names.join(", "), self.config.directory);
        Ok(None)
    }

    /// The stored certificate, if it has all the names.
    fn current(&self) -> std::result::Result<Option<(CertificateDer<'static>, Summary)>, Failure> {
        let Some(text) = durable::read(&self.certificate_path)? else { return Ok(None) };
        let certificate = pem::certificates(&text)?.remove(0);
        let summary = Summary::of(&certificate)?;
        Ok(self.names.iter().all(|name| summary.hosts.contains(name)).then_some((certificate, summary)))
    }
}

/// The type of the problem, if the CA itself has refused.
fn problem(failure: &Failure) -> Option<&str> {
    match failure.downcast_ref()? {
        instant_acme::Error::Api(problem) => problem.r#type.as_deref(),
        _ => None,
    }
}

/// A CA that is down is tried again soon. Failed validations count against a limit, often five an hour.
fn backoff(failure: &Failure, failures: u32) -> Duration {
    let is_passing =
        |kind: &str| [":badNonce", ":serverInternal", ":accountDoesNotExist"].iter().any(|it| kind.ends_with(it));
    let (first, factor, longest) =
        if problem(failure).is_none_or(is_passing) { (1u64, 2u64, 600) } else { (15, 4, 6 * 3600) };
    Duration::from_secs(first.saturating_mul(factor.saturating_pow(failures - 1)).min(longest))
}

/// The error and its causes, on one line, since part of it is the CA's text.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let causes: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    causes.join(": ").replace(char::is_control, " ")
}
