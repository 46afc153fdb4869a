//! What is below the folders that clients wait on.
//!
//! All clients of one folder share its snapshot. A change through the server updates only its own
//! part. An edit on disk is found by reading the whole folder again, now and then.

use std::collections::{BTreeMap, btree_map};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::store::{Entry, PathMap, Store, StorePath};

/// How long each member lets a snapshot last. They keep the rereading to a small share of a core.
const LIFE_PER_FILE: Duration = Duration::from_millis(2);
const LIFE_PER_FOLDER: Duration = Duration::from_millis(10);
const KEPT_UNUSED: Duration = Duration::from_secs(600);
/// After more changes than this, the whole folder is read again.
const MAX_CHANGES: usize = 1000;
/// How often a snapshot is brought up to date while changes keep coming.
const MAX_ROUNDS: usize = 8;

#[derive(Default)]
pub(crate) struct Trees {
    by_top: Mutex<PathMap<Option<Arc<Cached>>>>,
    last_cleanup: Mutex<Option<Instant>>,
}

/// All that is at and below some paths, at one moment.
pub(crate) struct View(Vec<Arc<Snapshot>>);

struct Cached {
    top: StorePath,
    /// The paths that have changed since the snapshot was last brought up to date.
    changed: Mutex<Vec<StorePath>>,
    last_use: Mutex<Instant>,
    snapshot: Arc<tokio::sync::Mutex<Arc<Snapshot>>>,
}

#[derive(Clone, Default)]
struct Snapshot {
    /// Each file's ETag. A folder has none.
    members: BTreeMap<Vec<u8>, Option<String>>,
    /// The sum of the members' hashes, so that one change costs one hash.
    sum: u128,
    life: Duration,
    /// When the last complete reading began.
    read_at: Option<Instant>,
}

impl Trees {
    /// `None` if one of `tops` has more than `limit` members. With `rereads`, even the latest edit
    /// on disk is seen.
    pub(crate) async fn look(
        &self,
        store: &Arc<Store>,
        tops: Vec<StorePath>,
        limit: usize,
        rereads: bool,
    ) -> io::Result<Option<View>> {
        let asked_at = Instant::now();
        let mut parts = Vec::new();
        for top in tops {
            let cached = self.cached(top);
            let mut snapshot = Arc::clone(&cached.snapshot).lock_owned().await;
            let life = if rereads {
                Duration::ZERO
            } else {
                snapshot.life
            };
            let is_old = snapshot
                .read_at
                .is_none_or(|read_at| read_at + life < asked_at);
            if !is_old && cached.changed.lock().is_empty() {
                parts.push(Arc::clone(&snapshot));
                continue;
            }
            let update = move |store: &Store| {
                let fits = cached.update(Arc::make_mut(&mut snapshot), store, limit, is_old);
                if !matches!(fits, Ok(true)) {
                    *snapshot = Arc::default();
                }
                io::Result::Ok(fits?.then(|| Arc::clone(&snapshot)))
            };
            match store.run(update).await? {
                Some(part) => parts.push(part),
                None => return Ok(None),
            }
        }
        Ok(Some(View(parts)))
    }

    pub(super) fn note_change(&self, paths: &[StorePath]) {
        let by_top = self.by_top.lock();
        for path in paths {
            for cached in by_top
                .at_and_above(path)
                .chain(by_top.at_and_below(path))
                .flatten()
            {
                let mut changed = cached.changed.lock();
                if path.contains(&cached.top) || changed.len() >= MAX_CHANGES {
                    *changed = vec![cached.top.clone()];
                } else {
                    changed.push(path.clone());
                }
            }
        }
    }

    fn cached(&self, top: StorePath) -> Arc<Cached> {
        let mut by_top = self.by_top.lock();
        let mut last_cleanup = self.last_cleanup.lock();
        if last_cleanup.is_none_or(|last| last.elapsed() > KEPT_UNUSED) {
            *last_cleanup = Some(Instant::now());
            by_top.retain(|cached| {
                cached
                    .iter()
                    .any(|it| it.last_use.lock().elapsed() < KEPT_UNUSED)
            });
        }
        let cached = by_top.entry(&top).get_or_insert_with(|| {
            Arc::new(Cached {
                top: top.clone(),
                changed: Mutex::default(),
                last_use: Mutex::new(Instant::now()),
                snapshot: Arc::default(),
            })
        });
        *cached.last_use.lock() = Instant::now();
        Arc::clone(cached)
    }
}

impl View {
    /// It changes with every member, and depends on nothing else.
    pub(crate) fn sum(&self) -> u128 {
        self.0
            .iter()
            .fold(0, |sum, part| sum.wrapping_add(part.sum))
    }

    /// For how long an edit on disk may go unseen.
    pub(crate) fn life(&self) -> Duration {
        self.0.iter().map(|part| part.life).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(|part| part.members.is_empty())
    }

    pub(crate) fn has_file(&self, path: &[u8]) -> bool {
        self.0
            .iter()
            .any(|part| matches!(part.members.get(path), Some(Some(_))))
    }

    /// Each file's path from the root, and its ETag.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&[u8], &str)> {
        let members = self.0.iter().flat_map(|part| &part.members);
        members.filter_map(|(path, etag)| Some((&path[..], etag.as_deref()?)))
    }
}

impl Cached {
    /// Goes on until no change has come meanwhile, so that the result is a state that the folder
    /// has had. Returns whether that is within `limit`. Blocks.
    fn update(
        &self,
        snapshot: &mut Snapshot,
        store: &Store,
        limit: usize,
        is_old: bool,
    ) -> io::Result<bool> {
        for round in 0..MAX_ROUNDS {
            let mut paths = std::mem::take(&mut *self.changed.lock());
            if (is_old && round == 0) || paths.contains(&self.top) {
                *snapshot = Snapshot {
                    read_at: Some(Instant::now()),
                    ..Snapshot::default()
                };
                paths = vec![self.top.clone()];
            }
            if paths.is_empty() {
                break;
            }
            for path in paths {
                if !snapshot.read(store, &path, limit)? {
                    return Ok(false);
                }
            }
        }
        Ok(snapshot.members.len() <= limit + 1)
    }
}

impl Snapshot {
    /// Replaces all at and below `path` by what is on the disk.
    fn read(&mut self, store: &Store, path: &StorePath, limit: usize) -> io::Result<bool> {
        let below = [path.as_bytes(), b"/"].concat();
        let later = self
            .members
            .range(below.clone()..)
            .map(|(key, _)| key.clone());
        let old: Vec<Vec<u8>> = later.take_while(|key| key.starts_with(&below)).collect();
        for key in old.into_iter().chain([path.as_bytes().to_vec()]) {
            if let Some(etag) = self.members.remove(&key) {
                self.sum = self.sum.wrapping_sub(hash(&key, &etag));
                self.life -= life(&etag);
            }
        }

        let Some(entry) = store.entry(path)? else {
            return Ok(true);
        };
        self.add(path, &entry);
        if !entry.is_folder {
            return Ok(true);
        }
        let tree = match store.tree(path, limit, |_, _| true) {
            // It has just been removed, and that change comes next.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
            other => other?,
        };
        let members = tree.iter().flat_map(|tree| &tree.members);
        members.for_each(|(path, entry)| self.add(path, entry));
        Ok(tree.is_some())
    }

    fn add(&mut self, path: &StorePath, entry: &Entry) {
        // A folder's own ETag would change with the server's temporary files.
        let etag = (!entry.is_folder).then(|| entry.etag());
        if let btree_map::Entry::Vacant(place) = self.members.entry(path.as_bytes().to_vec()) {
            self.sum = self.sum.wrapping_add(hash(path.as_bytes(), &etag));
            self.life += life(&etag);
            place.insert(etag);
        }
    }
}

fn hash(path: &[u8], etag: &Option<String>) -> u128 {
    let digest = Sha256::new()
        .chain_update(path)
        .chain_update([0])
        .chain_update(etag.as_deref().unwrap_or_default())
        .finalize();
    u128::from_le_bytes(std::array::from_fn(|index| digest[index]))
}

fn life(etag: &Option<String>) -> Duration {
    if etag.is_some() {
        LIFE_PER_FILE
    } else {
        LIFE_PER_FOLDER
    }
}
