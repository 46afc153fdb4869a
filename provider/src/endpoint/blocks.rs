//! The endpoint blocks, as the provider and the resources have them.

use super::age_identity::AgeIdentity;
use super::attributes::endpoint_block;
use super::credentials::Credentials;
use super::sftp::SftpBlock;
use super::webdav::WebdavBlock;
use crate::framework::{Attr, BlockKind, Diagnostic, Map, Model, Result, flatten, model};

model! {
    /// A resource flattens this into its own model.
    pub(crate) struct EndpointBlocks for block {
        webdav: Attr<WebdavBlock> = endpoint_block(block, match block {
            BlockKind::Provider => {
                "The WebDAV server. \
                 An attribute left out comes from `REMOTEFS_` and its name in capitals."
            }
            _ => {
                "A WebDAV server other than the provider's. \
                 It inherits the provider's CA and client certificate, never its password."
            }
        }),
        sftp: Attr<SftpBlock> = endpoint_block(block, match block {
            BlockKind::Provider => "The SFTP host.",
            _ => {
                "An SFTP host other than the provider's. It inherits the provider's user, keys, \
                 known hosts and SSHFP settings, never its password."
            }
        }),
    }
}

model! {
    /// The provider block.
    pub(crate) struct ProviderConfig for block {
        endpoints: EndpointBlocks = flatten(),
        credentials: Attr<Map<Credentials>> =
            endpoint_block(block, "Named credentials, for the endpoints of resources."),
        age: AgeIdentity = flatten(),
    }
}

impl EndpointBlocks {
    /// Keeps refreshes and deletes from using these blocks, until an apply has replaced them.
    pub(crate) fn mark_unverified(&mut self) {
        if let Attr::Known(block) = &mut self.webdav {
            block.unverified = Attr::Known(true);
        }
        if let Attr::Known(block) = &mut self.sftp {
            block.unverified = Attr::Known(true);
        }
    }
}

impl ProviderConfig {
    pub(crate) fn validate(&self) -> Result<()> {
        self.age.validate()?;
        validate_blocks(&self.endpoints.webdav, &self.endpoints.sftp)
    }

    /// The entry of `credentials` that a block names. It is null if the block names none.
    pub(super) fn credentials_named(&self, name: &Attr<String>) -> Result<&Attr<Credentials>> {
        let name = match name {
            Attr::Known(name) => name,
            Attr::Null => return Ok(&Attr::Null),
            Attr::Unknown => return Ok(&Attr::Unknown),
        };
        let entry = self
            .credentials
            .field(|entries| entries.get(name).unwrap_or(&Attr::Null));
        if entry.is_null() {
            return Err(Diagnostic::error(
                format!("the provider has no credentials named {name:?}"),
                "Add it to the provider's credentials. \
                 It must stay there until the resources that name it are destroyed.",
            ));
        }
        Ok(entry)
    }
}

pub(super) fn validate_blocks(webdav: &Attr<WebdavBlock>, sftp: &Attr<SftpBlock>) -> Result<()> {
    let names = EndpointBlocks::names();
    if let Some(block) = webdav.known() {
        block.validate().map_err(|error| error.at(names.webdav))?;
    }
    if let Some(block) = sftp.known() {
        block.validate().map_err(|error| error.at(names.sftp))?;
    }
    Ok(())
}
