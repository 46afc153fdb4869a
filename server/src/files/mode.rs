//! The mode that a write gives its file.

use super::error::FileError;
use crate::store::{Entry, GROUP_AND_OTHERS, PRIVATE};

const READ_BY_OTHERS: u32 = 0o004;

#[derive(Clone, Copy, Default)]
pub(crate) enum WantedMode {
    /// The old file's, or else the umask decides.
    #[default]
    Kept,
    /// The old file's, or else this one.
    IfNew(u32),
    Exactly(u32),
    /// Only the owner may open the file.
    Private,
}

impl WantedMode {
    /// The mode for a file that replaces `old`. `None` leaves it to `old`, or to the umask.
    pub(super) fn over(self, old: Option<&Entry>) -> Result<Option<u32>, FileError> {
        match (self, old.map(|old| old.mode)) {
            (Self::Kept, _) | (Self::IfNew(_), Some(_)) => Ok(None),
            (Self::IfNew(mode), None) | (Self::Exactly(mode), _) => Ok(Some(mode)),
            (Self::Private, None) => Ok(Some(PRIVATE)),
            (Self::Private, Some(old)) if old & GROUP_AND_OTHERS == 0 => Ok(Some(old & 0o700)),
            // A file that all may read is what the usual umask gives, and nobody's choice.
            (Self::Private, Some(old)) if old & READ_BY_OTHERS != 0 => Ok(Some(PRIVATE)),
            // Someone has let a group or a user in, who would lose the file without a word.
            (Self::Private, Some(old)) => Err(FileError::TooOpen(old)),
        }
    }

    /// Whether the file must be private until it has its mode.
    pub(super) fn starts_private(self) -> bool {
        !matches!(self, Self::Kept)
    }

    /// Checks the empty temporary file, since some file systems give every file the same mode.
    pub(super) fn check_temporary(self, found: u32) -> Result<(), FileError> {
        let allowed = match self {
            Self::Kept | Self::IfNew(_) => return Ok(()),
            Self::Exactly(mode) => mode,
            Self::Private => PRIVATE,
        };
        if found & !allowed & GROUP_AND_OTHERS != 0 {
            return Err(FileError::TooOpen(found));
        }
        Ok(())
    }
}
