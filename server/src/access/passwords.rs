//! Passwords from an htpasswd file, and what slows down guessing them.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use parking_lot::Mutex;

use super::rights::Caller;
use crate::config::USER;
use crate::error::Error;

const FREE_FAILURES_PER_NAME: u32 = 5;
const FREE_FAILURES_PER_ADDRESS: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(900);

pub(crate) struct Passwords {
    hashes: HashMap<String, String>,
    /// A keyed hash of each user's last good password. bcrypt is too slow for every request.
    verified: Mutex<HashMap<String, hmac::Tag>>,
    key: hmac::Key,
}

pub(crate) struct Credentials {
    pub(crate) name: String,
    /// Not every client sends UTF-8.
    pub(crate) password: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PasswordError {
    #[error("a client certificate or a password is needed")]
    Missing,
    #[error(
        "a login is needed; `davkeep env` prints DAVKEEP_LOCAL_USER and DAVKEEP_LOCAL_PASSWORD"
    )]
    MissingLogin,
    #[error("wrong name or password")]
    Wrong,
    #[error("too many wrong passwords; wait before the next try")]
    Throttled { pause: Duration },
}

impl Passwords {
    pub(crate) fn load(path: &Path) -> Result<Self, Error> {
        let text = davkeep_disk::text::read(path)?;
        let mut hashes = HashMap::new();
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let fault = |reason: &str| Error::malformed(path, format!("line {number}: {reason}"));
            let mut fields = line.split(':').map(str::trim);
            let name = fields.next().filter(|name| !name.is_empty());
            let (Some(name), Some(hash)) = (name, fields.next()) else {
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
            verified: Mutex::default(),
            key: hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>()),
        })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.hashes.contains_key(name)
    }

    pub(crate) async fn authenticate(
        self: &Arc<Self>,
        credentials: Credentials,
        client: IpAddr,
        throttle: &Throttle,
    ) -> Result<Caller, PasswordError> {
        let caller = Caller {
            realm: USER.to_owned(),
            name: credentials.name.clone(),
        };
        let check_throttle = || match throttle.pause(client, &caller.name) {
            Some(pause) => Err(PasswordError::Throttled { pause }),
            None => Ok(()),
        };
        // The quick check is throttled too. Otherwise it would answer guesses for free.
        check_throttle()?;
        if self.was_verified(&credentials) {
            return Ok(caller);
        }
        let _turn = throttle.wait_for_turn().await;
        check_throttle()?;
        let passwords = Arc::clone(self);
        let check = move || passwords.was_verified(&credentials) || passwords.verify(credentials);
        let is_right = tokio::task::spawn_blocking(check).await.unwrap_or(false);
        throttle.record(client, &caller.name, is_right);
        if is_right {
            Ok(caller)
        } else {
            Err(PasswordError::Wrong)
        }
    }

    fn was_verified(&self, credentials: &Credentials) -> bool {
        let Credentials { name, password } = credentials;
        self.verified
            .lock()
            .get(name)
            .is_some_and(|tag| hmac::verify(&self.key, password, tag.as_ref()).is_ok())
    }

    fn verify(&self, credentials: Credentials) -> bool {
        let Credentials { name, password } = credentials;
        // An unknown name is checked against someone else's hash, so that it takes just as long.
        let any_hash = self.hashes.values().next();
        let Some(hash) = self.hashes.get(&name).or(any_hash) else {
            return false;
        };
        let is_right = bcrypt::verify(&password, hash).unwrap_or(false) && self.has(&name);
        if is_right {
            let tag = hmac::sign(&self.key, &password);
            self.verified.lock().insert(name, tag);
        }
        is_right
    }
}

/// It counts failures by address, so that nobody can lock a user out from another machine.
#[derive(Default)]
pub(crate) struct Throttle {
    failures: Mutex<HashMap<Key, Failures>>,
    checking: tokio::sync::Mutex<()>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    address: IpAddr,
    /// The name that was tried. `None` stands for all names.
    name: Option<String>,
}

struct Failures {
    count: u32,
    last: Instant,
}

impl Throttle {
    pub(crate) fn clear(&self) {
        self.failures.lock().clear();
    }

    /// One password is checked at a time. So parallel guesses gain nothing, and use one core.
    pub(super) async fn wait_for_turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.checking.lock().await
    }

    /// How long this client must still wait before its next try.
    pub(super) fn pause(&self, client: IpAddr, name: &str) -> Option<Duration> {
        let failures = self.failures.lock();
        let pause = |key: Key, free: u32| failures.get(&key)?.pause(free);
        let for_name = pause(Key::new(client, Some(name)), FREE_FAILURES_PER_NAME);
        let for_address = pause(Key::new(client, None), FREE_FAILURES_PER_ADDRESS);
        for_name.max(for_address)
    }

    pub(super) fn record(&self, client: IpAddr, name: &str, is_right: bool) {
        let mut all = self.failures.lock();
        all.retain(|_, failures| failures.last.elapsed() < FORGOTTEN_AFTER);
        if is_right {
            all.remove(&Key::new(client, Some(name)));
            return;
        }
        for key in [Key::new(client, Some(name)), Key::new(client, None)] {
            let count = all.get(&key).map_or(0, |failures| failures.count) + 1;
            let last = Instant::now();
            all.insert(key, Failures { count, last });
        }
    }
}

impl Key {
    fn new(client: IpAddr, name: Option<&str>) -> Self {
        // One IPv6 host has a whole /64 to choose from.
        let address = match client.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let name = name.map(|name| name.chars().take(256).collect());
        Self { address, name }
    }
}

impl Failures {
    /// After the `free` failures, each one doubles the pause.
    fn pause(&self, free: u32) -> Option<Duration> {
        let doublings = self.count.checked_sub(free)?.min(16);
        let whole = Duration::from_secs(1 << doublings).min(LONGEST_PAUSE);
        whole.checked_sub(self.last.elapsed())
    }
}
