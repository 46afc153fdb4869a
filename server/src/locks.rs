//! WebDAV locks. They expire, and each is kept in a file of its own in the state folder.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use davkeep_disk::durable;
use parking_lot::{Mutex, MutexGuard, RwLock};
use serde::{Deserialize, Serialize};

use crate::access::Caller;
use crate::config::Limits;
use crate::state::State;
use crate::store::{PathMap, Store, StorePath};

const FOLDER: &str = "locks";
/// Version 0.1.0 kept all locks in this one file.
const OLD_FILE: &str = "locks.json";
const TOKEN_PREFIX: &str = "urn:uuid:";

/// Calls that change something block. A change counts only once it is on disk.
pub(crate) struct Locks {
    state: State,
    /// Never held across a write to the disk.
    table: RwLock<LockTable>,
    /// Held for a whole change. It is true while [`OLD_FILE`] has yet to be migrated.
    changing: Mutex<bool>,
}

/// What a change affects. That decides which locks it must respect.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// The content or the properties of one resource.
    Resource,
    /// A name is added or removed. That changes its folder, and everything below the name.
    Name,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LockError {
    #[error("it is locked; the lock's holder must send its token in an If header")]
    Locked,
    #[error("another lock is in the way")]
    Conflict,
    /// A folder cannot get a deep lock, because of this lock below it.
    #[error("another lock is in the way")]
    ConflictBelow(Arc<Lock>),
    #[error("this resource has as many locks as the server allows (locks_per_resource)")]
    TooManyOnResource,
    #[error("this caller has as many locks as the server allows (locks_per_caller)")]
    TooManyOfCaller,
    #[error("this caller has no such lock here")]
    NothingToRefresh,
    #[error("no lock with that token is on this resource")]
    NothingToUnlock,
    #[error("that lock is someone else's")]
    NotHolder,
    #[error(transparent)]
    State(#[from] davkeep_disk::Error),
}

impl Locks {
    pub(crate) fn load(state: &State) -> crate::error::Result<Self> {
        let mut all: Vec<Lock> = state.load(OLD_FILE)?;
        all.extend(state.load_each(FOLDER)?);
        let mut table = LockTable::default();
        for lock in all {
            table.insert(Arc::new(lock));
        }
        let locks = Self {
            state: state.clone(),
            table: RwLock::new(table),
            changing: Mutex::new(state.path(OLD_FILE).exists()),
        };
        // The next change tries the migration again.
        if let Err(error) = locks.begin_change() {
            tracing::error!("{error}");
        }
        Ok(locks)
    }

    /// The locks that protect `path`.
    pub(crate) fn covering(&self, path: &StorePath) -> Vec<Arc<Lock>> {
        self.table.read().covering(path).cloned().collect()
    }

    /// For each locked resource that a change affects, the caller must hold a lock and have sent
    /// its token.
    pub(crate) fn check(
        &self,
        path: &StorePath,
        scope: Scope,
        caller: &Caller,
        tokens: &[&str],
    ) -> Result<(), LockError> {
        let table = self.table.read();
        let parent = path.parent();
        let mut affected = vec![path];
        if scope == Scope::Name {
            affected.extend(&parent);
            affected.extend(table.inside(path).map(|lock| &lock.path));
        }
        let is_submitted =
            |lock: &Arc<Lock>| lock.holder == *caller && tokens.contains(&lock.token.as_str());
        for path in affected {
            let mut covering = table.covering(path).peekable();
            if covering.peek().is_some() && !covering.any(is_submitted) {
                return Err(LockError::Locked);
            }
        }
        Ok(())
    }

    pub(crate) fn add(&self, new: Lock, limits: &Limits) -> Result<Lock, LockError> {
        let _changing = self.begin_change()?;
        let expired: Vec<Arc<Lock>> = self.table.read().expired().cloned().collect();
        self.forget(&expired);
        check_room(&self.table.read(), &new, limits)?;
        self.save(new)
    }

    pub(crate) fn refresh(
        &self,
        path: &StorePath,
        token: &str,
        caller: &Caller,
        timeout: Duration,
    ) -> Result<Lock, LockError> {
        let _changing = self.begin_change()?;
        match self.find(path, token) {
            Some(lock) if lock.holder == *caller => self.save(Lock {
                expires: SystemTime::now() + timeout,
                ..Lock::clone(&lock)
            }),
            _ => Err(LockError::NothingToRefresh),
        }
    }

    /// `admin` may break anyone's lock.
    pub(crate) fn unlock(
        &self,
        path: &StorePath,
        token: &str,
        caller: &Caller,
    ) -> Result<(), LockError> {
        let _changing = self.begin_change()?;
        let lock = self.find(path, token).ok_or(LockError::NothingToUnlock)?;
        if lock.holder != *caller && !caller.is_admin() {
            return Err(LockError::NotHolder);
        }
        self.state.remove_each(FOLDER, [lock.id()])?;
        self.table.write().remove(&lock);
        Ok(())
    }

    /// Drops the locks at and below `path` whose files are gone.
    pub(crate) fn release_missing(&self, store: &Store, path: &StorePath) {
        self.release(path, |lock| matches!(store.entry(&lock.path), Ok(None)));
    }

    /// Drops the locks below a folder that was replaced. A lock on `path` itself stays, and covers
    /// the new content.
    pub(crate) fn release_below(&self, path: &StorePath) {
        self.release(path, |lock| lock.path != *path);
    }

    pub(crate) fn release_all(&self) {
        self.release(&StorePath::default(), |_| true);
    }

    fn release(&self, path: &StorePath, has_ended: impl Fn(&Lock) -> bool) {
        let mut locks: Vec<Arc<Lock>> = self.table.read().inside(path).cloned().collect();
        locks.retain(|lock| has_ended(lock));
        if !locks.is_empty() {
            let _changing = self.changing.lock();
            self.forget(&locks);
        }
    }

    /// It cannot fail. If the files of these locks stay, the next start drops them too.
    fn forget(&self, locks: &[Arc<Lock>]) {
        let ids = locks.iter().map(|lock| lock.id());
        if let Err(error) = self.state.remove_each(FOLDER, ids) {
            tracing::warn!("{error}");
        }
        let mut table = self.table.write();
        for lock in locks {
            table.remove(lock);
        }
    }

    fn find(&self, path: &StorePath, token: &str) -> Option<Arc<Lock>> {
        let table = self.table.read();
        table
            .covering(path)
            .find(|lock| lock.token == token)
            .cloned()
    }

    fn save(&self, lock: Lock) -> Result<Lock, LockError> {
        self.state.save_in(FOLDER, lock.id(), &lock)?;
        self.table.write().insert(Arc::new(lock.clone()));
        Ok(lock)
    }

    /// Keeps other changes out. It first migrates [`OLD_FILE`], whose locks would otherwise come
    /// back at the next start.
    fn begin_change(&self) -> Result<MutexGuard<'_, bool>, LockError> {
        let mut has_old_file = self.changing.lock();
        if *has_old_file {
            let root = StorePath::default();
            let all: Vec<Arc<Lock>> = self.table.read().inside(&root).cloned().collect();
            for lock in all {
                self.state.save_in(FOLDER, lock.id(), &*lock)?;
            }
            durable::remove(&self.state.path(OLD_FILE))?;
            *has_old_file = false;
        }
        Ok(has_old_file)
    }
}

/// Refuses a new lock that conflicts with another, or that passes a limit.
fn check_room(table: &LockTable, new: &Lock, limits: &Limits) -> Result<(), LockError> {
    let conflicts_below = |old: &&Arc<Lock>| old.path != new.path && old.excludes(new);
    if new.deep
        && let Some(old) = table.inside(&new.path).find(conflicts_below)
    {
        return Err(LockError::ConflictBelow(Arc::clone(old)));
    }
    if table.covering(&new.path).any(|old| old.excludes(new)) {
        return Err(LockError::Conflict);
    }
    let on_resource = table.covering(&new.path).filter(|old| old.path == new.path);
    if on_resource.count() >= limits.locks_per_resource {
        return Err(LockError::TooManyOnResource);
    }
    if table.held_by(&new.holder) >= limits.locks_per_caller {
        return Err(LockError::TooManyOfCaller);
    }
    Ok(())
}

/// The names of its fields are stored in the state folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lock {
    pub(crate) token: String,
    pub(crate) path: StorePath,
    pub(crate) is_folder: bool,
    pub(crate) holder: Caller,
    /// The `owner` element, as the client sent it.
    pub(crate) owner: String,
    pub(crate) shared: bool,
    /// It also covers everything below its path.
    pub(crate) deep: bool,
    #[serde(with = "humantime_serde")]
    pub(crate) expires: SystemTime,
}

impl Lock {
    pub(crate) fn new_token() -> String {
        let uuid = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
        format!("{TOKEN_PREFIX}{uuid}")
    }

    fn covers(&self, path: &StorePath) -> bool {
        if self.deep {
            self.path.contains(path)
        } else {
            self.path == *path
        }
    }

    /// Whether the two cannot cover the same thing.
    fn excludes(&self, other: &Self) -> bool {
        !(self.shared && other.shared)
    }

    fn is_live(&self) -> bool {
        self.expires > SystemTime::now()
    }

    /// The UUID in its token, which names its file.
    fn id(&self) -> &str {
        self.token.trim_start_matches(TOKEN_PREFIX)
    }
}

#[derive(Default)]
struct LockTable {
    by_path: PathMap<Vec<Arc<Lock>>>,
    by_expiry: BTreeMap<(SystemTime, String), Arc<Lock>>,
    per_holder: HashMap<Caller, usize>,
}

impl LockTable {
    /// Replaces a lock with the same token.
    fn insert(&mut self, lock: Arc<Lock>) {
        self.remove(&lock);
        *self.per_holder.entry(lock.holder.clone()).or_default() += 1;
        self.by_expiry
            .insert((lock.expires, lock.token.clone()), Arc::clone(&lock));
        self.by_path.entry(&lock.path).push(lock);
    }

    fn remove(&mut self, lock: &Lock) {
        let at_path = self.by_path.entry(&lock.path);
        if let Some(index) = at_path.iter().position(|held| held.token == lock.token) {
            let held = at_path.remove(index);
            self.by_expiry.remove(&(held.expires, held.token.clone()));
            self.per_holder
                .entry(held.holder.clone())
                .and_modify(|count| *count -= 1);
        }
        if at_path.is_empty() {
            self.by_path.remove(&lock.path);
        }
    }

    /// The live locks that protect `path`: its own, and the deep ones above it.
    fn covering(&self, path: &StorePath) -> impl Iterator<Item = &Arc<Lock>> {
        self.by_path
            .at_and_above(path)
            .flatten()
            .filter(|lock| lock.covers(path) && lock.is_live())
    }

    /// The live locks on `path` and on all below it.
    fn inside(&self, path: &StorePath) -> impl Iterator<Item = &Arc<Lock>> {
        self.by_path
            .at_and_below(path)
            .flatten()
            .filter(|lock| lock.is_live())
    }

    fn expired(&self) -> impl Iterator<Item = &Arc<Lock>> {
        self.by_expiry.values().take_while(|lock| !lock.is_live())
    }

    fn held_by(&self, holder: &Caller) -> usize {
        self.per_holder.get(holder).copied().unwrap_or_default()
    }
}
