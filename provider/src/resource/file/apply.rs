//! Carries out a planned create or update.

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::compare::{Comparison, HOST_TIMEOUT, RemoteContent};
use super::model::FileModel;
use super::private_state::{Action, Overwrite, PrivateState, Step};
use super::run::Run;
use super::sealing::{self, Reseal, Resealed};
use super::source::Source;
use super::succession::Predecessor;
use super::upload::{self, GRACE, UploadOutcome, upload};
use super::{delete, lockout, recipients, warnings};
use crate::digest::{Digest, Key};
use crate::endpoint::ConnectedPlace;
use crate::framework::{ApplyRequest, Attr, Diagnostic, Diagnostics, Object, Result, Stop};
use crate::remote::{Content, Error, Ownership, Probe, Sha512, WriteOptions};
use crate::resource::difference::Difference;
use crate::resource::ownership;

const SECRET_MODE: u32 = 0o600;

/// The create or update of one file, while it runs.
struct Update<'a> {
    run: &'a Run,
    place: ConnectedPlace,
    /// For a create, which file it may overwrite.
    creation: Option<Overwrite>,
    /// For a create, every attribute is null.
    prior: FileModel,
    state: FileModel,
    private: PrivateState,
    ownership: Ownership,
    /// The content holds something that an ephemeral `remotefs_file` has read.
    holds_read_secret: bool,
    stop: &'a Stop,
    diagnostics: &'a Diagnostics,
}

pub(super) async fn apply(
    run: &Run,
    request: ApplyRequest<FileModel>,
    diagnostics: &Diagnostics,
) -> Result<Object<FileModel>> {
    let url = request.planned.state.url.known().cloned();
    let url = url.unwrap_or_default();
    let is_create = request.prior.is_none();
    let stop = request.stop.clone();
    let predecessor = is_create.then(|| run.succession.take_over(&url)).flatten();
    let outcome = carry_out(run, request, predecessor.as_ref(), diagnostics).await;
    run.written_urls.due.lock().remove(&url);
    match (outcome, predecessor) {
        // The old file is still there. Terraform stores its object again, as tainted, so the next
        // apply finishes the replacement, and a destroy removes the file.
        (Err(error), Some(old)) => {
            diagnostics.add(error);
            Ok(Object {
                state: old.state,
                private: old.private.encode(),
            })
        }
        (Ok(created), _) if is_create => {
            let catch_up = delete::catch_up(run, &created.state, diagnostics);
            stop.run_with_grace(GRACE, catch_up).await;
            Ok(created)
        }
        (outcome, _) => outcome,
    }
}

async fn carry_out(
    run: &Run,
    request: ApplyRequest<FileModel>,
    predecessor: Option<&Predecessor>,
    diagnostics: &Diagnostics,
) -> Result<Object<FileModel>> {
    let stop = &request.stop;
    let mut prior = request.prior.unwrap_or_default();
    // No refresh has given it one.
    if prior.location().is_unverified() {
        prior.set_new_revision();
    }
    let state = request.planned.state;
    let mut private = PrivateState::decode(&request.planned.private)?;
    let step = private.step.take();
    let place = run.endpoints.place(&state.location())?;
    if !matches!(step, Some(Step::Create(_))) && lockout::is_at_risk(&prior, &private, &state) {
        stop.run(lockout::check(&place, &state)).await?;
    }
    let mut ownership = stop.run(state.ownership.resolve(&place)).await?;
    // A file gets this mode once, when it becomes a secret. Later writes keep the mode that they
    // find, and so does an import.
    let was_secret = match predecessor {
        Some(old) => old.state.is_secret() && old.state.ownership.permissions.is_null(),
        None => prior.is_secret() || private.imported,
    };
    if state.is_secret() && !was_secret {
        ownership.mode.get_or_insert(SECRET_MODE);
    }
    // `ignore_changes` applies to the plan, so the path of the local file has to come from there.
    let source = Source {
        file_content: state.source.file_content.clone(),
        ..request.config.source
    };
    let holds_read_secret = source
        .inline()
        .is_some_and(|content| run.read_secrets.are_in(&content));
    let mut update = Update {
        run,
        place,
        creation: None,
        prior,
        state,
        private,
        ownership,
        holds_read_secret,
        stop,
        diagnostics,
    };
    match step {
        Some(Step::Create(creation)) => {
            let handed_over = predecessor.and_then(|old| old.digest.clone());
            let overwrite = match (creation.overwrite, handed_over) {
                (Overwrite::Any, _) => Overwrite::Any,
                (_, Some(digest)) => Overwrite::Own(digest),
                (planned, None) => planned,
            };
            update.create(source, overwrite).await?;
        }
        Some(Step::Verify(action)) => update.verify(action, source).await?,
        Some(Step::Update(action)) => update.change(action, source).await?,
        None => return Err(Diagnostic::error("the plan has no step", "Plan again.")),
    }
    Ok(update.finish().await)
}

impl Update<'_> {
    async fn create(&mut self, source: Source, overwrite: Overwrite) -> Result<()> {
        self.creation = Some(overwrite.clone());
        self.write_new_file(source).await?;
        if let Overwrite::Own(digest) = overwrite {
            self.run.succession.finish(&self.place.url, digest);
        }
        Ok(())
    }

    /// An update that trusts the refresh.
    async fn change(&mut self, action: Action, source: Source) -> Result<()> {
        if action == Action::Write {
            return self.write_source(source).await;
        }
        if action == Action::Reseal && self.reseal().await? {
            return Ok(());
        }
        let place = &self.place;
        let stat = async {
            place
                .remote
                .stat(&place.path)
                .await
                .map_err(place.cannot("read"))
        };
        if self.stop.run(stat).await?.is_some() {
            self.stop.run(self.update_settings()).await?;
        } else {
            // The plan has promised that `revision` stays, so a missing file cannot be written now.
            self.diagnostics.add(Diagnostic::warning(
                format!("{} is not on its host", place.url),
                "Apply again to create it.",
            ));
        }
        self.keep_content(self.prior.is_drifted());
        Ok(())
    }

    /// An update that looks at the host first.
    async fn verify(&mut self, action: Action, source: Source) -> Result<()> {
        let comparison = Comparison {
            place: &self.place,
            notes: &self.run.notes,
            state: &self.prior,
            private: &mut self.private,
        };
        let mut other_content = match self.stop.run(comparison.exact()).await? {
            RemoteContent::Absent => return self.write_new_file(source).await,
            RemoteContent::Matches(_) | RemoteContent::Unreadable => None,
            RemoteContent::Differs(sha512) => Some(sha512),
            RemoteContent::Unconfirmed(sha512) => {
                let is_ours = source.planned_sha512().await.ok() == Some(Some(sha512));
                if is_ours && self.state.is_tracked_inline() {
                    self.record_content(&sha512, None).await;
                    self.state.revision = self.prior.revision.clone();
                    self.keep_content(false);
                    return self.stop.run(self.update_settings()).await;
                }
                Some(sha512).filter(|_| action != Action::KeepContent)
            }
        };
        match (action, other_content) {
            (Action::Write, _) | (Action::Repair, Some(_)) => {
                return self.write_source(source).await;
            }
            (Action::Reseal, _) if self.reseal().await? => return Ok(()),
            (Action::KeepContent, Some(sha512)) if self.state.adopts() => {
                self.record_content(&sha512, None).await;
                self.state.set_new_revision();
                other_content = None;
            }
            _ => {}
        }
        self.stop.run(self.update_settings()).await?;
        self.keep_content(other_content.is_some());
        if other_content.is_some() {
            let warning = warnings::drift(&self.state, self.private.foreign);
            self.diagnostics.add(warning);
        }
        Ok(())
    }

    /// Fills in what the plan has left open, after an update without a write.
    fn keep_content(&mut self, is_drifted: bool) {
        if self.state.revision.is_unknown() {
            self.state.revision = self.prior.revision.clone();
        }
        if self.state.drifted.is_unknown() {
            self.state.drifted = Attr::Known(is_drifted);
        }
    }

    async fn finish(mut self) -> Object<FileModel> {
        self.state.url = Attr::Known(self.place.url.clone());
        if !self.diagnostics.has_error() {
            let ownership = &self.state.ownership;
            let check = ownership.warn_if_ignored(&self.place, self.ownership, self.diagnostics);
            self.stop.run_with_grace(GRACE, check).await;
        }
        let private = PrivateState {
            imported: false,
            unverified: false,
            shared: false,
            ..self.private.without_step()
        };
        Object {
            state: self.state,
            private: private.encode(),
        }
    }

    async fn write_new_file(&mut self, source: Source) -> Result<()> {
        if self.holds_read_secret {
            self.ownership.mode.get_or_insert(SECRET_MODE);
        }
        self.write_source(source).await
    }

    async fn write_source(&mut self, source: Source) -> Result<()> {
        let secret = source.load()?;
        // Inline content may be large, and `secret` has its own copy.
        drop(source);
        let has_other_recipients = self.creation.is_none()
            && !self.state.is_pinned()
            && recipients::difference(&self.prior, &self.state) == Difference::Changed;
        if has_other_recipients && self.private.lacks_key() {
            self.private.key = self.probe().await.digest_key.map(Key);
        }
        let before = self.private.clone();
        let secret_sha512 = match recipients::of(&self.state) {
            Attr::Known(recipients) => {
                self.check_revocations().await?;
                let sealed = self.stop.run(sealing::seal(secret, recipients)).await?;
                self.write(sealed.content, Some(sealed.secret_sha512))
                    .await?;
                sealed.secret_sha512
            }
            Attr::Null => self.write(secret, None).await?,
            Attr::Unknown => return Err(Diagnostic::error("recipients is not known yet", "")),
        };
        if has_other_recipients && before.secret_matches(&secret_sha512).await {
            self.state.revision = self.prior.revision.clone();
        } else {
            self.state.set_new_revision();
        }
        Ok(())
    }

    /// Returns whether the file was written. The same secret keeps its `revision`, or what depends
    /// on it would rotate while the file does not.
    async fn reseal(&mut self) -> Result<bool> {
        self.check_revocations().await?;
        let reseal = Reseal {
            endpoints: &self.run.endpoints,
            place: &self.place,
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
            Resealed::Missing | Resealed::KeyUnknown => {
                return Err(changed_since_plan(&self.place));
            }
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
        // The secret on the host is kept, so nothing is overwritten.
        self.private.foreign = false;
        self.write(payload.content, secret_sha512).await?;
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
    async fn write(&mut self, content: Content, secret_sha512: Option<Sha512>) -> Result<Sha512> {
        let place = &self.place;
        self.state.check_transport(place)?;
        let lock = async { Ok(self.run.written_urls.lock(&place.url).await) };
        let mut guard = self.stop.run(lock).await?;
        let allowed = match &self.creation {
            Some(overwrite) => overwrite,
            None if self.private.foreign && !self.state.may_overwrite() => &Overwrite::Never,
            None => &Overwrite::Any,
        };
        let check = upload::check_overwrite(place, &self.state, allowed, &content);
        let create_only = self.stop.run(check).await?;
        let options = WriteOptions {
            create_only,
            ownership: self.ownership,
            is_secret: self.state.is_secret() || self.holds_read_secret,
        };
        let to_hash = content.clone();
        let hashing = AbortOnDropHandle::new(tokio::spawn(async move { to_hash.sha512().await }));
        let etag = match upload(place, &content, &options, self.stop).await {
            UploadOutcome::Done(etag) => etag,
            // Terraform then stores the object as tainted. If it stored nothing, the next create
            // would refuse to overwrite our own file.
            UploadOutcome::Uncertain(error) if create_only && self.creation.is_some() => {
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
        let aliases = &self.run.written_urls.aliases;
        aliases.add(place, &hex::encode(sha512));
        self.private.set_etag(&place.url, etag);
        self.record_content(&sha512, secret_sha512).await;
        // An uncertain write counts as drift until a refresh has seen the file. Otherwise a delete
        // could remove a file that someone else wrote.
        self.private.foreign = self.diagnostics.has_error();
        self.state.drifted = Attr::Known(self.private.foreign);
        Ok(sha512)
    }

    /// Makes the content with this digest the resource's own.
    async fn record_content(&mut self, sha512: &Sha512, secret_sha512: Option<Sha512>) {
        let mut probe = Probe::default();
        if self.state.is_tracked_inline() && !self.diagnostics.has_error() {
            probe = self.probe().await;
        }
        let key = probe.digest_key.map(Key);
        let digest = self.state.digest(sha512, key).await;
        self.private.secret_digest = match secret_sha512 {
            Some(secret) => Some(Digest::of(&secret, digest.salt()).await),
            None => None,
        };
        self.private.digest = Some(digest);
        self.private.key = key;
        self.private.set_modified(probe);
        self.private.foreign = false;
    }

    async fn check_revocations(&self) -> Result<()> {
        let check = self.run.revoked_keys.check(&self.place, &self.state);
        self.stop.run(check).await
    }

    /// It cannot fail, because without an answer we only need a slower digest.
    async fn probe(&self) -> Probe {
        let probe = timeout(HOST_TIMEOUT, self.place.remote.probe(&self.place.path));
        match self.stop.run_with_grace(GRACE, probe).await {
            Some(Ok(Ok(probe))) => probe,
            _ => Probe::default(),
        }
    }

    /// An update that leaves the content alone.
    async fn update_settings(&mut self) -> Result<()> {
        ownership::apply(&self.place, self.ownership).await?;
        self.update_digest().await
    }

    /// Computes the digest again if the new state calls for another kind.
    async fn update_digest(&mut self) -> Result<()> {
        let state = &self.state;
        let Some(digest) = self.private.digest.clone() else {
            return Ok(());
        };
        let still_fits = match (&digest, state.configured_salt()) {
            (_, Some(salt)) => digest.salt() == Some(&salt),
            (Digest::Plain(_), None) => !state.is_secret() && !state.is_tracked_inline(),
            (Digest::Keyed(..), None) => !state.is_secret(),
            // A random salt stays until the next write. A salt that the user has removed goes now.
            (Digest::Salted(..), None) => state.is_pinned() || self.prior.hash_salt.is_null(),
        };
        if still_fits {
            return Ok(());
        }
        let sha512 = match digest {
            Digest::Plain(sha512) => sha512,
            Digest::Salted(..) | Digest::Keyed(..) => {
                // Only a download gives the content's SHA-512.
                self.private.version = None;
                let comparison = Comparison {
                    place: &self.place,
                    notes: &self.run.notes,
                    state,
                    private: &mut self.private,
                };
                match comparison.exact().await? {
                    RemoteContent::Matches(Some(sha512)) => sha512,
                    // What we wrote is gone, so we can only keep its old digest.
                    _ => return Ok(()),
                }
            }
        };
        self.private.digest = Some(self.state.digest(&sha512, None).await);
        Ok(())
    }
}

fn changed_since_plan(place: &ConnectedPlace) -> Diagnostic {
    let summary = format!("{} was changed or deleted since the plan", place.url);
    Diagnostic::error(summary, "Nothing was sealed. Plan again.")
}
