//! Basic authentication against an htpasswd file.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::{Caller, Throttle, USER};
use crate::http::reply::Refusal;
use crate::{Error, Result};

pub(crate) struct Passwords {
    hashes: HashMap<String, String>,
    /// A keyed hash of each user's last good password, since bcrypt is too slow for every request.
    proven: Mutex<HashMap<String, hmac::Tag>>,
    key: hmac::Key,
}

impl Passwords {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let text = davkeep_disk::text::read(path)?;
        let mut hashes = HashMap::new();
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let fault = |reason: &str| Error::malformed(path, format!("line {number}: {reason}"));
            let mut fields = line.split(':').map(str::trim);
            let (Some(name), Some(hash)) =
                (fields.next().filter(|name| !name.is_empty()), fields.next())
            else {
                return Err(fault("expected NAME:HASH"));
            };
            if hash.parse::<bcrypt::HashParts>().is_err() {
                return Err(fault("the hash is not bcrypt; make it with `htpasswd -B`"));
            }
            if hashes.insert(name.to_owned(), hash.to_owned()).is_some() {
                return Err(fault("this name is on an earlier line too"));
            }
        }
        Ok(Self {
            hashes,
            proven: Mutex::default(),
            key: hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>()),
        })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.hashes.contains_key(name)
    }

    pub(crate) async fn authenticate(
        self: &Arc<Self>,
        headers: &HeaderMap,
        client: IpAddr,
        throttle: &Throttle,
    ) -> std::result::Result<Caller, Refusal> {
        let (name, password) = credentials(headers)
            .ok_or_else(|| challenge("a client certificate or a password is needed"))?;
        let caller = Caller {
            realm: USER.to_owned(),
            name: name.clone(),
        };
        // Before the quick check too, or that would answer guesses for free.
        throttle.admit(client, &name)?;
        if self.is_proven(&name, &password) {
            return Ok(caller);
        }
        let _turn = throttle.turn().await;
        throttle.admit(client, &name)?;
        let passwords = Arc::clone(self);
        let check =
            move || passwords.is_proven(&name, &password) || passwords.verify(name, &password);
        let is_right = tokio::task::spawn_blocking(check).await.unwrap_or(false);
        throttle.record(client, &caller.name, is_right);
        if is_right {
            Ok(caller)
        } else {
            Err(challenge("wrong name or password"))
        }
    }

    fn is_proven(&self, name: &str, password: &[u8]) -> bool {
        let proven = self.proven.lock().unwrap_or_else(PoisonError::into_inner);
        proven
            .get(name)
            .is_some_and(|tag| hmac::verify(&self.key, password, tag.as_ref()).is_ok())
    }

    fn verify(&self, name: String, password: &[u8]) -> bool {
        // An unknown name takes as long as a known one.
        let hash = self
            .hashes
            .get(&name)
            .or_else(|| self.hashes.values().next());
        let is_right = hash.is_some_and(|hash| bcrypt::verify(password, hash).unwrap_or(false))
            && self.has(&name);
        if is_right {
            self.proven
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(name, hmac::sign(&self.key, password));
        }
        is_right
    }
}

fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = STANDARD
        .decode(encoded.trim())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = decoded.iter().position(|&byte| byte == b':')?;
    Some((
        String::from_utf8(decoded[..colon].to_vec()).ok()?,
        decoded[colon + 1..].to_vec(),
    ))
}

fn challenge(reason: &'static str) -> Refusal {
    let scheme = HeaderValue::from_static("Basic realm=\"davkeep\", charset=\"UTF-8\"");
    Refusal::new(StatusCode::UNAUTHORIZED, reason).with(WWW_AUTHENTICATE, scheme)
}
