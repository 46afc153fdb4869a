//! The names that client certificates may have.

use crate::error::{Error, Result};

/// The name of the client certificate that may do everything.
pub const ADMIN: &str = "admin";

/// The longest common name that X.509 allows.
const MAX_LENGTH: usize = 64;

/// Whether `name` matches `[a-z0-9][a-z0-9._@-]*`, which makes it safe in a path.
pub fn is_valid_name(name: &str) -> bool {
    let is_letter_or_digit = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_allowed = |c: char| is_letter_or_digit(c) || "._@-".contains(c);
    name.starts_with(is_letter_or_digit) && name.chars().all(is_allowed)
}

/// Like [`is_valid_name`], with a limit on the length and an error that explains the rule.
pub fn check_name(name: &str) -> Result<()> {
    if is_valid_name(name) && name.len() <= MAX_LENGTH {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{name:?} is not a valid name: use up to {MAX_LENGTH} lower-case letters, digits and \
         . _ @ -, starting with a letter or a digit"
    )))
}
