//! Slows down the guessing of passwords.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const FREE_FAILURES_PER_NAME: u32 = 5;
const FREE_FAILURES_PER_ADDRESS: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(900);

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
