//! A write: a private temporary file that gets its owner and mode, is synced, and is renamed over the target.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::TryStreamExt;
use russh_sftp::protocol::{FileAttributes, OpenFlags, Packet, StatusCode};

use super::connection::Connection;
use super::explain::{self, present};
use super::session::{PIPELINE, Session};
use crate::remote::{Content, Error, Hasher, Ownership, RemotePath, Result, WriteOptions};

const POSIX_RENAME: &str = "posix-rename@openssh.com";
const FSYNC: &str = "fsync@openssh.com";
const PRIVATE: u32 = 0o600;

pub(super) struct Upload<'a> {
    connection: &'a Arc<Connection>,
    path: RemotePath,
    /// The same for every try, so that each clears away the one before.
    temporary: String,
    content: &'a Content,
    options: &'a WriteOptions,
    may_be_littered: AtomicBool,
    may_have_landed: AtomicBool,
}

impl<'a> Upload<'a> {
    pub(super) async fn run(
        connection: &'a Arc<Connection>,
        path: RemotePath,
        content: &'a Content,
        options: &'a WriteOptions,
    ) -> Result<()> {
        let temporary = path
            .parent()
            .unwrap_or_default()
            .child(&format!(".remotefs-{}.tmp", davkeep_certs::random_hex::<8>()))
            .to_string();
        let upload = Self {
            connection,
            path,
            temporary,
            content,
            options,
            may_be_littered: false.into(),
            may_have_landed: false.into(),
        };
        let outcome = connection.with(|session| upload.attempt(session)).await;
        if upload.may_be_littered.swap(false, Relaxed) {
            clear(connection, &upload.temporary).await;
        }
        let may_have_landed = upload.may_have_landed.load(Relaxed);
        outcome.map_err(|error| Error { may_have_landed, ..error })
    }

    async fn attempt(&self, session: Arc<Session>) -> Result<()> {
        if self.may_be_littered.load(Relaxed) {
            present(session.raw.remove(&self.temporary).await)?;
        }
        if self.may_have_landed.load(Relaxed) && !session.supports(POSIX_RENAME) {
            // The last try may have broken off with the old file set aside.
            let aside = format!("{}.old", self.temporary);
            match session.stat(&self.path).await? {
                None => present(session.raw.rename(aside, self.path.to_string()).await)?,
                Some(_) => present(session.raw.remove(aside).await)?,
            };
        }
        let old = session.stat_file(&self.path).await?;
        if old.is_some() && self.options.create_only {
            let mut found = Hasher::default();
            let is_ours = self.may_have_landed.load(Relaxed)
                && session.download(&self.path, &mut found).await?
                && found.finish() == self.content.sha512().await.map_err(Error::local)?;
            return if is_ours { Ok(()) } else { Err(Error::exists()) };
        }
        if old.is_none() {
            session.create_directory(&self.path.parent().unwrap_or_default()).await?;
        }

        self.may_be_littered.store(true, Relaxed);
        let flags = OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::EXCLUDE;
        let file = session.raw.open(&self.temporary, flags, private()).await.map_err(explain::sftp)?;
        session.closing(&file.handle, self.fill(&session, &file.handle, old.as_ref()).await).await?;

        self.may_have_landed.store(true, Relaxed);
        self.rename(&session, old.is_some()).await?;
        self.may_be_littered.store(false, Relaxed);
        Ok(())
    }

    async fn fill(&self, session: &Session, handle: &str, old: Option<&FileAttributes>) -> Result<()> {
        // Some servers ignore the mode that a file is created with.
        let mut present = session.raw.fstat(handle).await.map_err(explain::sftp)?.attrs;
        if present.permissions.is_some_and(|mode| mode & 0o077 != 0) {
            session.raw.fsetstat(handle, private()).await.map_err(explain::sftp)?;
            present.permissions = Some(PRIVATE);
        }

        let mut next = 0;
        let chunks = self.content.chunks(session.chunk).map_err(Error::local);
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
        chunks.try_for_each_concurrent(PIPELINE, write).await?;

        let (wanted, kept) = (self.options.ownership, old.map(super::ownership).unwrap_or_default());
        let fallback = if self.options.is_secret { PRIVATE } else { 0o644 };
        let target = Ownership {
            mode: wanted.mode.or(kept.mode).or(Some(fallback)),
            uid: wanted.uid.or(kept.uid),
            gid: wanted.gid.or(kept.gid),
        };
        for change in super::changes(&present, target) {
            session.raw.fsetstat(handle, change).await.map_err(explain::sftp)?;
        }
        if session.supports(FSYNC) {
            session.raw.fsync(handle).await.map_err(explain::sftp)?;
        }
        Ok(())
    }

    /// The standard's rename never replaces a file, which is just what `create_only` needs.
    async fn rename(&self, session: &Session, replaces: bool) -> Result<()> {
        let (from, to) = (&self.temporary, &self.path.to_string());
        let rename =
            async |from: &String, to: &String| session.raw.rename(from, to).await.map(drop).map_err(explain::sftp);
        if session.supports(POSIX_RENAME) && !self.options.create_only {
            let names = [from, to]
                .iter()
                .flat_map(|name| [&(name.len() as u32).to_be_bytes(), name.as_bytes()].concat())
                .collect();
            return match session.raw.extended(POSIX_RENAME, names).await.map_err(explain::sftp)? {
                Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(()),
                Packet::Status(status) => Err(explain::sftp(status.into())),
                _ => Err(explain::sftp(russh_sftp::client::error::Error::UnexpectedPacket)),
            };
        }
        if !replaces {
            return match rename(from, to).await {
                Err(_) if self.options.create_only && session.stat(&self.path).await?.is_some() => Err(Error::exists()),
                renamed => renamed,
            };
        }
        // Not atomic, but the old file is never deleted before the new one has its name.
        let aside = &format!("{from}.old");
        rename(to, aside).await?;
        match rename(from, to).await {
            Ok(()) => session.raw.remove(aside).await.map(drop).map_err(explain::sftp),
            Err(error) => rename(aside, to).await.and(Err(error)),
        }
    }
}

/// Ctrl-C drops an upload in the middle.
impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if self.may_be_littered.load(Relaxed) {
            let (connection, temporary) = (Arc::clone(self.connection), self.temporary.clone());
            crate::remote::CLEAN_UPS.spawn(async move { clear(&connection, &temporary).await });
        }
    }
}

fn private() -> FileAttributes {
    FileAttributes { permissions: Some(PRIVATE), ..Default::default() }
}

/// The write has failed already, and that is the error to report.
async fn clear(connection: &Connection, temporary: &str) {
    if let Ok(session) = connection.session().await {
        let _ = session.unless_silent(async { session.raw.remove(temporary).await.map_err(explain::sftp) }).await;
    }
}
