//! Writing a file. The content goes into a private temporary file, which is then renamed over the
//! target.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::{Packet, StatusCode};

use super::connection::Connection;
use super::explain::{self, none_if_missing};
use super::session::Session;
use super::temporary::{self, WantedAccess};
use crate::remote::backend::WriteOptions;
use crate::remote::cleanup::CLEANUP_TASKS;
use crate::remote::content::Content;
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;
use crate::remote::sink::Hasher;

const POSIX_RENAME: &str = "posix-rename@openssh.com";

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
        temporary::write_temporary(&session, &self.temporary, self.content, &target).await?;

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
