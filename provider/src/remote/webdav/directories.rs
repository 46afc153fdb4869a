//! Looking at, creating and removing directories.

use super::client::{Reply, Request};
use super::listing::{Listing, QUERY};
use super::{Webdav, explain};
use crate::remote::{Content, Error, Member, RemotePath, Removal, Result, Stat, WriteOptions};

const PROBE: &str = ".remotefs-probe";
const LARGEST_LISTING: usize = 128 << 20;

/// The answer to a PROPFIND.
enum Found {
    Nothing,
    /// The server has no PROPFIND there, like nginx without dav-ext.
    Unsupported {
        is_apache: bool,
    },
    Listing {
        listing: Listing,
        from_davkeep: bool,
    },
}

impl Webdav {
    pub(super) async fn stat_once(&self, path: &RemotePath) -> Result<Option<Stat>> {
        let is_directory = match self.propfind(path, "0").await? {
            Found::Nothing => return Ok(None),
            Found::Listing { listing, .. } => listing.is_directory,
            Found::Unsupported { .. } if path.is_root() => true,
            Found::Unsupported { .. } => {
                let reply = self
                    .client
                    .send(&Request::new("HEAD", self.url(path)))
                    .await?;
                match reply.status().as_u16() {
                    404 | 410 => return Ok(None),
                    200 => false,
                    _ if reply.names_directory => true,
                    _ => return Err(explain::status(reply).await),
                }
            }
        };
        Ok(Some(Stat {
            is_directory,
            ownership: Default::default(),
        }))
    }

    pub(super) async fn list_once(&self, path: &RemotePath) -> Result<Option<Vec<Member>>> {
        match self.propfind(path, "1").await? {
            Found::Nothing => Ok(None),
            Found::Listing { listing, .. } if !listing.is_complete => Err(Error::new(
                "the server has cut its listing short (507)",
                "List a smaller directory, or raise the server's limit.",
            )),
            Found::Listing { listing, .. } if listing.is_directory => Ok(Some(listing.members)),
            Found::Listing { .. } => Err(Error::is_file()),
            Found::Unsupported { is_apache } => {
                let advice = match is_apache {
                    true => {
                        "Apache needs `Dav On` there. If the directory holds an index.html, it also needs `DirectoryIndex disabled`."
                    }
                    false => {
                        "For listings, nginx needs its dav-ext module. Apache needs `DirectoryIndex disabled`."
                    }
                };
                Err(Error::new(
                    "the server does not support PROPFIND there",
                    advice,
                ))
            }
        }
    }

    pub(super) async fn create_directory_once(
        &self,
        path: &RemotePath,
        for_upload: bool,
    ) -> Result<()> {
        let mut known = self.directories.lock().await;
        if path.is_root() || known.contains(path) {
            return Ok(());
        }
        let mut missing = Vec::new();
        for ancestor in std::iter::successors(Some(path.clone()), RemotePath::parent)
            .take_while(|it| !it.is_root())
        {
            match self.stat_once(&ancestor).await {
                Ok(Some(stat)) if stat.is_directory => break,
                Ok(Some(_)) => return Err(Error::is_file()),
                Ok(None) => missing.push(ancestor),
                // A client may be allowed to write below a directory that it may not look at.
                Err(error) if for_upload && error.is_forbidden() => break,
                Err(error) => return Err(error),
            }
        }
        for directory in missing.iter().rev() {
            let reply = self
                .client
                .send(&Request::new("MKCOL", self.directory_url(directory)))
                .await?;
            // Another process may have been quicker.
            if !reply.status().is_success()
                && !self
                    .stat_once(directory)
                    .await?
                    .is_some_and(|it| it.is_directory)
            {
                return Err(explain::status(reply).await);
            }
        }
        known.insert(path.clone());
        Ok(())
    }

    /// WebDAV's DELETE is recursive, so emptiness has to be shown first.
    pub(super) async fn remove_if_empty(&self, path: &RemotePath) -> Result<Removal> {
        let removal = self.remove_once_shown_empty(path).await;
        self.directories.lock().await.remove(path);
        removal
    }

    async fn remove_once_shown_empty(&self, path: &RemotePath) -> Result<Removal> {
        match self.retrying(|| self.propfind(path, "1")).await? {
            Found::Nothing => Ok(Removal::Gone),
            Found::Unsupported { .. } => Ok(self
                .retrying(|| self.stat_once(path))
                .await?
                .map_or(Removal::Gone, |_| Removal::Unverifiable)),
            Found::Listing { listing, .. } if !listing.is_directory => Err(Error::is_file()),
            // An interrupted run may have left its probe.
            Found::Listing { listing, .. } if listing.members.iter().any(|it| it.name != PROBE) => {
                Ok(Removal::NotEmpty)
            }
            Found::Listing { listing, .. } if !listing.is_complete => Ok(Removal::Unverifiable),
            Found::Listing {
                from_davkeep: true, ..
            } => self.retrying(|| self.remove_atomically(path)).await,
            Found::Listing { .. } => self.remove_after_probe(path).await,
        }
    }

    /// davkeep takes `Depth: 0` to mean "only if empty", so no file that arrives meanwhile is lost.
    async fn remove_atomically(&self, path: &RemotePath) -> Result<Removal> {
        let reply = self
            .client
            .send(&Request::new("DELETE", self.directory_url(path)).header("depth", "0"))
            .await?;
        match reply.status().as_u16() {
            200 | 204 | 404 | 410 => Ok(Removal::Gone),
            409 => Ok(Removal::NotEmpty),
            _ => Err(explain::status(reply).await),
        }
    }

    /// nginx leaves dot files out of its listings. Writing one shows whether this server does.
    async fn remove_after_probe(&self, path: &RemotePath) -> Result<Removal> {
        let (probe, content, options) = (
            path.child(PROBE),
            Content::from(b"\n".to_vec()),
            WriteOptions::default(),
        );
        self.retrying(|| self.write_once(&probe, &content, &options))
            .await?;
        let members = self.retrying(|| self.list_once(path)).await;
        self.retrying(|| self.delete_once(self.url(&probe))).await?;
        match members?.as_deref() {
            None => Ok(Removal::Gone),
            Some([]) => Ok(Removal::Unverifiable),
            Some([only]) if only.name == PROBE => {
                match self
                    .retrying(|| self.delete_once(self.directory_url(path)))
                    .await
                {
                    // What Apache and rclone answer if it holds something that they do not list.
                    Err(error) if matches!(error.status, Some(207 | 405 | 409 | 424)) => {
                        Ok(Removal::Refused)
                    }
                    deleted => deleted.map(|()| Removal::Gone),
                }
            }
            Some(_) => Ok(Removal::NotEmpty),
        }
    }

    async fn propfind(&self, path: &RemotePath, depth: &str) -> Result<Found> {
        let query = Content::from(QUERY.as_bytes().to_vec());
        let request = |url: String| {
            Request::new("PROPFIND", url)
                .header("depth", depth)
                .header("content-type", "application/xml")
                .body(&query)
        };
        let mut reply = self.client.send(&request(self.url(path))).await?;
        if reply.names_directory {
            reply = self.client.send(&request(self.directory_url(path))).await?;
        }
        match reply.status().as_u16() {
            207 => {
                let from_davkeep = reply.is_from_davkeep();
                Ok(read_listing(reply)
                    .await?
                    .map_or(Found::Nothing, |listing| Found::Listing {
                        listing,
                        from_davkeep,
                    }))
            }
            404 | 410 => Ok(Found::Nothing),
            405 | 501 => Ok(Found::Unsupported {
                is_apache: reply.is_from_apache(),
            }),
            _ => Err(explain::status(reply).await),
        }
    }
}

async fn read_listing(mut reply: Reply) -> Result<Option<Listing>> {
    reply.refuse_coding()?;
    let mut xml = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        xml.extend_from_slice(&chunk);
        if xml.len() > LARGEST_LISTING {
            return Err(Error::new(
                "the listing is larger than 128 MiB",
                "List a smaller directory.",
            ));
        }
    }
    Listing::parse(&xml)
}
