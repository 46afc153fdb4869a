//! Text as people type it, and as their editors save it.

use std::borrow::Cow;
use std::io;
use std::path::Path;

use crate::{Error, Result};

/// Decodes UTF-8, or UTF-16 after its byte-order mark, as Windows PowerShell writes it. Returns
/// `None` for any other bytes.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}

/// Like [`decode`], but replaces malformed bytes. Use it for a format whose meaning is all in
/// ASCII, where a comment in some other encoding does no harm.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    text
}

/// Like [`decode`], but reads a file.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(Error::of("read", path))?;
    match decode(&bytes) {
        Some(text) => Ok(text.into_owned()),
        None => {
            let reason = "its encoding is unknown; save it as UTF-8";
            let cause = io::Error::new(io::ErrorKind::InvalidData, reason);
            Err(Error::of("read", path)(cause))
        }
    }
}
