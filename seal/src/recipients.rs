//! Public keys, and sealing to them.

use std::collections::BTreeSet;
use std::io::Write;
use std::str::FromStr;

use age::stream::StreamWriter;
use age::{Encryptor, pq, ssh, x25519};

use crate::Error;

/// An age or SSH public key, in one spelling and without its comment.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Recipient(String);

#[derive(Clone, Default, PartialEq)]
pub struct Recipients(pub BTreeSet<Recipient>);

impl FromStr for Recipient {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.contains("PRIVATE KEY") || text.to_uppercase().contains("AGE-SECRET-KEY") {
            return Err("It is a private key. Give the public one.".to_owned());
        }
        if text.contains('\n') {
            return Err("It has several lines. Give each key by itself.".to_owned());
        }
        let key = if text.starts_with("ssh-") {
            text.split_whitespace()
                .take(2)
                .collect::<Vec<_>>()
                .join(" ")
        } else {
            text.to_ascii_lowercase()
        };
        match parse(&key) {
            Some(_) => Ok(Self(key)),
            None => Err(
                "It must be an age public key (age1...), or an ssh-ed25519 or ssh-rsa one \
                         of 2,048 bits or more."
                    .to_owned(),
            ),
        }
    }
}

impl Recipients {
    /// What is written to the result goes to `output` sealed. Call its `finish` at the end.
    pub fn seal<W: Write>(&self, output: W) -> Result<StreamWriter<W>, Error> {
        let keys: Vec<_> = self.0.iter().filter_map(|key| parse(&key.0)).collect();
        let encryptor = Encryptor::with_recipients(keys.iter().map(|key| &**key))?;
        Ok(encryptor.wrap_output(output)?)
    }
}

#[expect(
    deprecated,
    reason = "these are the keys that people and their age programs have"
)]
fn parse(text: &str) -> Option<Box<dyn age::Recipient>> {
    if let Ok(key) = text.parse::<x25519::Recipient>() {
        return Some(Box::new(key));
    }
    if let Ok(key) = text.parse::<pq::Recipient>() {
        return Some(Box::new(key));
    }
    Some(Box::new(text.parse::<ssh::Recipient>().ok()?))
}
