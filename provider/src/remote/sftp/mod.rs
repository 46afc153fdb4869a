//! The SFTP back end.

mod anchors;
mod channel;
mod connection;
mod explain;
mod handles;
mod known_hosts;
mod login;
mod session;
mod sshfp;
mod temporary;
mod trust;
mod upload;

pub(crate) use anchors::Anchors;
pub(crate) use connection::{Connection, Hop};
pub(crate) use known_hosts::KnownHosts;
pub(crate) use login::Login;
pub(crate) use sshfp::Dns;
pub(crate) use trust::{Pin, Trust};

use std::sync::Arc;

use async_trait::async_trait;
use russh_sftp::protocol::FileAttributes;
use tokio::sync::{Mutex, OnceCell};

use self::explain::present;
use self::session::is_directory;
use self::upload::Upload;
use super::error::Retry;
use super::{
    Account, Content, Error, Member, Owners, Ownership, Read, Remote, RemotePath, Removal, Result,
    Sink, Stat, WriteOptions,
};

pub(crate) struct Sftp {
    connection: Arc<Connection>,
    base: RemotePath,
    /// The host's `/etc/passwd` and `/etc/group`, once they have been read.
    accounts: [OnceCell<String>; 2],
}

impl Sftp {
    pub(crate) fn new(connection: Arc<Connection>, base: RemotePath) -> Self {
        Self {
            connection,
            base,
            accounts: Default::default(),
        }
    }

    async fn download(&self, path: &RemotePath, sink: &mut dyn Sink) -> Result<bool> {
        let sink = &Mutex::new(sink);
        self.connection
            .with(|session| async move { session.download(path, *sink.lock().await).await })
            .await
    }
}

#[async_trait]
impl Remote for Sftp {
    async fn stat(&self, path: &RemotePath) -> Result<Option<Stat>> {
        let path = &self.base.join(path);
        let found = self
            .connection
            .with(|session| async move { session.stat(path).await })
            .await?;
        Ok(found.map(|found| Stat {
            is_directory: is_directory(&found),
            ownership: ownership(&found),
        }))
    }

    /// SFTP's times count whole seconds, so no version can be trusted.
    async fn read(&self, path: &RemotePath, _: Option<&str>, sink: &mut dyn Sink) -> Result<Read> {
        Ok(if self.download(&self.base.join(path), sink).await? {
            Read::Downloaded(None)
        } else {
            Read::Absent
        })
    }

    async fn write(
        &self,
        path: &RemotePath,
        content: &Content,
        options: &WriteOptions,
    ) -> Result<Option<String>> {
        Upload::run(&self.connection, self.base.join(path), content, options)
            .await
            .map(|()| None)
    }

    async fn delete(&self, path: &RemotePath) -> Result<()> {
        let path = &self.base.join(path);
        let delete = |session: Arc<session::Session>| async move {
            session.stat_file(path).await?;
            present(session.raw.remove(path.to_string()).await).map(drop)
        };
        self.connection.with(delete).await
    }

    async fn create_directory(&self, path: &RemotePath) -> Result<()> {
        let path = &self.base.join(path);
        self.connection
            .with(|session| async move { session.create_directory(path).await })
            .await
    }

    async fn list(&self, path: &RemotePath) -> Result<Option<Vec<Member>>> {
        let path = &self.base.join(path);
        self.connection
            .with(|session| async move { session.list(path).await })
            .await
    }

    async fn remove_directory(&self, path: &RemotePath) -> Result<Removal> {
        let path = &self.base.join(path);
        let remove = |session: Arc<session::Session>| async move {
            // Some servers, such as rclone, would remove a file too.
            if session
                .stat(path)
                .await?
                .is_some_and(|found| !is_directory(&found))
            {
                return Err(Error::is_file());
            }
            let Err(error) = session.raw.rmdir(path.to_string()).await else {
                return Ok(Removal::Gone);
            };
            // The protocol has no word for "not empty".
            match session.list(path).await? {
                None => Ok(Removal::Gone),
                Some(members) if members.is_empty() => Err(explain::sftp(error)),
                Some(_) => Ok(Removal::NotEmpty),
            }
        };
        self.connection.with(remove).await
    }

    fn owners(&self) -> Option<&dyn Owners> {
        Some(self)
    }
}

#[async_trait]
impl Owners for Sftp {
    async fn number(&self, account: Account, name: &str) -> Result<u32> {
        let (index, file, attribute) = match account {
            Account::User => (0, "/etc/passwd", "owner = { uid = ... }"),
            Account::Group => (1, "/etc/group", "group = { gid = ... }"),
        };
        let advice = format!("SFTP sets owners by number. Give the number instead: {attribute}");
        let read = async || {
            self.connection.session().await?;
            let mut text = Vec::new();
            match self
                .download(&file.parse().unwrap_or_default(), &mut text)
                .await
            {
                Ok(true) => Ok(String::from_utf8_lossy(&text).into_owned()),
                Err(error) if error.retry != Retry::Never => Err(error),
                _ => Err(Error::new(
                    format!("the host's {file} cannot be read to look up {name:?}"),
                    &advice,
                )),
            }
        };
        let lines = self.accounts[index].get_or_try_init(read).await?.lines();
        let number = lines
            .filter_map(|line| {
                line.strip_prefix(name)?
                    .strip_prefix(':')?
                    .split(':')
                    .nth(1)?
                    .parse()
                    .ok()
            })
            .next();
        number.ok_or_else(|| Error::new(format!("the host's {file} has no {name:?}"), &advice))
    }

    async fn set(&self, path: &RemotePath, wanted: Ownership) -> Result<()> {
        let path = &self.base.join(path).to_string();
        let set = |session: Arc<session::Session>| async move {
            for change in changes(
                &session.raw.stat(path).await.map_err(explain::sftp)?.attrs,
                wanted,
            ) {
                session
                    .raw
                    .setstat(path, change)
                    .await
                    .map_err(explain::sftp)?;
            }
            Ok(())
        };
        self.connection.with(set).await
    }
}

fn ownership(attributes: &FileAttributes) -> Ownership {
    Ownership {
        mode: attributes.permissions.map(|mode| mode & 0o7777),
        uid: attributes.uid,
        gid: attributes.gid,
    }
}

fn chmod(mode: u32) -> FileAttributes {
    FileAttributes {
        permissions: Some(mode),
        ..Default::default()
    }
}

/// The requests that turn `present` into `wanted`, such that nobody has access in between who has none at either end.
fn changes(present: &FileAttributes, wanted: Ownership) -> Vec<FileAttributes> {
    let (present, mut changes) = (ownership(present), Vec::new());
    let (mode, uid, gid) = (
        wanted.mode.or(present.mode),
        wanted.uid.or(present.uid),
        wanted.gid.or(present.gid),
    );
    let gives_away = (uid, gid) != (present.uid, present.gid);
    if gives_away {
        changes.extend(
            present
                .mode
                .zip(mode)
                .filter(|(old, new)| old & !new & 0o077 != 0)
                .map(|(old, new)| chmod(old & new)),
        );
        changes.push(FileAttributes {
            uid,
            gid,
            ..Default::default()
        });
    }
    // Last, since a change of owner clears the set-id bits.
    changes.extend(
        mode.filter(|_| gives_away || mode != present.mode)
            .map(chmod),
    );
    changes
}
