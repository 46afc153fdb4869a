//! The three ways to give a file its content.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::Digest as _;

use crate::endpoint::local_path;
use crate::framework::{Attr, Diagnostic, Diagnostics, Model, Name, Result, model, optional};
use crate::remote::{Content, Sha512};
use crate::resource::location::accent_hint;

/// Terraform and the provider each hold several copies of inline content in memory.
const MAX_INLINE_SIZE: usize = 128 << 20;

model! {
    pub(crate) struct Source {
        inline_content: Attr<String> =
            optional("The content, as text. It is never stored.").write_only(),
        inline_content_base64: Attr<String> =
            optional("The content, as base64. It is never stored.")
                .write_only()
                .checked(decode_base64),
        file_content: Attr<String> = optional(
            "The path of a local file that holds the content. It need not exist before the apply."
        ),
    }
}

impl Source {
    pub(super) fn validate(&self) -> Result<()> {
        let mut given = Vec::new();
        for (name, value) in self.alternatives() {
            let Attr::Known(text) = value else {
                continue;
            };
            if text.len() > MAX_INLINE_SIZE {
                let error = Diagnostic::error(
                    format!("{name} is larger than 128 MiB"),
                    "Use file_content, which is streamed at any size.",
                );
                return Err(error.at(name));
            }
            given.push(name);
        }
        if let [first, second, ..] = given[..] {
            let error = Diagnostic::error(
                format!("{first} and {second} are both set"),
                "A file has one source of content.",
            );
            return Err(error.at(second));
        }
        Ok(())
    }

    pub(super) fn is_null(&self) -> bool {
        self.alternatives().iter().all(|(_, value)| value.is_null())
    }

    /// Checks the local file of a write that is being planned. It need not exist yet.
    pub(super) fn check_local_file(&self, diagnostics: &Diagnostics) -> Result<()> {
        match self.file_content.as_deref().map(open_local_file) {
            Some(Err(error)) if self.local_file_is_absent() => {
                diagnostics.add(error.into_warning());
                Ok(())
            }
            Some(Err(error)) => Err(error),
            Some(Ok(_)) | None => Ok(()),
        }
    }

    /// The inline content, if it is known.
    pub(super) fn inline(&self) -> Option<Vec<u8>> {
        match self.inline_content.as_deref() {
            Some(text) => Some(text.into()),
            None => decode_base64(self.inline_content_base64.as_deref()?).ok(),
        }
    }

    /// Equal for two sources that certainly have the same content. It reads no file.
    pub(super) fn identity(&self) -> Option<Sha512> {
        let digest = match self.file_content.as_deref() {
            Some(path) => sha2::Sha512::new_with_prefix("file ").chain_update(path),
            None => sha2::Sha512::new_with_prefix("text ").chain_update(self.inline()?),
        };
        Some(digest.finalize().into())
    }

    /// The content's SHA-512, if the plan can know it. A local file that is absent now may exist
    /// by the time of the apply.
    pub(super) async fn planned_sha512(&self) -> Result<Option<Sha512>> {
        let alternatives = self.alternatives();
        let is_unknown = alternatives.iter().any(|(_, value)| value.is_unknown());
        if is_unknown || self.local_file_is_absent() {
            return Ok(None);
        }
        match self.load()?.sha512().await {
            Ok(sha512) => Ok(Some(sha512)),
            Err(cause) => {
                let name = Self::names().file_content;
                Err(Diagnostic::error(format!("cannot read {name}: {cause}"), "").at(name))
            }
        }
    }

    pub(super) fn load(&self) -> Result<Content> {
        self.validate()?;
        if let Attr::Known(text) = &self.inline_content {
            return Ok(text.as_bytes().to_vec().into());
        }
        if let Attr::Known(text) = &self.inline_content_base64 {
            let name = Self::names().inline_content_base64;
            let bytes = decode_base64(text)
                .map_err(|reason| Diagnostic::error(format!("invalid {name}"), reason).at(name))?;
            return Ok(bytes.into());
        }
        match &self.file_content {
            Attr::Known(path) => open_local_file(path),
            Attr::Null | Attr::Unknown => Err(no_content_error()),
        }
    }

    fn alternatives(&self) -> [(Name, &Attr<String>); 3] {
        let names = Self::names();
        [
            (names.inline_content, &self.inline_content),
            (names.inline_content_base64, &self.inline_content_base64),
            (names.file_content, &self.file_content),
        ]
    }

    fn local_file_is_absent(&self) -> bool {
        match &self.file_content {
            Attr::Known(path) => matches!(local_path(path).try_exists(), Ok(false)),
            Attr::Null | Attr::Unknown => false,
        }
    }
}

pub(super) fn no_content_error() -> Diagnostic {
    Diagnostic::error(
        "the file has to be written, but has no content",
        "Set inline_content, inline_content_base64 or file_content. If it comes from an ephemeral \
         variable, give that a value.",
    )
}

fn open_local_file(path: &str) -> Result<Content> {
    let path = local_path(path);
    Content::from_file(&path).map_err(|cause| {
        let attribute = Source::names().file_content;
        // The name misleads some users into putting the content there. We must not print that.
        let text = path.to_string_lossy();
        let looks_like_content = path.as_os_str().len() > 1024 || text.contains('\n');
        let name = if looks_like_content {
            attribute.as_str()
        } else {
            &text
        };
        let hint = if path.exists() { "" } else { accent_hint(name) };
        let detail = format!(
            "{attribute} is the path of a local file, which must exist by the time of the \
             apply.{hint}"
        );
        Diagnostic::error(format!("cannot read {name}: {cause}"), detail).at(attribute)
    })
}

/// Line breaks are allowed, because most tools wrap their base64.
fn decode_base64(text: &str) -> Result<Vec<u8>, String> {
    let mut encoded = text.as_bytes().to_vec();
    encoded.retain(|byte| !byte.is_ascii_whitespace());
    STANDARD.decode(encoded).map_err(|_| {
        "It must be standard base64 with padding, as base64encode() and filebase64() make.".into()
    })
}
