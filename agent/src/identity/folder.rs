//! The files of the identity folder.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use davkeep_certs::{Summary, pem};
use davkeep_disk::versioned::{self, Unreadable};
use davkeep_disk::{Error, durable, lock, text};
use davkeep_seal::HostKey;
use rcgen::KeyPair;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::connector::{self, Lease};

const FORMAT: u32 = 1;
const AUTHORITIES: &str = "ca.crt";
const PAIR: &str = "identity.pem";
const RECORD: &str = "identity.json";
const AGE_KEY: &str = "age.key";
const NEXT_AGE_KEY: &str = "pending-age-";
const ENROLMENT_KEY: &str = "pending-enrolment-";
const RENEWAL_KEY: &str = "pending-renewal-";

#[derive(Clone)]
pub(super) struct Folder {
    path: PathBuf,
}

/// The right to change the folder. The system releases it when the process dies.
pub(super) struct LockedFolder<'a> {
    folder: &'a Folder,
    _lock: File,
}

/// `identity.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct IdentityFile {
    format: u32,
    /// The mTLS listener.
    pub(super) url: String,
    /// The SHA-256 of the invitation's token.
    pub(super) invitation: String,
    /// The ID in the certificate that the invitation gave. After a crash, `identity.pem` may still
    /// be that of an earlier invitation.
    pub(super) enrolment: Option<String>,
}

/// All that an enrolled folder holds.
pub(super) struct Contents {
    pub(super) record: IdentityFile,
    pub(super) authorities: Vec<CertificateDer<'static>>,
    pub(super) pair: CertifiedKey,
    pub(super) certificate: Summary,
    pub(super) lease: Lease,
}

/// It differs after any of the three files has changed.
#[derive(PartialEq)]
pub(super) struct Version([Option<(u64, u64, SystemTime)>; 3]);

/// A request for a certificate. Each has a key of its own, which is kept for its retries.
#[derive(Clone, Copy)]
pub(super) enum Request<'a> {
    /// With the digest of this invitation.
    Enrolment(&'a str),
    /// Of the certificate with this serial.
    Renewal(&'a str),
}

impl Folder {
    pub(super) fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
        }
    }

    pub(super) fn pair_path(&self) -> PathBuf {
        self.path.join(PAIR)
    }

    pub(super) fn age_key_path(&self) -> PathBuf {
        self.path.join(AGE_KEY)
    }

    pub(super) fn is_enrolled(&self) -> bool {
        // If the folder cannot be entered, reading it will say so.
        self.pair_path().try_exists().unwrap_or(true)
    }

    pub(super) fn check_enrolled(&self) -> Result<()> {
        ensure!(
            self.is_enrolled(),
            "{} holds no identity; get one with `davkeep enroll`",
            self.path.display()
        );
        Ok(())
    }

    pub(super) fn version(&self) -> Version {
        Version([RECORD, AUTHORITIES, PAIR].map(|name| {
            let file = fs::metadata(self.path.join(name)).ok()?;
            Some((file.ino(), file.len(), file.modified().ok()?))
        }))
    }

    /// Without the lock, compare the [`version`](Self::version) before and after.
    pub(super) fn read(&self) -> Result<Contents> {
        self.check_enrolled()?;
        self.check_format()?;
        let pair_path = self.pair_path();
        let lease = Lease::take(&pair_path)?;
        let record_path = self.path.join(RECORD);
        let record = serde_json::from_str(&text::read(&record_path)?).with_context(|| {
            format!(
                "{} is damaged; enrol again with a new invitation",
                record_path.display()
            )
        })?;
        let pair = pem::read_certified_key(&pair_path, &pair_path)?;
        // The writer may not have synced yet. If a power cut brought the old certificate back after
        // the server had seen this one, the host would be locked out.
        durable::sync_name(&pair_path)?;
        Ok(Contents {
            record,
            authorities: self.authorities()?,
            certificate: Summary::of(pair.end_entity_cert()?)?,
            pair,
            lease,
        })
    }

    /// Makes the folder, unless it exists. It refuses one with another program's `identity.pem`.
    pub(super) fn create(&self) -> Result<()> {
        durable::create_folder(&self.path)?;
        ensure!(
            !self.pair_path().exists() || self.path.join(RECORD).exists(),
            "{} has no {RECORD} beside it, so `davkeep enroll` did not make it; move it away, or \
             choose another folder",
            self.pair_path().display()
        );
        // A folder with other files in it has other users, who must not be locked out.
        if durable::names(&self.path)?.is_empty() {
            // This fails for a folder of another user. The files are private even then.
            let _ = fs::set_permissions(&self.path, Permissions::from_mode(0o700));
        }
        Ok(())
    }

    /// Waits until no other process is changing the folder, and removes what a crash left.
    pub(super) async fn lock(&self) -> Result<LockedFolder<'_>> {
        let lock = File::open(&self.path).map_err(Error::of("open", &self.path))?;
        let holder = format!("another process, which has locked {}", self.path.display());
        let locked = lock::wait(&lock, holder).await;
        locked.map_err(Error::of("lock", &self.path))?;
        self.check_format()?;
        self.check_owner()?;
        durable::sweep(&self.path)?;
        Ok(LockedFolder {
            folder: self,
            _lock: lock,
        })
    }

    fn authorities(&self) -> Result<Vec<CertificateDer<'static>>> {
        Ok(pem::read_certificates(&self.path.join(AUTHORITIES))?)
    }

    fn check_format(&self) -> Result<()> {
        let path = self.path.join(RECORD);
        let bytes = durable::read(&path)?.unwrap_or_default();
        let read = versioned::read::<IgnoredAny>(text::decode_lossy(&bytes).as_bytes(), FORMAT);
        if let Err(newer @ Unreadable::Newer { .. }) = read {
            bail!("{} {newer}; use a newer davkeep", path.display());
        }
        Ok(())
    }

    /// Files that root wrote would be of no use to the user whose identity this is.
    fn check_owner(&self) -> Result<()> {
        if let Ok(pair) = fs::metadata(self.pair_path()) {
            ensure!(
                pair.uid() == rustix::process::geteuid().as_raw(),
                "{} belongs to the user with ID {}, who could not read a new one; run this command \
                 as that user",
                self.pair_path().display(),
                pair.uid()
            );
        }
        Ok(())
    }
}

impl LockedFolder<'_> {
    pub(super) fn has_key(&self, request: Request) -> bool {
        self.key_path(request).exists()
    }

    /// The key of an earlier attempt at `request`, or else a new one. It is on the disk either way.
    pub(super) fn key(&self, request: Request) -> Result<KeyPair> {
        let path = self.key_path(request);
        if let Some(text) = durable::read(&path)? {
            if let Ok(key) = KeyPair::from_pem(&text::decode_lossy(&text)) {
                durable::sync_name(&path)?;
                return Ok(key);
            }
            tracing::warn!("{} is damaged, so a new key replaces it", path.display());
        }
        let key = davkeep_certs::new_key()?;
        durable::write(&path, key.serialize_pem())?;
        Ok(key)
    }

    /// The host's key for sealed files. Only an enrolment makes one, because the server takes no
    /// second.
    pub(super) fn age_key(&self) -> Result<HostKey> {
        let path = self.folder.age_key_path();
        read_age_key(&path)?.with_context(|| {
            format!(
                "{} is missing or damaged, so this host cannot open sealed files; a new invitation \
                 gives it a new key",
                path.display()
            )
        })
    }

    /// The key for sealed files that goes with this invitation. It is kept for the retries.
    ///
    /// The key of an earlier enrolment may have been stolen with it. So the only key that is taken
    /// over is one that was put there before the first.
    pub(super) fn next_age_key(&self, invitation: &str) -> Result<HostKey> {
        let path = self.next_age_key_path(invitation);
        if let Some(key) = read_age_key(&path)? {
            durable::sync_name(&path)?;
            return Ok(key);
        }
        let supplied = if self.folder.path.join(RECORD).exists() {
            None
        } else {
            read_age_key(&self.folder.age_key_path())?
        };
        let key = supplied.unwrap_or_else(HostKey::generate);
        durable::write(&path, key.to_file())?;
        Ok(key)
    }

    pub(super) fn remove_key(&self, request: Request) -> Result<()> {
        let mut paths = vec![self.key_path(request)];
        if let Request::Enrolment(invitation) = request {
            paths.push(self.next_age_key_path(invitation));
        }
        Ok(durable::remove_all(paths)?)
    }

    /// Removes the keys of the requests that led to the present certificate. The key for another
    /// invitation stays, because the server may have given it a certificate that we never got.
    pub(super) fn remove_finished_keys(
        &self,
        record: &IdentityFile,
        present: &Summary,
    ) -> Result<()> {
        if record.is_of(present) {
            self.remove_key(Request::Enrolment(&record.invitation))?;
        }
        let unfinished = self.key_path(Request::Renewal(&present.serial));
        let mut finished = Vec::new();
        for name in durable::names(&self.folder.path)? {
            let path = self.folder.path.join(&name);
            if name.starts_with(RENEWAL_KEY) && path != unfinished {
                finished.push(path);
            }
        }
        Ok(durable::remove_all(finished)?)
    }

    /// Writes `ca.crt`, unless it holds these CAs already. Returns whether it did.
    pub(super) fn store_authorities(&self, authorities: &[CertificateDer]) -> Result<bool> {
        let wanted = bundle(authorities);
        let present = self.folder.authorities();
        if present.is_ok_and(|present| bundle(&present) == wanted) {
            return Ok(false);
        }
        durable::replace(&self.folder.path.join(AUTHORITIES), wanted)?;
        Ok(true)
    }

    /// Replaces nothing until all four files are on the disk. `identity.pem` comes last.
    pub(super) fn store_enrolment(
        &self,
        record: &IdentityFile,
        authorities: &[CertificateDer],
        age_key: &HostKey,
        pair: String,
    ) -> Result<()> {
        let files = [
            (RECORD, serde_json::to_string_pretty(record)? + "\n"),
            (AUTHORITIES, bundle(authorities)),
            (AGE_KEY, age_key.to_file()),
            (PAIR, pair),
        ];
        let files = files.map(|(name, text)| (self.folder.path.join(name), text.into_bytes()));
        Ok(durable::write_all(files)?)
    }

    pub(super) fn store_renewal(&self, pair: String) -> Result<()> {
        let path = self.folder.pair_path();
        connector::begin_handover(&path);
        let written = durable::replace(&path, pair);
        if written.is_err() {
            connector::end_handover(&path);
        }
        Ok(written?)
    }

    fn next_age_key_path(&self, invitation: &str) -> PathBuf {
        let name = format!("{NEXT_AGE_KEY}{invitation}.key");
        self.folder.path.join(name)
    }

    fn key_path(&self, request: Request) -> PathBuf {
        self.folder.path.join(match request {
            Request::Enrolment(invitation) => format!("{ENROLMENT_KEY}{invitation}.key"),
            Request::Renewal(serial) => format!("{RENEWAL_KEY}{serial}.key"),
        })
    }
}

impl IdentityFile {
    pub(super) fn new(url: &str, invitation: &str, certificate: &Summary) -> Self {
        Self {
            format: FORMAT,
            url: url.to_owned(),
            invitation: invitation.to_owned(),
            enrolment: certificate.enrolment.as_ref().map(|tag| tag.id.clone()),
        }
    }

    /// Whether `certificate` came of the invitation that this record names.
    pub(super) fn is_of(&self, certificate: &Summary) -> bool {
        self.enrolment.as_ref() == certificate.enrolment.as_ref().map(|tag| &tag.id)
    }
}

/// `None` if the file is missing or damaged.
fn read_age_key(path: &Path) -> Result<Option<HostKey>> {
    Ok(durable::read(path)?.and_then(|file| HostKey::parse(&file)))
}

/// The same CAs give the same text, in whatever order they come.
fn bundle(authorities: &[CertificateDer]) -> String {
    let mut blocks: Vec<String> = authorities.iter().map(pem::encode).collect();
    blocks.sort();
    blocks.concat()
}
