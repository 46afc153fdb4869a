//! The numbered files of one stream. The oldest is removed to keep it within its size.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use davkeep_disk::durable;

use super::search::{AuditEvent, OPEN_END};

const FILES: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Access,
    /// Refusals, and strangers' fetches of public files.
    Refusals,
    /// Commands that work on the state folder directly.
    Commands,
}

/// Only one process may write to a stream at a time.
pub(super) struct Stream {
    folder: PathBuf,
    kind: Kind,
    current: Option<Current>,
    /// The files with lines that may not be on the disk yet.
    unsynced: Vec<Arc<File>>,
}

struct Current {
    file: Arc<File>,
    path: PathBuf,
    inode: u64,
    len: u64,
}

/// Lines whose status is still to be filled in.
pub(super) struct OpenLines {
    file: Arc<File>,
    ends: Vec<u64>,
}

impl Kind {
    pub(super) const ALL: [Self; 3] = [Self::Access, Self::Refusals, Self::Commands];

    fn prefix(self) -> &'static str {
        match self {
            Self::Access => "access-",
            Self::Refusals => "refusals-",
            Self::Commands => "commands-",
        }
    }

    /// What its lines are about.
    pub(super) fn topic(self) -> &'static str {
        match self {
            Self::Access => "reads and changes",
            Self::Refusals => "refusals",
            Self::Commands => "commands",
        }
    }

    fn largest_file(self, total_size: u64) -> u64 {
        let eighths = match self {
            Self::Access => 6,
            Self::Refusals | Self::Commands => 1,
        };
        total_size / 8 * eighths / FILES as u64
    }

    /// Its files and their numbers, oldest first.
    pub(super) fn files(self, folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
        let mut files = Vec::new();
        for name in durable::names(folder).map_err(|error| error.cause)? {
            let number = || {
                name.strip_prefix(self.prefix())?
                    .strip_suffix(".jsonl")?
                    .parse()
                    .ok()
            };
            files.extend(number().map(|number: u64| (number, folder.join(&name))));
        }
        files.sort();
        Ok(files)
    }
}

impl Stream {
    pub(super) fn new(folder: PathBuf, kind: Kind) -> Self {
        Self {
            folder,
            kind,
            current: None,
            unsynced: Vec::new(),
        }
    }

    /// Writes all the lines, or none.
    pub(super) fn append(
        &mut self,
        events: &mut [AuditEvent],
        total_size: u64,
    ) -> io::Result<OpenLines> {
        let mut lines = Vec::with_capacity(256);
        let mut ends = Vec::new();
        for event in events {
            event.write_to(&mut lines);
            ends.extend(event.status.is_none().then_some(lines.len() as u64));
        }
        let room = self
            .kind
            .largest_file(total_size)
            .saturating_sub(lines.len() as u64);
        let mut current = match self.current.take() {
            Some(current) if current.len <= room && current.is_in_place() => current,
            _ => self.open(room, total_size)?,
        };
        if let Err(error) = current.file.write_all_at(&lines, current.len) {
            let _ = current.file.set_len(current.len);
            return Err(error);
        }
        ends.iter_mut().for_each(|end| *end += current.len);
        current.len += lines.len() as u64;
        let file = Arc::clone(&current.file);
        self.current = Some(current);
        if !self
            .unsynced
            .last()
            .is_some_and(|last| Arc::ptr_eq(last, &file))
        {
            self.unsynced.push(Arc::clone(&file));
        }
        Ok(OpenLines { file, ends })
    }

    pub(super) fn take_unsynced(&mut self) -> Vec<Arc<File>> {
        std::mem::take(&mut self.unsynced)
    }

    /// Opens the newest file, or a new one if that is longer than `room`.
    fn open(&self, room: u64, total_size: u64) -> io::Result<Current> {
        durable::create_subfolder(&self.folder).map_err(|error| error.cause)?;
        let files = self.kind.files(&self.folder)?;
        let mut number = 1;
        if let Some((newest, path)) = files.last() {
            let current = Current::open(path.clone())?;
            if current.len <= room {
                return Ok(current);
            }
            number += newest;
        }
        let current = Current::open(self.path(number))?;
        durable::sync_name(&current.path).map_err(|error| error.cause)?;
        self.remove_oldest(&files, total_size)?;
        Ok(current)
    }

    /// Brings the stream within a size that has been lowered.
    pub(super) fn trim(&mut self, total_size: u64) -> io::Result<()> {
        let mut files = self.kind.files(&self.folder)?;
        let Some((number, newest)) = files.pop() else {
            return Ok(());
        };
        let share = self.kind.largest_file(total_size) * FILES as u64;
        let file = File::open(&newest)?;
        let len = file.metadata()?.len();
        // A longer file might go as a whole when the next one is opened.
        if len <= share / 2 {
            files.push((number, newest));
            return self.remove_oldest_beyond(&files, share);
        }
        let mut tail = vec![0; (share / 2) as usize];
        file.read_exact_at(&mut tail, len - share / 2)?;
        let first_whole_line = tail
            .iter()
            .position(|&byte| byte == b'\n')
            .map_or(0, |end| end + 1);
        // Its space is free only once it is closed, and a full disk needs that for the last lines.
        drop((file, self.current.take(), self.take_unsynced()));
        files.push((number, newest));
        self.remove_oldest_beyond(&files, 0)?;
        durable::write(&self.path(number + 1), &tail[first_whole_line..])
            .map_err(|error| error.cause)
    }

    /// Makes room for one more file.
    fn remove_oldest(&self, files: &[(u64, PathBuf)], total_size: u64) -> io::Result<()> {
        self.remove_oldest_beyond(
            files,
            self.kind.largest_file(total_size) * (FILES as u64 - 1),
        )
    }

    fn remove_oldest_beyond(&self, files: &[(u64, PathBuf)], size: u64) -> io::Result<()> {
        let mut newer = 0;
        for (_, path) in files.iter().rev() {
            newer += fs::metadata(path)?.len();
            if newer > size {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder
            .join(format!("{}{number:06}.jsonl", self.kind.prefix()))
    }
}

impl Current {
    fn open(path: PathBuf) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let file = options.open(&path)?;
        let metadata = file.metadata()?;
        let mut len = metadata.len();
        // A power cut may have left half a line.
        let mut last = [b'\n'];
        file.read_at(&mut last, len.saturating_sub(1))?;
        if last != *b"\n" {
            file.write_all_at(b"\n", len)?;
            len += 1;
        }
        Ok(Self {
            file: Arc::new(file),
            path,
            inode: metadata.ino(),
            len,
        })
    }

    /// Lines for a file that someone has removed or emptied would be lost.
    fn is_in_place(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|now| now.ino() == self.inode && now.len() == self.len)
    }
}

impl OpenLines {
    /// This overwrites the `null`, so it needs no room on the disk.
    pub(super) fn set_status(self, status: u16) -> io::Result<()> {
        let text = format!("{status:>4}");
        for end in self.ends {
            self.file
                .write_all_at(text.as_bytes(), end - OPEN_END.len() as u64)?;
        }
        Ok(())
    }
}
