//! Looks up paths and lists folders, without reading any file.

use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::time::SystemTime;
use std::{io, thread};

use super::entry::{Entry, stable_entry};
use super::error::if_found;
use super::folder::{Member, list_members, open_subfolder, served_entry};
use super::names::is_reserved;
use super::path::StorePath;
use super::root::Store;
use super::walk::{Step, Walk};

/// Fewer members than this are not worth a thread.
const MIN_MEMBERS_PER_THREAD: usize = 1024;
const MAX_THREADS: usize = 4;

type Listing = Vec<(StorePath, Entry)>;

impl Store {
    /// Returns `None` unless a file or folder is at `path`.
    pub(crate) fn entry(&self, path: &StorePath) -> io::Result<Option<Entry>> {
        let Some((parent, name)) = path.split() else {
            return Ok(Entry::from_stat(&rustix::fs::fstat(&self.root)?));
        };
        let Some(folder) = if_found(self.open_folder(&parent))? else {
            return Ok(None);
        };
        stable_entry(|| served_entry(&folder, name))
    }

    /// The members of a folder, in no order.
    pub(crate) fn list(&self, path: &StorePath) -> io::Result<Listing> {
        let folder = self.open_folder(path)?;
        let members = list_members(&folder)?;
        if members.len() < 2 * MIN_MEMBERS_PER_THREAD {
            stat_members(&folder, path, &members)
        } else {
            stat_members_in_parallel(&folder, path, &members)
        }
    }

    /// The last time that any folder above `path` changed, apart from the root.
    ///
    /// A folder that was moved brings old files along. So a file's own date does not tell since
    /// when it has been at `path`.
    pub(crate) fn last_change_above(&self, path: &StorePath) -> io::Result<SystemTime> {
        let mut folder = open_subfolder(&self.root, b".")?;
        let mut last_change = SystemTime::UNIX_EPOCH;
        for name in path.parent().unwrap_or_default().names() {
            if let Some(entry) = served_entry(&folder, name)? {
                last_change = last_change.max(entry.changed);
            }
            folder = open_subfolder(&folder, name)?;
        }
        Ok(last_change)
    }

    /// How many bytes longer than `folder` the longest path below it is.
    pub(crate) fn longest_below(&self, folder: &StorePath) -> io::Result<usize> {
        let mut walk = Walk::inside(self.open_folder(folder)?)?;
        let mut folder_len = 0;
        let mut longest = 0;
        while let Some(step) = walk.next()? {
            let member = match step {
                Step::Member(member) => member,
                Step::LeftFolder(name) => {
                    folder_len -= 1 + name.len();
                    continue;
                }
            };
            if is_reserved(&member.name) {
                continue;
            }
            let member_len = folder_len + 1 + member.name.len();
            longest = longest.max(member_len);
            match walk.enter(&member) {
                Ok(true) => folder_len = member_len,
                Ok(false) => {}
                // No client can reach into a folder that the server may not read.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                Err(error) => return Err(error),
            }
        }
        Ok(longest)
    }
}

/// Most of the time of a listing goes into one `stat` for each member. So the members of a large
/// folder are split among threads.
fn stat_members_in_parallel(
    folder: &OwnedFd,
    path: &StorePath,
    members: &[Member],
) -> io::Result<Listing> {
    let thread_count = thread::available_parallelism()
        .map_or(1, NonZeroUsize::get)
        .min(MAX_THREADS);
    let chunk_len = members
        .len()
        .div_ceil(thread_count)
        .max(MIN_MEMBERS_PER_THREAD);
    let (first_chunk, rest) = members.split_at(chunk_len);
    thread::scope(|scope| {
        let mut workers = Vec::new();
        for chunk in rest.chunks(chunk_len) {
            // Threads that shared a descriptor would contend for its reference count.
            let folder = open_subfolder(folder, b".")?;
            let work = move || stat_members(&folder, path, chunk);
            workers.push(thread::Builder::new().spawn_scoped(scope, work)?);
        }
        let mut listing = stat_members(folder, path, first_chunk)?;
        for worker in workers {
            match worker.join() {
                Ok(part) => listing.extend(part?),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        Ok(listing)
    })
}

/// Leaves out the store's own files, and whatever else is not served.
fn stat_members(folder: &OwnedFd, path: &StorePath, members: &[Member]) -> io::Result<Listing> {
    let mut listing = Vec::with_capacity(members.len());
    for member in members {
        if let Ok(member_path) = path.join(&member.name)
            && let Some(entry) = stable_entry(|| served_entry(folder, &member.name))?
        {
            listing.push((member_path, entry));
        }
    }
    Ok(listing)
}
