//! One order, from the names to the stored certificate.

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationHandle, AuthorizationStatus, Authorizations, CertificateIdentifier, ChallengeType,
    Identifier, NewOrder, Order, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName};

use super::proofs::run_hook;
use super::{Acme, Challenge, Failure};
use crate::{durable, new_key, pem};

const POLLING: RetryPolicy =
    RetryPolicy::new().initial_delay(Duration::from_millis(100)).backoff(1.5).timeout(Duration::from_secs(180));

impl Acme {
    pub(super) async fn order(
        &self,
        account: &Account,
        replaces: Option<CertificateIdentifier<'_>>,
    ) -> Result<(), Failure> {
        let identifiers: Vec<Identifier> = self.names.iter().cloned().map(Identifier::Dns).collect();
        let wish = NewOrder::new(&identifiers);
        let mut order = account.new_order(&if let Some(old) = replaces { wish.replaces(old) } else { wish }).await?;

        // One at a time: a name and its wildcard share one DNS record.
        for index in 0..order.state().authorizations.len() {
            let proved = self.prove(&mut order, index).await;
            self.proofs.withdraw();
            proved?;
        }
        order.poll_ready(&POLLING).await?;

        let (key, mut params) = (new_key()?, CertificateParams::new(self.names.clone())?);
        params.distinguished_name = DistinguishedName::new();
        order.finalize_csr(params.serialize_request(&key)?.der()).await?;
        let pair = format!("{}\n{}", order.poll_certificate(&POLLING).await?, key.serialize_pem());
        // Read as the server will read it, which also refuses a chain that brings a key of its own.
        pem::certified_key(pem::certificates(pair.as_bytes())?, pem::private_key(pair.as_bytes(), None)?)?;
        // In one file, so that no crash parts the certificate from its key.
        Ok(durable::write(&self.certificate_path, pair)?)
    }

    async fn prove(&self, order: &mut Order, index: usize) -> Result<(), Failure> {
        let mut authorizations = order.authorizations();
        let mut authorization = nth(&mut authorizations, index).await?;
        if authorization.status == AuthorizationStatus::Valid {
            return Ok(());
        }

        let Identifier::Dns(name) = authorization.identifier().identifier.clone() else {
            return Err("the CA asks for proof of something that is not a DNS name".into());
        };
        if !self.names.iter().any(|own| own.trim_start_matches("*.") == name) {
            return Err("the CA asks for proof of a name that was not ordered".into());
        }
        let kind = match self.config.challenge {
            Challenge::TlsAlpn01 => ChallengeType::TlsAlpn01,
            Challenge::Http01 => ChallengeType::Http01,
            Challenge::Dns01 => ChallengeType::Dns01,
        };
        let mut challenge =
            authorization.challenge(kind).ok_or_else(|| format!("the CA does not offer that challenge for {name}"))?;
        let proof = challenge.key_authorization();
        match &self.config.dns_hook {
            Some(hook) => run_hook(hook, "add", &name, &proof.dns_value()).await?,
            None if self.config.challenge == Challenge::Http01 => {
                self.proofs.offer_http(&challenge.token, proof.as_str())
            }
            None => self.proofs.offer_tls(&name, proof.digest().as_ref())?,
        }
        let verdict = match challenge.set_ready().await {
            Ok(()) => verdict(order, index).await,
            Err(error) => Err(error.into()),
        };
        if let Some(hook) = &self.config.dns_hook
            && let Err(error) = run_hook(hook, "remove", &name, &proof.dns_value()).await
        {
            tracing::warn!("{error}");
        }
        verdict
    }
}

async fn verdict(order: &mut Order, index: usize) -> Result<(), Failure> {
    let mut authorizations = order.authorizations();
    let mut authorization = nth(&mut authorizations, index).await?;
    for round in 1..=60 {
        tokio::time::sleep(Duration::from_millis(100) * round).await;
        let state = authorization.refresh().await?;
        match (state.status, state.challenges.iter().find_map(|challenge| challenge.error.clone())) {
            (AuthorizationStatus::Valid, _) => return Ok(()),
            (AuthorizationStatus::Pending, _) => {}
            (_, Some(problem)) => return Err(instant_acme::Error::Api(problem).into()),
            (status, None) => return Err(format!("the authorization has become {status:?}").into()),
        }
    }
    Err("the CA did not validate the challenge within three minutes".into())
}

/// Looked up for each step, since taking a challenge from a handle uses the handle up.
async fn nth<'a>(authorizations: &'a mut Authorizations<'_>, index: usize) -> Result<AuthorizationHandle<'a>, Failure> {
    for _ in 0..index {
        authorizations.next().await.transpose()?;
    }
    Ok(authorizations.next().await.ok_or("the CA has dropped an authorization")??)
}
