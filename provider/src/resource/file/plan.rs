//! Gathers the facts for [`decide`], and spells its decision as a plan.

use super::decide::{Decision, Situation, decide};
use super::record::Record;
use super::{File, is_drifted, is_pinned, source};
use crate::endpoint;
use crate::framework::{Diagnostic, Diagnostics, Object, Plan, Result, Value};
use crate::resource::{Difference, PLACE, compare_place, import_mismatch, planned_url};

impl File {
    pub(super) fn plan_create(
        &self,
        private: &[u8],
        proposed: Value,
        config: &Value,
        notes: &Diagnostics,
    ) -> Result<Plan> {
        let record = Record { write: true, lacks_content: source::is_null(config), ..Record::decode(private)? };
        // No error yet: `destroy` starts with an ordinary plan, and must work without the secret.
        if record.lacks_content {
            notes.add(Diagnostic { is_error: false, ..source::missing() });
        }
        let state = proposed.with("url", planned_url(&self.endpoints, config)?).with("drifted", false);
        Ok(Plan { object: Object { state, private: record.encode() }, replace: Vec::new() })
    }

    pub(super) async fn plan_change(
        &self,
        prior: Object,
        mut state: Value,
        config: &Value,
        notes: &Diagnostics,
    ) -> Result<Plan> {
        let (mut record, prior) = (Record::decode(&prior.private)?, prior.state);
        endpoint::keep_spelling(&prior, &mut state)?;
        let pinned = is_pinned(&state);
        let situation = Situation {
            place: compare_place(&self.endpoints, &prior, &state)?,
            keepers: Difference::between(&prior["keepers"], &state["keepers"]),
            version: Difference::between(&prior["content_version"], &state["content_version"]),
            pinned,
            // A pinned file's content decides nothing, so its digest is not worth the time.
            content: if pinned { None } else { compare_content(&record, config).await? },
            settings_changed: state != prior,
            drifted: is_drifted(&prior),
            imported: record.imported,
        };
        let decision = decide(situation);
        if situation.drifted && matches!(decision, Decision::Nothing | Decision::UpdatePinned) {
            notes.add(drift_warning(&prior, pinned));
        }

        // The delete would leave the stranger's content, and the create would then refuse it.
        if decision == Decision::Replace
            && situation.place == Difference::Same
            && situation.drifted
            && state["overwrite"].bool() == Some(false)
        {
            let summary = format!(
                "{} was changed outside Terraform, and overwrite is false",
                prior["url"].str().unwrap_or("the file")
            );
            return Err(Diagnostic::error(summary, "To replace it, set overwrite = true, or remove the file."));
        }

        let mut replace = Vec::new();
        match decision {
            Decision::Nothing | Decision::UpdatePinned => {}
            Decision::RefuseImport => return Err(import_mismatch(&prior)),
            Decision::Replace if situation.place == Difference::Same => replace.push("keepers"),
            Decision::Replace => replace.extend(PLACE.into_iter().chain(["keepers"])),
            Decision::Write | Decision::Update => {
                state.set("revision", Value::Unknown);
                let is_certain = decision == Decision::Write && situation.content != Some(Difference::Unknown);
                state.set("drifted", if is_certain || !situation.drifted { false.into() } else { Value::Unknown });
            }
        }
        if decision != Decision::Nothing {
            state.set("url", planned_url(&self.endpoints, &state)?);
        }
        record.write = decision == Decision::Write;
        Ok(Plan { object: Object { state, private: record.encode() }, replace })
    }
}

async fn compare_content(record: &Record, config: &Value) -> Result<Option<Difference>> {
    if source::is_null(config) {
        return Ok(None);
    }
    Ok(Some(match (source::at_plan(config).await?, &record.digest) {
        (None, _) => Difference::Unknown,
        (Some(content), Some(digest)) if digest.matches(&content).await => Difference::Same,
        (Some(_), _) => Difference::Changed,
    }))
}

fn drift_warning(state: &Value, pinned: bool) -> Diagnostic {
    let also = if state["overwrite"].bool() == Some(false) { "set overwrite = true, and " } else { "" };
    let why = if pinned { "It is pinned by keepers or content_version" } else { "Its content is ignored or not set" };
    Diagnostic::warning(
        format!("{} was changed outside Terraform", state["url"].str().unwrap_or("the file")),
        format!(
            "{why}, so it is left as it is. To write it again, {also}apply with -replace and this resource's address."
        ),
    )
}
