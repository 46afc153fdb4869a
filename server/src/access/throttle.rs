use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::StatusCode;
use http::header::RETRY_AFTER;

use crate::http::reply::Refusal;

const FREE_PER_NAME: u32 = 5;
const FREE_PER_ADDRESS: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(900);

/// An address, and the name that it tried; `None` stands for all names.
type Key = (IpAddr, Option<String>);

/// Slows down the guessing of passwords. It goes by address, so that nobody can lock a user out from afar.
#[derive(Default)]
pub(crate) struct Throttle {
    failures: Mutex<HashMap<Key, (u32, Instant)>>,
    checking: tokio::sync::Mutex<()>,
}

impl Throttle {
    /// One password is checked at a time, so parallel guesses gain nothing and take one core at most.
    pub(super) async fn turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.checking.lock().await
    }

    /// After the free failures, each one doubles the pause before the next try.
    pub(super) fn admit(&self, client: IpAddr, name: &str) -> Result<(), Refusal> {
        let failures = self.failures();
        let wait = |(key, free): (Key, u32)| {
            let (count, last) = failures.get(&key)?;
            LONGEST_PAUSE
                .min(Duration::from_secs(1 << count.checked_sub(free)?.min(16)))
                .checked_sub(last.elapsed())
        };
        let Some(wait) = keys(client, name).into_iter().filter_map(wait).max() else {
            return Ok(());
        };
        let refusal = Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too many wrong passwords; wait before the next try",
        );
        Err(refusal.with(RETRY_AFTER, (wait.as_secs() + 1).into()))
    }

    pub(super) fn record(&self, client: IpAddr, name: &str, is_right: bool) {
        let (mut failures, keys) = (self.failures(), keys(client, name));
        failures.retain(|key, (_, last)| {
            last.elapsed() < FORGOTTEN_AFTER && !(is_right && *key == keys[0].0)
        });
        for (key, _) in keys.into_iter().filter(|_| !is_right) {
            let (count, last) = failures.entry(key).or_insert((0, Instant::now()));
            (*count, *last) = (*count + 1, Instant::now());
        }
    }

    fn failures(&self) -> MutexGuard<'_, HashMap<Key, (u32, Instant)>> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn keys(client: IpAddr, name: &str) -> [(Key, u32); 2] {
    // One IPv6 host has a whole /64 to choose from.
    let client = match client.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    };
    [
        (
            (client, Some(name.chars().take(256).collect())),
            FREE_PER_NAME,
        ),
        ((client, None), FREE_PER_ADDRESS),
    ]
}
