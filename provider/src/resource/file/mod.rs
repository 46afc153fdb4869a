//! `remotefs_file`.

mod decide;
mod plan;
mod record;
mod schema;
mod source;

use std::sync::Arc;

use async_trait::async_trait;

use self::record::Record;
use super::ledger::Ledger;
use super::ownership;
use crate::digest::{Digest, Salt};
use crate::endpoint::{self, Endpoints, Place};
use crate::framework::{Block, Change, Diagnostic, Diagnostics, Object, Plan, Resource, Result, Schema, Value};
use crate::remote::{Error, Hasher, Read, Sha512, WriteOptions};

pub(crate) struct File {
    pub(crate) endpoints: Arc<Endpoints>,
    pub(crate) ledger: Arc<Ledger>,
}

/// What a host has, against what we recorded.
enum Found {
    Nothing,
    /// With the content's SHA-512, unless an ETag spared the download.
    Ours(Option<Sha512>),
    Other(Sha512),
}

impl Block for File {
    fn schema(&self) -> Schema {
        schema::schema()
    }

    fn validate(&self, config: &Value) -> Result<()> {
        source::validate(config).and_then(|()| endpoint::validate(config))
    }
}

#[async_trait]
impl Resource for File {
    async fn read(&self, prior: Object, _: &Diagnostics) -> Result<Option<Object>> {
        // A failed apply leaves its plan's marks behind.
        let mut record = Record::decode(&prior.private)?.unplanned();
        let Some(place) = self.endpoints.find(&prior.state)? else { return Ok(Some(prior)) };
        let mut state = prior.state;
        let drifted = match look(&place, &mut record).await? {
            Found::Nothing => return Ok(None),
            Found::Ours(_) => false,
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
        Ok(Some(Object { state: state.with("url", place.url).with("drifted", drifted), private: record.encode() }))
    }

    async fn plan(&self, prior: Object, mut proposed: Value, config: &Value, notes: &Diagnostics) -> Result<Plan> {
        ownership::plan(&self.endpoints, &prior.state, &mut proposed, notes);
        if prior.state.is_null() {
            return self.plan_create(&prior.private, proposed, config, notes);
        }
        self.plan_change(prior, proposed, config, notes).await
    }

    async fn apply(&self, change: Change, _: &Diagnostics) -> Result<Object> {
        let Change { prior, planned: Object { mut state, private }, config } = change;
        let mut record = Record::decode(&private)?;
        let place = self.endpoints.place(&state)?;
        let mut ownership = ownership::wanted(&place, &state).await?;
        // From then on a rewrite keeps the mode that it finds, as does an import.
        if is_secret(&state) && !is_secret(&prior) && !record.imported {
            ownership.mode.get_or_insert(0o600);
        }
        if record.write {
            let config = config.with("file_content", state["file_content"].clone());
            let create_only = prior.is_null() && state["overwrite"].bool() == Some(false);
            self.write(
                &place,
                &state,
                &config,
                &mut record,
                &WriteOptions { create_only, ownership, is_secret: is_secret(&state) },
            )
            .await?;
            state = state.with("revision", new_revision()).with("drifted", false);
        } else {
            ownership::apply(&place, ownership).await?;
            move_digest(&place, &prior, &state, &mut record).await?;
            for name in ["revision", "drifted"].into_iter().filter(|name| state[name].is_unknown()).collect::<Vec<_>>()
            {
                state.set(name, prior[name].clone());
            }
        }
        let record = Record { imported: false, ..record.unplanned() };
        Ok(Object { state: state.with("url", place.url), private: record.encode() })
    }

    async fn delete(&self, prior: Object, notes: &Diagnostics) -> Result<()> {
        if prior.state["keep_on_destroy"].bool() == Some(true) {
            return Ok(());
        }
        let mut record = Record::decode(&prior.private)?;
        if record.lacks_content {
            return Err(source::missing());
        }
        let Some(place) = super::place_to_delete(&self.endpoints, &prior.state, notes)? else { return Ok(()) };
        let turn = self.ledger.turn(&place.url).await;
        if turn.was_written() {
            return Ok(());
        }
        // Looked at again, since a saved plan's refresh may be long ago.
        let is_ours = match look(&place, &mut record).await? {
            Found::Nothing => return Ok(()),
            Found::Ours(_) => true,
            // Terraform withholds the private state of a tainted object, so the refresh's word has to do.
            Found::Other(_) => record.digest.is_none() && !is_drifted(&prior.state),
        };
        if is_ours {
            return place.remote.delete(&place.path).await.map_err(place.cannot("delete"));
        }
        notes.add(Diagnostic::warning(
            format!("{} was left in place", place.url),
            "It holds other content than this resource wrote. If nothing else manages it, remove it by hand.",
        ));
        Ok(())
    }

    async fn import(&self, id: &str, identity: &Value) -> Result<Object> {
        let salt = identity["hash_salt"].str().filter(|salt| !salt.is_empty());
        salt.map(str::parse::<Salt>).transpose().map_err(|reason| Diagnostic::error("invalid hash_salt", reason))?;
        let state = self.endpoints.imported(id)?.with("hash_salt", salt);
        Ok(Object { state, private: Record { imported: true, ..Record::default() }.encode() })
    }
}

impl File {
    async fn write(
        &self,
        place: &Place,
        state: &Value,
        config: &Value,
        record: &mut Record,
        options: &WriteOptions,
    ) -> Result<()> {
        let content = source::load(config)?;
        let mut turn = self.ledger.turn(&place.url).await;
        let (etag, sha512) = tokio::join!(place.remote.write(&place.path, &content, options), content.sha512());
        let etag = etag.map_err(place.cannot("write"))?;
        turn.mark_written();
        drop(turn);
        let sha512 = sha512.map_err(Error::local).map_err(place.cannot("write"))?;
        record.digest = Some(Digest::of(&sha512, salt_for(state, None).as_ref()).await);
        record.set_etag(&place.url, etag);
        Ok(())
    }
}

/// Compares the remote file with the record, and keeps the record's ETag current.
async fn look(place: &Place, record: &mut Record) -> Result<Found> {
    let mut hasher = Hasher::default();
    let etag = match place
        .remote
        .read(&place.path, record.etag(&place.url), &mut hasher)
        .await
        .map_err(place.cannot("read"))?
    {
        Read::Absent => return Ok(Found::Nothing),
        Read::Unchanged => return Ok(Found::Ours(None)),
        Read::Downloaded(etag) => etag,
    };
    let content = hasher.finish();
    let is_ours = match &record.digest {
        Some(digest) => digest.matches(&content).await,
        None => false,
    };
    record.set_etag(&place.url, etag.filter(|_| is_ours));
    Ok(if is_ours { Found::Ours(Some(content)) } else { Found::Other(content) })
}

/// Brings the digest under the salt that `state` calls for, without a write.
async fn move_digest(place: &Place, prior: &Value, state: &Value, record: &mut Record) -> Result<()> {
    let Some(digest) = record.digest.clone() else { return Ok(()) };
    // A salt that we drew stays until the next write; one that the user took away goes.
    let salt = salt_for(state, digest.salt().filter(|_| is_pinned(state) || prior["hash_salt"].is_null()));
    if salt.as_ref() == digest.salt() {
        return Ok(());
    }
    let content = match digest {
        Digest::Plain(content) => content,
        Digest::Salted(..) => match look(place, record).await? {
            Found::Ours(Some(content)) => content,
            // What we wrote is gone, and its old digest is all that is left of it.
            _ => return Ok(()),
        },
    };
    record.digest = Some(Digest::of(&content, salt.as_ref()).await);
    Ok(())
}

/// The user's salt, or else the present one. A pinned file probably holds a secret, so it always gets one.
fn salt_for(state: &Value, present: Option<&Salt>) -> Option<Salt> {
    configured_salt(state).or(present.cloned()).or_else(|| is_pinned(state).then(Salt::random))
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

fn is_drifted(state: &Value) -> bool {
    state["drifted"].bool() == Some(true)
}

fn new_revision() -> String {
    davkeep_certs::random_hex::<12>()
}
