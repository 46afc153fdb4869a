//! One order, from the names to the certificate.

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationHandle, AuthorizationStatus, Authorizations, CertificateIdentifier,
    ChallengeType, Identifier, NewOrder, Order, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName};

use super::config::{Challenge, Config};
use super::error::BoxError;
use super::proofs::{self, Proofs};
use crate::crypto::new_key;

const POLLING: RetryPolicy = RetryPolicy::new()
    .initial_delay(Duration::from_millis(100))
    .backoff(1.5)
    .timeout(Duration::from_secs(180));

/// The names to order a certificate for, and the means to prove that we control them.
pub(super) struct OrderRequest<'a> {
    pub(super) config: &'a Config,
    pub(super) names: &'a [String],
    pub(super) proofs: &'a Proofs,
}

/// A TXT record that the DNS hook has added.
struct TxtRecord {
    /// The name that the record proves.
    name: String,
    value: String,
}

impl OrderRequest<'_> {
    /// Places the order and completes it. Returns the chain and its new key, as PEM.
    pub(super) async fn place(
        &self,
        account: &Account,
        replaces: Option<CertificateIdentifier<'_>>,
    ) -> Result<String, BoxError> {
        let identifiers: Vec<_> = self.names.iter().cloned().map(Identifier::Dns).collect();
        let mut new_order = NewOrder::new(&identifiers);
        if let Some(old) = replaces {
            new_order = new_order.replaces(old);
        }
        let mut order = account.new_order(&new_order).await?;

        let mut records = Vec::new();
        let authorized = self.authorize(&mut order, &mut records).await;
        self.remove_proofs(&records).await;
        authorized?;
        order.poll_ready(&POLLING).await?;

        let key = new_key()?;
        let mut params = CertificateParams::new(self.names)?;
        params.distinguished_name = DistinguishedName::new();
        let signing_request = params.serialize_request(&key)?;
        order.finalize_csr(signing_request.der()).await?;
        let chain = order.poll_certificate(&POLLING).await?;
        Ok(format!("{chain}\n{}", key.serialize_pem()))
    }

    /// Passes the challenge of every authorization.
    ///
    /// All proofs are in place before the CA checks any. A name and its wildcard share one DNS
    /// record, and a resolver would otherwise keep answering with the first value alone.
    async fn authorize(
        &self,
        order: &mut Order,
        records: &mut Vec<TxtRecord>,
    ) -> Result<(), BoxError> {
        let mut pending = Vec::new();
        for index in 0..order.state().authorizations.len() {
            if self.add_proof(order, index, records).await? {
                pending.push(index);
            }
        }
        for index in pending {
            let mut authorizations = order.authorizations();
            let mut authorization = nth_authorization(&mut authorizations, index).await?;
            let mut challenge = authorization
                .challenge(self.challenge_type())
                .ok_or("the CA has dropped a challenge")?;
            challenge.set_ready().await?;
            wait_until_valid(order, index).await?;
        }
        Ok(())
    }

    /// Puts the proof for one authorization in place. Returns `false` if the CA needs none.
    async fn add_proof(
        &self,
        order: &mut Order,
        index: usize,
        records: &mut Vec<TxtRecord>,
    ) -> Result<bool, BoxError> {
        let mut authorizations = order.authorizations();
        let mut authorization = nth_authorization(&mut authorizations, index).await?;
        if authorization.status == AuthorizationStatus::Valid {
            return Ok(false);
        }

        let Identifier::Dns(name) = authorization.identifier().identifier.clone() else {
            return Err("the CA asks for proof of something that is not a DNS name".into());
        };
        let was_ordered = self
            .names
            .iter()
            .any(|ordered| ordered.trim_start_matches("*.") == name);
        if !was_ordered {
            return Err("the CA asks for proof of a name that was not ordered".into());
        }
        let Some(challenge) = authorization.challenge(self.challenge_type()) else {
            return Err(format!("the CA does not offer that challenge for {name}").into());
        };
        let proof = challenge.key_authorization();
        if let Some(hook) = &self.config.dns_hook {
            let value = proof.dns_value();
            proofs::run_dns_hook(hook, "add", &name, &value).await?;
            records.push(TxtRecord { name, value });
        } else if self.config.challenge == Challenge::Http01 {
            self.proofs.add_http(&challenge.token, proof.as_str());
        } else {
            self.proofs.add_tls(&name, proof.digest().as_ref())?;
        }
        Ok(true)
    }

    async fn remove_proofs(&self, records: &[TxtRecord]) {
        self.proofs.clear();
        let Some(hook) = &self.config.dns_hook else {
            return;
        };
        for record in records {
            if let Err(error) =
                proofs::run_dns_hook(hook, "remove", &record.name, &record.value).await
            {
                tracing::warn!("{error}");
            }
        }
    }

    fn challenge_type(&self) -> ChallengeType {
        match self.config.challenge {
            Challenge::TlsAlpn01 => ChallengeType::TlsAlpn01,
            Challenge::Http01 => ChallengeType::Http01,
            Challenge::Dns01 => ChallengeType::Dns01,
        }
    }
}

/// Polls one authorization until the CA has validated or rejected its challenge.
async fn wait_until_valid(order: &mut Order, index: usize) -> Result<(), BoxError> {
    let mut authorizations = order.authorizations();
    let mut authorization = nth_authorization(&mut authorizations, index).await?;
    for attempt in 1..=60 {
        tokio::time::sleep(Duration::from_millis(100) * attempt).await;
        let state = authorization.refresh().await?;
        let problem = state
            .challenges
            .iter()
            .find_map(|challenge| challenge.error.clone());
        match (state.status, problem) {
            (AuthorizationStatus::Valid, _) => return Ok(()),
            (AuthorizationStatus::Pending, _) => {}
            (_, Some(problem)) => return Err(instant_acme::Error::Api(problem).into()),
            (status, None) => return Err(format!("the authorization has become {status:?}").into()),
        }
    }
    Err("the CA did not validate the challenge within three minutes".into())
}

/// Each step looks its authorization up again, since taking a challenge uses up the handle.
async fn nth_authorization<'a>(
    authorizations: &'a mut Authorizations<'_>,
    index: usize,
) -> Result<AuthorizationHandle<'a>, BoxError> {
    for _ in 0..index {
        authorizations.next().await.transpose()?;
    }
    match authorizations.next().await {
        Some(authorization) => Ok(authorization?),
        None => Err("the CA has dropped an authorization".into()),
    }
}
