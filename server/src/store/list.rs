//! Listing a folder. Most of the time goes into one `stat` per member, so a large folder's are shared among threads.

use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::{io, thread};

use super::{Entry, Store, StorePath, members, served, settled, subfolder};

/// Fewer members than this are not worth a thread.
const SMALLEST_SHARE: usize = 1024;
const MOST_THREADS: usize = 4;

type Listed = Vec<(StorePath, Entry)>;

impl Store {
    /// The members of a folder, in no order.
    pub(crate) fn list(&self, path: &StorePath) -> io::Result<Listed> {
        let folder = self.folder(path)?;
        let names = members(&folder)?;
        if names.len() < 2 * SMALLEST_SHARE {
            return look_at(&folder, path, &names);
        }
        let threads = thread::available_parallelism()
            .map_or(1, NonZeroUsize::get)
            .min(MOST_THREADS);
        let size = names.len().div_ceil(threads).max(SMALLEST_SHARE);
        let (own, others) = names.split_at(size);
        thread::scope(|scope| {
            // Each has a descriptor of its own, or they would contend for its reference count.
            let start = |share| {
                let folder = subfolder(&folder, b".")?;
                thread::Builder::new().spawn_scoped(scope, move || look_at(&folder, path, share))
            };
            let helpers: Vec<_> = others.chunks(size).map(start).collect::<io::Result<_>>()?;
            let mut listed = look_at(&folder, path, own)?;
            for helper in helpers {
                listed.extend(
                    helper
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                );
            }
            Ok(listed)
        })
    }
}

fn look_at(folder: &OwnedFd, path: &StorePath, names: &[(Vec<u8>, bool)]) -> io::Result<Listed> {
    let mut listed = Vec::with_capacity(names.len());
    for (name, _) in names {
        if let Ok(member) = path.join(name)
            && let Some(entry) = settled(|| served(folder, name))?
        {
            listed.push((member, entry));
        }
    }
    Ok(listed)
}
