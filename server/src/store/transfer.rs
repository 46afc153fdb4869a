//! Copies and moves. What they replace stays until its successor is whole.

use std::io;

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use super::copy::Copying;
use super::permissions::Permissions;
use super::properties::Sidecars;
use super::read::open_member;
use super::recovery::work_in;
use super::remove::{PARTLY_DELETED, check_removable, erase};
use super::upload::unique_time;
use super::{ASIDE, Entry, PartlyDone, Place, Store, StorePath, is_same_file, is_temporary};
use super::{members, served, stat, subfolder, tidied};

impl Store {
    /// Copies a file, or a folder with or without its members.
    pub(crate) fn copy(
        &self,
        from: &StorePath,
        to: &StorePath,
        with_members: bool,
    ) -> io::Result<()> {
        let (source, name) = self.parent(from)?;
        let (target, new_name) = self.parent(to)?;
        work_in(&target);
        let copying = if with_members {
            Copying::Deep
        } else {
            Copying::Shallow
        };
        self.place_copy(
            Place {
                folder: &source,
                name,
            },
            Place {
                folder: &target,
                name: new_name,
            },
            copying,
        )
    }

    pub(crate) fn rename(&self, from: &StorePath, to: &StorePath) -> io::Result<()> {
        let (source, name) = self.parent(from)?;
        let (target, new_name) = self.parent(to)?;
        work_in(&target);
        self.settle_properties(&source, name)?;
        let old = Place {
            folder: &source,
            name,
        };
        let new = Place {
            folder: &target,
            name: new_name,
        };

        match self.put_in_place(old, new, stored_properties(old)?.as_deref()) {
            // Another file system, or a folder in a lower layer of overlayfs.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                check_removable(&source, name)?;
                self.place_copy(old, new, Copying::ToMove)?;
                return self.remove(from).map_err(PartlyDone::because(
                    "it was copied, but the source is still there",
                ));
            }
            placed => placed?,
        }
        self.sync_change(&source)?;
        // Where the file system ignores letter case, the old name may be the new one.
        if matches!(stat(&source, name), Ok(None)) {
            tidied(self.forget_properties(&source, name));
        }
        Ok(())
    }

    fn place_copy(&self, from: Place, to: Place, copying: Copying) -> io::Result<()> {
        let is_file = |place: Place| {
            Ok::<_, io::Error>(served(place.folder, place.name)?.is_some_and(|it| !it.is_folder))
        };
        let rewrites = copying != Copying::ToMove && is_file(from)? && is_file(to)?;
        let replaced = if rewrites {
            Permissions::of(to.folder, to.name)?
        } else {
            None
        };
        let properties = stored_properties(from)?;

        let name = self.temporary_name();
        let staged = Place {
            folder: to.folder,
            name: name.as_bytes(),
        };
        self.copy_tree(from, staged, copying, replaced)
            .and_then(|()| self.put_in_place(staged, to, properties.as_deref()))
            .inspect_err(|_| tidied(erase(staged.folder, staged.name)))
    }

    /// Gives `from` the name `to`, and the properties. After an error that is not [`PartlyDone`], nothing has changed.
    fn put_in_place(&self, from: Place, to: Place, properties: Option<&[u8]>) -> io::Result<()> {
        let new = served(from.folder, from.name)?.ok_or(io::ErrorKind::NotFound)?;
        let old = stat(to.folder, to.name)?
            .map(|old| Entry::of(&old).ok_or(io::ErrorKind::PermissionDenied));
        let old = old.transpose()?;
        if old.is_some_and(|old| old.is_folder) {
            check_removable(to.folder, to.name)?;
        }
        let has_sent = self.send_properties_ahead(to.folder, to.name, &new, properties)?;

        // Or a client that asks by date would keep what it has. Only a file's owner may set its time.
        let needs_new_date = old.is_some_and(|old| !new.is_folder && !new.is_dated_after(&old));
        let set_date = |date| {
            drop(open_member(from.folder, from.name).and_then(|file| file.set_modified(date)))
        };
        if needs_new_date {
            set_date(unique_time());
        }
        let needs_room = old.is_some_and(|old| old.is_folder || new.is_folder);
        let replaced = if needs_room {
            self.replace_folder(from, to)
        } else {
            replace_file(from, to).map(|()| None)
        };
        let aside = replaced.inspect_err(|_| {
            if needs_new_date {
                set_date(new.modified);
            }
            tidied(self.recall_properties(to.folder, to.name, &new));
        })?;

        self.sync_change(to.folder)?;
        if has_sent {
            tidied(self.receive_properties(to.folder, to.name, &new));
        }
        if let Some(aside) = aside {
            // Renamed first, so that no sweep puts half of it back.
            let doomed = self.temporary_name();
            let renamed = rustix::fs::renameat(to.folder, &aside, to.folder, &doomed);
            tidied(erase(
                to.folder,
                if renamed.is_ok() {
                    doomed.as_bytes()
                } else {
                    aside.as_bytes()
                },
            ));
        }
        Ok(())
    }

    /// A rename cannot replace a folder, or replace a file with one. So the old one first moves into a folder of its
    /// own, from which a sweep puts it back if a crash comes between the two renames. Returns that folder's name.
    fn replace_folder(&self, from: Place, to: Place) -> io::Result<Option<String>> {
        let aside = format!("{ASIDE}{}", hex::encode(rand::random::<[u8; 8]>()));
        rustix::fs::mkdirat(to.folder, &aside, Mode::RWXU)?;
        let swap = || {
            match rustix::fs::renameat(
                to.folder,
                to.name,
                subfolder(to.folder, aside.as_bytes())?,
                to.name,
            ) {
                // overlayfs renames no folder of a lower layer. Only our own copy is sure to go in its place.
                Err(Errno::XDEV) if is_temporary(from.name) => {
                    erase(to.folder, to.name).map_err(PartlyDone::because(PARTLY_DELETED))?;
                    return rename(from, to)
                        .map_err(PartlyDone::because("the destination was only deleted"));
                }
                renamed => renamed?,
            }
            rename(from, to)
        };
        if let Err(error) = swap() {
            self.put_back(to.folder, aside.as_bytes())
                .map_err(PartlyDone::because(
                    "the destination is hidden until the server starts again",
                ))?;
            tidied(erase(to.folder, aside.as_bytes()));
            return Err(error);
        }
        Ok(Some(aside))
    }
}

fn replace_file(from: Place, to: Place) -> io::Result<()> {
    // Between two hard links, a rename does nothing.
    if are_hard_links(from, to)? {
        return Ok(rustix::fs::unlinkat(
            from.folder,
            from.name,
            AtFlags::empty(),
        )?);
    }
    rename(from, to)
}

/// False for one name in two spellings, as on a file system that ignores letter case.
fn are_hard_links(one: Place, other: Place) -> io::Result<bool> {
    let files = stat(one.folder, one.name)?.zip(stat(other.folder, other.name)?);
    if !files.is_some_and(|(one, other)| is_same_file(&one, &other) && one.st_nlink > 1) {
        return Ok(false);
    }
    if !is_same_file(
        &rustix::fs::fstat(one.folder)?,
        &rustix::fs::fstat(other.folder)?,
    ) {
        return Ok(true);
    }
    let listed = members(one.folder)?;
    Ok(listed
        .iter()
        .filter(|(name, _)| name == one.name || name == other.name)
        .count()
        == 2)
}

fn rename(from: Place, to: Place) -> io::Result<()> {
    Ok(rustix::fs::renameat(
        from.folder,
        from.name,
        to.folder,
        to.name,
    )?)
}

fn stored_properties(of: Place) -> io::Result<Option<Vec<u8>>> {
    match (Sidecars::of(of.folder)?, served(of.folder, of.name)?) {
        (Some(sidecars), Some(entry)) => sidecars.stored(of.name, &entry),
        _ => Ok(None),
    }
}
