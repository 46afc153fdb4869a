//! Recognises archives by their first bytes, and opens those that it can.

use std::io::{self, Cursor, Read};

use flate2::bufread::{GzDecoder, MultiGzDecoder};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Archive {
    Gzip,
    Tar,
    Zip,
    /// A format that cannot be opened, with its name.
    Unsupported(&'static str),
}

/// Takes the name and the content of a member. Gzip's one member has no name.
type Visit<'a> = &'a mut dyn FnMut(Option<&[u8]>, &mut dyn Read) -> io::Result<()>;

impl Archive {
    /// The archive that `bytes` start with.
    pub(super) fn of(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [b'P', b'K', 3, 4, ..] => Some(Self::Zip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Unsupported("xz")),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Unsupported("zstd")),
            [0x04, 0x22, 0x4d, 0x18, ..] => Some(Self::Unsupported("lz4")),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Some(Self::Unsupported("bzip2")),
            [b'7', b'z', 0xbc, 0xaf, ..] => Some(Self::Unsupported("7z")),
            [b'R', b'a', b'r', b'!', 0x1a, 7, ..] => Some(Self::Unsupported("rar")),
            _ => matches!(bytes.get(257..263), Some(b"ustar\0" | b"ustar ") if bytes[..257].contains(&0))
                .then_some(Self::Tar),
        }
    }

    /// The first archive anywhere in `bytes`, and its offset.
    ///
    /// More of each header is checked than in [`of`](Self::of), because three or four bytes turn up by chance.
    pub(super) fn within(bytes: &[u8]) -> Option<(usize, Self)> {
        let first = Self::of(bytes)
            .filter(|archive| *archive != Self::Gzip)
            .map(|archive| (0, archive));
        first.or_else(|| {
            memchr::memchr2_iter(0x1f, b'P', bytes).find_map(|at| match bytes[at..] {
                [0x1f, 0x8b, 8, ..0x20, _, _, _, _, 0 | 2 | 4, ..20 | 255, ..] => {
                    Some((at, Self::Gzip))
                }
                [b'P', b'K', 3, 4, 10..64, 0, _, _, 0 | 8, 0, ..] => Some((at, Self::Zip)),
                _ => None,
            })
        })
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Tar => "tar",
            Self::Zip => "zip",
            Self::Unsupported(name) => name,
        }
    }

    /// Visits each member of an archive that is a whole file.
    pub(super) fn open(self, bytes: &[u8], visit: Visit) -> io::Result<()> {
        match self {
            Self::Gzip => visit(None, &mut MultiGzDecoder::new(bytes)),
            Self::Tar => tar::Archive::new(bytes).entries()?.try_for_each(|member| {
                let mut member = member?;
                let name = member.path_bytes().into_owned();
                visit(Some(&name), &mut member)
            }),
            Self::Zip => {
                let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
                // A member that cannot be read does not hide the later ones.
                let mut result = Ok(());
                for index in 0..archive.len() {
                    let visited =
                        archive
                            .by_index(index)
                            .map_err(io::Error::from)
                            .and_then(|mut member| {
                                let name = member.name_raw().to_vec();
                                visit(Some(&name), &mut member)
                            });
                    result = result.and(visited);
                }
                result
            }
            Self::Unsupported(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Visits each member of the archive at the start of `bytes`, and leaves in `bytes` what may hold another.
    pub(super) fn open_first(self, bytes: &mut &[u8], visit: Visit) -> io::Result<()> {
        match self {
            Self::Gzip => visit(None, &mut GzDecoder::new(bytes)),
            _ => self.open(std::mem::take(bytes), visit),
        }
    }

    /// Why [`open`](Self::open) failed. The error itself may quote the content.
    pub(super) fn failure(self) -> String {
        match self {
            Self::Unsupported(name) => format!("{name} cannot be opened; unpack it first"),
            _ => format!(
                "a {} archive is damaged, encrypted, too large or packed in an unknown way",
                self.name()
            ),
        }
    }
}
