//! Plans a file. For a stored one, it gathers the facts for [`decide`] and follows its decision.

use sha2::{Digest, Sha512};
use tokio::time::timeout;

use super::compare::{HOST_TIMEOUT, RefreshResult, RemoteContent, sha512_on_host};
use super::decide::{Decision, Situation, decide};
use super::model::FileModel;
use super::private_state::{Action, Creation, Overwrite, PrivateState, Step, Target};
use super::run::Run;
use super::sealing::Reseal;
use super::source::{self, Source};
use super::{ignition, last_copy, lockout, recipients, refresh, upload, warnings};
use crate::digest::Key;
use crate::framework::{Attr, Diagnostic, Diagnostics, Model, Name, Plan, Result};
use crate::resource::difference::Difference;
use crate::resource::location;
use crate::resource::notes::Note;

pub(super) struct Change<'a> {
    pub(super) run: &'a Run,
    pub(super) prior: &'a FileModel,
    pub(super) private: PrivateState,
    pub(super) state: FileModel,
    pub(super) source: &'a Source,
    pub(super) diagnostics: &'a Diagnostics,
}

impl Change<'_> {
    pub(super) async fn plan(mut self) -> Result<Plan<FileModel>> {
        let Self { run, prior, .. } = self;
        let state = &mut self.state;
        location::keep_spelling(&prior.location(), &mut state.path, &mut state.endpoint)?;
        refresh::finish_import(run, prior, state, &mut self.private, self.diagnostics).await?;
        let situation = self.situation().await?;
        let decision = decide(situation);
        if decision == Decision::RefuseImport {
            return Err(import_mismatch_error(prior));
        }
        if decision != Decision::Nothing {
            self.state.url = location::planned_url(&run.endpoints, &self.state.location())?;
        }
        self.claim(situation).await?;
        self.guard_against_split(situation, decision).await?;
        self.warn_of_drift(situation, decision);
        if matches!(decision, Decision::Replace | Decision::Write) {
            ignition::check(&run.endpoints, &self.state, self.source, self.diagnostics).await?;
        }
        let reseals = self.plan_sealing(situation, decision).await?;
        if reseals || decision == Decision::Write {
            check_transport(run, &self.state)?;
        }

        let mut requires_replace = Vec::new();
        match decision {
            Decision::Nothing => {
                // The unknown value forces the update that `claims` relies on.
                if run.claims.is_released(prior.display_name()).await {
                    self.state.drifted = Attr::Unknown;
                }
            }
            Decision::Replace => requires_replace = self.plan_replace(situation).await?,
            Decision::Write | Decision::Update => {
                self.state.revision = Attr::Unknown;
                self.state.drifted = planned_drift(decision, situation);
            }
            Decision::UpdatePinned | Decision::RefuseImport => {}
        }
        // This is only a warning. A failed write loses nothing, and an error would stop `destroy`.
        if decision == Decision::Write
            && let Err(error) = self.state.source.check_local_file(self.diagnostics)
        {
            self.diagnostics.add(error.into_warning());
        }

        self.private.step = Some(step(situation, decision, reseals));
        Ok(Plan {
            state: self.state,
            private: self.private.encode(),
            requires_replace,
        })
    }

    async fn situation(&mut self) -> Result<Situation> {
        let is_tracked = !self.state.is_pinned() && !self.source.is_null();
        let refreshed = self
            .run
            .refresh_results
            .lock()
            .get(self.prior.display_name())
            .copied();
        self.private.key = refreshed.and_then(|refreshed| refreshed.key);
        if refreshed.is_none() && self.private.lacks_key() && !self.state.is_pinned() {
            let probe = self
                .run
                .ask_host(&self.state, async |it| it.remote.probe(&it.path).await);
            self.private.key = probe.await.and_then(|probe| probe.digest_key).map(Key);
        }

        let (prior, state) = (self.prior, &self.state);
        let endpoints = &self.run.endpoints;
        let old_location = prior.location();
        let new_location = state.location();
        // A pinned file's content decides nothing, so its digest is not worth the time.
        let content = match is_tracked {
            false => None,
            true => match self.compare_content(refreshed).await? {
                // The content is at hand, so other recipients need no key.
                Difference::Same => Some(recipients::difference(prior, state)),
                other => Some(other),
            },
        };
        let unverified = self.private.unverified
            || location::host_may_change(endpoints, &prior.url, &old_location, &new_location)?;
        Ok(Situation {
            place: location::compare(endpoints, &old_location, &new_location)?,
            keepers: Difference::between(&prior.keepers, &state.keepers),
            version: Difference::between(&prior.content_version, &state.content_version),
            pinned: state.is_pinned(),
            content,
            settings_changed: state != prior,
            drifted: prior.is_drifted(),
            may_adopt: state.adopts() || state.on_drift.is_unknown(),
            imported: self.private.imported,
            unverified,
        })
    }

    async fn compare_content(&self, refreshed: Option<RefreshResult>) -> Result<Difference> {
        let Some(sha512) = self.source.planned_sha512().await? else {
            return Ok(Difference::Unknown);
        };
        let mut content = refreshed.map(|refreshed| refreshed.content);
        // The plan of an apply has no refresh, and must see the edit that the first plan saw.
        if content.is_none() && self.private.modified.is_some() && self.prior.is_tracked_inline() {
            let found = self.run.ask_host(&self.state, sha512_on_host).await;
            content = Some(RemoteContent::Matches(found.flatten()));
        }
        let is_same = match content {
            // This spares Argon2.
            Some(RemoteContent::Matches(Some(found))) if self.prior.recipients.is_null() => {
                found == sha512
            }
            Some(RemoteContent::Unconfirmed(found)) => {
                if found == sha512 {
                    let digest = self.prior.digest(&found, self.private.key).await;
                    let url = self.prior.display_name();
                    self.run.notes.leave(url, Note::Confirmed(digest));
                }
                found == sha512
            }
            _ if self.private.lacks_key() => return Ok(Difference::Unknown),
            _ => self.private.secret_matches(&sha512).await,
        };
        Ok(if is_same {
            Difference::Same
        } else {
            Difference::Changed
        })
    }

    /// Any plan may be the first of a replacement, because the provider is not told of `-replace`.
    async fn claim(&mut self, situation: Situation) -> Result<()> {
        let Self { run, prior, .. } = *self;
        let stays = situation.place == Difference::Same;
        let target = Target::of(&self.state);
        let old_url = prior.url.as_deref();
        let new_name = match &target {
            Target::Path(_) if stays && old_url.is_some() => old_url,
            target => target.name(),
        };
        if let Some(name) = new_name {
            run.claims.claim(name, self.state.claim(self.source))?;
        }
        if let Some(url) = old_url.filter(|_| !stays) {
            self.private.shared |= run.claims.release(url);
        }
        if situation.place != Difference::Changed {
            self.private.replaced_url = old_url.map(str::to_owned);
        }
        if situation.place != Difference::Changed || !prior.is_kept_on_destroy() {
            run.succession.add_stored(prior, &self.private).await;
        }
        Ok(())
    }

    /// The second plan of a replacement adds that file.
    async fn guard_against_split(&self, situation: Situation, decision: Decision) -> Result<()> {
        let is_guarded = match decision {
            Decision::Replace => false,
            Decision::Write => true,
            _ => situation.pinned,
        };
        let Some(value) = is_guarded.then(|| self.source.inline()).flatten() else {
            return Ok(());
        };
        let guard = &self.run.split_guard;
        if !situation.pinned || (situation.version != Difference::Same && !situation.imported) {
            return guard.add_written(&self.state, value).await;
        }
        if self.run.read_secrets.are_in(&value)
            && !situation.imported
            && !self
                .private
                .secret_matches(&Sha512::digest(&value).into())
                .await
        {
            self.diagnostics.add(warnings::stale_copy(&self.state));
        }
        guard.add_kept(&self.state, value, &self.private).await
    }

    fn warn_of_drift(&self, situation: Situation, decision: Decision) {
        if !situation.drifted {
            return;
        }
        let is_overwritten = match decision {
            Decision::Write => true,
            Decision::Replace => situation.place != Difference::Changed,
            _ => situation.version == Difference::Unknown,
        };
        if is_overwritten && (situation.pinned || self.prior.is_pinned()) {
            self.diagnostics.add(warnings::edit_is_lost(self.prior));
        } else if matches!(decision, Decision::Nothing | Decision::UpdatePinned)
            && recipients::difference(self.prior, &self.state) == Difference::Same
        {
            let warning = warnings::drift(self.prior, self.private.foreign);
            self.diagnostics.add(warning);
        }
    }

    /// Returns whether the apply seals the host's file again.
    async fn plan_sealing(&self, situation: Situation, decision: Decision) -> Result<bool> {
        let (prior, state, private) = (self.prior, &self.state, &self.private);
        let endpoints = &*self.run.endpoints;
        let is_written = matches!(decision, Decision::Write | Decision::Replace);
        let known_prior = Some(prior).filter(|_| !private.imported);
        let is_same_secret = !(is_written && state.is_pinned());
        recipients::warn(
            endpoints,
            known_prior,
            state,
            is_same_secret,
            self.diagnostics,
        )?;

        if decision != Decision::Replace
            && lockout::is_at_risk(prior, private, state)
            && let Some(place) = endpoints.find(&state.location())?
            && let Err(error) = lockout::check(&place, state).await
        {
            self.diagnostics.add(warnings::apply_will_fail(error));
        }

        let change = recipients::difference(prior, state);
        let adopts = situation.drifted && state.adopts() && state.recipients.is_known();
        let reseals = change != Difference::Same || adopts;
        if !reseals || !matches!(decision, Decision::Update | Decision::UpdatePinned) {
            return Ok(false);
        }
        // The plan of the apply knows all of these, and tries it then.
        let is_certain = ![change, situation.version].contains(&Difference::Unknown)
            && !state.on_drift.is_unknown();
        if is_certain && let Some(place) = &endpoints.find(&state.location())? {
            let reseal = Reseal {
                endpoints,
                place,
                state,
                private,
            };
            // An error would also stop `destroy` and `-replace`, which seal nothing again.
            if let Err(error) = reseal.prepare().await {
                self.diagnostics.add(warnings::apply_will_fail(error));
            }
        }
        Ok(true)
    }

    /// Returns the attributes that force the replacement.
    async fn plan_replace(&self, situation: Situation) -> Result<Vec<Name>> {
        let (run, state, diagnostics) = (self.run, &self.state, self.diagnostics);
        let is_same_place = situation.place == Difference::Same;
        let is_refused = state.refuses_drifted_file(self.private.foreign);
        if is_same_place && situation.drifted && is_refused {
            let name = self.prior.display_name();
            return Err(Diagnostic::error(
                format!("{name} was changed outside Terraform, and overwrite is false"),
                "To replace it, set overwrite = true, or remove the file.",
            ));
        }

        // Terraform drops the warnings of the plan for the create, so they are given here.
        state.source.check_local_file(diagnostics)?;
        check_accounts(run, state, diagnostics).await;
        if situation.place == Difference::Changed {
            warn_if_path_is_taken(run, state, self.source, diagnostics).await;
        }

        let names = FileModel::names();
        let endpoint = names.endpoint;
        Ok(if is_same_place {
            vec![names.keepers]
        } else {
            vec![names.path, endpoint.webdav, endpoint.sftp, names.keepers]
        })
    }
}

/// Plans a new file.
///
/// `private` is empty, unless this is the second plan of a replacement. Terraform drops the
/// warnings of that plan.
pub(super) async fn create(
    run: &Run,
    private: &[u8],
    mut state: FileModel,
    source: &Source,
    diagnostics: &Diagnostics,
) -> Result<Plan<FileModel>> {
    let is_replacement = !private.is_empty();
    let mut private = PrivateState::decode(private)?;
    // This is not an error yet. `destroy` starts with an ordinary plan, and it must work without
    // the secret.
    if source.is_null() {
        diagnostics.add(source::no_content_error().into_warning());
    }
    source.check_local_file(diagnostics)?;
    state.url = location::planned_url(&run.endpoints, &state.location())?;
    check_transport(run, &state)?;
    state.drifted = Attr::Known(false);
    let target = Target::of(&state);
    if !is_replacement {
        if let Some(name) = target.name() {
            run.claims.claim(name, state.claim(source))?;
        }
        last_copy::check(run, &state, diagnostics).await?;
        recipients::warn(&run.endpoints, None, &state, false, diagnostics)?;
        ignition::check(&run.endpoints, &state, source, diagnostics).await?;
    }
    if let Some(value) = source.inline() {
        run.split_guard.add_written(&state, value).await?;
    }

    let overwrite = plan_overwrite(run, &state, &mut private).await;
    if !is_replacement && (state.is_pinned() || !state.may_overwrite()) {
        // A tainted object gets only this plan.
        let stored = state.url.known().and_then(|url| run.succession.stored(url));
        if matches!(overwrite, Overwrite::Never) {
            warn_if_path_is_taken(run, &state, source, diagnostics).await;
        } else if stored.is_some_and(|stored| stored.is_drifted) {
            diagnostics.add(warnings::edit_is_lost(&state));
        }
    }
    private.step = Some(Step::Create(Creation {
        target,
        overwrite,
        has_content: !source.is_null(),
    }));
    Ok(Plan {
        state,
        private: private.encode(),
        requires_replace: Vec::new(),
    })
}

/// An endpoint that cannot be used yet is left to the apply.
fn check_transport(run: &Run, state: &FileModel) -> Result<()> {
    match run.endpoints.find(&state.location()) {
        Ok(Some(place)) => state.check_transport(&place),
        Ok(None) | Err(_) => Ok(()),
    }
}

fn step(situation: Situation, decision: Decision, reseals: bool) -> Step {
    let action = match decision {
        Decision::Write => Action::Write,
        _ if reseals => Action::Reseal,
        _ if situation.content.is_some() => Action::Repair,
        _ => Action::KeepContent,
    };
    if decision == Decision::Update || situation.unverified {
        Step::Verify(action)
    } else {
        Step::Update(action)
    }
}

/// `drifted` after an update. It is known only if the file is certain to hold our content then.
fn planned_drift(decision: Decision, situation: Situation) -> Attr<bool> {
    let certainly_writes =
        decision == Decision::Write && situation.content != Some(Difference::Unknown);
    if situation.unverified || (situation.drifted && !certainly_writes) {
        Attr::Unknown
    } else {
        Attr::Known(false)
    }
}

fn import_mismatch_error(imported: &FileModel) -> Diagnostic {
    let url = imported.url.as_deref().unwrap_or("a path");
    Diagnostic::error(
        format!("{url} was imported, but the configuration names another place"),
        "Going on would delete it. Correct the path or the import's id; a resource with an \
         endpoint of its own is imported by URL. `terraform state rm` undoes an import.",
    )
}

async fn plan_overwrite(run: &Run, state: &FileModel, private: &mut PrivateState) -> Overwrite {
    let replaced_url = private.replaced_url.take();
    if state.may_overwrite() {
        return Overwrite::Any;
    }
    // An unknown URL may turn out to be that of the replaced file.
    let Some(url) = state.url.known().or(replaced_url.as_ref()) else {
        let path = state.location().remote_path().ok().flatten();
        run.succession
            .drop_old_plans(&path.unwrap_or_default().to_url());
        return Overwrite::Never;
    };
    let is_drifted = run.succession.stored(url).is_some_and(|it| it.is_drifted);
    if is_drifted && state.refuses_overwrite() {
        return Overwrite::Never;
    }
    let own = run.succession.add_successor(url).await;
    let of_tree = run.succession.take_from_tree(url).map(Overwrite::OfTree);
    own.map(Overwrite::Own)
        .or(of_tree)
        .unwrap_or(Overwrite::Never)
}

/// Warns if the owner or the group cannot be found on the host. The apply may still create it.
async fn check_accounts(run: &Run, state: &FileModel, diagnostics: &Diagnostics) {
    if let Ok(Some(place)) = run.endpoints.find(&state.location())
        && let Ok(Err(error)) = timeout(HOST_TIMEOUT, state.ownership.resolve(&place)).await
    {
        diagnostics.add(error.into_warning());
    }
}

/// A host that cannot be reached is no error. The apply checks again.
async fn warn_if_path_is_taken(
    run: &Run,
    state: &FileModel,
    source: &Source,
    diagnostics: &Diagnostics,
) {
    let stat = run.ask_host(state, async |place| place.remote.stat(&place.path).await);
    let Some(Some(stat)) = stat.await else {
        return;
    };
    let url = state.display_name();
    if stat.is_directory {
        diagnostics.add(Diagnostic::warning(
            format!("{url} is a directory"),
            "The apply fails, unless it removes that directory first.",
        ));
        return;
    }
    if state.may_overwrite() {
        return;
    }
    if let Ok(Some(ours)) = source.planned_sha512().await
        && let Some(Some(found)) = run.ask_host(state, sha512_on_host).await
        && upload::loses_nothing(state, &found, &ours)
    {
        return;
    }
    diagnostics.add(Diagnostic::warning(
        format!("{url} is already there, so the apply may fail"),
        format!(
            "{} If this plan takes the file from another resource, the apply overwrites it. To \
             keep the secret of a renamed resource, add a moved block.",
            upload::overwrite_advice(state)
        ),
    ));
}
