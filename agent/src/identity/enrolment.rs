//! Turns an invitation into an identity.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use davkeep_certs::{pem, tls};
use davkeep_client::identities::Invitation;
use davkeep_client::{Https, Options, Refusal};
use davkeep_disk::text;
use rustls::pki_types::CertificateDer;
use sha2::{Digest, Sha256};
use url::Url;

use super::est::{Est, Issued, is_of_credentials};
use super::folder::{Folder, IdentityFile, LockedFolder, Request};

/// The server will never accept this invitation.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0}\nGet a new invitation from `davkeep cert invite`, or replace the `remotefs_identity`."
)]
pub(crate) struct InvitationRefused(Refusal);

pub(super) async fn enroll(folder: &Folder, invitation: &CheckedInvitation) -> Result<()> {
    folder.create()?;
    let locked = folder.lock().await?;
    // A damaged identity is no obstacle, because a new invitation is how it gets repaired.
    if let Ok(present) = folder.read()
        && present.record.invitation == invitation.digest
        && present.record.is_of(&present.certificate)
    {
        return locked.remove_finished_keys(&present.record, &present.certificate);
    }
    fetch_and_store(&locked, invitation)
        .await
        .with_context(|| format!("cannot enrol at {}", invitation.enroll_url))
}

async fn fetch_and_store(folder: &LockedFolder<'_>, invitation: &CheckedInvitation) -> Result<()> {
    let age_key = folder.next_age_key(&invitation.digest)?;
    let tls = tls::client_of_own_ca(invitation.authorities.clone(), None);
    let https = Https::new(&invitation.enroll_url, Options::new(tls))?;
    let est = Est { https, base: "" };
    let request = Request::Enrolment(&invitation.digest);
    let is_retry = folder.has_key(request);
    let key = folder.key(request)?;
    let reply = match est
        .enroll(
            &invitation.name,
            &invitation.token,
            &key,
            &age_key.recipient(),
        )
        .await
    {
        Ok(reply) => reply,
        Err(error) => {
            let mut refusal: Refusal = error.downcast()?;
            refusal.reason = refusal
                .reason
                .map(|it| it.replace(&invitation.token, "(the token)"));
            if !is_of_credentials(&refusal) {
                return Err(refusal.into());
            }
            // An earlier attempt may have used up the invitation, and then only its key will do.
            if !is_retry {
                folder.remove_key(request)?;
            }
            return Err(InvitationRefused(refusal).into());
        }
    };
    // The CA may have been rotated since the invitation was made.
    let authorities = est.authorities().await?;
    let issued = Issued::check(&reply, &key, &authorities)?;

    let record = IdentityFile::new(&invitation.url, &invitation.digest, &issued.certificate);
    folder.store_enrolment(&record, &authorities.certificates, &age_key, issued.pair)?;
    folder.remove_finished_keys(&record, &issued.certificate)
}

/// An invitation whose fields can be used. It has no `Debug`, because of the token.
pub(super) struct CheckedInvitation {
    pub(super) name: String,
    pub(super) token: String,
    /// It tells invitations apart, and may be stored.
    pub(super) digest: String,
    pub(super) url: String,
    pub(super) enroll_url: String,
    pub(super) authorities: Vec<CertificateDer<'static>>,
}

/// `-` is standard input.
pub(super) fn read(path: &Path) -> Result<CheckedInvitation> {
    if path != Path::new("-") {
        return parse(&text::read(path)?)
            .with_context(|| format!("cannot use the invitation in {}", path.display()));
    }
    read_standard_input().context("cannot use the invitation on standard input")
}

fn read_standard_input() -> Result<CheckedInvitation> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    parse(&text::decode(&bytes).context("its encoding is unknown; save it as UTF-8")?)
}

fn parse(text: &str) -> Result<CheckedInvitation> {
    match text.trim_start().chars().next() {
        Some('{') => {}
        Some('"') => bail!("it is in quotes; with `terraform output`, add `-raw`"),
        Some(_) => bail!("it is not the JSON that `davkeep cert invite` prints"),
        None => bail!("it is empty"),
    }
    let invitation: Invitation = serde_json::from_str(text).map_err(describe)?;
    let token = invitation.token.trim();
    ensure!(!token.is_empty(), "its `token` is empty");
    Ok(CheckedInvitation {
        name: invitation.name.trim().to_owned(),
        token: token.to_owned(),
        digest: hex::encode(Sha256::digest(token)),
        url: base_url("url", &invitation.url)?,
        enroll_url: base_url("enroll_url", &invitation.enroll_url)?,
        authorities: pem::certificates(invitation.ca.as_bytes()).context("its `ca` is unusable")?,
    })
}

/// serde's own message may quote a value.
fn describe(error: serde_json::Error) -> anyhow::Error {
    let message = error.to_string();
    let fault = if error.is_eof() {
        "it is cut short".to_owned()
    } else if message.starts_with("missing field") || message.starts_with("duplicate field") {
        message
    } else {
        format!(
            "line {} is wrong at column {}",
            error.line(),
            error.column()
        )
    };
    anyhow!("{fault}; copy all that `davkeep cert invite` prints, unchanged")
}

fn base_url(field: &str, text: &str) -> Result<String> {
    let url = Url::parse(text).with_context(|| format!("its `{field}` is not a URL"))?;
    ensure!(
        url.scheme() == "https",
        "its `{field}` must start with https://"
    );
    ensure!(
        !url.authority().contains('@') && url.query().is_none() && url.fragment().is_none(),
        "its `{field}` must have no user, query or fragment"
    );
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
