//! What makes a file an Ignition config. No reason quotes the file, which holds secrets.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::error::Category;
use serde_json::json;

pub const MEDIA_TYPE: &str = "application/vnd.coreos.ignition+json";
/// Ignition holds a config in memory, and each fetch reads it once more to check it.
pub const LARGEST: u64 = 64 << 20;
pub const TOO_LARGE: &str =
    "it is larger than 64 MiB; put large files in a public folder, and refer to them by URL";
/// The oldest spec with `httpHeaders`, so that every Ignition which can send the token can read the pointer.
const POINTER_SPEC: &str = "3.1.0";
/// Newer specs may change the shape of anything but the version.
const NEWEST_KNOWN: (u64, u64) = (3, 6);

#[derive(Deserialize)]
struct Outline {
    ignition: Option<Header>,
    variant: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Header {
    version: String,
}

/// Read only to see that each section is an object.
#[derive(Deserialize)]
struct Sections {
    #[serde(rename = "storage")]
    _storage: Option<BTreeMap<String, Option<Vec<IgnoredAny>>>>,
    #[serde(rename = "systemd")]
    _systemd: Option<BTreeMap<String, Option<Vec<IgnoredAny>>>>,
    #[serde(rename = "passwd")]
    _passwd: Option<BTreeMap<String, Option<Vec<IgnoredAny>>>>,
}

/// Whether a file's name marks it as a config. macOS keeps the attributes of `a.ign` in `._a.ign`.
pub fn is_config(name: &[u8]) -> bool {
    let has_extension = name
        .last_chunk::<4>()
        .is_some_and(|end| end.eq_ignore_ascii_case(b".ign"));
    has_extension && !name.starts_with(b"._")
}

/// Why a machine could not boot from this file, if there is a reason. Blocks.
pub fn fault(mut file: &File) -> io::Result<Option<String>> {
    let len = file.metadata()?.len();
    let mut start = vec![0; len.min(16 << 10) as usize];
    file.read_exact_at(&mut start, 0)?;
    if let Some(reason) = obvious_fault(&start, len) {
        return Ok(Some(reason.to_owned()));
    }
    file.rewind()?;
    let version = match serde_json::from_reader(BufReader::new(file.take(len))) {
        Ok(Outline {
            ignition: Some(header),
            variant: None,
        }) => header.version,
        Ok(Outline {
            variant: Some(_), ..
        }) => return Ok(Some(BUTANE.to_owned())),
        Ok(_) => return Ok(Some("it is JSON, but has no ignition.version".to_owned())),
        Err(error) => return explain(error, "its ignition.version is missing, or is not a string"),
    };
    // Ignition knows each spec by its exact version.
    let bare = version.strip_suffix("-experimental").unwrap_or(&version);
    let numbers: Option<Vec<u64>> = bare.split('.').map(|it| it.parse().ok()).collect();
    match numbers.as_deref() {
        Some(&[major, minor, _]) if (major, minor) > NEWEST_KNOWN => Ok(None),
        Some([2, 0..=4, 0] | [3, _, 0]) => {
            file.rewind()?;
            let sections = serde_json::from_reader::<_, Sections>(BufReader::new(file.take(len)));
            sections.map_or_else(
                |error| {
                    explain(
                        error,
                        "storage, systemd and passwd must be objects of lists",
                    )
                },
                |_| Ok(None),
            )
        }
        _ => Ok(Some(
            "its ignition.version is not the version of a spec, such as \"3.4.0\"".to_owned(),
        )),
    }
}

/// The small config that sends a machine to a link. `ca` is PEM.
pub fn pointer(url: &str, header_token: Option<&str>, ca: Option<&str>) -> String {
    let mut ignition =
        json!({ "version": POINTER_SPEC, "config": { "replace": { "source": url } } });
    if let Some(token) = header_token {
        ignition["config"]["replace"]["httpHeaders"] =
            json!([{ "name": "Authorization", "value": format!("Bearer {token}") }]);
    }
    if let Some(ca) = ca {
        let source = format!("data:text/plain;base64,{}", STANDARD.encode(ca));
        ignition["security"] =
            json!({ "tls": { "certificateAuthorities": [{ "source": source }] } });
    }
    json!({ "ignition": ignition }).to_string()
}

const BUTANE: &str = "it is Butane YAML; convert it first, with `butane --strict`";

fn obvious_fault(start: &[u8], len: u64) -> Option<&'static str> {
    let text = start.trim_ascii();
    let has_line = |key: &[u8]| {
        start
            .split(|&byte| byte == b'\n')
            .any(|line| line.trim_ascii_start().starts_with(key))
    };
    match text {
        [] if len == start.len() as u64 => {
            Some("it is empty, and a machine would boot with no configuration")
        }
        _ if len > LARGEST => Some(TOO_LARGE),
        [] | [b'{', ..] => None,
        _ if has_line(b"variant:") || text.starts_with(b"\xef\xbb\xbfvariant:") => Some(BUTANE),
        [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Some("it starts with a byte-order mark, which Ignition rejects; save it as plain UTF-8")
        }
        _ if text.starts_with(b"#cloud-config") => {
            Some("it is a cloud-config, which Ignition does not read")
        }
        _ => Some("it is not a JSON object"),
    }
}

fn explain(error: serde_json::Error, wrong_shape: &str) -> io::Result<Option<String>> {
    let what = match error.classify() {
        Category::Io => return Err(error.into()),
        Category::Data => wrong_shape,
        Category::Eof => "its JSON is cut short",
        Category::Syntax => "it is not valid JSON",
    };
    Ok(Some(format!(
        "{what} (line {}, column {})",
        error.line(),
        error.column()
    )))
}
