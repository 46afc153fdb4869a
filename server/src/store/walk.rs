//! Walks through a tree of any depth. Nothing recurses, and only the current folder is open.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::Stat;

use super::error::if_found;
use super::folder::{Member, is_same_file, list_members, open_subfolder};

/// Visits the members of each folder that the caller enters.
pub(super) struct Walk {
    cursor: Cursor,
    /// The members of the current folder that are still to come.
    remaining: Vec<Member>,
    entered: Vec<EnteredFolder>,
}

pub(super) enum Step {
    /// A member of [`Walk::folder`]. Call [`Walk::enter`] to visit what is inside it.
    Member(Member),
    /// The walk has finished the folder with this name, and is back in its parent.
    LeftFolder(Vec<u8>),
}

struct EnteredFolder {
    name: Vec<u8>,
    /// The members of its parent that are still to come.
    remaining_siblings: Vec<Member>,
}

/// A position in a tree, which moves one level at a time.
pub(super) struct Cursor {
    folder: OwnedFd,
    /// The folders that it came through. They are kept to check the way back.
    ancestors: Vec<Stat>,
}

impl Walk {
    /// Visits one member of `folder`.
    pub(super) fn of(folder: impl AsFd, name: &[u8]) -> io::Result<Self> {
        let member = Member {
            name: name.to_vec(),
            may_be_folder: true,
        };
        Ok(Self {
            cursor: Cursor::at(folder)?,
            remaining: vec![member],
            entered: Vec::new(),
        })
    }

    /// Visits every member of `folder`.
    pub(super) fn inside(folder: impl AsFd) -> io::Result<Self> {
        Ok(Self {
            remaining: list_members(&folder)?,
            cursor: Cursor::at(folder)?,
            entered: Vec::new(),
        })
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Step>> {
        if let Some(member) = self.remaining.pop() {
            return Ok(Some(Step::Member(member)));
        }
        let Some(finished) = self.entered.pop() else {
            return Ok(None);
        };
        self.cursor.up()?;
        self.remaining = finished.remaining_siblings;
        Ok(Some(Step::LeftFolder(finished.name)))
    }

    /// Enters `member` if it is a folder, and returns whether it is. After an error, the walk
    /// stays where it was.
    pub(super) fn enter(&mut self, member: &Member) -> io::Result<bool> {
        if !member.may_be_folder {
            return Ok(false);
        }
        self.enter_by_name(&member.name)
    }

    /// Like [`Walk::enter`], but it does not rely on the type that the listing gave.
    pub(super) fn enter_by_name(&mut self, name: &[u8]) -> io::Result<bool> {
        let Some(child) = if_found(open_subfolder(self.folder(), name))? else {
            return Ok(false);
        };
        let members = list_members(&child)?;
        self.cursor.down(child)?;
        let remaining_siblings = std::mem::replace(&mut self.remaining, members);
        self.entered.push(EnteredFolder {
            name: name.to_vec(),
            remaining_siblings,
        });
        Ok(true)
    }

    pub(super) fn folder(&self) -> &OwnedFd {
        self.cursor.folder()
    }

    /// The members of the current folder that are still to come.
    pub(super) fn remaining(&self) -> &[Member] {
        &self.remaining
    }

    /// Whether the walk is in the folder where it began.
    pub(super) fn is_at_start(&self) -> bool {
        self.entered.is_empty()
    }
}

impl Cursor {
    pub(super) fn at(folder: impl AsFd) -> io::Result<Self> {
        Ok(Self {
            folder: open_subfolder(folder, b".")?,
            ancestors: Vec::new(),
        })
    }

    pub(super) fn folder(&self) -> &OwnedFd {
        &self.folder
    }

    /// Moves into `child`, which is a folder in the current one.
    pub(super) fn down(&mut self, child: OwnedFd) -> io::Result<()> {
        self.ancestors.push(rustix::fs::fstat(&self.folder)?);
        self.folder = child;
        Ok(())
    }

    pub(super) fn up(&mut self) -> io::Result<()> {
        let parent = open_subfolder(&self.folder, b"..")?;
        let found = rustix::fs::fstat(&parent)?;
        let expected = self.ancestors.pop();
        // If the folder was moved meanwhile, `..` could lead out of the root.
        if !expected.is_some_and(|expected| is_same_file(&expected, &found)) {
            return Err(io::Error::other(
                "a folder was moved while the server worked in it",
            ));
        }
        self.folder = parent;
        Ok(())
    }
}
