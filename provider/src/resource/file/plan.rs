//! Gathers the facts for [`decide`], and turns its decision into a plan.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::decide::{Decision, Situation, decide};
use super::model::FileModel;
use super::object_plans::{ObjectPlan, ObjectPlans};
use super::private_state::{PlanFlags, PrivateState};
use super::reseal::Reseal;
use super::source::{self, Source};
use super::{ignition, recipients, warnings};
use crate::endpoint::Endpoints;
use crate::framework::{Attr, Diagnostic, Diagnostics, Model, Name, Plan, PlanRequest, Result};
use crate::remote::Stat;
use crate::resource::difference::Difference;
use crate::resource::location;

/// How long a plan waits for a host. It is short, because the apply may be what creates the host.
const HOST_TIMEOUT: Duration = Duration::from_secs(10);

/// The origins that a plan could not reach, so that no other plan waits for them again.
pub(super) type UnreachableHosts = Mutex<HashSet<String>>;

/// Plans one file.
pub(super) struct Planner<'a> {
    pub(super) endpoints: &'a Endpoints,
    pub(super) object_plans: &'a ObjectPlans,
    pub(super) unreachable_hosts: &'a UnreachableHosts,
    pub(super) diagnostics: &'a Diagnostics,
}

impl Planner<'_> {
    pub(super) async fn plan(&self, request: PlanRequest<FileModel>) -> Result<Plan<FileModel>> {
        let is_create = request.prior.is_none();
        let prior = request.prior.unwrap_or_default();
        let mut state = request.proposed;
        self.plan_ownership(&prior, &mut state);

        let source = &request.config.source;
        let plan = if is_create {
            self.plan_create(&request.private, state, source).await?
        } else {
            self.plan_change(&prior, &request.private, state, source)
                .await?
        };
        location::warn_of_tilde(&prior.url, &plan.state.url, self.diagnostics);
        Ok(plan)
    }

    fn plan_ownership(&self, prior: &FileModel, state: &mut FileModel) {
        let location = state.location();
        let ownership = &mut state.ownership;
        ownership.plan(
            &prior.ownership,
            self.endpoints,
            &location,
            self.diagnostics,
        );

        let is_new_mode = ownership.permissions != prior.ownership.permissions;
        if is_new_mode && ownership.lacks_read_bit() && !self.endpoints.is_webdav(&location) {
            let warning = warnings::unreadable("with this mode, only root can read the file back");
            let name = FileModel::names().ownership.permissions;
            self.diagnostics.add(warning.at(name));
        }
    }

    /// `private` is empty, unless this is the second plan of a replacement. Terraform drops the
    /// warnings of that plan.
    async fn plan_create(
        &self,
        private: &[u8],
        mut state: FileModel,
        source: &Source,
    ) -> Result<Plan<FileModel>> {
        let is_replacement = !private.is_empty();
        let mut private = PrivateState::decode(private)?;
        let lacks_content = source.is_null();
        // This is not an error yet. `destroy` starts with an ordinary plan, and it must work
        // without the secret.
        if lacks_content {
            self.diagnostics
                .add(source::no_content_error().into_warning());
        }
        let lacks_local_file = source.check_local_file(self.diagnostics)?;
        let overwrites_old_file = private.plan.same_place && state.may_overwrite();
        if !is_replacement {
            recipients::warn(self.endpoints, None, &state, false, self.diagnostics)?;
            ignition::check(self.endpoints, &state, source, self.diagnostics).await?;
        }
        // The server may refuse a config whose content the plan does not know.
        let may_fail = lacks_local_file || (ignition::is_config(&state) && source.load().is_err());
        let keep_old_file = overwrites_old_file && (may_fail || self.check_accounts(&state).await);

        state.url = location::planned_url(self.endpoints, &state.location())?;
        state.drifted = Attr::Known(false);
        if !is_replacement && state.is_pinned() {
            self.warn_if_path_is_taken(&state).await;
        }
        private.plan = PlanFlags {
            write: true,
            lacks_content,
            keep_old_file,
            ..PlanFlags::default()
        };
        Ok(Plan {
            state,
            private: private.encode(),
            requires_replace: Vec::new(),
        })
    }

    async fn plan_change(
        &self,
        prior: &FileModel,
        private: &[u8],
        mut state: FileModel,
        source: &Source,
    ) -> Result<Plan<FileModel>> {
        let mut private = PrivateState::decode(private)?.without_plan();
        location::keep_spelling(&prior.location(), &mut state.path, &mut state.endpoint)?;
        let situation = self.situation(prior, &private, &state, source).await?;
        let decision = decide(situation);

        let object_plan = match decision {
            Decision::Replace => ObjectPlan::Delete,
            _ => ObjectPlan::Keep,
        };
        self.object_plans.set(prior, object_plan);
        if situation.drifted && matches!(decision, Decision::Nothing | Decision::UpdatePinned) {
            self.diagnostics.add(warnings::drift(prior));
        }

        if matches!(decision, Decision::Replace | Decision::Write) {
            ignition::check(self.endpoints, &state, source, self.diagnostics).await?;
        }

        let reseal = self
            .plan_sealing(prior, &private, &state, situation, decision)
            .await?;

        let mut requires_replace = Vec::new();
        match decision {
            Decision::RefuseImport => return Err(import_mismatch_error(prior)),
            Decision::Nothing => {
                // The unknown value forces the update that `object_plans` relies on.
                self.object_plans.wait_for_others(prior).await;
                if self.object_plans.another_is_deleted(prior) {
                    state.drifted = Attr::Unknown;
                }
            }
            Decision::Replace => {
                requires_replace = self.plan_replace(prior, &mut state, situation).await?;
            }
            Decision::UpdatePinned => {
                state.url = location::planned_url(self.endpoints, &state.location())?;
            }
            Decision::Write | Decision::Update => {
                state.url = location::planned_url(self.endpoints, &state.location())?;
                state.revision = Attr::Unknown;
                state.drifted = planned_drift(decision, situation);
            }
        }
        // This is only a warning. A failed write loses nothing, and an error would stop `destroy`.
        if decision == Decision::Write
            && let Err(error) = state.source.check_local_file(self.diagnostics)
        {
            self.diagnostics.add(error.into_warning());
        }

        private.plan = PlanFlags {
            write: decision == Decision::Write,
            verify: decision == Decision::Update || situation.unverified,
            repair: situation.content.is_some(),
            reseal,
            same_place: situation.place == Difference::Same,
            ..PlanFlags::default()
        };
        Ok(Plan {
            state,
            private: private.encode(),
            requires_replace,
        })
    }

    /// Returns whether the apply seals the host's file again. It fails if that could not work.
    async fn plan_sealing(
        &self,
        prior: &FileModel,
        private: &PrivateState,
        state: &FileModel,
        situation: Situation,
        decision: Decision,
    ) -> Result<bool> {
        let is_written = matches!(decision, Decision::Write | Decision::Replace);
        let known_prior = Some(prior).filter(|_| !private.imported);
        let is_same_secret = !(is_written && state.is_pinned());
        recipients::warn(
            self.endpoints,
            known_prior,
            state,
            is_same_secret,
            self.diagnostics,
        )?;

        let change = recipients::difference(prior, state);
        let adopts = situation.drifted && state.adopts() && state.recipients.is_known();
        let reseals = change != Difference::Same || adopts;
        if !reseals || !matches!(decision, Decision::Update | Decision::UpdatePinned) {
            return Ok(false);
        }
        // The plan of the apply knows all of these, and tries it then.
        let is_certain = ![change, situation.version].contains(&Difference::Unknown)
            && !state.on_drift.is_unknown();
        if is_certain && let Some(place) = &self.endpoints.find(&state.location())? {
            let endpoints = self.endpoints;
            Reseal {
                endpoints,
                place,
                prior,
                state,
                private,
            }
            .prepare()
            .await?;
        }
        Ok(true)
    }

    async fn situation(
        &self,
        prior: &FileModel,
        private: &PrivateState,
        state: &FileModel,
        source: &Source,
    ) -> Result<Situation> {
        let old_location = prior.location();
        let new_location = state.location();
        let place = location::compare(self.endpoints, &old_location, &new_location)?;
        // A pinned file's content decides nothing, so its digest is not worth the time.
        let content = if state.is_pinned() || source.is_null() {
            None
        } else {
            match compare_content(private, source).await? {
                // The content is at hand, so other recipients need no key.
                Difference::Same => Some(recipients::difference(prior, state)),
                other => Some(other),
            }
        };
        let unverified = private.unverified
            || location::host_may_change(self.endpoints, &prior.url, &old_location, &new_location)?;
        Ok(Situation {
            place,
            keepers: Difference::between(&prior.keepers, &state.keepers),
            version: Difference::between(&prior.content_version, &state.content_version),
            pinned: state.is_pinned(),
            content,
            settings_changed: state != prior,
            drifted: prior.is_drifted(),
            may_adopt: (state.adopts() || state.on_drift.is_unknown()) && !private.foreign,
            imported: private.imported,
            unverified,
        })
    }

    /// Returns the attributes that force the replacement.
    async fn plan_replace(
        &self,
        prior: &FileModel,
        state: &mut FileModel,
        situation: Situation,
    ) -> Result<Vec<Name>> {
        let is_same_place = situation.place == Difference::Same;
        // The delete would leave the changed file, and the create would then refuse it.
        if is_same_place && situation.drifted && !state.may_overwrite() {
            let name = prior.display_name();
            return Err(Diagnostic::error(
                format!("{name} was changed outside Terraform, and overwrite is false"),
                "To replace it, set overwrite = true, or remove the file.",
            ));
        }

        state.url = location::planned_url(self.endpoints, &state.location())?;
        // Terraform drops the warnings of the plan for the create, so they are given here.
        state.source.check_local_file(self.diagnostics)?;
        self.check_accounts(state).await;
        if situation.place == Difference::Changed {
            self.warn_if_path_is_taken(state).await;
        }

        let names = FileModel::names();
        let endpoint = names.endpoint;
        Ok(if is_same_place {
            vec![names.keepers]
        } else {
            vec![names.path, endpoint.webdav, endpoint.sftp, names.keepers]
        })
    }

    /// Returns true, with a warning, if the owner or the group cannot be found on the host. The
    /// apply may still create it.
    async fn check_accounts(&self, state: &FileModel) -> bool {
        let Ok(Some(place)) = self.endpoints.find(&state.location()) else {
            return false;
        };
        let Ok(Err(error)) = timeout(HOST_TIMEOUT, state.ownership.resolve(&place)).await else {
            return false;
        };
        self.diagnostics.add(error.into_warning());
        true
    }

    async fn warn_if_path_is_taken(&self, state: &FileModel) {
        let Some(stat) = self.try_stat(state).await else {
            return;
        };
        let url = state.url.as_deref().unwrap_or_default();
        if stat.is_directory {
            self.diagnostics.add(Diagnostic::warning(
                format!("{url} is a directory"),
                "The apply fails, unless it removes that directory first.",
            ));
        } else if !state.may_overwrite() {
            self.diagnostics.add(Diagnostic::warning(
                format!("{url} is already there, and overwrite is false"),
                "The apply fails, unless it removes that file first. To keep the file, import it.",
            ));
        } else if state.is_pinned() {
            self.diagnostics.add(Diagnostic::warning(
                format!("{url} is already there, and creating it overwrites it"),
                "If it holds a secret that is in use, as after a lost state, import it: a pinned \
                 file then keeps its content. To make this an error, set overwrite = false. In a \
                 replacement under create_before_destroy, the file is this resource's own, and all \
                 is well.",
            ));
        }
    }

    /// What is at the file's path now. A host that cannot be reached is not an error.
    async fn try_stat(&self, state: &FileModel) -> Option<Stat> {
        let Ok(Some(place)) = self.endpoints.find(&state.location()) else {
            return None;
        };
        if self.unreachable_hosts.lock().contains(&place.origin) {
            return None;
        }
        match timeout(HOST_TIMEOUT, place.remote.stat(&place.path)).await {
            Ok(Ok(stat)) => stat,
            Ok(Err(error)) if !error.is_temporary() => None,
            Ok(Err(_)) | Err(_) => {
                self.unreachable_hosts.lock().insert(place.origin);
                None
            }
        }
    }
}

async fn compare_content(private: &PrivateState, source: &Source) -> Result<Difference> {
    Ok(match source.planned_sha512().await? {
        None => Difference::Unknown,
        Some(sha512) if private.secret_matches(&sha512).await => Difference::Same,
        Some(_) => Difference::Changed,
    })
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
