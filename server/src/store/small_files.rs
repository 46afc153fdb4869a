//! Keeps small files in memory for a moment. A `stat` confirms each, in place of four calls.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::entry::Entry;
use super::open_file::OpenFile;

const MAX_LEN: u64 = 16 << 10;
/// For each thread.
const MAX_FILES: usize = 256;
/// Each folder on the way costs one more `stat`, which shows that it has not become a link.
const MAX_DEPTH: usize = 3;
/// The kernel still has so recent a path cached, so the `stat` does not wait for the disk. This also
/// bounds how long a write through `mmap` goes unseen, which may change no date.
const MAX_AGE: Duration = Duration::from_millis(100);

thread_local! {
    static FILES: RefCell<HashMap<OsString, (OpenFile, Instant)>> = RefCell::default();
}

/// `depth` is how many names of `path` are below the root.
pub(super) fn get(path: &Path, depth: usize) -> Option<OpenFile> {
    let (file, since) = FILES.with_borrow(|files| files.get(path.as_os_str()).cloned())?;
    let look = |path: &Path| Entry::from_stat(&rustix::fs::lstat(path).ok()?);
    let version = |entry: Entry| (entry.inode, entry.len, entry.modified, entry.changed);
    let mut folders = path.ancestors().take(depth).skip(1);
    let is_current = since.elapsed() < MAX_AGE
        && folders.all(|folder| look(folder).is_some_and(|it| it.is_folder))
        && version(look(path)?) == version(file.entry);
    is_current.then_some(file)
}

pub(super) async fn keep(path: PathBuf, depth: usize, file: OpenFile) -> io::Result<OpenFile> {
    if file.entry.is_folder || file.entry.len > MAX_LEN || depth > MAX_DEPTH {
        return Ok(file);
    }
    let file = file.into_memory().await?;
    FILES.with_borrow_mut(|files| {
        if files.len() >= MAX_FILES {
            files.clear();
        }
        files.insert(path.into(), (file.clone(), Instant::now()));
    });
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;
    use crate::store::open_file::entry_of;

    /// Whether `a/file` is still served from memory after `change` has had its root.
    async fn outlasts(change: fn(&Path) -> io::Result<()>) -> bool {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("a/file");
        fs::create_dir(root.path().join("a")).unwrap();
        fs::write(&path, "one").unwrap();
        let file = File::open(&path).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        let entry = entry_of(&file).unwrap().unwrap();
        keep(path.clone(), 2, OpenFile::new(file, entry))
            .await
            .unwrap();
        change(root.path()).unwrap();
        FILES.with_borrow_mut(|files| {
            files
                .values_mut()
                .for_each(|(_, since)| *since += Duration::from_secs(3600))
        });
        get(&path, 2).is_some()
    }

    #[tokio::test]
    async fn an_edit_a_removal_and_a_link_are_seen_at_once() {
        assert!(outlasts(|_| Ok(())).await);
        assert!(!outlasts(|root| fs::write(root.join("a/file"), "two")).await);
        assert!(!outlasts(|root| fs::remove_file(root.join("a/file"))).await);
        let link = |root: &Path| {
            fs::rename(root.join("a"), root.join("b"))?;
            std::os::unix::fs::symlink("b", root.join("a"))
        };
        assert!(!outlasts(link).await);
    }
}
