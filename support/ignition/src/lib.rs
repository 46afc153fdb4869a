//! Checks that a file is an Ignition config, and makes the config that points to a link.
//!
//! No reason for a refusal quotes the file, because the file holds secrets.
//!
//! It serves davkeep's other packages, which name its exact version. It promises nothing to anyone
//! else.

mod config;
mod decode;
mod disks;
mod findings;
mod nodes;
mod resources;
mod rules;
mod unit_syntax;
mod units;
mod urls;

use std::fs::File;
use std::io;

use positioned_io::ReadAt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde_json::json;

pub use config::Accepted;
use config::IS_BUTANE;
pub use findings::Fault;

pub const MEDIA_TYPE: &str = "application/vnd.coreos.ignition+json";
/// The size limit of a config. Ignition holds a config in memory, and so does the check.
pub const LARGEST: u64 = 64 << 20;
pub const TOO_LARGE: &str =
    "it is larger than 64 MiB; put large files in a public folder, and refer to them by URL";
/// The header of a reply that passes on one of Ignition's warnings.
pub const WARNING_HEADER: &str = "davkeep-warning";

/// The oldest spec with `httpHeaders`. So every Ignition that can send the token can read the
/// pointer.
const POINTER_SPEC: &str = "3.1.0";
/// A fetch spends its use even if Ignition has stopped waiting, which by default is after 10 seconds.
const RESPONSE_TIMEOUT_SECONDS: u32 = 120;
/// How much of a file is read to recognise other formats.
const PREFIX_LEN: usize = 16 << 10;
/// Larger files are checked one at a time, to save memory.
const SMALL: u64 = 1 << 20;
const UTF8_BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const BYTE_ORDER_MARKS: [&[u8]; 3] = [UTF8_BYTE_ORDER_MARK, b"\xff\xfe", b"\xfe\xff"];

/// Whether a file's name marks it as a config.
pub fn is_config(name: &[u8]) -> bool {
    let has_extension = name
        .last_chunk::<4>()
        .is_some_and(|end| end.eq_ignore_ascii_case(b".ign"));
    // macOS keeps the attributes of `a.ign` in `._a.ign`.
    has_extension && !name.starts_with(b"._")
}

/// Whether Ignition would accept this config.
pub fn check(content: &[u8]) -> Result<Accepted, Fault> {
    let prefix = &content[..content.len().min(PREFIX_LEN)];
    if let Some(reason) = fault_in_prefix(prefix, content.len() as u64) {
        return Err(Fault::of_file(reason));
    }
    // Ignition, too, replaces bytes that are not UTF-8.
    let text = String::from_utf8_lossy(content);
    config::check(serde_json::from_str(&text).map_err(explain)?)
}

/// Like [`check`], but reads a file. This blocks.
pub fn check_file(file: &File) -> io::Result<Result<Accepted, Fault>> {
    static LARGE_CHECK: Mutex<()> = Mutex::new(());
    let len = file.metadata()?.len();
    if len > LARGEST {
        return Ok(Err(Fault::of_file(TOO_LARGE)));
    }
    let _turn = (len > SMALL).then(|| LARGE_CHECK.lock());
    let mut content = vec![0; len as usize];
    file.read_exact_at(0, &mut content)?;
    Ok(check(&content))
}

/// Returns the small config that sends a machine to a link. `ca` is PEM.
pub fn pointer(url: &str, header_token: Option<&str>, ca: Option<&str>) -> String {
    let mut link = json!({ "source": url });
    if let Some(token) = header_token {
        link["httpHeaders"] =
            json!([{ "name": "Authorization", "value": format!("Bearer {token}") }]);
    }
    // With `replace`, the config would lose the CA, and could fetch nothing more from this server.
    let mut ignition = json!({
        "version": POINTER_SPEC,
        "config": { "merge": [link] },
        "timeouts": { "httpResponseHeaders": RESPONSE_TIMEOUT_SECONDS },
    });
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

/// serde's own message is not used, because it could quote the file.
fn explain(error: serde_json::Error) -> Fault {
    let reason = if error.is_eof() {
        "its JSON is cut short"
    } else {
        "it is not valid JSON"
    };
    let line = error.line();
    let column = error.column();
    Fault::of_file(format!("{reason} (line {line}, column {column})"))
}
