//! [`Remote`] over SFTP. It adds the base path and the retries to the steps of a session.

mod attributes;
mod channel;
mod connection;
mod explain;
mod handshake;
mod host_key;
mod login;
mod session;
mod socket;
mod sshfp;
mod trust;
mod upload;

pub(crate) use connection::{Connection, Hop};
pub(crate) use host_key::{KnownHosts, PinnedKey};
pub(crate) use login::{AgentSocket, Login};
pub(crate) use socket::Socket;
pub(crate) use sshfp::{Anchors, SshfpResolver};
pub(crate) use trust::Trust;

use std::sync::Arc;

use async_trait::async_trait;
use russh_sftp::protocol::FileAttributes;
use tokio::sync::OnceCell;

use self::attributes::{is_directory, ownership};
use self::upload::Upload;
use crate::remote::backend::{
    Account, Member, Owners, Ownership, Probe, Read, Remote, Removal, Stat, WriteOptions,
};
use crate::remote::content::{Content, Sink};
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;

pub(crate) struct Sftp {
    connection: Arc<Connection>,
    base: RemotePath,
    accounts: Accounts,
}

impl Sftp {
    pub(crate) fn new(connection: Arc<Connection>, base: RemotePath) -> Self {
        Self {
            connection,
            base,
            accounts: Accounts::default(),
        }
    }

    async fn attributes(&self, path: &RemotePath) -> Result<Option<FileAttributes>> {
        let path = &self.base.join(path);
        self.connection
            .with_session(|session| async move { session.stat(path).await })
            .await
    }
}

#[async_trait]
impl Remote for Sftp {
    async fn stat(&self, path: &RemotePath) -> Result<Option<Stat>> {
        let attributes = self.attributes(path).await?;
        Ok(attributes.map(|attributes| Stat {
            is_directory: is_directory(&attributes),
            ownership: ownership(&attributes),
        }))
    }

    async fn probe(&self, path: &RemotePath) -> Result<Probe> {
        let attributes = self.attributes(path).await?;
        Ok(Probe {
            modified: attributes.and_then(|it| Some(it.mtime?.to_string())),
            ..Probe::default()
        })
    }

    /// SFTP's times count whole seconds, so no version can be trusted.
    async fn read(&self, path: &RemotePath, _: Option<&str>, sink: &mut dyn Sink) -> Result<Read> {
        let path = &self.base.join(path);
        if self.connection.download(path, sink).await? {
            Ok(Read::Downloaded(None))
        } else {
            Ok(Read::Absent)
        }
    }

    async fn write(
        &self,
        path: &RemotePath,
        content: &Content,
        options: &WriteOptions,
    ) -> Result<Option<String>> {
        Upload::run(&self.connection, self.base.join(path), content, options).await?;
        Ok(None)
    }

    async fn delete(&self, path: &RemotePath) -> Result<()> {
        let path = &self.base.join(path);
        self.connection
            .with_session(|session| async move { session.delete(path).await })
            .await
    }

    async fn create_directory(&self, path: &RemotePath) -> Result<()> {
        let path = &self.base.join(path);
        self.connection
            .with_session(|session| async move { session.create_directory(path).await })
            .await
    }

    async fn list(&self, path: &RemotePath) -> Result<Option<Vec<Member>>> {
        let path = &self.base.join(path);
        self.connection
            .with_session(|session| async move { session.list(path).await })
            .await
    }

    async fn remove_directory(&self, path: &RemotePath) -> Result<Removal> {
        let path = &self.base.join(path);
        self.connection
            .with_session(|session| async move { session.remove_directory(path).await })
            .await
    }

    async fn set_mode(&self, path: &RemotePath, mode: u32) -> Result<()> {
        let wanted = Ownership {
            mode: Some(mode),
            ..Ownership::default()
        };
        self.set(path, wanted).await
    }

    fn owners(&self) -> Option<&dyn Owners> {
        Some(self)
    }
}

#[async_trait]
impl Owners for Sftp {
    async fn id_of(&self, account: Account, name: &str) -> Result<u32> {
        self.accounts.id_of(&self.connection, account, name).await
    }

    async fn set(&self, path: &RemotePath, wanted: Ownership) -> Result<()> {
        let path = &self.base.join(path);
        self.connection
            .with_session(|session| async move { session.set_ownership(path, wanted).await })
            .await
    }
}

/// The host's `/etc/passwd` and `/etc/group`, once they have been read. SFTP sets owners by number.
#[derive(Default)]
struct Accounts {
    users: OnceCell<String>,
    groups: OnceCell<String>,
}

impl Accounts {
    async fn id_of(&self, connection: &Connection, account: Account, name: &str) -> Result<u32> {
        let (cache, file, attribute) = match account {
            Account::User => (&self.users, "/etc/passwd", "owner = { uid = ... }"),
            Account::Group => (&self.groups, "/etc/group", "group = { gid = ... }"),
        };
        let advice = format!("SFTP sets owners by number. Give the number instead: {attribute}");
        let read = async || {
            // A failure to connect must not be reported as a file that cannot be read.
            connection.session().await?;
            let path: RemotePath = file.parse().unwrap_or_default();
            let mut bytes = Vec::new();
            match connection.download(&path, &mut bytes).await {
                Ok(true) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
                Err(error) if error.is_temporary() => Err(error),
                _ => Err(Error::new(
                    format!("the host's {file} cannot be read to look up {name:?}"),
                    &advice,
                )),
            }
        };
        let text = cache.get_or_try_init(read).await?;
        text.lines()
            .find_map(|line| id_in_line(line, name))
            .ok_or_else(|| Error::new(format!("the host's {file} has no {name:?}"), &advice))
    }
}

/// A line of either file starts with `name:password:id`.
fn id_in_line(line: &str, name: &str) -> Option<u32> {
    let after_name = line.strip_prefix(name)?.strip_prefix(':')?;
    let id = after_name.split(':').nth(1)?;
    id.parse().ok()
}
