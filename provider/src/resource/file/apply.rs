//! Carries out a planned create or update.

use tokio_util::task::AbortOnDropHandle;

use super::compare::{RemoteContent, compare_with_host};
use super::model::FileModel;
use super::private_state::PrivateState;
use super::reseal::{Reseal, Resealed};
use super::source::Source;
use super::upload::{GRACE, UploadOutcome, upload};
use super::{recipients, sealing, warnings};
use crate::digest::Digest;
use crate::endpoint::{Endpoints, Place};
use crate::framework::{ApplyRequest, Attr, Diagnostic, Diagnostics, Object, Result, Stop};
use crate::remote::{Content, Error, Ownership, Sha512, WriteOptions};
use crate::resource::difference::Difference;
use crate::resource::ownership;
use crate::resource::written_urls::WrittenUrls;

/// The create or update of one file, while it runs.
struct Update<'a> {
    endpoints: &'a Endpoints,
    place: Place,
    is_create: bool,
    /// For a create, every attribute is null.
    prior: FileModel,
    state: FileModel,
    private: PrivateState,
    ownership: Ownership,
    stop: &'a Stop,
    diagnostics: &'a Diagnostics,
}

pub(super) async fn apply(
    endpoints: &Endpoints,
    written_urls: &WrittenUrls,
    request: ApplyRequest<FileModel>,
    diagnostics: &Diagnostics,
) -> Result<Object<FileModel>> {
    let stop = &request.stop;
    let is_create = request.prior.is_none();
    let prior = request.prior.unwrap_or_default();
    let state = request.planned.state;
    let private = PrivateState::decode(&request.planned.private)?;
    let place = endpoints.place(&state.location())?;
    let mut ownership = stop.run(state.ownership.resolve(&place)).await?;
    // A file gets this mode once, when it becomes a secret. Later writes keep the mode that they
    // find, and so does an import.
    if state.is_secret() && !prior.is_secret() && !private.imported {
        ownership.mode.get_or_insert(0o600);
    }
    // `ignore_changes` applies to the plan, so the path of the local file has to come from there.
    let source = Source {
        file_content: state.source.file_content.clone(),
        ..request.config.source
    };
    let update = Update {
        endpoints,
        place,
        is_create,
        prior,
        state,
        private,
        ownership,
        stop,
        diagnostics,
    };
    update.run(source, written_urls).await
}

impl Update<'_> {
    async fn run(
        mut self,
        source: Source,
        written_urls: &WrittenUrls,
    ) -> Result<Object<FileModel>> {
        let stop = self.stop;
        let plan = self.private.plan;
        let mut must_write = plan.write;
        let mut drifted = self.prior.is_drifted();
        if plan.verify {
            let compare = compare_with_host(&self.place, &self.prior, &mut self.private);
            let found = stop.run(compare).await?;
            drifted = matches!(found, RemoteContent::Differs(_));
            must_write |= matches!(found, RemoteContent::Absent) || (drifted && plan.repair);
            // Another host's file was never ours, so it is no restored copy.
            if let RemoteContent::Differs(sha512) = found
                && self.state.adopts()
                && !must_write
                && !plan.reseal
                && !self.private.foreign
            {
                self.record_content(&sha512, None).await;
                self.state.set_new_revision();
                drifted = false;
            }
        }

        if must_write {
            let content = source.load()?;
            // Inline content may be large, and `content` has its own copy.
            drop(source);
            self.write_secret(content, written_urls).await?;
        } else if plan.reseal && self.reseal(written_urls).await? {
            drifted = false;
        } else {
            stop.run(self.update_settings()).await?;
            if self.state.revision.is_unknown() {
                self.state.revision = self.prior.revision.clone();
            }
            if self.state.drifted.is_unknown() {
                self.state.drifted = Attr::Known(drifted);
            }
        }
        self.state.url = Attr::Known(self.place.url.clone());
        if drifted && !must_write && plan.verify {
            self.diagnostics.add(warnings::drift(&self.state));
        }
        if !self.diagnostics.has_error() {
            let check =
                self.state
                    .ownership
                    .warn_if_ignored(&self.place, self.ownership, self.diagnostics);
            stop.run_with_grace(GRACE, check).await;
        }

        let private = PrivateState {
            imported: false,
            unverified: false,
            shared: false,
            ..self.private.without_plan()
        };
        Ok(Object {
            state: self.state,
            private: private.encode(),
        })
    }

    async fn write_secret(&mut self, secret: Content, written_urls: &WrittenUrls) -> Result<()> {
        let before = self.private.clone();
        let secret_sha512 = match recipients::of(&self.state) {
            Attr::Known(recipients) => {
                let sealed = self.stop.run(sealing::seal(secret, recipients)).await?;
                self.write(sealed.content, Some(sealed.secret_sha512), written_urls)
                    .await?;
                sealed.secret_sha512
            }
            Attr::Null => self.write(secret, None, written_urls).await?,
            Attr::Unknown => return Err(Diagnostic::error("recipients is not known yet", "")),
        };
        let only_has_other_recipients = !self.is_create
            && !self.state.is_pinned()
            && recipients::difference(&self.prior, &self.state) == Difference::Changed
            && before.secret_matches(&secret_sha512).await;
        if only_has_other_recipients {
            self.state.revision = self.prior.revision.clone();
        } else {
            self.state.set_new_revision();
        }
        Ok(())
    }

    /// Returns whether the file was written. The same secret keeps its `revision`, or what depends
    /// on it would rotate while the file does not.
    async fn reseal(&mut self, written_urls: &WrittenUrls) -> Result<bool> {
        let reseal = Reseal {
            endpoints: self.endpoints,
            place: &self.place,
            prior: &self.prior,
            state: &self.state,
            private: &self.private,
        };
        let (payload, is_adopted) = match self.stop.run(reseal.prepare()).await? {
            Resealed::Same(payload) => (payload, false),
            Resealed::Adopted(payload) => (payload, true),
            Resealed::Unopened => {
                self.diagnostics
                    .add(warnings::unopened_import(&self.place.url));
                return Ok(false);
            }
            Resealed::NotNow => return Err(changed_since_plan(&self.place)),
        };
        // The plan has promised that `revision` stays.
        if is_adopted && !self.state.revision.is_unknown() {
            return Err(changed_since_plan(&self.place));
        }
        let secret_sha512 = self
            .state
            .recipients
            .is_known()
            .then_some(payload.secret_sha512);
        let planned_drift = self.state.drifted;
        self.write(payload.content, secret_sha512, written_urls)
            .await?;
        if planned_drift.is_known() {
            self.state.drifted = planned_drift;
        }
        if is_adopted {
            self.state.set_new_revision();
        } else {
            self.state.revision = self.prior.revision.clone();
        }
        Ok(true)
    }

    /// `secret_sha512` is of what is inside a sealed `content`. Returns the SHA-512 of `content`.
    async fn write(
        &mut self,
        content: Content,
        secret_sha512: Option<Sha512>,
        written_urls: &WrittenUrls,
    ) -> Result<Sha512> {
        let place = &self.place;
        let create_only = (self.is_create || self.private.foreign) && !self.state.may_overwrite();
        let options = WriteOptions {
            create_only,
            ownership: self.ownership,
            is_secret: self.state.is_secret(),
        };
        let lock = async { Ok(written_urls.lock(&place.url).await) };
        let mut guard = self.stop.run(lock).await?;
        let to_hash = content.clone();
        let hashing = AbortOnDropHandle::new(tokio::spawn(async move { to_hash.sha512().await }));
        let etag = match upload(place, &content, &options, self.stop).await {
            UploadOutcome::Done(etag) => etag,
            // Terraform then stores the object as tainted. If it stored nothing, the next create
            // would refuse to overwrite our own file.
            UploadOutcome::Uncertain(error) if create_only && self.is_create => {
                self.diagnostics.add(error);
                None
            }
            UploadOutcome::Uncertain(error) | UploadOutcome::Refused(error) => return Err(error),
        };
        guard.mark_written();
        drop(guard);

        // The file is on the host now, so Ctrl-C must not stop the rest.
        let sha512 = hashing.await.unwrap_or_else(|error| Err(error.into()));
        let sha512 = sha512
            .map_err(Error::local)
            .map_err(place.cannot("write"))?;
        self.private.set_etag(&place.url, etag);
        self.record_content(&sha512, secret_sha512).await;
        // An uncertain write counts as drift until a refresh has seen the file. Otherwise a delete
        // could remove a file that someone else wrote.
        self.state.drifted = Attr::Known(self.diagnostics.has_error());
        Ok(sha512)
    }

    /// Makes the content with this digest the resource's own.
    async fn record_content(&mut self, sha512: &Sha512, secret_sha512: Option<Sha512>) {
        let salt = self.state.salt(None);
        self.private.digest = Some(Digest::of(sha512, salt.as_ref()).await);
        self.private.secret_digest = match secret_sha512 {
            Some(secret) => Some(Digest::of(&secret, salt.as_ref()).await),
            None => None,
        };
        self.private.foreign = false;
    }

    /// An update that leaves the content alone.
    async fn update_settings(&mut self) -> Result<()> {
        let place = &self.place;
        if !self.private.plan.verify {
            let stat = place.remote.stat(&place.path).await;
            // The plan has promised that `revision` stays, so a missing file cannot be written now.
            if stat.map_err(place.cannot("read"))?.is_none() {
                self.diagnostics.add(Diagnostic::warning(
                    format!("{} is not on its host", place.url),
                    "Apply again to create it.",
                ));
                return Ok(());
            }
        }
        ownership::apply(place, self.ownership).await?;
        self.update_salt().await
    }

    /// Computes the digest again if the new state calls for another salt.
    async fn update_salt(&mut self) -> Result<()> {
        let Some(digest) = self.private.digest.clone() else {
            return Ok(());
        };
        // A random salt stays until the next write. A salt that the user has removed goes now.
        let may_keep_salt = self.state.is_pinned() || self.prior.hash_salt.is_null();
        let current_salt = if may_keep_salt { digest.salt() } else { None };
        let salt = self.state.salt(current_salt);
        if salt.as_ref() == digest.salt() {
            return Ok(());
        }
        let sha512 = match digest {
            Digest::Plain(sha512) => sha512,
            Digest::Salted(..) => {
                // Only a download gives the content's SHA-512.
                self.private.version = None;
                match compare_with_host(&self.place, &self.state, &mut self.private).await? {
                    RemoteContent::Matches(Some(sha512)) => sha512,
                    // What we wrote is gone, so we can only keep its old digest.
                    _ => return Ok(()),
                }
            }
        };
        self.private.digest = Some(Digest::of(&sha512, salt.as_ref()).await);
        Ok(())
    }
}

fn changed_since_plan(place: &Place) -> Diagnostic {
    let summary = format!("{} was changed or deleted since the plan", place.url);
    Diagnostic::error(summary, "Nothing was sealed. Plan again.")
}
