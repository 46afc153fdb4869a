//! The digests that private state holds in place of content.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use argon2::{Algorithm, Argon2, Params, Version};
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, Semaphore};

use crate::remote::Sha512;

/// Each run of Argon2 takes 32 MiB, so this bounds memory at any `-parallelism`.
static RUNS: Semaphore = Semaphore::const_new(4);
static KNOWN: LazyLock<Mutex<Memo>> = LazyLock::new(Mutex::default);

type Memo = HashMap<(Sha512, [u8; 16]), Arc<OnceCell<[u8; 32]>>>;

/// Spelled as the hex SHA-512, or as `$argon2id$<salt>$<hex>`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum Digest {
    Plain(Sha512),
    Salted(Salt, [u8; 32]),
}

/// 16 bytes, and the hex digits as the user typed them.
#[derive(Clone, PartialEq)]
pub(crate) struct Salt([u8; 16], String);

impl Digest {
    pub(crate) async fn of(content: &Sha512, salt: Option<&Salt>) -> Self {
        match salt {
            None => Self::Plain(*content),
            Some(salt) => Self::Salted(salt.clone(), stretch(*content, salt.0).await),
        }
    }

    /// Compares under this digest's own scheme and salt.
    pub(crate) async fn matches(&self, content: &Sha512) -> bool {
        *self == Self::of(content, self.salt()).await
    }

    pub(crate) fn salt(&self) -> Option<&Salt> {
        match self {
            Self::Plain(_) => None,
            Self::Salted(salt, _) => Some(salt),
        }
    }
}

impl Salt {
    pub(crate) fn random() -> Self {
        let bytes = rand::random();
        Self(bytes, hex::encode(bytes))
    }
}

impl FromStr for Salt {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = "A salt is exactly 32 hex digits, such as the `hex` of a random_bytes resource with length = 16.";
        Ok(Self(unhex(text).ok_or(expected)?, text.to_owned()))
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text
            .strip_prefix("$argon2id$")
            .and_then(|rest| rest.split_once('$'))
        {
            Some((salt, hash)) => salt
                .parse()
                .ok()
                .zip(unhex(hash))
                .map(|(salt, hash)| Self::Salted(salt, hash)),
            None => unhex(&text).map(Self::Plain),
        }
        .ok_or("the digest is malformed")
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        match digest {
            Digest::Plain(hash) => hex::encode(hash),
            Digest::Salted(salt, hash) => format!("$argon2id${}${}", salt.1, hex::encode(hash)),
        }
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Digest(hidden)")
    }
}

/// Argon2id over the hex SHA-512, once per content and salt. The parameters are part of the stored format.
async fn stretch(content: Sha512, salt: [u8; 16]) -> [u8; 32] {
    let cell = Arc::clone(
        KNOWN
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry((content, salt))
            .or_default(),
    );
    let run = move || {
        let params = Params::new(32 << 10, 3, 4, Some(32))?;
        let mut hash = [0; 32];
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into(hex::encode(content).as_bytes(), &salt, &mut hash)
            .map(|()| hash)
    };
    *cell
        .get_or_init(async || {
            let _turn = RUNS.acquire().await;
            tokio::task::spawn_blocking(run)
                .await
                .ok()
                .and_then(Result::ok)
                .expect("32 MiB are free for Argon2")
        })
        .await
}

fn unhex<const N: usize>(text: &str) -> Option<[u8; N]> {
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
            let content = Content::from(hex::decode(row[0]).unwrap())
                .sha512()
                .await
                .unwrap();
            let digest = Digest::of(&content, row[1].parse().ok().as_ref()).await;
            assert_eq!(String::from(digest), row[2]);

            let stored = Digest::try_from(row[2].to_owned()).unwrap();
            assert!(stored.matches(&content).await);
            assert!(!stored.matches(&[0; 64]).await);
        }
    }
}
