//! The three ways to give a file its content.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::endpoint::local_path;
use crate::framework::{Diagnostic, Diagnostics, Result, Value};
use crate::remote::{Content, Sha512};
use crate::resource::accent_hint;

const SOURCES: [&str; 3] = ["inline_content", "inline_content_base64", "file_content"];
/// Terraform and the provider each hold several copies of inline content.
const LARGEST_INLINE: usize = 128 << 20;

pub(super) fn validate(config: &Value) -> Result<()> {
    if let Some(name) = SOURCES.into_iter().find(|name| {
        config[name]
            .str()
            .is_some_and(|it| it.len() > LARGEST_INLINE)
    }) {
        let detail = "Use file_content, which is streamed at any size.";
        return Err(Diagnostic::error(format!("{name} is larger than 128 MiB"), detail).at(name));
    }
    match SOURCES
        .into_iter()
        .filter(|name| config[name].is_set())
        .collect::<Vec<_>>()[..]
    {
        [first, second, ..] => Err(Diagnostic::error(
            format!("{first} and {second} are both set"),
            "A file has one source of content.",
        )
        .at(second)),
        _ => Ok(()),
    }
}

pub(super) fn is_null(config: &Value) -> bool {
    SOURCES.iter().all(|name| config[name].is_null())
}

pub(super) fn missing() -> Diagnostic {
    let detail = "Set inline_content, inline_content_base64 or file_content. If it comes from an ephemeral variable, give that a value.";
    Diagnostic::error("the file has to be written, but has no content", detail)
}

/// Checks at plan the source of a write that is due. Returns whether it is a local file that has yet to appear.
pub(super) fn check(config: &Value, notes: &Diagnostics) -> Result<bool> {
    let Some(path) = config["file_content"].str() else {
        return Ok(false);
    };
    match open(path) {
        Err(error) if is_awaited(config) => {
            notes.add(error.into_warning());
            Ok(true)
        }
        opened => opened.map(|_| false),
    }
}

/// The content's digest, if a plan can know it. A local file that is not there yet may be by the apply.
pub(super) async fn at_plan(config: &Value) -> Result<Option<Sha512>> {
    if is_awaited(config) || SOURCES.iter().any(|name| config[name].is_unknown()) {
        return Ok(None);
    }
    let unreadable = |cause| {
        Diagnostic::error(format!("cannot read file_content: {cause}"), "").at("file_content")
    };
    load(config)?.sha512().await.map(Some).map_err(unreadable)
}

pub(super) fn load(config: &Value) -> Result<Content> {
    validate(config)?;
    if let Some(text) = config["inline_content"].str() {
        return Ok(text.as_bytes().to_vec().into());
    }
    if config["inline_content_base64"].is_set() {
        let invalid = |reason: String| {
            Diagnostic::error("invalid inline_content_base64", reason).at("inline_content_base64")
        };
        return decode_base64(&config["inline_content_base64"])
            .map(Content::from)
            .map_err(invalid);
    }
    open(config["file_content"].str().ok_or_else(missing)?)
}

fn is_awaited(config: &Value) -> bool {
    config["file_content"]
        .str()
        .is_some_and(|path| !local_path(path).try_exists().unwrap_or(true))
}

fn open(path: &str) -> Result<Content> {
    let path = local_path(path);
    Content::from_file(&path).map_err(|cause| {
        // Someone who took the attribute at its name has put the content itself there.
        let is_text = path.as_os_str().len() > 1024 || path.to_string_lossy().contains('\n');
        let name = if is_text {
            "file_content".into()
        } else {
            path.to_string_lossy()
        };
        let detail =
            "file_content is the path of a local file, which must exist by the time of the apply.";
        let detail = detail.to_owned()
            + if path.exists() {
                ""
            } else {
                accent_hint(&name)
            };
        Diagnostic::error(format!("cannot read {name}: {cause}"), detail).at("file_content")
    })
}

/// Line breaks are allowed, since most tools wrap their base64.
pub(super) fn decode_base64(value: &Value) -> std::result::Result<Vec<u8>, String> {
    let text: Vec<u8> = value
        .str()
        .unwrap_or_default()
        .bytes()
        .filter(|byte| !byte.is_ascii_whitespace())
        .collect();
    STANDARD.decode(text).map_err(|_| {
        "It must be standard base64 with padding, as base64encode() and filebase64() make.".into()
    })
}
