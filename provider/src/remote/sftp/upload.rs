//! Writing a file. The content goes into a private temporary file, which is then renamed over the
//! target.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::TryStreamExt;
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::{FileAttributes, OpenFlags, Packet, StatusCode};

use super::attributes::{GROUP_AND_OTHERS, changes, chmod, ownership};
use super::channel::FSYNC;
use super::connection::Connection;
use super::explain::{self, none_if_missing, refusal};
use super::session::{MAX_IN_FLIGHT, Session};
use crate::remote::backend::{CLEANUP_TASKS, Ownership, WriteOptions};
use crate::remote::content::{Content, Hasher};
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;

const POSIX_RENAME: &str = "posix-rename@openssh.com";

const PRIVATE_MODE: u32 = 0o600;
const PUBLIC_MODE: u32 = 0o644;
const READ_BY_GROUP_AND_OTHERS: u32 = 0o044;

pub(super) struct Upload<'a> {
    connection: &'a Arc<Connection>,
    path: RemotePath,
    /// Every attempt uses this path, so that each can remove what the one before has left.
    temporary: String,
    content: &'a Content,
    options: &'a WriteOptions,
    may_have_leftovers: AtomicBool,
    may_have_backup: AtomicBool,
    may_have_landed: AtomicBool,
}

/// What an attempt that broke off may have left on the host.
struct Leftovers {
    path: RemotePath,
    temporary: String,
    /// Where the old file is, if it was renamed.
    backup: Option<String>,
}

impl<'a> Upload<'a> {
    pub(super) async fn run(
        connection: &'a Arc<Connection>,
        path: RemotePath,
        content: &'a Content,
        options: &'a WriteOptions,
    ) -> Result<()> {
        let name = format!(".remotefs-{}.tmp", hex::encode(rand::random::<[u8; 8]>()));
        let temporary = path.parent().unwrap_or_default().child(&name).to_string();
        let upload = Self {
            connection,
            path,
            temporary,
            content,
            options,
            may_have_leftovers: AtomicBool::new(false),
            may_have_backup: AtomicBool::new(false),
            may_have_landed: AtomicBool::new(false),
        };
        let outcome = connection
            .with_session(|session| upload.attempt(session))
            .await;
        if let Some(leftovers) = upload.leftovers() {
            leftovers.try_to_remove(connection).await;
            upload.may_have_leftovers.store(false, Relaxed);
        }
        outcome.map_err(|error| Error {
            may_have_landed: upload.may_have_landed.load(Relaxed),
            ..error
        })
    }

    async fn attempt(&self, session: Arc<Session>) -> Result<()> {
        if let Some(leftovers) = self.leftovers() {
            leftovers.remove(&session).await?;
        }
        let old_file = session.stat_file(&self.path).await?;
        if old_file.is_some() && self.options.create_only {
            if self.has_landed_earlier(&session).await? {
                return Ok(());
            }
            return Err(Error::exists());
        }
        if old_file.is_none() {
            let parent = self.path.parent().unwrap_or_default();
            session.create_directory(&parent).await?;
        }

        let target = WantedAccess::new(self.options, old_file.as_ref())?;
        self.may_have_leftovers.store(true, Relaxed);
        write_temporary(&session, &self.temporary, self.content, &target).await?;

        self.may_have_landed.store(true, Relaxed);
        self.move_into_place(&session, old_file.is_some()).await?;
        self.may_have_leftovers.store(false, Relaxed);
        Ok(())
    }

    /// Whether the file on the host comes from an earlier attempt, whose reply was lost.
    async fn has_landed_earlier(&self, session: &Session) -> Result<bool> {
        let mut hasher = Hasher::default();
        Ok(self.may_have_landed.load(Relaxed)
            && session.download(&self.path, &mut hasher).await?
            && hasher.matches(self.content).await?)
    }

    /// `None` if no attempt has left anything on the host.
    fn leftovers(&self) -> Option<Leftovers> {
        if !self.may_have_leftovers.load(Relaxed) {
            return None;
        }
        let may_have_backup = self.may_have_backup.load(Relaxed);
        Some(Leftovers {
            path: self.path.clone(),
            temporary: self.temporary.clone(),
            backup: may_have_backup.then(|| self.backup_path()),
        })
    }

    /// Where the old file is while the new one takes its place, on a host without posix-rename.
    fn backup_path(&self) -> String {
        format!("{}.old", self.temporary)
    }

    async fn move_into_place(&self, session: &Session, has_old_file: bool) -> Result<()> {
        let path = self.path.to_string();
        // The standard's rename never replaces a file, which is just what `create_only` needs.
        if self.options.create_only {
            let outcome = rename(session, &self.temporary, &path).await;
            if outcome.is_err() && session.stat(&self.path).await?.is_some() {
                return Err(Error::exists());
            }
            return outcome;
        }
        if session.supports(POSIX_RENAME) {
            return posix_rename(session, &self.temporary, &path).await;
        }
        if !has_old_file {
            return rename(session, &self.temporary, &path).await;
        }

        // This is not atomic, but the old file is never deleted before the new one has its name.
        let backup = self.backup_path();
        self.may_have_backup.store(true, Relaxed);
        rename(session, &path, &backup).await?;
        if let Err(error) = rename(session, &self.temporary, &path).await {
            rename(session, &backup, &path).await?;
            return Err(error);
        }
        session.raw.remove(backup).await.map_err(explain::sftp)?;
        Ok(())
    }
}

/// Ctrl-C drops an upload in the middle.
impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some(leftovers) = self.leftovers() {
            let connection = Arc::clone(self.connection);
            CLEANUP_TASKS.spawn(async move { leftovers.try_to_remove(&connection).await });
        }
    }
}

impl Leftovers {
    /// Both requests go out at once, because after Ctrl-C the process may end before any reply.
    async fn remove(&self, session: &Session) -> Result<()> {
        let restore = self.restore_old_file(session);
        let remove = session.raw.remove(&self.temporary);
        let (restored, removed) = tokio::join!(biased; restore, remove);
        restored?;
        none_if_missing(removed)?;
        Ok(())
    }

    /// Ignores any error. The write has failed already, and that is the error to report.
    async fn try_to_remove(&self, connection: &Connection) {
        if let Ok(session) = connection.session().await {
            let _ = session.with_idle_timeout(self.remove(&session)).await;
        }
    }

    /// A server handles the requests for one file in order. So this comes after any rename that is
    /// still in flight.
    async fn restore_old_file(&self, session: &Session) -> Result<()> {
        let Some(backup) = &self.backup else {
            return Ok(());
        };
        let restored = session.raw.rename(backup, self.path.to_string()).await;
        // A rename never replaces a file. If the new one is in place, the old one is not needed.
        if restored.is_err() && session.stat(&self.path).await?.is_some() {
            none_if_missing(session.raw.remove(backup).await)?;
        } else {
            none_if_missing(restored)?;
        }
        Ok(())
    }
}

/// The mode and owner that the finished file should have.
struct WantedAccess {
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

impl WantedAccess {
    fn new(options: &WriteOptions, old: Option<&FileAttributes>) -> Result<Self> {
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

async fn rename(session: &Session, from: &str, to: &str) -> Result<()> {
    session.raw.rename(from, to).await.map_err(explain::sftp)?;
    Ok(())
}

/// OpenSSH's extension, which replaces a file atomically.
async fn posix_rename(session: &Session, from: &str, to: &str) -> Result<()> {
    let mut fields = Vec::new();
    for path in [from, to] {
        fields.extend((path.len() as u32).to_be_bytes());
        fields.extend(path.as_bytes());
    }
    match session.raw.extended(POSIX_RENAME, fields).await {
        Ok(Packet::Status(status)) if status.status_code == StatusCode::Ok => Ok(()),
        Ok(Packet::Status(status)) => Err(explain::sftp(status.into())),
        Ok(_) => Err(explain::sftp(SftpError::UnexpectedPacket)),
        Err(error) => Err(explain::sftp(error)),
    }
}

/// Creates the file at `path`, fills it and closes it.
async fn write_temporary(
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
