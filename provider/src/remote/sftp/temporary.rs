//! The temporary file of a write: it gets its content, owner and mode, and is synced.

use futures_util::TryStreamExt;
use russh_sftp::protocol::{FileAttributes, OpenFlags};

use super::explain::{self, refusal};
use super::handles::FSYNC;
use super::session::{PIPELINE, Session};
use super::{changes, chmod, ownership};
use crate::remote::{Content, Error, Ownership, Result, WriteOptions};

const PRIVATE: u32 = 0o600;
const PUBLIC: u32 = 0o644;
const GROUP_AND_OTHERS: u32 = 0o077;

/// What the finished file should be like.
pub(super) struct Target {
    mode: u32,
    asked: Ownership,
    /// What the old file has. It counts where nothing is asked.
    kept: Ownership,
    is_secret: bool,
}

/// A file that is open and still empty.
struct Temporary<'a> {
    session: &'a Session,
    handle: String,
    attributes: FileAttributes,
    /// The host refuses to change its mode.
    has_fixed_mode: bool,
}

/// Creates the file at `path`, fills it and closes it.
pub(super) async fn write(
    session: &Session,
    path: &str,
    content: &Content,
    target: &Target,
) -> Result<()> {
    let mut file = Temporary::create(session, path, PRIVATE).await?;
    if file.has_fixed_mode && target.mode != PRIVATE && target.has_owner_of(&file.attributes) {
        // Such a host takes a mode only when a file is created.
        session.closing(&file.handle, Ok(())).await?;
        session.raw.remove(path).await.map_err(explain::sftp)?;
        file = Temporary::create(session, path, target.mode).await?;
    }
    let filled = async {
        if file.has_fixed_mode {
            target.check_exposure(&file.attributes)?;
        }
        file.send(content).await?;
        file.set_owner_and_mode(target).await?;
        if session.supports(FSYNC) {
            session
                .raw
                .fsync(&file.handle)
                .await
                .map_err(explain::sftp)?;
        }
        Ok(())
    };
    session.closing(&file.handle, filled.await).await
}

impl Target {
    pub(super) fn new(options: &WriteOptions, old: Option<&FileAttributes>) -> Self {
        let asked = options.ownership;
        let kept = old.map(ownership).unwrap_or_default();
        let mode =
            asked
                .mode
                .or(kept.mode)
                .unwrap_or(if options.is_secret { PRIVATE } else { PUBLIC });
        Self {
            mode,
            asked,
            kept,
            is_secret: options.is_secret,
        }
    }

    fn ownership(&self) -> Ownership {
        let Self { asked, kept, .. } = self;
        Ownership {
            mode: Some(self.mode),
            uid: asked.uid.or(kept.uid),
            gid: asked.gid.or(kept.gid),
        }
    }

    fn has_owner_of(&self, file: &FileAttributes) -> bool {
        let Ownership { uid, gid, .. } = self.ownership();
        (uid.or(file.uid), gid.or(file.gid)) == (file.uid, file.gid)
    }

    /// Fails if the file gives access that it should not. Any mode will do for a new file that is no secret.
    fn check_exposure(&self, file: &FileAttributes) -> Result<()> {
        let found = ownership(file).mode.unwrap_or_default();
        let mode_matters = self.is_secret || self.asked.mode.is_some() || self.kept.mode.is_some();
        if mode_matters && found & !self.mode & GROUP_AND_OTHERS != 0 {
            return Err(Error::new(
                format!(
                    "the file would be open to others: its mode is {found:04o}, and should be {:04o}",
                    self.mode
                ),
                "No content was sent. The host refuses to change modes. Let this user do so, or tighten the host's umask.",
            ));
        }
        Ok(())
    }

    /// Says what a refused change of owner was for.
    fn owner_error(&self, change: &FileAttributes, file: &FileAttributes, error: Error) -> Error {
        let keeps_user = self.asked.uid.is_none() && change.uid != file.uid;
        let keeps_group = self.asked.gid.is_none() && change.gid != file.gid;
        let (verb, advice) = match keeps_user || keeps_group {
            true => (
                "keep",
                "A write replaces the file, and this user may not give the new one to the old one's user and group. \
                 Log in as a user who may, or set owner and group to this user's own.",
            ),
            false => (
                "set",
                "Only root may give a file to another user, or to a group that the user is not in.",
            ),
        };
        let [uid, gid] = [change.uid, change.gid].map(Option::unwrap_or_default);
        let cause = format!("cannot {verb} the owner (uid {uid}, gid {gid}): {error}");
        Error {
            cause,
            advice: advice.to_owned(),
            ..error
        }
    }
}

impl<'a> Temporary<'a> {
    async fn create(session: &'a Session, path: &str, mode: u32) -> Result<Self> {
        let flags = OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::EXCLUDE;
        let handle = session
            .raw
            .open(path, flags, chmod(mode))
            .await
            .map_err(explain::sftp)?
            .handle;
        // Some servers ignore the mode that a file is created with, so it is set again.
        let found = async { session.raw.fstat(&handle).await.map_err(explain::sftp) };
        let set = async { refusal(session.raw.fsetstat(&handle, chmod(mode)).await) };
        match tokio::try_join!(found, set) {
            Ok((found, None)) => {
                let attributes = FileAttributes {
                    permissions: Some(mode),
                    ..found.attrs
                };
                Ok(Self {
                    session,
                    handle,
                    attributes,
                    has_fixed_mode: false,
                })
            }
            Ok((found, Some(_))) => Ok(Self {
                session,
                handle,
                attributes: found.attrs,
                has_fixed_mode: true,
            }),
            Err(error) => session.closing(&handle, Err(error)).await,
        }
    }

    async fn send(&self, content: &Content) -> Result<()> {
        let Self {
            session, handle, ..
        } = self;
        let mut next = 0;
        let chunks = content.chunks(session.chunk).map_err(Error::local);
        // The turn is taken before the next chunk is read, so that waiting uploads hold no memory.
        let chunks = chunks.and_then(|chunk| {
            let offset = next;
            next += chunk.len() as u64;
            async move { Ok((offset, chunk, session.in_flight.acquire().await)) }
        });
        let write = |(offset, chunk, turn): (u64, bytes::Bytes, _)| async move {
            let written = session.raw.write(handle, offset, chunk.into()).await;
            drop(turn);
            written.map(drop).map_err(explain::sftp)
        };
        chunks.try_for_each_concurrent(PIPELINE, write).await
    }

    /// The host may refuse a mode that nobody asked for. The file then keeps the one that it was created with.
    async fn set_owner_and_mode(&self, target: &Target) -> Result<()> {
        for change in changes(&self.attributes, target.ownership()) {
            let Some(error) = refusal(
                self.session
                    .raw
                    .fsetstat(&self.handle, change.clone())
                    .await,
            )?
            else {
                continue;
            };
            if change.permissions.is_none() {
                return Err(target.owner_error(&change, &self.attributes, error));
            }
            if let Some(mode) = target.asked.mode {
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
