//! Gives the secret that is on the host to other recipients. The plan tries it, and the apply does it.

use davkeep_seal::Error as SealError;

use super::model::FileModel;
use super::private_state::PrivateState;
use super::recipients;
use super::sealing::{Download, Payload};
use crate::endpoint::{ConnectedPlace, Endpoints};
use crate::framework::{Attr, Diagnostic, Result};

pub(super) struct Reseal<'a> {
    pub(super) endpoints: &'a Endpoints,
    pub(super) place: &'a ConnectedPlace,
    pub(super) state: &'a FileModel,
    pub(super) private: &'a PrivateState,
}

pub(super) enum Resealed {
    /// The secret that this resource wrote.
    Same(Payload),
    /// Another one, which `on_drift` lets it take.
    Adopted(Payload),
    /// An import that is sealed already, and that the provider cannot open. It stays as it is.
    Unopened,
    /// The file is not on its host.
    Missing,
    /// The provider's key is not known yet.
    KeyUnknown,
}

impl Reseal<'_> {
    pub(super) async fn prepare(&self) -> Result<Resealed> {
        let Some(download) = Download::of(self.place).await? else {
            return Ok(Resealed::Missing);
        };
        let is_as_written = self.private.digest_matches(&download.sha512()).await;
        // Whatever the state says, nothing is sealed twice.
        let is_sealed = download.is_sealed();
        let keys = match is_sealed.then(|| self.endpoints.age_keys()).transpose()? {
            None => None,
            Some(Attr::Known(keys)) => Some(keys),
            Some(Attr::Unknown) => return Ok(Resealed::KeyUnknown),
            Some(Attr::Null) if self.private.imported => return Ok(Resealed::Unopened),
            Some(Attr::Null) => return Err(self.cannot_open("the provider has no age_identity")),
        };
        let recipients = recipients::of(self.state).known().cloned();
        let payload = match download.convert(keys, recipients).await {
            Ok(payload) => payload,
            Err(SealError::OtherKey) if self.private.imported => return Ok(Resealed::Unopened),
            Err(SealError::OtherKey) => {
                return Err(self.cannot_open("the provider's age_identity does not open it"));
            }
            Err(cause) => return Err(self.cannot_open(&cause.to_string())),
        };

        if !is_as_written && self.state.adopts() {
            return Ok(Resealed::Adopted(payload));
        }
        // An earlier apply may have sealed it again, and then lost the reply.
        if is_as_written || self.private.secret_matches(&payload.secret_sha512).await {
            return Ok(Resealed::Same(payload));
        }
        Err(Diagnostic::error(
            format!(
                "cannot seal {} again: it was changed outside Terraform",
                self.place.url
            ),
            "To give its present content to the recipients, set on_drift = \"adopt\". To write a new \
             secret, change content_version or keepers.",
        ))
    }

    fn cannot_open(&self, cause: &str) -> Diagnostic {
        Diagnostic::error(
            format!("cannot seal {} again: {cause}", self.place.url),
            "Nothing was rotated. You have three choices. Give the provider an age_identity or \
             age_identity_path that is among the file's present recipients. Or change \
             content_version or keepers too, which writes a new secret. Or put recipients and \
             on_drift back as they were.",
        )
    }
}
