//! The private CAs of a state folder, and the certificates that the server keeps for itself.
//!
//! ```text
//! ca/<n>/ca.crt, ca.key    one folder per CA; the highest number is the newest
//! ca.crt                   all of them, for clients to trust
//! server.crt, server.key
//! admin.crt, admin.key
//! issued/<serial>.crt      every client certificate, except those of enrolled hosts
//! revoked/<serial>         an empty file for each that is revoked
//! revoked/<name>+<time>    an empty file that revokes all certificates issued to the name up to
//!                          this Unix time, in milliseconds
//! revoked/<name>=<id>      an empty file that revokes one enrolment, with all its certificates
//! ```

mod issued;
mod own;
mod request;
mod revoked;

pub use issued::{CertificateRecord, Flaw, Issued};
pub use own::{Lifetimes, ServerCertificate};
pub use request::{ADMIN, RequestedKey, check_name, is_valid_name};
pub use revoked::Revocations;

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use davkeep_disk::durable;
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use self::own::{OwnCertificate, with_loopback};
use crate::authority::{Authority, Purpose, bundle, newest, oldest};
use crate::crypto::new_key;
use crate::error::{Error, Result};
use crate::pem;
use crate::serial::{self, Millis};
use crate::summary::{EnrolmentTag, Summary};

/// The name of the server's certificate and key files, without the extension.
const SERVER: &str = "server";
/// An empty folder that the first revocation renames, since a full disk has no room for a new one.
const SPARE: &str = "spare";

/// The keys and certificates in one state folder. Several processes may use it at once.
#[derive(Clone, Debug)]
pub struct Pki {
    folder: PathBuf,
}

impl Pki {
    /// This does not touch the disk.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
        }
    }

    /// The PEM file of every CA in use.
    pub fn ca_path(&self) -> PathBuf {
        self.folder.join("ca.crt")
    }

    /// The certificate and key files of [`ADMIN`].
    pub fn admin_paths(&self) -> (PathBuf, PathBuf) {
        self.certificate_and_key_paths(ADMIN)
    }

    /// Makes the first CA if there is none, and returns whether it did. No other method makes it.
    pub fn create(&self) -> Result<bool> {
        let was_published = self.ca_path().exists();
        durable::create_subfolder(&self.ca_folder())?;
        let _lock = self.lock()?;
        if !self.revoked_folder().exists() {
            // Without the spare folder, only a revocation on a full disk fails, and it says so.
            let _ = durable::create_subfolder(&self.folder.join(SPARE));
        }
        if !self.authority_numbers()?.is_empty() {
            return Ok(false);
        }
        // A new CA would silently lock out everyone who holds a certificate of the lost one.
        if was_published {
            let reason = "the CA that ca.crt names is missing";
            return Err(Error::damaged(&self.ca_folder(), reason));
        }
        Authority::create(&self.authority_folder(1))?;
        Ok(true)
    }

    /// The certificate of every CA in use, oldest first. Reading them needs no key.
    pub fn authority_certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let _lock = self.lock()?;
        let authorities = self.load_authorities(Authority::load_certificate)?;
        Ok(authorities
            .into_iter()
            .map(|(_, (certificate, _))| certificate)
            .collect())
    }

    /// What has been revoked. Reading it needs no key.
    pub fn revocations(&self) -> Result<Revocations> {
        Revocations::read(&self.revoked_folder())
    }

    /// The folders that change when a CA is added or retired, or a certificate is revoked.
    pub fn watched_folders(&self) -> Vec<PathBuf> {
        vec![self.ca_folder(), self.revoked_folder()]
    }

    /// Removes what a crash left in the state folder. Only the server that holds the folder may
    /// call this.
    pub fn sweep(&self) -> Result<()> {
        let _lock = self.lock()?;
        durable::sweep(&self.folder)?;
        durable::sweep(&self.issued_folder())?;
        durable::sweep(&self.revoked_folder())?;
        Ok(())
    }

    /// The server's certificate for loopback and `hosts`. It is renewed first, if it is due.
    pub fn server_certificate(
        &self,
        hosts: &[String],
        lifetime: Duration,
    ) -> Result<ServerCertificate> {
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        let names = with_loopback(hosts);
        // The oldest CA signs, because some clients trust no other until it retires.
        let authority = oldest(&authorities);
        let purpose = Purpose::Server { hosts: &names };
        let current = self.load_or_renew(SERVER, authority, purpose, lifetime)?;
        let saved = current.save(self.certificate_and_key_paths(SERVER));
        let pair = pem::certified_key(vec![current.certificate], current.key.into())
            .map_err(Error::signing)?;
        Ok(ServerCertificate {
            pair: Arc::new(pair),
            saved,
        })
    }

    /// During a rotation, a second certificate for the server, from the new CA. It is not stored.
    pub fn server_certificate_of_new_ca(
        &self,
        hosts: &[String],
        lifetime: Duration,
    ) -> Result<Option<Arc<CertifiedKey>>> {
        let _lock = self.lock()?;
        let [_, .., (_, newest)] = &self.authorities()?[..] else {
            return Ok(None);
        };
        let key = new_key()?;
        let names = with_loopback(hosts);
        let purpose = Purpose::Server { hosts: &names };
        let (certificate, _) = self.sign(newest, &key, purpose, lifetime)?;
        let pair = pem::certified_key(vec![certificate], key.into()).map_err(Error::signing)?;
        Ok(Some(Arc::new(pair)))
    }

    /// Updates the files that local clients read: `ca.crt`, and `admin`'s certificate and key.
    /// Returns the summary of that certificate.
    ///
    /// A running server calls this only once it trusts the newest CA, so the files always work.
    pub fn publish(&self, lifetime: Duration) -> Result<Summary> {
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        let bundle = bundle(&authorities);
        if durable::read(&self.ca_path())?.as_deref() != Some(bundle.as_bytes()) {
            durable::write(&self.ca_path(), bundle)?;
        }
        let purpose = Purpose::Client { name: ADMIN };
        let admin = self.load_or_renew(ADMIN, newest(&authorities), purpose, lifetime)?;
        admin.save(self.admin_paths())?;
        Ok(admin.summary)
    }

    /// Issues a client certificate for a new key, or for the key of a signing request. Nothing but
    /// the public key is taken from the request.
    pub fn issue(&self, name: &str, lifetime: Duration, request: Option<&[u8]>) -> Result<Issued> {
        check_name(name)?;
        let requested_key = request.map(RequestedKey::from_pem).transpose()?;
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        let authority = newest(&authorities);
        let purpose = Purpose::Client { name };
        let mut private_key = None;
        let (certificate, summary) = match requested_key {
            Some(key) => self.sign(authority, &key.0, purpose, lifetime)?,
            None => {
                let key = new_key()?;
                private_key = Some(key.serialize_pem());
                self.sign(authority, &key, purpose, lifetime)?
            }
        };
        Ok(Issued {
            summary,
            certificate: pem::encode(&certificate),
            key: private_key,
            authorities: bundle(&authorities),
        })
    }

    /// An ID is made like a serial. So revoking a name also ends the invitations made until then.
    pub fn new_enrolment_id(revocations: &Revocations, name: &str) -> String {
        hex::encode(serial::new(revocations.next_issue_time(name)))
    }

    /// Signs a host's certificate with the newest CA.
    ///
    /// Its serial sorts after the serial `newer_than`, even if the clock went back.
    pub fn issue_to_host(
        &self,
        name: &str,
        tag: &EnrolmentTag,
        key: &RequestedKey,
        lifetime: Duration,
        newer_than: &str,
    ) -> Result<CertificateDer<'static>> {
        let earliest = serial::issued_at(newer_than).map_or(0, |time| time + 1);
        let issued_at = serial::now().max(earliest);
        let _lock = self.lock()?;
        let purpose = Purpose::Host { name, tag };
        newest(&self.authorities()?).sign(&key.0, purpose, issued_at, lifetime)
    }

    /// Revokes an invitation, and every certificate that came of it or ever will.
    pub fn revoke_enrolment(&self, name: &str, id: &str) -> Result<()> {
        check_name(name)?;
        if serial::parse(id).as_deref() != Some(id) {
            return Err(Error::Refused(format!("{id:?} is not an identity's ID")));
        }
        let _lock = self.lock()?;
        self.write_revocation(&revoked::file_for_enrolment(name, id))
    }

    /// Adds what the state folder knows about these certificates of ours.
    pub fn records_of(&self, certificates: Vec<Summary>) -> Result<Vec<CertificateRecord>> {
        let _lock = self.lock()?;
        let authorities = self.load_authorities(Authority::load_certificate)?;
        let revocations = self.revocations()?;
        let record = |summary| CertificateRecord::new(summary, &authorities, &revocations);
        Ok(certificates.into_iter().map(record).collect())
    }

    /// A certificate with this flaw, and no other.
    pub fn issue_flawed(&self, name: &str, flaw: Flaw) -> Result<Issued> {
        check_name(name)?;
        let authorities = self.authorities()?;
        let key = new_key()?;
        let certificate = flaw.sign(name, &key, newest(&authorities))?;
        let summary = Summary::of(&certificate).map_err(Error::signing)?;
        if flaw == Flaw::Revoked {
            self.revoke_serial(&summary.serial)?;
        }
        Ok(Issued {
            summary,
            certificate: pem::encode(&certificate),
            key: Some(key.serialize_pem()),
            authorities: bundle(&authorities),
        })
    }

    /// Every client certificate, by name and then by age.
    pub fn list(&self) -> Result<Vec<CertificateRecord>> {
        let _lock = self.lock()?;
        self.records()
    }

    /// Revokes every certificate that was issued to `name` until now. Returns those that the state
    /// folder has a record of.
    pub fn revoke(&self, name: &str) -> Result<Vec<CertificateRecord>> {
        check_name(name)?;
        let _lock = self.lock()?;
        let records = self.records_to_revoke(|record| record.summary.name.as_deref() == Some(name));
        // If the clock went back, a certificate's time of issue is later than now.
        let until = records
            .iter()
            .filter_map(|record| serial::issued_at(&record.summary.serial))
            .fold(serial::now(), Millis::max);
        self.write_revocation(&revoked::file_for_name(name, until))?;
        Ok(records)
    }

    /// Revokes one certificate. Returns it, if the state folder has a record of it.
    pub fn revoke_serial(&self, text: &str) -> Result<Option<CertificateRecord>> {
        let Some(serial) = serial::parse(text) else {
            return Err(Error::Refused(format!(
                "{text:?} is not a serial of this CA: give the 32 hex digits that \
                 `davkeep cert list` shows"
            )));
        };
        let _lock = self.lock()?;
        let mut records = self.records_to_revoke(|record| record.summary.serial == serial);
        self.write_revocation(&serial)?;
        Ok(records.pop())
    }

    /// Stores the `known` revocations that the state folder lacks. It loses some when a backup is
    /// restored.
    pub fn keep_revocations(&self, known: &Revocations) -> Result<()> {
        for file_name in known.files_missing_from(&self.revocations()?) {
            self.write_revocation(&file_name)?;
        }
        Ok(())
    }

    /// Makes a new CA beside the old one, and returns its number. From then on the new CA signs all
    /// client certificates.
    pub fn rotate(&self) -> Result<u32> {
        let _lock = self.lock()?;
        let [(old, _)] = self.authorities()?[..] else {
            return Err(Error::Refused(
                "a rotation is already under way. Give every client a new certificate and the new \
                 ca.crt; `davkeep cert list` shows who is still on the old CA, which must retire \
                 before the next rotation"
                    .into(),
            ));
        };
        Authority::create(&self.authority_folder(old + 1))?;
        Ok(old + 1)
    }

    /// Removes the old CA. Returns the certificates whose holders that locks out: they were valid
    /// until now, and their name has no certificate from the new CA.
    pub fn retire(&self) -> Result<Vec<CertificateRecord>> {
        let _lock = self.lock()?;
        let [(old, _), _, ..] = self.authorities()?[..] else {
            return Err(Error::Refused(
                "there is only one CA; make its successor with `davkeep ca rotate` first".into(),
            ));
        };
        let mut records = self.records()?;
        records.retain(CertificateRecord::is_valid);
        let (mut locked_out, renewed): (Vec<_>, Vec<_>) = records
            .into_iter()
            .partition(|record| record.authority == Some(old));
        let renewed_names: HashSet<_> = renewed.iter().map(|record| &record.summary.name).collect();
        locked_out.retain(|record| !renewed_names.contains(&record.summary.name));

        // The folder is renamed first, so that a crash cannot leave half a CA.
        let folder = self.authority_folder(old);
        fs::rename(&folder, folder.with_file_name(durable::UNFINISHED))
            .map_err(Error::file("remove", &folder))?;
        durable::sync_name(&folder)?;
        if let Err(error) = durable::sweep(&self.ca_folder()) {
            tracing::warn!("the old CA is retired, but its key is still on the disk: {error}");
        }
        Ok(locked_out)
    }

    /// Keeps other processes out until the returned file is dropped.
    fn lock(&self) -> Result<File> {
        let folder = self.ca_folder();
        if !folder.exists() {
            return Err(self.missing_ca_error());
        }
        let lock = File::open(&folder).map_err(Error::file("lock", &folder))?;
        lock.lock().map_err(Error::file("lock", &folder))?;
        durable::sweep(&folder)?;
        Ok(lock)
    }

    /// Every CA with its number, oldest first. There is at least one.
    fn authorities(&self) -> Result<Vec<(u32, Authority)>> {
        self.load_authorities(Authority::load)
    }

    /// Like [`authorities`](Self::authorities), but `load` decides what is read of each CA.
    fn load_authorities<T>(&self, load: fn(&Path) -> Result<T>) -> Result<Vec<(u32, T)>> {
        let mut authorities = Vec::new();
        for number in self.authority_numbers()? {
            authorities.push((number, load(&self.authority_folder(number))?));
        }
        if authorities.is_empty() {
            return Err(self.missing_ca_error());
        }
        Ok(authorities)
    }

    /// Creates the empty file that stands for one revocation.
    fn write_revocation(&self, file_name: &str) -> Result<()> {
        let folder = self.revoked_folder();
        if !folder.exists() && fs::rename(self.folder.join(SPARE), &folder).is_ok() {
            durable::sync_name(&folder)?;
        }
        durable::create_subfolder(&folder)?;
        Ok(durable::write(&folder.join(file_name), "")?)
    }

    fn ca_folder(&self) -> PathBuf {
        self.folder.join("ca")
    }

    fn authority_folder(&self, number: u32) -> PathBuf {
        self.ca_folder().join(number.to_string())
    }

    fn issued_folder(&self) -> PathBuf {
        self.folder.join("issued")
    }

    fn certificate_and_key_paths(&self, stem: &str) -> (PathBuf, PathBuf) {
        let certificate = self.folder.join(format!("{stem}.crt"));
        let key = self.folder.join(format!("{stem}.key"));
        (certificate, key)
    }

    fn revoked_folder(&self) -> PathBuf {
        self.folder.join("revoked")
    }

    fn authority_numbers(&self) -> Result<Vec<u32>> {
        let names = durable::names(&self.ca_folder())?;
        let mut numbers: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn missing_ca_error(&self) -> Error {
        Error::Refused(format!(
            "the CA is missing from {}; put the state folder back, or restore it from a backup",
            self.folder.display()
        ))
    }

    fn load_or_renew(
        &self,
        stem: &str,
        authority: &Authority,
        purpose: Purpose,
        lifetime: Duration,
    ) -> Result<OwnCertificate> {
        let paths = self.certificate_and_key_paths(stem);
        let sign = |key: &KeyPair| self.sign(authority, key, purpose, lifetime);
        OwnCertificate::load_or_renew(paths, authority, purpose, || self.revocations(), sign)
    }

    /// Signs a certificate. A client's is recorded before anyone holds it, so it can be revoked.
    fn sign(
        &self,
        authority: &Authority,
        key: &impl PublicKeyData,
        purpose: Purpose,
        lifetime: Duration,
    ) -> Result<(CertificateDer<'static>, Summary)> {
        let issued_at = match purpose {
            Purpose::Client { name } | Purpose::Host { name, .. } => {
                self.revocations()?.next_issue_time(name)
            }
            Purpose::Server { .. } => serial::now(),
        };
        let certificate = authority.sign(key, purpose, issued_at, lifetime)?;
        let summary = Summary::of(&certificate).map_err(Error::signing)?;
        if let Purpose::Client { .. } = purpose {
            self.write_record(&summary.serial, &certificate)?;
        }
        Ok((certificate, summary))
    }

    fn records(&self) -> Result<Vec<CertificateRecord>> {
        let authorities = self.load_authorities(Authority::load_certificate)?;
        CertificateRecord::read_all(&self.issued_folder(), &authorities, &self.revocations()?)
    }

    fn write_record(&self, serial: &str, certificate: &CertificateDer) -> Result<()> {
        let folder = self.issued_folder();
        durable::create_subfolder(&folder)?;
        let path = folder.join(format!("{serial}.crt"));
        Ok(durable::write(&path, pem::encode(certificate))?)
    }

    /// The matching records, marked as revoked. An error is only logged, because damage elsewhere
    /// in the state folder must not prevent a revocation.
    fn records_to_revoke(
        &self,
        matches: impl Fn(&CertificateRecord) -> bool,
    ) -> Vec<CertificateRecord> {
        let mut records = self.records().unwrap_or_else(|error| {
            tracing::warn!("{error}");
            Vec::new()
        });
        records.retain(matches);
        for record in &mut records {
            record.revoked = true;
        }
        records
    }
}
