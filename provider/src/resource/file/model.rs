//! A file's attributes, and what follows from them.

use super::source::Source;
use crate::digest::Salt;
use crate::endpoint::{EndpointBlocks, Location};
use crate::framework::{Attr, Map, Set, computed, flatten, model, optional};
use crate::resource::location;
use crate::resource::ownership::OwnershipModel;
use crate::resource::path::file_path;

model! {
    pub(crate) struct FileModel {
        path: Attr<String> = file_path(),
        source: Source = flatten(),
        hash_salt: Attr<String> = optional(
            "32 hex digits. Marks the content as secret: state then holds a salted Argon2id \
             digest, not a SHA-512."
        )
        .checked(str::parse::<Salt>),
        keepers: Attr<Map<String>> = optional(
            "Pins the content: only a change to this map writes the file again, by replacing it."
        ),
        content_version: Attr<String> = optional(
            "Pins the content: only a change to this value writes the file again, in place."
        ),
        recipients: Attr<Set<String>> = optional(
            "Seals the file, in the age format, to these age or SSH public keys. Null members are skipped."
        ),
        on_drift: Attr<String> = optional(
            "For a pinned file that someone has changed. `warn`, the default, leaves it with a \
             warning. `adopt` takes the host's content as its own, and gets a new `revision`."
        )
        .checked(check_on_drift),
        overwrite: Attr<bool> =
            optional("Set to `false` to fail at create if a file is already there."),
        keep_on_destroy: Attr<bool> =
            optional("Set to `true` to leave the file on its host at destroy."),
        url: Attr<String> = computed("Where the file is."),
        revision: Attr<String> = computed(
            "Random text that is new after each write or adoption, and only then. It says nothing \
             about the content."
        ),
        drifted: Attr<bool> =
            computed("Whether the last refresh found other content than was written."),
        ownership: OwnershipModel = flatten(),
        endpoint: EndpointBlocks = flatten(),
    }
}

impl FileModel {
    pub(super) fn location(&self) -> Location {
        location::new(&self.path, &self.endpoint)
    }

    /// What to call the file in a message.
    pub(super) fn display_name(&self) -> &str {
        self.url.as_deref().unwrap_or("the file")
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.keepers.is_known() || self.content_version.is_known()
    }

    pub(super) fn is_secret(&self) -> bool {
        self.is_pinned() || self.hash_salt.is_known() || self.recipients.is_known()
    }

    pub(super) fn is_drifted(&self) -> bool {
        self.drifted.get().unwrap_or(false)
    }

    pub(super) fn adopts(&self) -> bool {
        self.on_drift
            .as_deref()
            .is_some_and(|text| text.eq_ignore_ascii_case("adopt"))
    }

    pub(super) fn may_overwrite(&self) -> bool {
        self.overwrite.get().unwrap_or(true)
    }

    pub(super) fn configured_salt(&self) -> Option<Salt> {
        self.hash_salt.as_deref()?.parse().ok()
    }

    /// The salt for the file's digest. That is the user's salt, or else the `current` one.
    ///
    /// A pinned or sealed file probably holds a secret, so it gets a random salt if it has neither.
    pub(super) fn salt(&self, current: Option<&Salt>) -> Option<Salt> {
        match self.configured_salt().or_else(|| current.cloned()) {
            None if self.is_secret() => Some(Salt::random()),
            salt => salt,
        }
    }

    pub(super) fn set_new_revision(&mut self) {
        self.revision = Attr::Known(hex::encode(rand::random::<[u8; 12]>()));
    }
}

fn check_on_drift(text: &str) -> Result<(), String> {
    match text.to_ascii_lowercase().as_str() {
        "warn" | "adopt" => Ok(()),
        _ => Err("It must be \"warn\" or \"adopt\".".to_owned()),
    }
}
