//! Compares the file on its host with the digest that we stored.

use std::time::Duration;

use super::model::FileModel;
use super::private_state::PrivateState;
use crate::digest::Key;
use crate::endpoint::ConnectedPlace;
use crate::framework::Result;
use crate::remote::{self, Hasher, Probe, Read, Sha512};
use crate::resource::notes::{Note, Notes};

/// How long to wait for an answer that we can do without. It is short, because the apply may be
/// what creates the host.
pub(super) const HOST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) enum RemoteContent {
    Absent,
    /// It has the content's SHA-512, unless an ETag made the download unnecessary.
    Matches(Option<Sha512>),
    Differs(Sha512),
    /// The digest is keyed, and the server has another key now. Only the configured content can
    /// tell whether this is ours.
    Unconfirmed(Sha512),
    /// The mode that the user asked for keeps us from reading the file.
    Unreadable,
}

impl RemoteContent {
    /// `None` if nothing was downloaded.
    pub(super) fn sha512(self) -> Option<Sha512> {
        match self {
            Self::Matches(sha512) => sha512,
            Self::Differs(sha512) | Self::Unconfirmed(sha512) => Some(sha512),
            Self::Absent | Self::Unreadable => None,
        }
    }
}

/// What a refresh has learned, and may not store.
#[derive(Clone, Copy)]
pub(super) struct RefreshResult {
    pub(super) content: RemoteContent,
    pub(super) key: Option<Key>,
}

pub(super) struct Comparison<'a> {
    pub(super) place: &'a ConnectedPlace,
    pub(super) notes: &'a Notes,
    pub(super) state: &'a FileModel,
    /// Its ETag, its key and its `foreign` flag are brought up to date.
    pub(super) private: &'a mut PrivateState,
}

impl Comparison<'_> {
    pub(super) async fn exact(self) -> Result<RemoteContent> {
        self.compare(false).await
    }

    /// Runs no Argon2 for tracked inline content that still has its time. The plan compares the
    /// download with the configuration, so it sees even an edit in the second of our write.
    pub(super) async fn for_refresh(self) -> Result<RemoteContent> {
        let trusts_time = self.state.is_tracked_inline() && !self.private.imported;
        if trusts_time && !self.private.is_keyed() {
            self.private.version = None;
        }
        self.compare(trusts_time).await
    }

    async fn compare(mut self, trusts_time: bool) -> Result<RemoteContent> {
        let place = self.place;
        let mut hasher = Hasher::default();
        let (read, probe) = match self.read(trusts_time, &mut hasher).await {
            Err(error) if error.is_forbidden() && self.state.ownership.forbids_reading(place) => {
                return Ok(RemoteContent::Unreadable);
            }
            outcome => outcome.map_err(place.cannot("read"))?,
        };
        let content = match read {
            Read::Absent => RemoteContent::Absent,
            Read::Unchanged => RemoteContent::Matches(None),
            Read::Downloaded(etag) => {
                let sha512 = hasher.finish();
                let matches = (trusts_time && self.is_untouched(&probe))
                    || self.private.digest_matches(&sha512).await;
                self.private.set_etag(&place.url, etag.filter(|_| matches));
                if matches {
                    if trusts_time {
                        self.private.set_modified(probe);
                    }
                    RemoteContent::Matches(Some(sha512))
                } else if self.private.lacks_key() {
                    RemoteContent::Unconfirmed(sha512)
                } else {
                    RemoteContent::Differs(sha512)
                }
            }
        };
        let may_differ = !matches!(content, RemoteContent::Absent | RemoteContent::Matches(_));
        self.private.foreign = may_differ && (self.private.foreign || self.has_moved());
        Ok(content)
    }

    async fn read(&mut self, needs_time: bool, sink: &mut Hasher) -> remote::Result<(Read, Probe)> {
        let ConnectedPlace {
            remote, path, url, ..
        } = self.place;
        let etag = self.private.etag(url);
        if !needs_time && !self.private.is_keyed() {
            return Ok((remote.read(path, etag, sink).await?, Probe::default()));
        }
        let (mut read, probe) = remote.read_and_probe(path, etag, sink).await?;
        self.private.key = probe.digest_key.map(Key);
        if self.private.lacks_key() {
            self.use_confirmed_digest();
            if read == Read::Unchanged {
                read = remote.read(path, None, sink).await?;
            }
        }
        Ok((read, probe))
    }

    fn is_untouched(&self, probe: &Probe) -> bool {
        probe.modified.is_some()
            && probe.modified == self.private.modified
            && !self.has_moved()
            && !self.state.is_drifted()
    }

    /// A plan without changes cannot store what it has found, so it leaves a note.
    fn use_confirmed_digest(&mut self) {
        for note in self.notes.read(&self.place.url) {
            if let Note::Confirmed(digest) = note
                && !digest.lacks_key(self.private.key)
            {
                self.private.digest = Some(digest);
                self.private.version = None;
            }
        }
    }

    fn has_moved(&self) -> bool {
        let stored = self.state.url.known();
        stored.is_some_and(|url| *url != self.place.url)
    }
}

/// `None` if the file is absent.
pub(super) async fn sha512_on_host(place: &ConnectedPlace) -> remote::Result<Option<Sha512>> {
    let mut hasher = Hasher::default();
    let read = place.remote.read(&place.path, None, &mut hasher).await?;
    Ok((read != Read::Absent).then(|| hasher.finish()))
}
