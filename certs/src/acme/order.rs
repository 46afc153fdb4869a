//! One order, from the names to the stored certificate.

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationHandle, AuthorizationStatus, Authorizations, CertificateIdentifier,
    ChallengeType, Identifier, NewOrder, Order, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName};

use super::manager::{Acme, CERTIFICATE, read_pair};
use super::proofs::run_hook;
use super::{Challenge, Failure};
use crate::new_key;

const POLLING: RetryPolicy = RetryPolicy::new()
    .initial_delay(Duration::from_millis(100))
    .backoff(1.5)
    .timeout(Duration::from_secs(180));

/// A TXT record that the hook was asked to add: the name that it proves, and its value.
type Record = (String, String);

impl Acme {
    pub(super) async fn order(
        &self,
        account: &Account,
        replaces: Option<CertificateIdentifier<'_>>,
    ) -> Result<(), Failure> {
        let identifiers: Vec<Identifier> =
            self.names.iter().cloned().map(Identifier::Dns).collect();
        let wish = NewOrder::new(&identifiers);
        let mut order = account
            .new_order(&if let Some(old) = replaces {
                wish.replaces(old)
            } else {
                wish
            })
            .await?;

        let mut records = Vec::new();
        let proved = self.prove(&mut order, &mut records).await;
        self.withdraw(&records).await;
        proved?;
        order.poll_ready(&POLLING).await?;

        let (key, mut params) = (new_key()?, CertificateParams::new(self.names.clone())?);
        params.distinguished_name = DistinguishedName::new();
        order
            .finalize_csr(params.serialize_request(&key)?.der())
            .await?;
        let pair = format!(
            "{}\n{}",
            order.poll_certificate(&POLLING).await?,
            key.serialize_pem()
        );
        self.certificate
            .send_replace(Some(read_pair(pair.as_bytes())?));
        self.files.write(CERTIFICATE, pair.into());
        Ok(())
    }

    /// Every proof is in place before the CA looks at any. A name and its wildcard share one DNS record, and a
    /// resolver would keep answering with the first value alone.
    async fn prove(&self, order: &mut Order, records: &mut Vec<Record>) -> Result<(), Failure> {
        let mut pending = Vec::new();
        for index in 0..order.state().authorizations.len() {
            if self.offer(order, index, records).await? {
                pending.push(index);
            }
        }
        for index in pending {
            let mut authorizations = order.authorizations();
            let mut authorization = nth(&mut authorizations, index).await?;
            authorization
                .challenge(self.kind())
                .ok_or("the CA has dropped a challenge")?
                .set_ready()
                .await?;
            verdict(order, index).await?;
        }
        Ok(())
    }

    /// Puts one proof in place. Returns whether the CA needs it.
    async fn offer(
        &self,
        order: &mut Order,
        index: usize,
        records: &mut Vec<Record>,
    ) -> Result<bool, Failure> {
        let mut authorizations = order.authorizations();
        let mut authorization = nth(&mut authorizations, index).await?;
        if authorization.status == AuthorizationStatus::Valid {
            return Ok(false);
        }

        let Identifier::Dns(name) = authorization.identifier().identifier.clone() else {
            return Err("the CA asks for proof of something that is not a DNS name".into());
        };
        if !self
            .names
            .iter()
            .any(|own| own.trim_start_matches("*.") == name)
        {
            return Err("the CA asks for proof of a name that was not ordered".into());
        }
        let challenge = authorization.challenge(self.kind());
        let challenge =
            challenge.ok_or_else(|| format!("the CA does not offer that challenge for {name}"))?;
        let proof = challenge.key_authorization();
        match &self.config.dns_hook {
            Some(hook) => {
                run_hook(hook, "add", &name, &proof.dns_value()).await?;
                records.push((name, proof.dns_value()));
            }
            None if self.config.challenge == Challenge::Http01 => {
                self.proofs.offer_http(&challenge.token, proof.as_str())
            }
            None => self.proofs.offer_tls(&name, proof.digest().as_ref())?,
        }
        Ok(true)
    }

    async fn withdraw(&self, records: &[Record]) {
        self.proofs.withdraw();
        let Some(hook) = &self.config.dns_hook else {
            return;
        };
        for (name, value) in records {
            if let Err(error) = run_hook(hook, "remove", name, value).await {
                tracing::warn!("{error}");
            }
        }
    }

    fn kind(&self) -> ChallengeType {
        match self.config.challenge {
            Challenge::TlsAlpn01 => ChallengeType::TlsAlpn01,
            Challenge::Http01 => ChallengeType::Http01,
            Challenge::Dns01 => ChallengeType::Dns01,
        }
    }
}

async fn verdict(order: &mut Order, index: usize) -> Result<(), Failure> {
    let mut authorizations = order.authorizations();
    let mut authorization = nth(&mut authorizations, index).await?;
    for round in 1..=60 {
        tokio::time::sleep(Duration::from_millis(100) * round).await;
        let state = authorization.refresh().await?;
        match (
            state.status,
            state
                .challenges
                .iter()
                .find_map(|challenge| challenge.error.clone()),
        ) {
            (AuthorizationStatus::Valid, _) => return Ok(()),
            (AuthorizationStatus::Pending, _) => {}
            (_, Some(problem)) => return Err(instant_acme::Error::Api(problem).into()),
            (status, None) => return Err(format!("the authorization has become {status:?}").into()),
        }
    }
    Err("the CA did not validate the challenge within three minutes".into())
}

/// Looked up for each step, since taking a challenge from a handle uses the handle up.
async fn nth<'a>(
    authorizations: &'a mut Authorizations<'_>,
    index: usize,
) -> Result<AuthorizationHandle<'a>, Failure> {
    for _ in 0..index {
        authorizations.next().await.transpose()?;
    }
    Ok(authorizations
        .next()
        .await
        .ok_or("the CA has dropped an authorization")??)
}
