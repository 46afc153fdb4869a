//! WebDAV locks. They expire, and each is kept in a file of its own in the state folder.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, SystemTime};

use davkeep_disk::durable;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::table::LockTable;
use crate::access::Caller;
use crate::config::Limits;
use crate::http::reply::Refusal;
use crate::state::State;
use crate::store::{Store, StorePath};

const FOLDER: &str = "locks";
/// Version 0.1.0 kept all locks in this one file.
const OLD_FILE: &str = "locks.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lock {
    pub(crate) token: String,
    pub(crate) path: StorePath,
    pub(crate) is_folder: bool,
    pub(crate) holder: Caller,
    /// The `owner` element, as the client sent it.
    pub(crate) owner: String,
    pub(crate) shared: bool,
    pub(crate) deep: bool,
    #[serde(with = "humantime_serde")]
    pub(crate) expires: SystemTime,
}

/// How far a change reaches, and so which locks it must respect.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// Its content or its properties.
    Itself,
    /// Its name comes or goes, which changes its folder and all below it.
    Name,
}

/// Calls that change something block. A change counts only once it is on disk.
pub(crate) struct Locks {
    state: State,
    /// Never held across a write to the disk.
    table: RwLock<LockTable>,
    /// Held for a whole change. It is true while [`OLD_FILE`] has yet to be migrated.
    changing: Mutex<bool>,
}

impl Locks {
    pub(crate) fn load(state: &State) -> crate::Result<Self> {
        let mut table = LockTable::default();
        for lock in state
            .load::<Vec<Lock>>(OLD_FILE)?
            .into_iter()
            .chain(state.load_each(FOLDER)?)
        {
            table.insert(Arc::new(lock));
        }
        let has_old_file = state.path(OLD_FILE).exists();
        let locks = Self {
            state: state.clone(),
            table: table.into(),
            changing: has_old_file.into(),
        };
        // On a full disk, the next change tries again.
        drop(locks.begin_change());
        Ok(locks)
    }

    /// The locks that protect `path`.
    pub(crate) fn covering(&self, path: &StorePath) -> Vec<Arc<Lock>> {
        self.table().covering(path).cloned().collect()
    }

    /// A lock below `path` that is in the way of a deep lock on it.
    pub(crate) fn blocker_below(&self, path: &StorePath, shared: bool) -> Option<Arc<Lock>> {
        self.table()
            .inside(path)
            .find(|lock| lock.path != *path && !(lock.shared && shared))
            .cloned()
    }

    /// Refuses a change unless, for each locked thing that it touches, the caller holds a lock and has shown its token.
    pub(crate) fn check(
        &self,
        path: &StorePath,
        reach: Reach,
        caller: &Caller,
        tokens: &[&str],
    ) -> Result<(), Refusal> {
        let table = self.table();
        let parent = path.parent().filter(|_| reach == Reach::Name);
        let below = (reach == Reach::Name)
            .then(|| table.inside(path))
            .into_iter()
            .flatten()
            .map(|lock| &lock.path);
        for touched in [path].into_iter().chain(&parent).chain(below) {
            let mut covering = table.covering(touched).peekable();
            if covering.peek().is_some()
                && !covering.any(|lock| lock.holder == *caller && tokens.contains(&&*lock.token))
            {
                return Err(locked(
                    "it is locked; the lock's holder must send its token in an If header",
                ));
            }
        }
        Ok(())
    }

    pub(crate) fn add(&self, new: Lock, limits: &Limits) -> Result<Lock, Refusal> {
        let _alone = self.begin_change()?;
        let expired: Vec<Arc<Lock>> = self.table().expired().cloned().collect();
        self.forget(&expired);

        let table = self.table();
        let below = new
            .deep
            .then(|| table.inside(&new.path))
            .into_iter()
            .flatten();
        if table
            .covering(&new.path)
            .chain(below)
            .any(|old| !(old.shared && new.shared))
        {
            return Err(locked("another lock is in the way"));
        }
        if table
            .covering(&new.path)
            .filter(|old| old.path == new.path)
            .count()
            >= limits.locks_per_resource
        {
            return Err(Refusal::too_many(
                "this resource has as many locks",
                "locks_per_resource",
            ));
        }
        if table.held_by(&new.holder) >= limits.locks_per_caller {
            return Err(Refusal::too_many(
                "this caller has as many locks",
                "locks_per_caller",
            ));
        }
        drop(table);
        self.save(new)
    }

    pub(crate) fn refresh(
        &self,
        path: &StorePath,
        token: &str,
        caller: &Caller,
        timeout: Duration,
    ) -> Result<Lock, Refusal> {
        let _alone = self.begin_change()?;
        let lock = self.find(path, token).filter(|lock| lock.holder == *caller);
        let lock = lock.ok_or_else(|| {
            Refusal::new(
                StatusCode::PRECONDITION_FAILED,
                "this caller has no such lock here",
            )
        })?;
        self.save(Lock {
            expires: SystemTime::now() + timeout,
            ..Lock::clone(&lock)
        })
    }

    /// `admin` may break anyone's lock.
    pub(crate) fn unlock(
        &self,
        path: &StorePath,
        token: &str,
        caller: &Caller,
    ) -> Result<(), Refusal> {
        let _alone = self.begin_change()?;
        let lock = self.find(path, token);
        let lock = lock.ok_or_else(|| {
            Refusal::new(
                StatusCode::CONFLICT,
                "no lock with that token is on this resource",
            )
        })?;
        if lock.holder != *caller && !caller.is_admin() {
            return Err(Refusal::forbidden("that lock is someone else's"));
        }
        self.state.remove_each(FOLDER, [lock.id()])?;
        self.table_mut().remove(&lock);
        Ok(())
    }

    /// Drops the locks at and below `path` whose files are gone. That cannot fail, since the files are gone anyway.
    pub(crate) fn release_missing(&self, store: &Store, path: &StorePath) {
        self.release(path, |lock| matches!(store.entry(&lock.path), Ok(None)));
    }

    /// Drops the locks below a folder that was replaced. A lock on `path` itself takes in what has arrived.
    pub(crate) fn release_below(&self, path: &StorePath) {
        self.release(path, |lock| lock.path != *path);
    }

    fn release(&self, path: &StorePath, is_over: impl Fn(&Lock) -> bool) {
        let mut locks: Vec<Arc<Lock>> = self.table().inside(path).cloned().collect();
        locks.retain(|lock| is_over(lock));
        if !locks.is_empty() {
            let _alone = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
            self.forget(&locks);
        }
    }

    /// For locks that the next start would drop too, if their files stay.
    fn forget(&self, locks: &[Arc<Lock>]) {
        if let Err(error) = self
            .state
            .remove_each(FOLDER, locks.iter().map(|lock| lock.id()))
        {
            tracing::warn!("{error}");
        }
        let mut table = self.table_mut();
        locks.iter().for_each(|lock| table.remove(lock));
    }

    fn find(&self, path: &StorePath, token: &str) -> Option<Arc<Lock>> {
        self.table()
            .covering(path)
            .find(|lock| lock.token == token)
            .cloned()
    }

    fn save(&self, lock: Lock) -> Result<Lock, Refusal> {
        self.state.save_in(FOLDER, lock.id(), &lock)?;
        self.table_mut().insert(Arc::new(lock.clone()));
        Ok(lock)
    }

    /// Keeps other changes out, and first migrates [`OLD_FILE`], whose locks would otherwise come back at a start.
    fn begin_change(&self) -> Result<MutexGuard<'_, bool>, Refusal> {
        let mut has_old_file = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        if *has_old_file {
            let all: Vec<Arc<Lock>> = self
                .table()
                .inside(&StorePath::default())
                .cloned()
                .collect();
            all.iter()
                .try_for_each(|lock| self.state.save_in(FOLDER, lock.id(), &**lock))?;
            durable::remove(&self.state.path(OLD_FILE))?;
            *has_old_file = false;
        }
        Ok(has_old_file)
    }

    fn table(&self) -> RwLockReadGuard<'_, LockTable> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn table_mut(&self) -> RwLockWriteGuard<'_, LockTable> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lock {
    pub(crate) fn covers(&self, path: &StorePath) -> bool {
        if self.deep {
            self.path.contains(path)
        } else {
            self.path == *path
        }
    }

    pub(crate) fn xml(&self) -> String {
        let Self { token, owner, .. } = self;
        let (scope, depth) = (
            if self.shared { "shared" } else { "exclusive" },
            if self.deep { "infinity" } else { "0" },
        );
        let seconds = self
            .expires
            .duration_since(SystemTime::now())
            .unwrap_or_default()
            .as_secs_f64()
            .ceil();
        format!(
            "<D:activelock><D:lockscope><D:{scope}/></D:lockscope><D:locktype><D:write/></D:locktype><D:depth>{depth}</D:depth>{owner}\
             <D:timeout>Second-{seconds}</D:timeout><D:locktoken><D:href>{token}</D:href></D:locktoken>\
             <D:lockroot><D:href>{}</D:href></D:lockroot></D:activelock>",
            self.path.href(self.is_folder)
        )
    }

    pub(crate) fn is_live(&self) -> bool {
        self.expires > SystemTime::now()
    }

    /// The UUID in its token, which names its file.
    fn id(&self) -> &str {
        self.token.trim_start_matches("urn:uuid:")
    }
}

fn locked(reason: &'static str) -> Refusal {
    Refusal::new(StatusCode::LOCKED, reason)
}
