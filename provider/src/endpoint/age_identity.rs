//! The provider's key for sealed files.

use davkeep_seal::Keys;

use super::text_or_file::TextOrFile;
use crate::framework::{Attr, Diagnostic, Model, Result, model, optional};

model! {
    pub(crate) struct AgeIdentity {
        age_identity: Attr<String> = optional(
            "An age or SSH private key, as text. With it, the provider can read sealed files and \
             seal them again."
        )
        .sensitive(),
        age_identity_path: Attr<String> = optional("The file of that key."),
    }
}

impl AgeIdentity {
    pub(super) fn validate(&self) -> Result<()> {
        self.text_or_file().validate()
    }

    /// The key is read only when it is needed, so a plan that needs none works without it.
    pub(super) fn keys(&self) -> Result<Attr<Keys>> {
        if self.age_identity.is_unknown() || self.age_identity_path.is_unknown() {
            return Ok(Attr::Unknown);
        }
        if self
            .age_identity_path
            .as_deref()
            .is_some_and(|path| path.contains("AGE-SECRET-KEY"))
        {
            let summary = "age_identity_path seems to hold the key itself, not a path";
            return Err(Diagnostic::error(summary, "Use age_identity."));
        }
        let Some(input) = self.text_or_file().read()? else {
            return Ok(Attr::Null);
        };
        let keys = Keys::parse(&input.bytes);
        keys.map(Attr::Known)
            .map_err(|cause| Diagnostic::error(format!("cannot use {}: {cause}", input.name), ""))
    }

    fn text_or_file(&self) -> TextOrFile<'_> {
        TextOrFile {
            text: &self.age_identity,
            text_name: Self::names().age_identity,
            path: &self.age_identity_path,
            path_name: Self::names().age_identity_path,
        }
    }
}
