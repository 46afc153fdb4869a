//! The temporary file of a write: it gets its content, owner and mode, and is synced.

use futures_util::TryStreamExt;
use russh_sftp::protocol::{FileAttributes, OpenFlags};

use super::attributes::{GROUP_AND_OTHERS, changes, chmod, ownership};
use super::explain::{self, refusal};
use super::handles::FSYNC;
use super::session::{MAX_IN_FLIGHT, Session};
use crate::remote::backend::WriteOptions;
use crate::remote::content::Content;
use crate::remote::error::{Error, Result};
use crate::remote::ownership::Ownership;

const PRIVATE_MODE: u32 = 0o600;
const PUBLIC_MODE: u32 = 0o644;
const READ_BY_GROUP_AND_OTHERS: u32 = 0o044;

/// The mode and owner that the finished file should have.
pub(super) struct WantedAccess {
    mode: u32,
    requested: Ownership,
    /// What the old file has. The new file keeps each part that is not requested.
    kept: Ownership,
    is_secret: bool,
}

/// A file that is open and still empty.
struct TemporaryFile<'a> {
    session: &'a Session,
    handle: String,
    attributes: FileAttributes,
    /// The host refuses to change its mode.
    has_fixed_mode: bool,
}

/// Creates the file at `path`, fills it and closes it.
pub(super) async fn write_temporary(
    session: &Session,
    path: &str,
    content: &Content,
    target: &WantedAccess,
) -> Result<()> {
    let mut file = TemporaryFile::create(session, path, PRIVATE_MODE).await?;
    if file.has_fixed_mode && target.mode != PRIVATE_MODE && target.has_owner_of(&file.attributes) {
        // Such a host takes a mode only when a file is created.
        session.close(&file.handle, Ok(())).await?;
        session.raw.remove(path).await.map_err(explain::sftp)?;
        file = TemporaryFile::create(session, path, target.mode).await?;
    }
    let outcome = file.fill(content, target).await;
    session.close(&file.handle, outcome).await
}

impl WantedAccess {
    pub(super) fn new(options: &WriteOptions, old: Option<&FileAttributes>) -> Result<Self> {
        let requested = options.ownership;
        let kept = old.map(ownership).unwrap_or_default();
        // SFTP shows an ACL's mask as the group's bits. On the new file they would be real.
        if options.is_secret
            && requested.mode.is_none()
            && let Some(old_mode) = kept.mode
            && old_mode & GROUP_AND_OTHERS != 0
        {
            return Err(Error::open_to_others(old_mode));
        }
        let default_mode = if options.is_secret {
            PRIVATE_MODE
        } else {
            PUBLIC_MODE
        };
        let mode = requested.mode.or(kept.mode).unwrap_or(default_mode);
        Ok(Self {
            mode,
            requested,
            kept,
            is_secret: options.is_secret,
        })
    }

    fn ownership(&self) -> Ownership {
        let Self {
            requested, kept, ..
        } = self;
        Ownership {
            mode: Some(self.mode),
            uid: requested.uid.or(kept.uid),
            gid: requested.gid.or(kept.gid),
        }
    }

    fn has_owner_of(&self, file: &FileAttributes) -> bool {
        let Ownership { uid, gid, .. } = self.ownership();
        (uid.is_none() || uid == file.uid) && (gid.is_none() || gid == file.gid)
    }

    /// Fails if the file gives access that it should not. Any mode will do for a new file that is
    /// not a secret.
    fn check_exposure(&self, file: &TemporaryFile) -> Result<()> {
        let found = ownership(&file.attributes).mode.unwrap_or_default();
        let has_mode = self.requested.mode.is_some() || self.kept.mode.is_some();
        let guarded = if self.is_secret || (has_mode && file.has_fixed_mode) {
            GROUP_AND_OTHERS
        } else if has_mode {
            // A host that ignores modes may make up the bits for writing.
            READ_BY_GROUP_AND_OTHERS
        } else {
            0
        };
        if found & !self.mode & guarded != 0 {
            return Err(Error::new(
                format!(
                    "the file would be open to others: \
                     its mode is {found:04o}, and should be {:04o}",
                    self.mode
                ),
                format!(
                    "No content was sent. The host refuses or ignores a change of mode. \
                     Let this user make one, or tighten the host's umask. \
                     If others may read the file, set permissions = \"{found:04o}\"."
                ),
            ));
        }
        Ok(())
    }

    /// Says what a refused change of owner was for.
    fn owner_error(&self, change: &FileAttributes, file: &FileAttributes, error: Error) -> Error {
        let keeps_user = self.requested.uid.is_none() && change.uid != file.uid;
        let keeps_group = self.requested.gid.is_none() && change.gid != file.gid;
        let (verb, advice) = if keeps_user || keeps_group {
            (
                "keep",
                "A write replaces the file, and this user may not give the new one \
                 to the old one's user and group. \
                 Log in as a user who may, or set owner and group to this user's own.",
            )
        } else {
            (
                "set",
                "Only root may give a file to another user, or to a group that the user is not in.",
            )
        };
        let uid = change.uid.unwrap_or_default();
        let gid = change.gid.unwrap_or_default();
        let cause = format!("cannot {verb} the owner (uid {uid}, gid {gid}): {error}");
        Error {
            cause,
            advice: advice.to_owned(),
            ..error
        }
    }
}

impl<'a> TemporaryFile<'a> {
    async fn create(session: &'a Session, path: &str, mode: u32) -> Result<Self> {
        let flags = OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::EXCLUDE;
        let handle = session
            .raw
            .open(path, flags, chmod(mode))
            .await
            .map_err(explain::sftp)?
            .handle;
        // Some servers ignore the mode that a file is created with, so it is set again.
        let stat = async { session.raw.fstat(&handle).await.map_err(explain::sftp) };
        let set_mode = async { refusal(session.raw.fsetstat(&handle, chmod(mode)).await) };
        let (found, mode_refusal) = match tokio::try_join!(stat, set_mode) {
            Ok(replies) => replies,
            Err(error) => return session.close(&handle, Err(error)).await,
        };
        let has_fixed_mode = mode_refusal.is_some();
        let mut attributes = found.attrs;
        // Others accept that too, and ignore it.
        if !has_fixed_mode && ownership(&attributes).mode != Some(mode) {
            attributes = match session.raw.fstat(&handle).await.map_err(explain::sftp) {
                Ok(found) => found.attrs,
                Err(error) => return session.close(&handle, Err(error)).await,
            };
        }
        Ok(Self {
            session,
            handle,
            attributes,
            has_fixed_mode,
        })
    }

    async fn fill(&self, content: &Content, target: &WantedAccess) -> Result<()> {
        target.check_exposure(self)?;
        self.send(content).await?;
        self.set_owner_and_mode(target).await?;
        if self.session.supports(FSYNC) {
            let synced = self.session.raw.fsync(&self.handle).await;
            synced.map_err(explain::sftp)?;
        }
        Ok(())
    }

    async fn send(&self, content: &Content) -> Result<()> {
        let session = self.session;
        let handle = &self.handle;
        let mut next_offset = 0;
        let chunks = content.chunks(session.chunk_size).map_err(Error::local);
        // Each chunk gets its permit before the next is read, so that an upload that waits does not
        // pile up chunks in memory.
        let chunks = chunks.and_then(|chunk| {
            let offset = next_offset;
            next_offset += chunk.len() as u64;
            async move { Ok((offset, chunk, session.writes_in_flight.acquire().await)) }
        });
        let write = |(offset, chunk, permit): (u64, bytes::Bytes, _)| async move {
            let written = session.raw.write(handle, offset, chunk.into()).await;
            drop(permit);
            written.map(drop).map_err(explain::sftp)
        };
        chunks.try_for_each_concurrent(MAX_IN_FLIGHT, write).await
    }

    /// The host may refuse a mode that the user did not request. The file then keeps the mode that
    /// it was created with.
    async fn set_owner_and_mode(&self, target: &WantedAccess) -> Result<()> {
        for change in changes(&self.attributes, target.ownership()) {
            let reply = self
                .session
                .raw
                .fsetstat(&self.handle, change.clone())
                .await;
            let Some(error) = refusal(reply)? else {
                continue;
            };
            if change.permissions.is_none() {
                return Err(target.owner_error(&change, &self.attributes, error));
            }
            if let Some(mode) = target.requested.mode {
                let cause = format!("cannot set the mode to {mode:04o}: {error}");
                let advice =
                    "Let this user change modes on the host, or leave permissions out.".to_owned();
                return Err(Error {
                    cause,
                    advice,
                    ..error
                });
            }
        }
        Ok(())
    }
}
