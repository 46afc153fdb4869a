//! `remotefs_file`.

mod apply;
mod compare;
mod decide;
mod model;
mod object_plans;
mod plan;
mod private_state;
mod source;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use self::compare::{Found, look};
use self::object_plans::{Fate, Fates};
use self::private_state::Record;
use super::written_urls::Ledger;
use super::{ownership, warn_of_tilde};
use crate::digest::{Digest, Salt};
use crate::endpoint::{self, Endpoints};
use crate::framework::{
    Block, Change, Diagnostic, Diagnostics, Object, Plan, Resource, Result, Schema, Value,
};

pub(crate) struct File {
    endpoints: Arc<Endpoints>,
    ledger: Arc<Ledger>,
    fates: Fates,
    /// The hosts that a plan has waited for in vain.
    unreachable: Mutex<HashSet<String>>,
}

impl File {
    pub(crate) fn new(endpoints: Arc<Endpoints>, ledger: Arc<Ledger>) -> Self {
        Self {
            endpoints,
            ledger,
            fates: Fates::default(),
            unreachable: Mutex::default(),
        }
    }
}

impl Block for File {
    fn schema(&self) -> Schema {
        model::schema()
    }

    fn validate(&self, config: &Value) -> Result<()> {
        source::validate(config).and_then(|()| endpoint::validate(config))
    }
}

#[async_trait]
impl Resource for File {
    fn notice(&self, stored: &Value) {
        self.fates.set(stored, Fate::Unplanned);
    }

    async fn read(&self, prior: Object, notes: &Diagnostics) -> Result<Option<Object>> {
        // A failed apply leaves its plan's marks behind.
        let mut record = Record::decode(&prior.private)?.unplanned();
        let place = self.endpoints.find_stored(&prior.state)?;
        record.unverified = place.is_none();
        record.shared = self.fates.another_stays(&prior.state);
        let Some(place) = place else {
            return Ok(Some(Object {
                private: record.encode(),
                ..prior
            }));
        };
        let mut state = prior.state;
        let drifted = match look(&place, &state, &mut record).await? {
            Found::Nothing => return Ok(None),
            Found::Ours(_) => false,
            Found::Unreadable => {
                notes.add(unreadable(&format!(
                    "{} cannot be read back with its mode",
                    place.url
                )));
                is_drifted(&state)
            }
            // Nothing has been written yet, so whatever is there is the starting point.
            Found::Other(content) if record.imported || record.digest.is_none() => {
                let salt = configured_salt(&state).unwrap_or_else(Salt::random);
                record.digest = Some(Digest::of(&content, Some(&salt)).await);
                false
            }
            Found::Other(_) => true,
        };
        if let Some(Digest::Plain(content)) = record.digest {
            record.digest = Some(Digest::of(&content, salt_for(&state, None).as_ref()).await);
        }
        ownership::refresh(&place, &mut state).await?;
        if state["revision"].is_null() {
            state.set("revision", new_revision());
        }
        Ok(Some(Object {
            state: state.with("url", place.url).with("drifted", drifted),
            private: record.encode(),
        }))
    }

    async fn plan(
        &self,
        prior: Object,
        mut proposed: Value,
        config: &Value,
        notes: &Diagnostics,
    ) -> Result<Plan> {
        ownership::plan(&self.endpoints, &prior.state, &mut proposed, notes);
        let old = prior.state.clone();
        let is_new_mode =
            proposed["permissions"] != old["permissions"] && !self.endpoints.is_webdav(&proposed);
        if is_new_mode && ownership::lacks_read_bit(&proposed) {
            notes.add(
                unreadable("with this mode, only root can read the file back").at("permissions"),
            );
        }
        let plan = match old.is_null() {
            true => {
                self.plan_create(&prior.private, proposed, config, notes)
                    .await?
            }
            false => self.plan_change(prior, proposed, config, notes).await?,
        };
        warn_of_tilde(&old, &plan.object.state, notes);
        Ok(plan)
    }

    async fn plan_delete(&self, prior: Object) -> Result<Vec<u8>> {
        self.fates.set(&prior.state, Fate::Goes);
        let mut record = Record::decode(&prior.private)?.unplanned();
        record.shared |= self
            .fates
            .settle(&prior.state)
            .await
            .another_stays(&prior.state);
        Ok(record.encode())
    }

    async fn apply(&self, change: Change, notes: &Diagnostics) -> Result<Object> {
        self.carry_out(change, notes).await
    }

    async fn delete(&self, prior: Object, notes: &Diagnostics) -> Result<()> {
        self.fates.set(&prior.state, Fate::Goes);
        if prior.state["keep_on_destroy"].bool() == Some(true) {
            return Ok(());
        }
        let mut record = Record::decode(&prior.private)?;
        if record.plan.lacks_content {
            return Err(source::missing());
        }
        if record.plan.leave {
            let summary = format!(
                "{} was kept, because its replacement may fail",
                prior.state["url"].str().unwrap_or("the file")
            );
            notes.add(Diagnostic::warning(
                summary,
                "The create overwrites it. If that fails, the old file stays, and is not in state.",
            ));
            return Ok(());
        }
        if record.shared || self.fates.another_stays(&prior.state) {
            return Ok(());
        }
        let Some(place) = super::place_to_delete(&self.endpoints, &prior.state, notes)? else {
            return Ok(());
        };
        let turn = self.ledger.turn(&place.url).await;
        if turn.was_written() {
            return Ok(());
        }
        // Looked at again, since a saved plan's refresh may be long ago.
        let is_ours = match look(&place, &prior.state, &mut record).await? {
            Found::Nothing => return Ok(()),
            Found::Ours(_) | Found::Unreadable => true,
            // Terraform withholds the private state of a tainted object, so the refresh's word has to do.
            Found::Other(_) => record.digest.is_none() && !is_drifted(&prior.state),
        };
        if is_ours {
            return place
                .remote
                .delete(&place.path)
                .await
                .map_err(place.cannot("delete"));
        }
        notes.add(Diagnostic::warning(
            format!("{} was left in place", place.url),
            "It holds other content than this resource wrote. If nothing else manages it, remove it by hand.",
        ));
        Ok(())
    }

    async fn import(&self, id: &str, identity: &Value) -> Result<Object> {
        let salt = identity["hash_salt"].str().filter(|salt| !salt.is_empty());
        salt.map(str::parse::<Salt>)
            .transpose()
            .map_err(|reason| Diagnostic::error("invalid hash_salt", reason))?;
        let state = self.endpoints.imported(id)?.with("hash_salt", salt);
        Ok(Object {
            state,
            private: Record {
                imported: true,
                ..Record::default()
            }
            .encode(),
        })
    }
}

fn unreadable(summary: &str) -> Diagnostic {
    Diagnostic::warning(
        summary,
        "Where the provider may not read a file, it cannot notice a change of its content.",
    )
}

/// The user's salt, or else the present one. A pinned file probably holds a secret, so it always gets one.
fn salt_for(state: &Value, present: Option<&Salt>) -> Option<Salt> {
    configured_salt(state)
        .or(present.cloned())
        .or_else(|| is_pinned(state).then(Salt::random))
}

fn configured_salt(state: &Value) -> Option<Salt> {
    state["hash_salt"].str()?.parse().ok()
}

fn is_pinned(state: &Value) -> bool {
    state["keepers"].is_set() || state["content_version"].is_set()
}

fn is_secret(state: &Value) -> bool {
    is_pinned(state) || state["hash_salt"].is_set()
}

fn may_overwrite(state: &Value) -> bool {
    state["overwrite"].bool() != Some(false)
}

fn is_drifted(state: &Value) -> bool {
    state["drifted"].bool() == Some(true)
}

fn new_revision() -> String {
    hex::encode(rand::random::<[u8; 12]>())
}
