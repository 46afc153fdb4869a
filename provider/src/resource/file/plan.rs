//! Gathers the facts for [`decide`], and spells its decision as a plan.

use std::sync::PoisonError;
use std::time::Duration;

use super::decide::{Decision, Situation, decide};
use super::object_plans::Fate;
use super::private_state::{Planned, Record};
use super::{File, is_drifted, is_pinned, may_overwrite, source};
use crate::endpoint;
use crate::framework::{Diagnostic, Diagnostics, Object, Plan, Result, Value};
use crate::remote::{Retry, Stat};
use crate::resource::{
    Difference, PLACE, compare_place, import_mismatch, may_meet_another_host, ownership,
    planned_url,
};

/// How long a plan waits for a host that the apply may have yet to make.
const LONGEST_LOOK: Duration = Duration::from_secs(10);

impl File {
    /// `private` is empty, unless this is the second half of a replacement. Terraform drops the warnings of that half.
    pub(super) async fn plan_create(
        &self,
        private: &[u8],
        proposed: Value,
        config: &Value,
        notes: &Diagnostics,
    ) -> Result<Plan> {
        let record = Record::decode(private)?;
        let lacks_content = source::is_null(config);
        // No error yet: `destroy` starts with an ordinary plan, and must work without the secret.
        if lacks_content {
            notes.add(source::missing().into_warning());
        }
        let lacks_source = source::check(config, notes)?;
        let can_stay = record.plan.same_place && may_overwrite(&proposed);
        let leave = can_stay && (lacks_source || self.lacks_account(&proposed, notes).await);
        let state = proposed
            .with("url", planned_url(&self.endpoints, config)?)
            .with("drifted", false);
        if private.is_empty() && is_pinned(&state) {
            self.warn_of_occupant(&state, notes).await;
        }
        let plan = Planned {
            write: true,
            lacks_content,
            leave,
            ..Planned::default()
        };
        Ok(Plan {
            object: Object {
                state,
                private: Record { plan, ..record }.encode(),
            },
            replace: Vec::new(),
        })
    }

    /// Warns if the owner or group cannot be found on the host. The apply may yet create it.
    async fn lacks_account(&self, state: &Value, notes: &Diagnostics) -> bool {
        let Ok(Some(place)) = self.endpoints.find(state) else {
            return false;
        };
        let Ok(Err(error)) =
            tokio::time::timeout(LONGEST_LOOK, ownership::wanted(&place, state)).await
        else {
            return false;
        };
        notes.add(error.into_warning());
        true
    }

    async fn warn_of_occupant(&self, state: &Value, notes: &Diagnostics) {
        let Some(found) = self.peek(state).await else {
            return;
        };
        let (problem, advice) = if found.is_directory {
            (
                "is a directory",
                "The apply fails, unless it removes that directory first.",
            )
        } else if !may_overwrite(state) {
            (
                "is already there, and overwrite is false",
                "The apply fails, unless it removes that file first. To keep the file, import it.",
            )
        } else if is_pinned(state) {
            (
                "is already there, and creating it overwrites it",
                "If it holds a secret that is in use, as after a lost state, import it: a pinned file then keeps its content. \
                 To make this an error, set overwrite = false. \
                 In a replacement under create_before_destroy, the file is this resource's own, and all is well.",
            )
        } else {
            return;
        };
        notes.add(Diagnostic::warning(
            format!("{} {problem}", state["url"].str().unwrap_or_default()),
            advice,
        ));
    }

    /// What is at a file's place now. A host that cannot be reached is no error, and is not asked twice.
    async fn peek(&self, state: &Value) -> Option<Stat> {
        let place = self.endpoints.find(state).ok()??;
        let unreachable = || {
            self.unreachable
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if unreachable().contains(&place.origin) {
            return None;
        }
        match tokio::time::timeout(LONGEST_LOOK, place.remote.stat(&place.path)).await {
            Ok(Ok(found)) => found,
            Ok(Err(error)) if error.retry == Retry::Never => None,
            _ => {
                unreachable().insert(place.origin);
                None
            }
        }
    }

    pub(super) async fn plan_change(
        &self,
        prior: Object,
        mut state: Value,
        config: &Value,
        notes: &Diagnostics,
    ) -> Result<Plan> {
        let (mut record, prior) = (Record::decode(&prior.private)?.unplanned(), prior.state);
        endpoint::keep_spelling(&prior, &mut state)?;
        let pinned = is_pinned(&state);
        let situation = Situation {
            place: compare_place(&self.endpoints, &prior, &state)?,
            keepers: Difference::between(&prior["keepers"], &state["keepers"]),
            version: Difference::between(&prior["content_version"], &state["content_version"]),
            pinned,
            // A pinned file's content decides nothing, so its digest is not worth the time.
            content: if pinned {
                None
            } else {
                compare_content(&record, config).await?
            },
            settings_changed: state != prior,
            drifted: is_drifted(&prior),
            imported: record.imported,
            unverified: record.unverified
                || may_meet_another_host(&self.endpoints, &prior, &state)?,
        };
        let decision = decide(situation);
        self.fates.set(
            &prior,
            if decision == Decision::Replace {
                Fate::Goes
            } else {
                Fate::Stays
            },
        );
        if situation.drifted && matches!(decision, Decision::Nothing | Decision::UpdatePinned) {
            notes.add(drift_warning(&prior));
        }

        // The delete would leave the stranger's content, and the create would then refuse it.
        if decision == Decision::Replace
            && situation.place == Difference::Same
            && situation.drifted
            && !may_overwrite(&state)
        {
            let summary = format!(
                "{} was changed outside Terraform, and overwrite is false",
                prior["url"].str().unwrap_or("the file")
            );
            return Err(Diagnostic::error(
                summary,
                "To replace it, set overwrite = true, or remove the file.",
            ));
        }

        let mut replace = Vec::new();
        match decision {
            Decision::Nothing if self.fates.settle(&prior).await.another_goes(&prior) => {
                state.set("drifted", Value::Unknown)
            }
            Decision::Nothing | Decision::UpdatePinned => {}
            Decision::RefuseImport => return Err(import_mismatch(&prior)),
            Decision::Replace if situation.place == Difference::Same => replace.push("keepers"),
            Decision::Replace => replace.extend(PLACE.into_iter().chain(["keepers"])),
            Decision::Write | Decision::Update => {
                state.set("revision", Value::Unknown);
                let is_certain =
                    decision == Decision::Write && situation.content != Some(Difference::Unknown);
                let is_in_order = (is_certain || !situation.drifted) && !situation.unverified;
                state.set(
                    "drifted",
                    if is_in_order {
                        false.into()
                    } else {
                        Value::Unknown
                    },
                );
            }
        }
        if decision != Decision::Nothing {
            state.set("url", planned_url(&self.endpoints, &state)?);
        }
        if decision == Decision::Replace {
            source::check(&state, notes)?;
            self.lacks_account(&state, notes).await;
            if situation.place == Difference::Changed {
                self.warn_of_occupant(&state, notes).await;
            }
        }
        // A failed write loses nothing, and an error here would also stop `destroy`.
        if decision == Decision::Write
            && let Err(error) = source::check(&state, notes)
        {
            notes.add(error.into_warning());
        }
        record.plan = Planned {
            write: decision == Decision::Write,
            verify: decision == Decision::Update || situation.unverified,
            repair: situation.content.is_some(),
            same_place: situation.place == Difference::Same,
            ..Planned::default()
        };
        Ok(Plan {
            object: Object {
                state,
                private: record.encode(),
            },
            replace,
        })
    }
}

async fn compare_content(record: &Record, config: &Value) -> Result<Option<Difference>> {
    if source::is_null(config) {
        return Ok(None);
    }
    Ok(Some(
        match (source::at_plan(config).await?, &record.digest) {
            (None, _) => Difference::Unknown,
            (Some(content), Some(digest)) if digest.matches(&content).await => Difference::Same,
            (Some(_), _) => Difference::Changed,
        },
    ))
}

pub(super) fn drift_warning(state: &Value) -> Diagnostic {
    let also = if may_overwrite(state) {
        ""
    } else {
        "set overwrite = true, and "
    };
    let why = if is_pinned(state) {
        "It is pinned by keepers or content_version"
    } else {
        "Its content is ignored or not set"
    };
    Diagnostic::warning(
        format!(
            "{} was changed outside Terraform",
            state["url"].str().unwrap_or("the file")
        ),
        format!(
            "{why}, so it is left as it is. To write it again, {also}apply with -replace and this resource's address."
        ),
    )
}
