//! Public keys, and sealing to them.

use std::collections::BTreeSet;
use std::io::Write;
use std::str::FromStr;

use age::stream::StreamWriter;
use age::{Encryptor, pq, ssh, x25519};

use crate::Error;

const KINDS: &str = "It must be an age public key (age1...), or an ssh-ed25519 or ssh-rsa one of 2,048 bits or more.";
/// No public key is shorter than one of age's.
const SHORTEST_KEY: usize = 62;
const ABBREVIATION_LEN: usize = 48;

/// An age or SSH public key, in one spelling and without its comment.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Recipient(String);

#[derive(Clone, Default, PartialEq)]
pub struct Recipients(pub BTreeSet<Recipient>);

impl Recipient {
    /// age seals to such a key only beside others of its kind.
    pub fn is_post_quantum(&self) -> bool {
        kind(&self.0) == Some("age1pq")
    }

    /// Enough of its start to find it by.
    pub fn abbreviation(&self) -> String {
        abbreviate(&self.0)
    }
}

impl FromStr for Recipient {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.contains("PRIVATE KEY")
            || text.to_uppercase().contains("AGE-SECRET-KEY")
            || text.starts_with("AGE-PLUGIN-")
        {
            return Err("It is a private key. Give the public one.".to_owned());
        }
        if text.contains('\n') {
            return Err("It has several lines. Give each key by itself.".to_owned());
        }
        // All that follows an SSH key would pass for its comment.
        if count_keys(text) > 1 {
            return Err("It holds several keys. Give each key by itself.".to_owned());
        }
        let key = if text.starts_with("ssh-") {
            text.split_whitespace()
                .take(2)
                .collect::<Vec<_>>()
                .join(" ")
        } else {
            text.to_ascii_lowercase()
        };
        if parse(&key).is_some() {
            return Ok(Self(key));
        }
        // Text of no known kind may be a secret in the wrong place, so it is not quoted.
        let what = match kind(&key) {
            None => return Err(KINDS.to_owned()),
            Some("age" | "age1pq") => "a damaged age key".to_owned(),
            Some("ssh-ed25519" | "ssh-rsa") => "a damaged or short SSH key".to_owned(),
            Some(kind) => match kind.strip_prefix("age1") {
                Some(plugin) => format!("a recipient of the plugin age-plugin-{plugin}"),
                None => format!("an SSH key of the type {kind}"),
            },
        };
        Err(format!("{} is {what}. {KINDS}", abbreviate(text)))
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

/// The type of an SSH key, or what an age key has before its data.
fn kind(key: &str) -> Option<&str> {
    let word = key.split_whitespace().next()?;
    if word.starts_with("age1") {
        // The data is Bech32, which has no 1.
        return Some(word.rsplit_once('1')?.0);
    }
    let ssh_types = ["ssh-", "ecdsa-sha2-", "sk-ssh-", "sk-ecdsa-"];
    let is_ssh = ssh_types.iter().any(|start| word.starts_with(start));
    is_ssh.then_some(word)
}

/// The data of each SSH key starts with AAAA.
fn count_keys(text: &str) -> usize {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '+' && it != '/')
        .filter(|word| word.len() >= SHORTEST_KEY)
        .filter(|word| word.starts_with("AAAA") || word.to_ascii_lowercase().contains("age1"))
        .count()
}

fn abbreviate(key: &str) -> String {
    key.chars()
        .take(ABBREVIATION_LEN)
        .chain("...".chars())
        .collect()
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
