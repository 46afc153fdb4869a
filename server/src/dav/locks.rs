//! WebDAV locks. They expire, and are kept in the state folder.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::access::Caller;
use crate::config::Limits;
use crate::reply::Refusal;
use crate::state::State;
use crate::store::StorePath;

const FILE: &str = "locks.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Lock {
    pub(super) token: String,
    pub(super) path: StorePath,
    pub(super) is_folder: bool,
    pub(super) holder: Caller,
    /// The `owner` element, as the client sent it.
    pub(super) owner: String,
    pub(super) shared: bool,
    pub(super) deep: bool,
    #[serde(with = "humantime_serde")]
    pub(super) expires: SystemTime,
}

/// How far a change reaches, and so which locks it must respect.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// Its content or its properties.
    Itself,
    /// Its name comes or goes, which changes its folder and all below it.
    Name,
}

/// Calls that change something block.
pub(crate) struct Locks {
    state: State,
    /// Read without waiting for a write to the disk.
    table: ArcSwap<Vec<Lock>>,
    changing: Mutex<()>,
}

impl Locks {
    pub(crate) fn load(state: &State) -> crate::Result<Self> {
        Ok(Self { table: ArcSwap::from_pointee(state.load(FILE)?), state: state.clone(), changing: Mutex::default() })
    }

    /// The locks on `path`, above it and below it.
    pub(super) fn overlapping(&self, path: &StorePath) -> Vec<Lock> {
        self.table.load().iter().filter(|lock| lock.path.overlaps(path) && lock.is_live()).cloned().collect()
    }

    /// Refuses a change unless, for each locked thing that it touches, the caller holds a lock and has shown its token.
    pub(super) fn check(
        &self,
        path: &StorePath,
        reach: Reach,
        caller: &Caller,
        tokens: &[&str],
    ) -> Result<(), Refusal> {
        let locks = self.overlapping(path);
        let parent = path.parent().filter(|_| reach == Reach::Name);
        let below = locks.iter().map(|lock| &lock.path).filter(|locked| reach == Reach::Name && path.contains(locked));
        for touched in [path].into_iter().chain(&parent).chain(below) {
            let covering: Vec<&Lock> = locks.iter().filter(|lock| lock.covers(touched)).collect();
            if !covering.is_empty()
                && !covering.iter().any(|lock| lock.holder == *caller && tokens.contains(&&*lock.token))
            {
                return Err(locked("it is locked; the lock's holder must send its token in an If header"));
            }
        }
        Ok(())
    }

    pub(super) fn add(&self, new: Lock, limits: &Limits) -> Result<Lock, Refusal> {
        self.change(|table| {
            if table.iter().any(|old| (old.covers(&new.path) || new.covers(&old.path)) && !(old.shared && new.shared)) {
                return Err(locked("another lock is in the way"));
            }
            if table.iter().filter(|old| old.path == new.path).count() >= limits.locks_per_resource
                || table.iter().filter(|old| old.holder == new.holder).count() >= limits.locks_per_caller
            {
                return Err(Refusal::new(
                    StatusCode::INSUFFICIENT_STORAGE,
                    "this resource or caller has as many locks as the server allows",
                ));
            }
            table.push(new.clone());
            Ok(new)
        })
    }

    pub(super) fn refresh(
        &self,
        path: &StorePath,
        token: &str,
        caller: &Caller,
        timeout: Duration,
    ) -> Result<Lock, Refusal> {
        self.change(|table| {
            let lock = table.iter_mut().find(|lock| lock.token == token && lock.covers(path) && lock.holder == *caller);
            let lock =
                lock.ok_or_else(|| Refusal::new(StatusCode::PRECONDITION_FAILED, "this caller has no such lock here"))?;
            lock.expires = SystemTime::now() + timeout;
            Ok(lock.clone())
        })
    }

    /// `admin` may break anyone's lock.
    pub(super) fn unlock(&self, path: &StorePath, token: &str, caller: &Caller) -> Result<(), Refusal> {
        self.change(|table| match table.iter().position(|lock| lock.token == token && lock.covers(path)) {
            None => Err(Refusal::new(StatusCode::CONFLICT, "no lock with that token is on this resource")),
            Some(index) if table[index].holder == *caller || caller.is_admin() => {
                table.remove(index);
                Ok(())
            }
            Some(_) => Err(Refusal::forbidden("that lock is someone else's")),
        })
    }

    /// Drops the locks on what is gone.
    pub(super) fn release(&self, is_gone: impl Fn(&Lock) -> bool) -> Result<(), Refusal> {
        if !self.table.load().iter().any(&is_gone) {
            return Ok(());
        }
        self.change(|table| {
            table.retain(|lock| !is_gone(lock));
            Ok(())
        })
    }

    /// A change counts only once it is on disk.
    fn change<T>(&self, edit: impl FnOnce(&mut Vec<Lock>) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let _alone = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut table: Vec<Lock> = self.table.load().iter().filter(|lock| lock.is_live()).cloned().collect();
        let outcome = edit(&mut table)?;
        self.state.save(FILE, &table)?;
        self.table.store(Arc::new(table));
        Ok(outcome)
    }
}

impl Lock {
    pub(super) fn covers(&self, path: &StorePath) -> bool {
        if self.deep { self.path.contains(path) } else { self.path == *path }
    }

    pub(super) fn xml(&self) -> String {
        let Self { token, owner, .. } = self;
        let (scope, depth) =
            (if self.shared { "shared" } else { "exclusive" }, if self.deep { "infinity" } else { "0" });
        let seconds = self.expires.duration_since(SystemTime::now()).unwrap_or_default().as_secs_f64().ceil();
        format!(
            "<D:activelock><D:lockscope><D:{scope}/></D:lockscope><D:locktype><D:write/></D:locktype><D:depth>{depth}</D:depth>{owner}\
             <D:timeout>Second-{seconds}</D:timeout><D:locktoken><D:href>{token}</D:href></D:locktoken>\
             <D:lockroot><D:href>{}</D:href></D:lockroot></D:activelock>",
            self.path.href(self.is_folder)
        )
    }

    fn is_live(&self) -> bool {
        self.expires > SystemTime::now()
    }
}

fn locked(reason: &'static str) -> Refusal {
    Refusal::new(StatusCode::LOCKED, reason)
}
