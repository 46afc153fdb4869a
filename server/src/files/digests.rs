//! Compares a body with the digests that the client announced.

use std::io::{self, Read, Write};

use aws_lc_rs::digest::{Algorithm, Context};

use super::error::FileError;

#[derive(Default)]
pub(crate) struct Digests(Vec<Digest>);

struct Digest {
    expected: Vec<u8>,
    actual: Context,
}

impl Digests {
    /// Two different digests with one algorithm cannot both match.
    pub(crate) fn expect(
        &mut self,
        algorithm: &'static Algorithm,
        expected: Vec<u8>,
    ) -> Result<(), FileError> {
        let mut known = self.0.iter();
        match known.find(|digest| digest.actual.algorithm() == algorithm) {
            Some(earlier) if earlier.expected != expected => return Err(FileError::DigestMismatch),
            Some(_) => {}
            None => self.0.push(Digest {
                expected,
                actual: Context::new(algorithm),
            }),
        }
        Ok(())
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        for digest in &mut self.0 {
            digest.actual.update(bytes);
        }
    }

    pub(super) fn verify(self) -> Result<(), FileError> {
        for digest in self.0 {
            if digest.actual.finish().as_ref() != digest.expected {
                return Err(FileError::DigestMismatch);
            }
        }
        Ok(())
    }

    /// Verifies a whole body. It is not read if no digest is expected.
    pub(crate) fn verify_all(mut self, mut body: impl Read) -> Result<(), FileError> {
        if !self.0.is_empty() {
            io::copy(&mut body, &mut self)?;
        }
        self.verify()
    }
}

impl Write for Digests {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
