//! `data "remotefs_file"` and `ephemeral "remotefs_file"`. They differ only in what is stored.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;
use parking_lot::Mutex;

use super::location::{self, accent_hint, file_path};
use super::written_urls::WrittenUrls;
use crate::endpoint::{ConnectedPlace, EndpointBlocks, Endpoints, LocationConfig};
use crate::framework::{
    Attr, Block, BlockKind, DataSource, Diagnostic, Diagnostics, Ephemeral, Lease, Result,
    computed, flatten, model, optional,
};
use crate::remote::{Error, Read};

model! {
    pub(crate) struct ReadFile for block {
        path: Attr<String> = file_path(),
        content: Attr<String> = computed("The content as text; null if it is not UTF-8.").sensitive_if(block == BlockKind::Ephemeral),
        content_base64: Attr<String> = computed("The exact bytes, as base64.").sensitive_if(block == BlockKind::Ephemeral),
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
    written_urls: Arc<WrittenUrls>,
    read_secrets: Arc<ReadSecrets>,
}

impl ReadFile {
    fn location(&self) -> LocationConfig {
        location::new(&self.path, &self.endpoint)
    }

    async fn download(place: &ConnectedPlace) -> Result<Vec<u8>> {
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
        Ok(bytes)
    }

    fn with_content(mut self, bytes: Attr<Vec<u8>>) -> Self {
        if let Attr::Known(bytes) = bytes {
            self.content_base64 = Attr::Known(STANDARD.encode(&bytes));
            self.content = String::from_utf8(bytes).ok().into();
        } else {
            // It is opened again in the apply, when the provider's configuration is known.
            self.content = Attr::Unknown;
            self.content_base64 = Attr::Unknown;
        }
        self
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
    async fn read(&self, file: ReadFile) -> Result<ReadFile> {
        let place = self.endpoints.place(&file.location())?;
        // This never opens a sealed file, because the content would be stored.
        Ok(file.with_content(Attr::Known(ReadFile::download(&place).await?)))
    }
}

impl EphemeralFileReader {
    pub(crate) fn new(
        endpoints: &Arc<Endpoints>,
        written_urls: &Arc<WrittenUrls>,
        read_secrets: &Arc<ReadSecrets>,
    ) -> Self {
        Self {
            written_urls: Arc::clone(written_urls),
            read_secrets: Arc::clone(read_secrets),
            endpoints: Arc::clone(endpoints),
        }
    }

    fn unsealed(&self, place: &ConnectedPlace, bytes: Vec<u8>) -> Result<Attr<Vec<u8>>> {
        if !davkeep_seal::is_sealed(&bytes) {
            return Ok(Attr::Known(bytes));
        }
        let keys = match self.endpoints.age_keys()? {
            Attr::Known(keys) => keys,
            Attr::Unknown => return Ok(Attr::Unknown),
            Attr::Null => {
                return Err(Diagnostic::error(
                    format!(
                        "cannot open {}: it is sealed, and the provider has no key",
                        place.url
                    ),
                    "Give the provider an age_identity or age_identity_path that is among the \
                     file's recipients. To destroy without one, add -refresh=false. To copy the \
                     sealed bytes as they are, read them with the data source.",
                ));
            }
        };
        let mut content = Vec::new();
        let opened = keys.open(&bytes[..], |piece| {
            content.extend_from_slice(piece);
            Ok(())
        });
        opened.map_err(|cause: davkeep_seal::Error| {
            let summary = format!("cannot open {}: {cause}", place.url);
            Diagnostic::error(summary, "Check the provider's age_identity.")
        })?;
        Ok(Attr::Known(content))
    }
}

impl Block for EphemeralFileReader {
    type Model = ReadFile;

    const NAME: &str = "remotefs_file";
    const DESCRIPTION: &str = "Reads a file of up to 16 MiB, and stores nothing. Its content can \
        feed write-only attributes. It opens a sealed file with the provider's `age_identity`.";

    fn validate(&self, config: &ReadFile) -> Result<()> {
        config.location().validate()
    }
}

#[async_trait]
impl Ephemeral for EphemeralFileReader {
    async fn open(&self, file: ReadFile, _: &Diagnostics) -> Result<(ReadFile, Option<Lease>)> {
        let content = match self.endpoints.find(&file.location())? {
            // The CLI opens it again after the write, even where `revision` does not make it wait.
            Some(place) if self.written_urls.due.lock().contains(&place.url) => Attr::Unknown,
            Some(place) => self.unsealed(&place, ReadFile::download(&place).await?)?,
            None => Attr::Unknown,
        };
        if let Attr::Known(bytes) = &content {
            self.read_secrets.add(bytes);
        }
        Ok((file.with_content(content), None))
    }
}

/// What the ephemeral `remotefs_file` has read in this run. A file that holds any of it is written
/// as a secret.
#[derive(Default)]
pub(crate) struct ReadSecrets(Mutex<Vec<Vec<u8>>>);

impl ReadSecrets {
    pub(super) fn add(&self, content: &[u8]) {
        // A configuration often cuts the final line break off.
        let trimmed = content.trim_ascii();
        if !trimmed.is_empty() {
            let forms = [
                trimmed.to_vec(),
                STANDARD.encode(content).into(),
                STANDARD.encode(trimmed).into(),
                escaped_for_json(trimmed),
                escaped_for_url(trimmed),
            ];
            self.0
                .lock()
                .extend(forms.into_iter().chain(inside_base64(trimmed)));
        }
    }

    pub(super) fn are_in(&self, content: &[u8]) -> bool {
        let secrets = self.0.lock();
        secrets.iter().any(|it| memmem::find(content, it).is_some())
    }
}

/// What the base64 of any longer text has of it. That depends on where in a group of three it starts.
fn inside_base64(text: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let tails = (0..3).filter_map(|skipped| text.get(skipped..));
    let groups = tails.map(|tail| &tail[..tail.len() / 3 * 3]);
    let long = groups.filter(|groups| groups.len() >= 6);
    long.map(|groups| STANDARD.encode(groups).into())
}

/// As `urlencode()` spells it, which differs from an HTML form in two characters.
fn escaped_for_url(text: &[u8]) -> Vec<u8> {
    let form: String = url::form_urlencoded::byte_serialize(text).collect();
    form.replace('*', "%2A").replace("%7E", "~").into()
}

/// As `jsonencode()` spells it between the quotes.
fn escaped_for_json(text: &[u8]) -> Vec<u8> {
    let quoted = serde_json::Value::from(String::from_utf8_lossy(text)).to_string();
    quoted[1..quoted.len() - 1]
        .replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026")
        .into()
}
