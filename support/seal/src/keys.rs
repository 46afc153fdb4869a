//! Private keys, and opening with them.

use std::io::{self, BufRead, BufReader, Read};

use age::armor::ArmoredReader;
use age::secrecy::ExposeSecret;
use age::{DecryptError, Decryptor, IdentityFile, ssh, x25519};
use davkeep_disk::text;

use crate::{Error, Recipients};

const MAX_HEADER_AT_ONCE: usize = 4 << 20;
const PIECE_SIZE: usize = 64 << 10;

/// What age calls identities.
#[derive(Default)]
pub struct Keys(Vec<Box<dyn age::Identity + Send + Sync>>);

/// The key that a host makes for itself.
pub struct HostKey(x25519::Identity);

/// The age crate parses the header anew after each line that it reads, which takes seconds for
/// thousands of recipients. This gives it all the lines at its first call.
struct WholeHeader<R>(R);

impl Keys {
    /// Reads a file of `age-keygen`, or an SSH private key.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        let text = text::decode_lossy(file);
        let text: String = text
            .trim()
            .lines()
            .flat_map(|line| [line.trim(), "\n"])
            .collect();
        let unknown = || Error::Key("it is neither an age identity nor an SSH private key");
        if !text.starts_with("-----BEGIN") {
            let file = IdentityFile::from_buffer(text.as_bytes()).map_err(|_| unknown())?;
            let keys = file.into_identities().map_err(|_| unknown())?;
            return if keys.is_empty() {
                Err(unknown())
            } else {
                Ok(Self(keys))
            };
        }
        match ssh::Identity::from_buffer(text.as_bytes(), None).map_err(|_| unknown())? {
            key @ ssh::Identity::Unencrypted(_) => Ok(Self(vec![Box::new(key)])),
            ssh::Identity::Encrypted(_) => {
                Err(Error::Key("it has a passphrase; use a key without one"))
            }
            ssh::Identity::Unsupported(_) => {
                Err(Error::Key("age takes only Ed25519 and RSA keys of SSH"))
            }
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Hands the content to `take`, piece by piece. It is whole only if this succeeds.
    pub fn open<E: From<Error>>(
        &self,
        sealed: impl Read,
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        // Armor may follow blank lines.
        let mut sealed = BufReader::new(sealed);
        let start = sealed.fill_buf().map_err(explain)?;
        let blank = start.len() - start.trim_ascii_start().len();
        sealed.consume(blank);
        let keys = self.0.iter().map(|key| &**key as &dyn age::Identity);
        let opened = Decryptor::new_buffered(WholeHeader(ArmoredReader::new(sealed)))
            .and_then(|it| it.decrypt(keys));
        let mut content = opened.map_err(|error| match error {
            DecryptError::NoMatchingKeys => Error::OtherKey,
            DecryptError::Io(error) => explain(error),
            _ => Error::Damaged,
        })?;
        let mut piece = vec![0; PIECE_SIZE];
        while let length @ 1.. = content.read(&mut piece).map_err(explain)? {
            take(&piece[..length])?;
        }
        Ok(())
    }

    /// Whether these keys could open a file that is sealed to `recipients`.
    pub fn are_among(&self, recipients: &Recipients) -> bool {
        let attempt = || {
            let sealed = recipients.seal(Vec::new())?.finish()?;
            self.open(&sealed[..], |_| Ok::<(), Error>(()))
        };
        attempt().is_ok()
    }
}

impl HostKey {
    #[expect(deprecated, reason = "Debian 12's age cannot read a post-quantum key")]
    pub fn generate() -> Self {
        Self(x25519::Identity::generate())
    }

    /// The first key in a file of `age-keygen`.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let text = text::decode_lossy(file);
        text.lines()
            .find_map(|line| line.trim().parse().ok())
            .map(Self)
    }

    pub fn recipient(&self) -> String {
        self.0.to_public().to_string()
    }

    /// As `age-keygen` writes it.
    pub fn to_file(&self) -> String {
        format!(
            "# public key: {}\n{}\n",
            self.recipient(),
            self.0.to_string().expose_secret()
        )
    }
}

impl<R: BufRead> Read for WholeHeader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<R: BufRead> BufRead for WholeHeader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.0.consume(amount);
    }

    fn read_until(&mut self, end: u8, header: &mut Vec<u8>) -> io::Result<usize> {
        let before = header.len();
        loop {
            let line_start = header.len();
            let is_last =
                self.0.read_until(end, header)? == 0 || header[line_start..].starts_with(b"---");
            // A damaged header has no last line.
            if is_last || header.len() - before > MAX_HEADER_AT_ONCE {
                return Ok(header.len() - before);
            }
        }
    }
}

fn explain(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => Error::Damaged,
        _ => Error::Io(error),
    }
}
