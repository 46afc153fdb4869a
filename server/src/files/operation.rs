//! Carries out a change that has passed its checks.

use std::io;
use std::time::SystemTime;

use davkeep_disk::durable;

use super::change::{self, Change, Depth, Destination, Found, NewLock, Outcome};
use super::content::KeptUploads;
use super::request::{FileError, FileRequest, check_path_length};
use crate::history::{History, PendingVersions};
use crate::locks::{Lock, Locks};
use crate::store::{InitialMode, StoreWriter};

pub(super) struct Operation<'a> {
    pub(super) store: &'a StoreWriter,
    pub(super) locks: &'a Locks,
    pub(super) history: &'a History,
    pub(super) kept_uploads: Option<&'a KeptUploads>,
    pub(super) request: &'a FileRequest,
    pub(super) found: Found,
}

enum Transfer {
    Copy,
    Move,
}

impl Operation<'_> {
    pub(super) fn perform(&self, change: Change) -> Result<Outcome, FileError> {
        let path = &self.request.path;
        let caller = &self.request.rights.caller;
        let mut written = None;
        let mut lock = None;
        let mut warnings = Vec::new();
        match change {
            Change::Write(content) => {
                let mode = content.mode.over(self.found.at_path.as_ref())?;
                let upload = content.finish(self.store, path)?;
                if let Some(kept) = self.kept_uploads {
                    kept.add(path, upload.file())?;
                }
                warnings = self
                    .request
                    .check_ignition(path, || upload.file().try_clone())?;
                let commit = || self.store.commit(upload, path, mode);
                written = Some(self.with_history(|kept| kept.keep_replaced(path), commit)?);
                if let Some(mode) = mode {
                    self.history.narrow(path, mode);
                }
            }
            Change::SetMode(mode) => {
                self.store.set_mode(path, mode)?;
                self.history.narrow(path, mode);
            }
            Change::CreateFolder => self.create_folder()?,
            Change::Delete(depth) => self.delete(depth)?,
            Change::Copy(to) => warnings = self.transfer(&to, Transfer::Copy)?,
            Change::Move(to) => warnings = self.transfer(&to, Transfer::Move)?,
            Change::EditProperties(edits) => {
                let entry = self.found.at_path.ok_or(FileError::NotFound)?;
                let old = self.store.properties(path, &entry)?;
                let new = change::apply(old, edits, &self.request.limits)?;
                self.store.set_properties(path, new)?;
            }
            Change::Lock(new) => lock = Some(self.lock(new)?),
            Change::RefreshLock { token, timeout } => {
                lock = Some(self.locks.refresh(path, &token, caller, timeout)?);
            }
            Change::Unlock { token } => self.locks.unlock(path, &token, caller)?,
        }
        Ok(Outcome {
            before: self.found,
            written,
            lock,
            warnings,
        })
    }

    /// Runs `change` only once the versions that `keep` adds are on the disk.
    fn with_history<T>(
        &self,
        keep: impl FnOnce(&mut PendingVersions) -> io::Result<()>,
        change: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(config) = &self.request.history else {
            return change();
        };
        let who = self.request.rights.caller.to_string();
        let mut kept = self.history.begin(self.store, config, who);
        keep(&mut kept).map_err(|error| {
            // Any other kind would be reported as a fault of the request's own path.
            if durable::lacks_room(&error) {
                return error;
            }
            io::Error::other(format!("cannot keep the old version: {error}"))
        })?;
        let outcome = change()?;
        kept.succeed();
        Ok(outcome)
    }

    fn create_folder(&self) -> Result<(), FileError> {
        match self.store.create_folder(&self.request.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let is_folder = self.found.at_path.is_none_or(|entry| entry.is_folder);
                Err(FileError::AlreadyExists { is_folder })
            }
            created => Ok(created?),
        }
    }

    fn delete(&self, depth: Depth) -> Result<(), FileError> {
        let path = &self.request.path;
        let must_be_empty = self.found.is_folder() && depth == Depth::Zero;
        let removed = if must_be_empty {
            self.store.remove_empty(path)
        } else {
            self.with_history(|kept| kept.keep_replaced(path), || self.store.remove(path))
        };
        // A delete that failed may still have removed some members.
        self.locks.release_missing(self.store, path);
        match removed {
            Err(error) if must_be_empty && error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                Err(FileError::Conflict("the folder is not empty"))
            }
            removed => Ok(removed?),
        }
    }

    /// Returns the warnings about an Ignition config.
    fn transfer(
        &self,
        destination: &Destination,
        transfer: Transfer,
    ) -> Result<Vec<String>, FileError> {
        let from = &self.request.path;
        let to = &destination.path;
        let is_deep = destination.depth == Depth::Infinity;
        let mut warnings = Vec::new();
        if !self.found.is_folder() {
            warnings = self
                .request
                .check_ignition(to, || self.store.open_file(from))?;
        } else if is_deep && to.as_bytes().len() > from.as_bytes().len() {
            let longest = to.as_bytes().len() + self.store.longest_below(from)?;
            check_path_length(longest, &self.request.limits)?;
        }

        let keep = |kept: &mut PendingVersions| {
            kept.keep_replaced(to)?;
            match transfer {
                Transfer::Copy => Ok(()),
                Transfer::Move => kept.keep_moved_out(from, to),
            }
        };
        let change = || match transfer {
            Transfer::Copy => self.store.copy(from, to, is_deep),
            Transfer::Move => {
                let moved = self.store.rename(from, to);
                // A lock does not move with its file.
                self.locks.release_missing(self.store, from);
                moved
            }
        };
        let outcome = self.with_history(keep, change);
        match outcome {
            Ok(()) => self.locks.release_below(to),
            Err(_) => self.locks.release_missing(self.store, to),
        }
        outcome?;
        Ok(warnings)
    }

    fn lock(&self, new: NewLock) -> Result<Lock, FileError> {
        let path = &self.request.path;
        let lock = Lock {
            token: Lock::new_token(),
            path: path.clone(),
            is_folder: self.found.is_folder(),
            holder: self.request.rights.caller.clone(),
            owner: new.owner,
            shared: new.shared,
            deep: new.deep,
            expires: SystemTime::now() + new.timeout,
        };
        let lock = self.locks.add(lock, &self.request.limits)?;
        if self.found.at_path.is_none() {
            let empty = self.store.begin(path, InitialMode::Umask);
            if let Err(error) = empty.and_then(|empty| self.store.commit(empty, path, None)) {
                // The client gets no token, so it could never end the lock.
                let _ = self.locks.unlock(path, &lock.token, &lock.holder);
                return Err(error.into());
            }
        }
        Ok(lock)
    }
}
