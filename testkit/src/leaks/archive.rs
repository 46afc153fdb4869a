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
    pub(super) fn at_start(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [b'P', b'K', 3, 4, ..] => Some(Self::Zip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Unsupported("xz")),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Unsupported("zstd")),
            [0x04, 0x22, 0x4d, 0x18, ..] => Some(Self::Unsupported("lz4")),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Some(Self::Unsupported("bzip2")),
            [b'7', b'z', 0xbc, 0xaf, ..] => Some(Self::Unsupported("7z")),
            [b'R', b'a', b'r', b'!', 0x1a, 7, ..] => Some(Self::Unsupported("rar")),
            _ if is_tar_header(bytes) => Some(Self::Tar),
            _ => None,
        }
    }

    /// The offset and the format of the first archive anywhere in `bytes`.
    ///
    /// This checks more of each header than [`at_start`](Self::at_start) does, because three or
    /// four bytes turn up by chance.
    pub(super) fn find(bytes: &[u8]) -> Option<(usize, Self)> {
        if let Some(archive) = Self::at_start(bytes)
            && archive != Self::Gzip
        {
            return Some((0, archive));
        }
        memchr::memchr2_iter(0x1f, b'P', bytes).find_map(|offset| match bytes[offset..] {
            // The magic number, deflate, the flags, a time, the compression level and the system.
            [0x1f, 0x8b, 8, ..0x20, _, _, _, _, 0 | 2 | 4, ..20 | 255, ..] => {
                Some((offset, Self::Gzip))
            }
            // The magic number, the version, the flags, and the method: stored or deflate.
            [b'P', b'K', 3, 4, 10..64, 0, _, _, 0 | 8, 0, ..] => Some((offset, Self::Zip)),
            // Any other method, such as AES, needs more evidence.
            [b'P', b'K', 3, 4, ..] if is_zip_member_header(&bytes[offset..]) => {
                Some((offset, Self::Zip))
            }
            _ => None,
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
            Self::Tar => open_tar(bytes, visit),
            Self::Zip => open_zip(bytes, visit),
            Self::Unsupported(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Visits each member of the archive at the start of `bytes`. What is left in `bytes`
    /// afterwards may hold another archive.
    pub(super) fn open_first(self, bytes: &mut &[u8], visit: Visit) -> io::Result<()> {
        match self {
            Self::Gzip => visit(None, &mut GzDecoder::new(bytes)),
            _ => self.open(std::mem::take(bytes), visit),
        }
    }

    /// Why [`open`](Self::open) failed. The error itself is not shown, because it may quote the
    /// content.
    pub(super) fn failure_reason(self) -> String {
        match self {
            Self::Unsupported(name) => format!("{name} cannot be opened; unpack it first"),
            _ => format!(
                "a {} archive is damaged, encrypted, too large or packed in an unknown way",
                self.name()
            ),
        }
    }
}

/// Whether `bytes` hold a member of a zip anywhere, whether or not it can be read.
pub(super) fn has_zip_member(bytes: &[u8]) -> bool {
    memchr::memmem::find_iter(bytes, b"PK\x03\x04")
        .any(|offset| is_zip_member_header(&bytes[offset..]))
}

/// Whether `bytes` start with the whole header of a zip's member, which ends in a file name.
/// Machine code may have the first bytes of a header, but not the name.
fn is_zip_member_header(bytes: &[u8]) -> bool {
    let Some((header, rest)) = bytes.split_first_chunk::<30>() else {
        return false;
    };
    // The magic number and the version. The length of the name is the last field but one.
    let [b'P', b'K', 3, 4, 10..64, 0, .., low, high, _, _] = *header else {
        return false;
    };
    let name_length = usize::from(u16::from_le_bytes([low, high]));
    let Some(name) = rest.get(..name_length) else {
        return false;
    };
    !name.is_empty() && !name.iter().any(u8::is_ascii_control)
}

fn is_tar_header(bytes: &[u8]) -> bool {
    const MAGIC_OFFSET: usize = 257;
    let magic = bytes.get(MAGIC_OFFSET..MAGIC_OFFSET + 6);
    // Text may have the word at that offset too, but it has no zero byte.
    matches!(magic, Some(b"ustar\0" | b"ustar ")) && bytes[..MAGIC_OFFSET].contains(&0)
}

fn open_tar(bytes: &[u8], visit: Visit) -> io::Result<()> {
    for member in tar::Archive::new(bytes).entries()? {
        let mut member = member?;
        let name = member.path_bytes().into_owned();
        visit(Some(&name), &mut member)?;
    }
    Ok(())
}

/// Returns the first error, but still visits the members after one that cannot be read.
fn open_zip(mut bytes: &[u8], visit: Visit) -> io::Result<()> {
    let mut result = Ok(());
    loop {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
        for index in 0..archive.len() {
            let visited = match archive.by_index(index) {
                Ok(mut member) => {
                    let name = member.name_raw().to_vec();
                    visit(Some(&name), &mut member)
                }
                Err(error) => Err(error.into()),
            };
            result = result.and(visited);
        }
        // A zip is read from its end, so this was the last one. Others may come before it.
        let start = archive.offset() as usize;
        if start >= bytes.len() || !has_zip_member(&bytes[..start]) {
            return result;
        }
        bytes = &bytes[..start];
    }
}
