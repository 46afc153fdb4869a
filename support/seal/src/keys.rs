//! Private keys, and opening with them.

use std::io::{self, Read};

use age::armor::ArmoredReader;
use age::secrecy::ExposeSecret;
use age::{DecryptError, Decryptor, IdentityFile, ssh, x25519};
use davkeep_disk::text;

use crate::{Error, Recipients};

const PIECE_SIZE: usize = 64 << 10;

/// What age calls identities.
#[derive(Default)]
pub struct Keys(Vec<Box<dyn age::Identity + Send + Sync>>);

/// The key that a host makes for itself.
pub struct HostKey(x25519::Identity);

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
        let keys = self.0.iter().map(|key| &**key as &dyn age::Identity);
        let opened =
            Decryptor::new_buffered(ArmoredReader::new(sealed)).and_then(|it| it.decrypt(keys));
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

fn explain(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => Error::Damaged,
        _ => Error::Io(error),
    }
}
