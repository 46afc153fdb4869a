//! Walks through a tree of any depth. Nothing recurses, and only the current folder is open.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::Stat;

use super::{is_same_file, members, present, subfolder};

/// A place in a tree, which moves one level at a time.
pub(super) struct Cursor {
    folder: OwnedFd,
    /// The folders that it came through, to check the way back.
    above: Vec<Stat>,
}

/// Visits the members of each folder that the caller enters.
pub(super) struct Walk {
    cursor: Cursor,
    /// The members of the current folder that are still to come.
    members: Vec<Member>,
    entered: Vec<Entered>,
}

/// A name, and whether it may be a folder.
pub(super) type Member = (Vec<u8>, bool);

pub(super) enum Step {
    /// A name in [`Walk::folder`]. Call [`Walk::enter`] to visit what is inside it.
    Member { name: Vec<u8>, may_be_folder: bool },
    /// The walk has finished the folder with this name, and is back in its parent.
    Left(Vec<u8>),
}

struct Entered {
    name: Vec<u8>,
    siblings: Vec<Member>,
}

impl Cursor {
    pub(super) fn at(folder: impl AsFd) -> io::Result<Self> {
        Ok(Self {
            folder: subfolder(folder, b".")?,
            above: Vec::new(),
        })
    }

    pub(super) fn folder(&self) -> &OwnedFd {
        &self.folder
    }

    /// `child` is a folder in the current one.
    pub(super) fn down(&mut self, child: OwnedFd) -> io::Result<()> {
        self.above.push(rustix::fs::fstat(&self.folder)?);
        self.folder = child;
        Ok(())
    }

    pub(super) fn up(&mut self) -> io::Result<()> {
        let parent = subfolder(&self.folder, b"..")?;
        let found = rustix::fs::fstat(&parent)?;
        // After a move, `..` could lead out of the root.
        if !self
            .above
            .pop()
            .is_some_and(|expected| is_same_file(&expected, &found))
        {
            return Err(io::Error::other(
                "a folder was moved while the server worked in it",
            ));
        }
        self.folder = parent;
        Ok(())
    }
}

impl Walk {
    /// Visits one member of `folder`.
    pub(super) fn of(folder: impl AsFd, name: &[u8]) -> io::Result<Self> {
        Ok(Self {
            cursor: Cursor::at(folder)?,
            members: vec![(name.to_vec(), true)],
            entered: Vec::new(),
        })
    }

    /// Visits every member of `folder`.
    pub(super) fn inside(folder: impl AsFd) -> io::Result<Self> {
        Ok(Self {
            members: members(&folder)?,
            cursor: Cursor::at(folder)?,
            entered: Vec::new(),
        })
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Step>> {
        if let Some((name, may_be_folder)) = self.members.pop() {
            return Ok(Some(Step::Member {
                name,
                may_be_folder,
            }));
        }
        let Some(finished) = self.entered.pop() else {
            return Ok(None);
        };
        self.cursor.up()?;
        self.members = finished.siblings;
        Ok(Some(Step::Left(finished.name)))
    }

    /// Returns whether `name` is a folder. If it is not, or after an error, the walk stays where it is.
    pub(super) fn enter(&mut self, name: &[u8]) -> io::Result<bool> {
        let Some(child) = present(subfolder(self.folder(), name))? else {
            return Ok(false);
        };
        let inside = members(&child)?;
        self.cursor.down(child)?;
        let siblings = std::mem::replace(&mut self.members, inside);
        self.entered.push(Entered {
            name: name.to_vec(),
            siblings,
        });
        Ok(true)
    }

    pub(super) fn folder(&self) -> &OwnedFd {
        self.cursor.folder()
    }

    /// The members of the current folder that are still to come.
    pub(super) fn members(&self) -> &[Member] {
        &self.members
    }

    /// Whether the walk is in the folder where it began.
    pub(super) fn is_at_start(&self) -> bool {
        self.entered.is_empty()
    }
}
