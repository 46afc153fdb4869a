//! The digests that private state holds in place of content.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::hmac;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, Semaphore};

use crate::remote::Sha512;

/// Each run of Argon2 takes 32 MiB, so this bounds memory at any `-parallelism`.
static ARGON2_PERMITS: Semaphore = Semaphore::const_new(4);
static ARGON2_CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

/// The result of Argon2, by content and salt.
type Cache = HashMap<(Sha512, [u8; 16]), Arc<OnceCell<[u8; 32]>>>;

/// It is stored as the hex SHA-512, as `$argon2id$<salt>$<hex>` or as `$hmac$<key's ID>$<hex>`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum Digest {
    Plain(Sha512),
    Salted(Salt, [u8; 32]),
    /// Quick to compute, but only with a key that is never stored.
    Keyed(KeyId, [u8; 32]),
}

/// The secret that davkeep has for one path.
#[derive(Clone, Copy)]
pub(crate) struct Key(pub(crate) [u8; 32]);

/// It tells another key from other content.
type KeyId = [u8; 8];

#[derive(Clone, PartialEq)]
pub(crate) struct Salt {
    bytes: [u8; 16],
    /// The hex digits as the user typed them.
    text: String,
}

impl Digest {
    pub(crate) async fn of(content: &Sha512, salt: Option<&Salt>) -> Self {
        match salt {
            None => Self::Plain(*content),
            Some(salt) => Self::Salted(salt.clone(), argon2(*content, salt.bytes).await),
        }
    }

    pub(crate) fn keyed(content: &Sha512, key: Key) -> Self {
        Self::Keyed(key.id(), key.sign(content))
    }

    /// Compares under this digest's own scheme. It is false if that needs another key.
    pub(crate) async fn matches(&self, content: &Sha512, key: Option<Key>) -> bool {
        match self {
            Self::Keyed(..) => key.is_some_and(|key| *self == Self::keyed(content, key)),
            _ => *self == Self::of(content, self.salt()).await,
        }
    }

    /// Whether it is keyed, and `key` is not its key.
    pub(crate) fn lacks_key(&self, key: Option<Key>) -> bool {
        matches!(self, Self::Keyed(id, _) if key.map(Key::id) != Some(*id))
    }

    pub(crate) fn salt(&self) -> Option<&Salt> {
        match self {
            Self::Salted(salt, _) => Some(salt),
            Self::Plain(_) | Self::Keyed(..) => None,
        }
    }
}

impl Key {
    fn id(self) -> KeyId {
        *self.sign(b"id").first_chunk().expect("it is longer")
    }

    fn sign(self, message: &[u8]) -> [u8; 32] {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.0), message);
        tag.as_ref().try_into().expect("SHA-256 has 32 bytes")
    }
}

impl Salt {
    pub(crate) fn random() -> Self {
        let bytes = rand::random();
        Self {
            bytes,
            text: hex::encode(bytes),
        }
    }
}

impl FromStr for Salt {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = decode_hex(text).ok_or(
            "A salt is exactly 32 hex digits, such as the `hex` of a random_bytes resource with \
             length = 16.",
        )?;
        Ok(Self {
            bytes,
            text: text.to_owned(),
        })
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const MALFORMED: &str = "the digest is malformed";
        if let Some(keyed) = text.strip_prefix("$hmac$") {
            let (id, hash) = keyed.split_once('$').ok_or(MALFORMED)?;
            let (id, hash) = decode_hex(id).zip(decode_hex(hash)).ok_or(MALFORMED)?;
            return Ok(Self::Keyed(id, hash));
        }
        let Some(salted) = text.strip_prefix("$argon2id$") else {
            return Ok(Self::Plain(decode_hex(&text).ok_or(MALFORMED)?));
        };
        let (salt, hash) = salted.split_once('$').ok_or(MALFORMED)?;
        let salt = salt.parse().map_err(|_| MALFORMED)?;
        Ok(Self::Salted(salt, decode_hex(hash).ok_or(MALFORMED)?))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        match digest {
            Digest::Plain(hash) => hex::encode(hash),
            Digest::Salted(salt, hash) => format!("$argon2id${}${}", salt.text, hex::encode(hash)),
            Digest::Keyed(id, hash) => format!("$hmac${}${}", hex::encode(id), hex::encode(hash)),
        }
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Digest(hidden)")
    }
}

/// Runs Argon2 only once for each content and salt.
async fn argon2(content: Sha512, salt: [u8; 16]) -> [u8; 32] {
    let cached = Arc::clone(ARGON2_CACHE.lock().entry((content, salt)).or_default());
    let compute = async || {
        let _permit = ARGON2_PERMITS.acquire().await;
        match tokio::task::spawn_blocking(move || run_argon2(content, salt)).await {
            Ok(Ok(hash)) => hash,
            _ => panic!("Argon2 could not get its 32 MiB of memory"),
        }
    };
    *cached.get_or_init(compute).await
}

/// Argon2id over the hex SHA-512. The parameters are part of the stored format.
fn run_argon2(content: Sha512, salt: [u8; 16]) -> argon2::Result<[u8; 32]> {
    let params = Params::new(32 << 10, 3, 4, Some(32))?;
    let argon2 = Argon2::new(Algorithm::Argon2id, Version::V0x13, params);
    let mut hash = [0; 32];
    argon2.hash_password_into(hex::encode(content).as_bytes(), &salt, &mut hash)?;
    Ok(hash)
}

fn decode_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    hex::decode(text).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::Content;

    #[tokio::test]
    async fn digests_equal_those_of_the_go_provider() {
        let rows: Vec<Vec<&str>> = include_str!("../testdata/digests.tsv")
            .lines()
            .skip(1)
            .map(|row| row.split('\t').collect())
            .collect();
        assert_eq!(rows.len(), 9);
        for row in rows {
            let [content, salt, expected] = row[..] else {
                panic!("a row has three columns: {row:?}");
            };
            let content = Content::from(hex::decode(content).unwrap())
                .sha512()
                .await
                .unwrap();
            let digest = Digest::of(&content, salt.parse().ok().as_ref()).await;
            assert_eq!(String::from(digest), expected);

            let stored = Digest::try_from(expected.to_owned()).unwrap();
            assert!(stored.matches(&content, None).await);
            assert!(!stored.matches(&[0; 64], None).await);
        }
    }
}
