//! Seals content, and seals again what is on the host. Only sealed bytes ever reach the local disk,
//! unless the host's file is in the clear and large.

use std::io::{self, Read as _, Seek, Write};
use std::pin::pin;

use davkeep_seal::{Error as SealError, Keys, PREFIX_LEN, Recipients, is_sealed};
use futures_util::StreamExt;
use sha2::Digest as _;
use tempfile::{SpooledData, SpooledTempFile};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::model::FileModel;
use super::private_state::PrivateState;
use super::recipients;
use crate::endpoint::{ConnectedPlace, Endpoints};
use crate::framework::{Attr, Diagnostic, Result};
use crate::remote::{Content, Read, Sha512, Sink};

/// More than this waits in a temporary file that has no name.
const MAX_IN_MEMORY: usize = 4 << 20;

/// What is to be written to the host.
pub(super) struct Payload {
    pub(super) content: Content,
    /// Of the secret itself.
    pub(super) secret_sha512: Sha512,
}

/// The file as it is on the host.
pub(super) struct Download {
    bytes: SpooledTempFile,
    digest: sha2::Sha512,
    start: Vec<u8>,
}

/// A shorter secret only starts like a sealed file.
const MIN_SEALED_LEN: usize = 64;

type Take<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

pub(super) async fn seal(secret: Content, recipients: Recipients) -> Result<Payload> {
    let start = pin!(secret.chunks(PREFIX_LEN)).next().await;
    if matches!(start, Some(Ok(start)) if start.len() >= MIN_SEALED_LEN && is_sealed(&start)) {
        return Err(Diagnostic::error(
            "cannot seal the file: its content is sealed already",
            "A host would open one layer, and take the other for its secret. Give the content in \
             the clear, or leave recipients out.",
        ));
    }
    let produce = move |take: Take| Ok(secret.for_each_piece(take)?);
    let sealed = build(produce, Some(recipients)).await;
    sealed.map_err(|cause| Diagnostic::error(format!("cannot seal the file: {cause}"), ""))
}

impl Download {
    /// `None` if the file is absent.
    pub(super) async fn of(place: &ConnectedPlace) -> Result<Option<Self>> {
        let mut download = Self::empty();
        let read = place.remote.read(&place.path, None, &mut download).await;
        Ok((read.map_err(place.cannot("read"))? != Read::Absent).then_some(download))
    }

    pub(super) fn sha512(&self) -> Sha512 {
        self.digest.clone().finalize().into()
    }

    pub(super) fn is_sealed(&self) -> bool {
        is_sealed(&self.start)
    }

    pub(super) fn count_recipients(mut self) -> usize {
        let rewound = self.bytes.rewind();
        rewound.map_or(0, |()| davkeep_seal::count_recipients(self.bytes))
    }

    /// Opens it with `keys`, unless that is `None`. Seals it to `recipients`, unless that is.
    async fn convert(
        mut self,
        keys: Option<Keys>,
        recipients: Option<Recipients>,
    ) -> Result<Payload, SealError> {
        let produce = move |take: Take| {
            self.bytes.rewind()?;
            if let Some(keys) = keys {
                return keys.open(self.bytes, |piece| Ok(take(piece)?));
            }
            let mut piece = vec![0; 64 << 10];
            while let length @ 1.. = self.bytes.read(&mut piece)? {
                take(&piece[..length])?;
            }
            Ok(())
        };
        build(produce, recipients).await
    }

    fn empty() -> Self {
        Self {
            bytes: SpooledTempFile::new(MAX_IN_MEMORY),
            digest: sha2::Sha512::new(),
            start: Vec::new(),
        }
    }
}

impl Sink for Download {
    fn restart(&mut self) {
        *self = Self::empty();
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.digest.update(bytes);
        self.start
            .extend(bytes.iter().take(PREFIX_LEN - self.start.len()));
        let written = self.bytes.write_all(bytes);
        written.map_err(|cause| format!("cannot write a local temporary file: {cause}"))
    }
}

/// Gives the secret on the host to other recipients. The plan tries it, and the apply does it.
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

/// Runs `produce` on a thread of its own, which stops if this future is dropped.
async fn build(
    produce: impl FnOnce(Take) -> Result<(), SealError> + Send + 'static,
    recipients: Option<Recipients>,
) -> Result<Payload, SealError> {
    let cancel = CancellationToken::new();
    let _cancel_on_drop = cancel.clone().drop_guard();
    let work = move || {
        let mut output = SpooledTempFile::new(MAX_IN_MEMORY);
        let mut digest = sha2::Sha512::new();
        let copy_to = |writer: &mut dyn Write| {
            produce(&mut |piece| {
                if cancel.is_cancelled() {
                    return Err(io::Error::other("it was cancelled"));
                }
                digest.update(piece);
                writer.write_all(piece)
            })
        };
        match recipients {
            Some(recipients) => {
                let mut writer = recipients.seal(&mut output)?;
                copy_to(&mut writer)?;
                writer.finish()?;
            }
            None => copy_to(&mut output)?,
        }
        let content = match output.into_inner() {
            SpooledData::InMemory(bytes) => bytes.into_inner().into(),
            SpooledData::OnDisk(file) => Content::from_open_file(file)?,
        };
        let secret_sha512 = digest.finalize().into();
        Ok(Payload {
            content,
            secret_sha512,
        })
    };
    spawn_blocking(work).await.map_err(io::Error::from)?
}
