//! `data "remotefs_file"` and `ephemeral "remotefs_file"`: the same read, stored or not.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{accent_hint, file_path};
use crate::endpoint::{self, Endpoints, Owner, Place};
use crate::framework::{
    Attribute, Block, DataSource, Ephemeral, Kind, Lease, Result, Schema, Value,
};
use crate::remote::{Error, Read};

pub(crate) struct FileReader {
    pub(crate) endpoints: Arc<Endpoints>,
    pub(crate) owner: Owner,
}

impl Block for FileReader {
    fn schema(&self) -> Schema {
        let mut own = vec![
            file_path(),
            Attribute::computed(
                "content",
                Kind::String,
                "The content as text; null if it is not UTF-8.",
            ),
            Attribute::computed(
                "content_base64",
                Kind::String,
                "The exact bytes, as base64.",
            ),
        ];
        let mut description = "Reads a file of up to 16 MiB. **Its content lands in state and in saved plans.** \
            For a secret, use the ephemeral resource of the same name.";
        if self.owner == Owner::Ephemeral {
            description = "Reads a file of up to 16 MiB, and stores nothing. Its content can feed write-only attributes.";
            let revision = "The `revision` of the resource that writes the file. While that is unknown, the read waits for the write.";
            own.push(Attribute::optional("revision", Kind::String, revision));
        }
        Schema::new(
            "remotefs_file",
            description,
            [own, endpoint::attributes(self.owner)].concat(),
        )
    }

    fn validate(&self, config: &Value) -> Result<()> {
        endpoint::validate(config)
    }
}

#[async_trait]
impl DataSource for FileReader {
    async fn read(&self, config: Value) -> Result<Value> {
        with_content(&self.endpoints.place(&config)?, config).await
    }
}

#[async_trait]
impl Ephemeral for FileReader {
    async fn open(&self, config: Value) -> Result<(Value, Option<Lease>)> {
        let result = match self.endpoints.find(&config)? {
            Some(place) => with_content(&place, config).await?,
            // It is opened again at apply, when the provider's configuration is known.
            None => config
                .with("content", Value::Unknown)
                .with("content_base64", Value::Unknown),
        };
        Ok((result, None))
    }
}

async fn with_content(place: &Place, config: Value) -> Result<Value> {
    let mut bytes = Vec::new();
    if place
        .remote
        .read(&place.path, None, &mut bytes)
        .await
        .map_err(place.cannot("read"))?
        == Read::Absent
    {
        let advice = "If Terraform writes it in this run, make this block wait: with revision for an ephemeral resource, or depends_on.";
        return Err(place.cannot("read")(Error::new(
            "there is no such file",
            advice.to_owned() + accent_hint(&place.path.to_string()),
        )));
    }
    Ok(config
        .with("content_base64", STANDARD.encode(&bytes))
        .with("content", String::from_utf8(bytes).ok()))
}
