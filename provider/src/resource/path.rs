//! The `path` attribute.

use crate::framework::{Declaration, required};
use crate::remote::RemotePath;

pub(super) fn file_path() -> Declaration<String> {
    required("Where the file is, below the endpoint's base.").checked(|text| {
        if text.parse::<RemotePath>()?.is_root() {
            return Err("The path must name something below the endpoint's base.".to_owned());
        }
        Ok(())
    })
}

pub(super) fn directory_path() -> Declaration<String> {
    required("Where the directory is, below the endpoint's base.").checked(str::parse::<RemotePath>)
}

/// Text to append to the error about a path that was not found. It is empty for an ASCII path.
pub(super) fn accent_hint(path: &str) -> &'static str {
    if path.is_ascii() {
        return "";
    }
    " Terraform turns all text into Unicode's composed form (NFC), so it cannot name a file whose \
     accents are decomposed (NFD). Rename such a file."
}
