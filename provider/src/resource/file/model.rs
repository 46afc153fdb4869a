//! A file's attributes, and what follows from them.

use super::source::Source;
use crate::digest::{Digest, Key, Salt};
use crate::endpoint::{ConnectedPlace, EndpointBlocks, LocationConfig};
use crate::framework::{self, Attr, Map, Set, computed, flatten, model, optional};
use crate::remote::Sha512;
use crate::resource::claims::Claim;
use crate::resource::location::{self, file_path};
use crate::resource::ownership::OwnershipModel;

model! {
    pub(crate) struct FileModel {
        path: Attr<String> = file_path(),
        source: Source = flatten(),
        hash_salt: Attr<String> = optional(
            "32 hex digits. Marks the file as a secret, and is the salt of its Argon2id digest."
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
        overwrite: Attr<bool> = optional(
            "Whether a create may overwrite a file that is not its own. The default is `false` for a \
             pinned file, and `true` for a tracked one."
        ),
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
    pub(super) fn location(&self) -> LocationConfig {
        location::new(&self.path, &self.endpoint)
    }

    /// What to call the file in a message.
    pub(super) fn display_name(&self) -> &str {
        self.url.as_deref().unwrap_or("the file")
    }

    /// What to call it while its URL may be unknown.
    pub(super) fn planned_name(&self) -> String {
        let name = self.url.as_deref().or(self.path.as_deref());
        name.unwrap_or("a new file").to_owned()
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.keepers.is_known() || self.content_version.is_known()
    }

    pub(super) fn is_secret(&self) -> bool {
        self.is_pinned() || self.hash_salt.is_known() || self.recipients.is_known()
    }

    /// For a stored file, whose inline content is always null.
    pub(super) fn is_tracked_inline(&self) -> bool {
        !self.is_secret() && self.source.file_content.is_null()
    }

    pub(super) fn is_kept_on_destroy(&self) -> bool {
        self.keep_on_destroy.get() == Some(true)
    }

    /// Two tracked files with one source may share a path, since neither changes the other.
    pub(super) fn claim(&self, source: &Source) -> Claim {
        let is_tracked = !self.may_be_pinned() && self.recipients.is_null();
        let digest = is_tracked.then(|| source.identity()).flatten();
        digest.map_or(Claim::Exclusive, Claim::Shared)
    }

    /// Fails if content that may be a secret would reach `place` in the clear.
    pub(super) fn check_transport(&self, place: &ConnectedPlace) -> framework::Result<()> {
        if self.is_secret() || self.source.file_content.is_null() {
            place.check_may_send_secret()?;
        }
        Ok(())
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
        match self.overwrite {
            Attr::Known(overwrite) => overwrite,
            Attr::Null => !self.may_be_pinned(),
            Attr::Unknown => false,
        }
    }

    /// Whether `overwrite = false` is spelled out. That also protects an edit of our own file.
    pub(super) fn refuses_overwrite(&self) -> bool {
        self.overwrite.get() == Some(false)
    }

    /// Whether a replacement leaves a drifted file alone. `is_foreign` is that of private state.
    pub(super) fn refuses_drifted_file(&self, is_foreign: bool) -> bool {
        self.refuses_overwrite() || (is_foreign && !self.may_overwrite())
    }

    pub(super) fn configured_salt(&self) -> Option<Salt> {
        self.hash_salt.as_deref()?.parse().ok()
    }

    /// The digest to store for this content.
    ///
    /// We cannot see whether inline content is ephemeral, so only a local file gets a plain digest.
    pub(super) async fn digest(&self, content: &Sha512, key: Option<Key>) -> Digest {
        if let Some(key) = key.filter(|_| self.is_tracked_inline()) {
            return Digest::keyed(content, key);
        }
        let needs_salt = self.is_secret() || self.is_tracked_inline();
        let salt = self
            .configured_salt()
            .or_else(|| needs_salt.then(Salt::random));
        Digest::of(content, salt.as_ref()).await
    }

    pub(super) fn set_new_revision(&mut self) {
        self.revision = Attr::Known(hex::encode(rand::random::<[u8; 12]>()));
    }

    pub(super) fn may_be_pinned(&self) -> bool {
        !self.keepers.is_null() || !self.content_version.is_null()
    }
}

fn check_on_drift(text: &str) -> Result<(), String> {
    match text.to_ascii_lowercase().as_str() {
        "warn" | "adopt" => Ok(()),
        _ => Err("It must be \"warn\" or \"adopt\".".to_owned()),
    }
}
