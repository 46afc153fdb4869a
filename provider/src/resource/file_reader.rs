//! `data "remotefs_file"` and `ephemeral "remotefs_file"`. They differ only in what is stored.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::location;
use super::path::{accent_hint, file_path};
use crate::endpoint::{EndpointBlocks, Endpoints, Location, Place};
use crate::framework::{
    Attr, Block, BlockKind, DataSource, Diagnostics, Ephemeral, Lease, Result, computed, flatten,
    model, optional,
};
use crate::remote::{Error, Read};

model! {
    pub(crate) struct ReadFile for block {
        path: Attr<String> = file_path(),
        content: Attr<String> = computed("The content as text; null if it is not UTF-8."),
        content_base64: Attr<String> = computed("The exact bytes, as base64."),
        revision: Attr<String> = optional(
            "The `revision` of the resource that writes the file. While that is unknown, the read \
             waits for the write."
        )
        .only_if(block == BlockKind::Ephemeral),
        endpoint: EndpointBlocks = flatten(),
    }
}

pub(crate) struct FileReader {
    endpoints: Arc<Endpoints>,
}

pub(crate) struct EphemeralFileReader {
    endpoints: Arc<Endpoints>,
}

impl ReadFile {
    fn location(&self) -> Location {
        location::new(&self.path, &self.endpoint)
    }

    async fn download(&mut self, place: &Place) -> Result<()> {
        let mut bytes = Vec::new();
        let read = place.remote.read(&place.path, None, &mut bytes).await;
        if read.map_err(place.cannot("read"))? == Read::Absent {
            let advice = format!(
                "If Terraform writes it in this run, make this block wait: with revision for an \
                 ephemeral resource, or depends_on.{}",
                accent_hint(&place.path.to_string())
            );
            let error = Error::new("there is no such file", advice);
            return Err(place.cannot("read")(error));
        }
        self.content_base64 = Attr::Known(STANDARD.encode(&bytes));
        self.content = String::from_utf8(bytes).ok().into();
        Ok(())
    }
}

impl FileReader {
    pub(crate) fn new(endpoints: &Arc<Endpoints>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
        }
    }
}

impl Block for FileReader {
    type Model = ReadFile;

    const NAME: &str = "remotefs_file";
    const DESCRIPTION: &str = "Reads a file of up to 16 MiB. **Its content lands in state and in \
        saved plans.** For a secret, use the ephemeral resource of the same name.";

    fn validate(&self, config: &ReadFile) -> Result<()> {
        config.location().validate()
    }
}

#[async_trait]
impl DataSource for FileReader {
    async fn read(&self, mut file: ReadFile) -> Result<ReadFile> {
        let place = self.endpoints.place(&file.location())?;
        file.download(&place).await?;
        Ok(file)
    }
}

impl EphemeralFileReader {
    pub(crate) fn new(endpoints: &Arc<Endpoints>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
        }
    }
}

impl Block for EphemeralFileReader {
    type Model = ReadFile;

    const NAME: &str = "remotefs_file";
    const DESCRIPTION: &str = "Reads a file of up to 16 MiB, and stores nothing. Its content can \
        feed write-only attributes.";

    fn validate(&self, config: &ReadFile) -> Result<()> {
        config.location().validate()
    }
}

#[async_trait]
impl Ephemeral for EphemeralFileReader {
    async fn open(&self, mut file: ReadFile, _: &Diagnostics) -> Result<(ReadFile, Option<Lease>)> {
        match self.endpoints.find(&file.location())? {
            Some(place) => file.download(&place).await?,
            // It is opened again in the apply, when the provider's configuration is known.
            None => {
                file.content = Attr::Unknown;
                file.content_base64 = Attr::Unknown;
            }
        }
        Ok((file, None))
    }
}
