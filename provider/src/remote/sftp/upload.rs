//! A write: a private temporary file that gets its owner and mode, is synced, and is renamed over the target.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use russh_sftp::protocol::{Packet, StatusCode};

use super::connection::Connection;
use super::explain::{self, present};
use super::session::Session;
use super::temporary::{self, Target};
use crate::remote::{Content, Error, Hasher, RemotePath, Result, WriteOptions};

const POSIX_RENAME: &str = "posix-rename@openssh.com";

pub(super) struct Upload<'a> {
    connection: &'a Arc<Connection>,
    path: RemotePath,
    /// The same for every try, so that each clears away the one before.
    temporary: String,
    content: &'a Content,
    options: &'a WriteOptions,
    may_be_littered: AtomicBool,
    may_be_aside: AtomicBool,
    may_have_landed: AtomicBool,
}

/// What a try that broke off may have left on the host.
struct Litter {
    path: RemotePath,
    temporary: String,
    /// Where the old file is, if it was renamed.
    aside: Option<String>,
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
            .child(&format!(
                ".remotefs-{}.tmp",
                hex::encode(rand::random::<[u8; 8]>())
            ))
            .to_string();
        let upload = Self {
            connection,
            path,
            temporary,
            content,
            options,
            may_be_littered: false.into(),
            may_be_aside: false.into(),
            may_have_landed: false.into(),
        };
        let outcome = connection.with(|session| upload.attempt(session)).await;
        if let Some(litter) = upload.litter() {
            litter.clear_quietly(connection).await;
            upload.may_be_littered.store(false, Relaxed);
        }
        let may_have_landed = upload.may_have_landed.load(Relaxed);
        outcome.map_err(|error| Error {
            may_have_landed,
            ..error
        })
    }

    async fn attempt(&self, session: Arc<Session>) -> Result<()> {
        if let Some(litter) = self.litter() {
            litter.clear(&session).await?;
        }
        let old = session.stat_file(&self.path).await?;
        if old.is_some() && self.options.create_only {
            let mut found = Hasher::default();
            let is_ours = self.may_have_landed.load(Relaxed)
                && session.download(&self.path, &mut found).await?
                && found.matches(self.content).await?;
            return if is_ours {
                Ok(())
            } else {
                Err(Error::exists())
            };
        }
        if old.is_none() {
            session
                .create_directory(&self.path.parent().unwrap_or_default())
                .await?;
        }

        self.may_be_littered.store(true, Relaxed);
        temporary::write(
            &session,
            &self.temporary,
            self.content,
            &Target::new(self.options, old.as_ref()),
        )
        .await?;

        self.may_have_landed.store(true, Relaxed);
        self.rename(&session, old.is_some()).await?;
        self.may_be_littered.store(false, Relaxed);
        Ok(())
    }

    /// `None` if no try has left anything on the host.
    fn litter(&self) -> Option<Litter> {
        self.may_be_littered.load(Relaxed).then(|| Litter {
            path: self.path.clone(),
            temporary: self.temporary.clone(),
            aside: self.may_be_aside.load(Relaxed).then(|| self.aside()),
        })
    }

    /// The old file's name while the new one takes its place, on a host without posix-rename.
    fn aside(&self) -> String {
        format!("{}.old", self.temporary)
    }

    /// The standard's rename never replaces a file, which is just what `create_only` needs.
    async fn rename(&self, session: &Session, replaces: bool) -> Result<()> {
        let (from, to) = (&self.temporary, &self.path.to_string());
        let rename = async |from: &String, to: &String| {
            session
                .raw
                .rename(from, to)
                .await
                .map(drop)
                .map_err(explain::sftp)
        };
        if session.supports(POSIX_RENAME) && !self.options.create_only {
            let names = [from, to]
                .iter()
                .flat_map(|name| [&(name.len() as u32).to_be_bytes(), name.as_bytes()].concat())
                .collect();
            return match session
                .raw
                .extended(POSIX_RENAME, names)
                .await
                .map_err(explain::sftp)?
            {
                Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(()),
                Packet::Status(status) => Err(explain::sftp(status.into())),
                _ => Err(explain::sftp(
                    russh_sftp::client::error::Error::UnexpectedPacket,
                )),
            };
        }
        if !replaces {
            return match rename(from, to).await {
                Err(_) if self.options.create_only && session.stat(&self.path).await?.is_some() => {
                    Err(Error::exists())
                }
                renamed => renamed,
            };
        }
        // Not atomic, but the old file is never deleted before the new one has its name.
        let aside = &self.aside();
        self.may_be_aside.store(true, Relaxed);
        rename(to, aside).await?;
        match rename(from, to).await {
            Ok(()) => session
                .raw
                .remove(aside)
                .await
                .map(drop)
                .map_err(explain::sftp),
            Err(error) => rename(aside, to).await.and(Err(error)),
        }
    }
}

/// Ctrl-C drops an upload in the middle.
impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some(litter) = self.litter() {
            let connection = Arc::clone(self.connection);
            crate::remote::CLEAN_UPS.spawn(async move { litter.clear_quietly(&connection).await });
        }
    }
}

impl Litter {
    /// Both requests go out at once, since after Ctrl-C the process may end before any reply comes.
    async fn clear(&self, session: &Session) -> Result<()> {
        let (restored, removed) = tokio::join!(biased; self.restore_old_file(session), session.raw.remove(&self.temporary));
        restored.and(present(removed).map(drop))
    }

    /// For a write that has failed already, since that is the error to report.
    async fn clear_quietly(&self, connection: &Connection) {
        if let Ok(session) = connection.session().await {
            let _ = session.unless_silent(self.clear(&session)).await;
        }
    }

    /// A server takes the requests for one file in order, so this comes after any rename that is still in flight.
    async fn restore_old_file(&self, session: &Session) -> Result<()> {
        let Some(aside) = &self.aside else {
            return Ok(());
        };
        let restored = session.raw.rename(aside, self.path.to_string()).await;
        // A rename never replaces a file. If the new one is in place, the old one is no longer needed.
        if restored.is_err() && session.stat(&self.path).await?.is_some() {
            return present(session.raw.remove(aside).await).map(drop);
        }
        present(restored).map(drop)
    }
}
