//! [`Remote`] over SFTP. It adds the base path and the retries to the steps of a session.

use std::sync::Arc;

use async_trait::async_trait;
use russh_sftp::protocol::FileAttributes;

use super::accounts::Accounts;
use super::attributes::{is_directory, ownership};
use super::connection::Connection;
use super::upload::Upload;
use crate::remote::backend::{Member, Probe, Read, Remote, Removal, Stat, WriteOptions};
use crate::remote::content::Content;
use crate::remote::error::Result;
use crate::remote::ownership::{Account, Owners, Ownership};
use crate::remote::path::RemotePath;
use crate::remote::sink::Sink;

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
