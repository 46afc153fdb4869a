//! Turns an invitation into an identity.

use anyhow::{Context, Result};

use super::connector::client_of;
use super::est::{Est, Issued};
use super::folder::{Folder, LockedFolder, Record, Request};
use super::invitation::CheckedInvitation;
use crate::reply::Refusal;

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
    let est = Est {
        client: client_of(invitation.authorities.clone(), None).build()?,
        base: invitation.enroll_url.clone(),
        recipient: Some(age_key.recipient()),
    };
    let request = Request::Enrolment(&invitation.digest);
    let is_retry = folder.has_key(request);
    let key = folder.key(request)?;
    let reply = match est.enroll(&invitation.name, &invitation.token, &key).await {
        Ok(reply) => reply,
        Err(error) => {
            let mut refusal: Refusal = error.downcast()?;
            refusal.reason = refusal.reason.replace(&invitation.token, "(the token)");
            if !refusal.is_of_credentials() {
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

    let record = Record::new(&invitation.url, &invitation.digest, &issued.certificate);
    folder.store_enrolment(&record, &authorities.certificates, &age_key, issued.pair)?;
    folder.remove_finished_keys(&record, &issued.certificate)
}
