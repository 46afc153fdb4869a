//! Checks that a file is an Ignition config, and makes the config that points to a link.
//!
//! No reason for a refusal quotes the file, because the file holds secrets.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::error::Category;
use serde_json::json;

pub const MEDIA_TYPE: &str = "application/vnd.coreos.ignition+json";
/// The size limit of a config. Ignition holds a config in memory, and the server reads it once
/// more at each fetch to check it.
pub const LARGEST: u64 = 64 << 20;
pub const TOO_LARGE: &str =
    "it is larger than 64 MiB; put large files in a public folder, and refer to them by URL";
const IS_BUTANE: &str = "it is Butane YAML; convert it first, with `butane --strict`";

/// The oldest spec with `httpHeaders`. So every Ignition that can send the token can read the
/// pointer.
const POINTER_SPEC: &str = "3.1.0";
/// The major and minor version. Newer specs may change the shape of anything but the version.
const NEWEST_KNOWN_SPEC: (u64, u64) = (3, 6);
/// How much of a file is read to recognise other formats.
const PREFIX_LEN: u64 = 16 << 10;
const UTF8_BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const BYTE_ORDER_MARKS: [&[u8]; 3] = [UTF8_BYTE_ORDER_MARK, b"\xff\xfe", b"\xfe\xff"];

/// The keys that tell what kind of config a file is.
#[derive(Deserialize)]
struct TopLevel {
    ignition: Option<Metadata>,
    /// Only a Butane config has this key.
    variant: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Metadata {
    version: String,
}

/// This is parsed only to check that each section is an object of lists.
#[derive(Deserialize)]
struct Sections {
    #[serde(rename = "storage")]
    _storage: Option<Section>,
    #[serde(rename = "systemd")]
    _systemd: Option<Section>,
    #[serde(rename = "passwd")]
    _passwd: Option<Section>,
}

type Section = BTreeMap<String, Option<Vec<IgnoredAny>>>;

enum Spec {
    Known,
    Newer,
    Invalid,
}

/// Whether a file's name marks it as a config.
pub fn is_config(name: &[u8]) -> bool {
    let has_extension = name
        .last_chunk::<4>()
        .is_some_and(|end| end.eq_ignore_ascii_case(b".ign"));
    // macOS keeps the attributes of `a.ign` in `._a.ign`.
    has_extension && !name.starts_with(b"._")
}

/// Returns the reason why a machine could not boot from this file, if there is one. This blocks.
pub fn fault(file: &File) -> io::Result<Option<String>> {
    let len = file.metadata()?.len();
    let mut prefix = vec![0; len.min(PREFIX_LEN) as usize];
    file.read_exact_at(&mut prefix, 0)?;
    if let Some(reason) = fault_in_prefix(&prefix, len) {
        return Ok(Some(reason.to_owned()));
    }

    let top_level: TopLevel = match parse(file, len) {
        Ok(top_level) => top_level,
        Err(error) => return explain(error, "its ignition.version is missing, or is not a string"),
    };
    if top_level.variant.is_some() {
        return Ok(Some(IS_BUTANE.to_owned()));
    }
    let Some(metadata) = top_level.ignition else {
        return Ok(Some("it is JSON, but has no ignition.version".to_owned()));
    };
    match classify_version(&metadata.version) {
        Spec::Known => match parse::<Sections>(file, len) {
            Ok(_) => Ok(None),
            Err(error) => explain(
                error,
                "storage, systemd and passwd must be objects of lists",
            ),
        },
        Spec::Newer => Ok(None),
        Spec::Invalid => Ok(Some(
            "its ignition.version is not the version of a spec, such as \"3.4.0\"".to_owned(),
        )),
    }
}

/// Returns the small config that sends a machine to a link. `ca` is PEM.
pub fn pointer(url: &str, header_token: Option<&str>, ca: Option<&str>) -> String {
    let mut replace = json!({ "source": url });
    if let Some(token) = header_token {
        replace["httpHeaders"] =
            json!([{ "name": "Authorization", "value": format!("Bearer {token}") }]);
    }
    let mut ignition = json!({ "version": POINTER_SPEC, "config": { "replace": replace } });
    if let Some(ca) = ca {
        let source = format!("data:text/plain;base64,{}", STANDARD.encode(ca));
        ignition["security"] =
            json!({ "tls": { "certificateAuthorities": [{ "source": source }] } });
    }
    json!({ "ignition": ignition }).to_string()
}

/// Finds what is wrong with a file from its length and its first bytes alone.
fn fault_in_prefix(prefix: &[u8], file_len: u64) -> Option<&'static str> {
    let text = prefix.trim_ascii();
    let is_whole_file = prefix.len() as u64 == file_len;
    if text.is_empty() && is_whole_file {
        Some("it is empty, and a machine would boot with no configuration")
    } else if file_len > LARGEST {
        Some(TOO_LARGE)
    } else if text.is_empty() || text.starts_with(b"{") {
        None
    } else if is_butane(text) {
        Some(IS_BUTANE)
    } else if BYTE_ORDER_MARKS.iter().any(|mark| text.starts_with(mark)) {
        Some("it starts with a byte-order mark, which Ignition rejects; save it as plain UTF-8")
    } else if text.starts_with(b"#cloud-config") {
        Some("it is a cloud-config, which Ignition does not read")
    } else {
        Some("it is not a JSON object")
    }
}

fn is_butane(text: &[u8]) -> bool {
    const KEY: &[u8] = b"variant:";
    if let Some(rest) = text.strip_prefix(UTF8_BYTE_ORDER_MARK)
        && rest.starts_with(KEY)
    {
        return true;
    }
    text.split(|&byte| byte == b'\n')
        .any(|line| line.trim_ascii_start().starts_with(KEY))
}

/// Ignition knows each spec by its exact version, so `3.4.1` is not valid.
fn classify_version(version: &str) -> Spec {
    let version = version.strip_suffix("-experimental").unwrap_or(version);
    let numbers: Option<Vec<u64>> = version.split('.').map(|part| part.parse().ok()).collect();
    match numbers.as_deref() {
        Some(&[major, minor, _]) if (major, minor) > NEWEST_KNOWN_SPEC => Spec::Newer,
        Some([2, 0..=4, 0] | [3, _, 0]) => Spec::Known,
        _ => Spec::Invalid,
    }
}

/// Parses the first `len` bytes of `file`.
fn parse<T: DeserializeOwned>(mut file: &File, len: u64) -> serde_json::Result<T> {
    file.rewind().map_err(serde_json::Error::io)?;
    serde_json::from_reader(BufReader::new(file.take(len)))
}

/// Turns a parse error into a reason. serde's own message is not used, because it could quote the
/// file. `wrong_shape` is the reason for valid JSON that has the wrong types.
fn explain(error: serde_json::Error, wrong_shape: &str) -> io::Result<Option<String>> {
    let reason = match error.classify() {
        Category::Io => return Err(error.into()),
        Category::Data => wrong_shape,
        Category::Eof => "its JSON is cut short",
        Category::Syntax => "it is not valid JSON",
    };
    let line = error.line();
    let column = error.column();
    Ok(Some(format!("{reason} (line {line}, column {column})")))
}
