//! The endpoint blocks, and the rest of the provider's block.

use davkeep_seal::Keys;

use super::attributes::endpoint_block;
use super::credentials::Credentials;
use super::sftp::SftpBlock;
use super::text_or_file::TextOrFile;
use super::webdav::WebdavBlock;
use crate::framework::{Attr, BlockKind, Diagnostic, Map, Model, Result, flatten, model, optional};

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

model! {
    pub(crate) struct AgeIdentity {
        age_identity: Attr<String> = optional(
            "An age or SSH private key, as text. With it, the provider can read sealed files and \
             seal them again."
        )
        .sensitive(),
        age_identity_path: Attr<String> = optional("The file of that key."),
    }
}

impl AgeIdentity {
    pub(super) fn validate(&self) -> Result<()> {
        self.text_or_file().validate()
    }

    /// The key is read only when it is needed, so a plan that needs none works without it.
    pub(super) fn keys(&self) -> Result<Attr<Keys>> {
        if self.age_identity.is_unknown() || self.age_identity_path.is_unknown() {
            return Ok(Attr::Unknown);
        }
        if self
            .age_identity_path
            .as_deref()
            .is_some_and(|path| path.contains("AGE-SECRET-KEY"))
        {
            let summary = "age_identity_path seems to hold the key itself, not a path";
            return Err(Diagnostic::error(summary, "Use age_identity."));
        }
        let Some(input) = self.text_or_file().read()? else {
            return Ok(Attr::Null);
        };
        let keys = Keys::parse(&input.bytes);
        keys.map(Attr::Known)
            .map_err(|cause| Diagnostic::error(format!("cannot use {}: {cause}", input.name), ""))
    }

    fn text_or_file(&self) -> TextOrFile<'_> {
        TextOrFile {
            text: &self.age_identity,
            text_name: Self::names().age_identity,
            path: &self.age_identity_path,
            path_name: Self::names().age_identity_path,
        }
    }
}
