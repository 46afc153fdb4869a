//! Carries out a planned create or update.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::compare::{Found, look};
use super::plan::drift_warning;
use super::private_state::Record;
use super::{
    File, is_drifted, is_pinned, is_secret, may_overwrite, new_revision, salt_for, source,
};
use crate::digest::Digest;
use crate::endpoint::Place;
use crate::framework::{Change, Diagnostic, Diagnostics, Object, Result, Stop, Value};
use crate::remote::{Content, Error, Hasher, Ownership, Read, Retry, WriteOptions};
use crate::resource::ownership;

/// After Ctrl-C, an upload up to this size gets [`GRACE`] to end, and then as long again to be found on the host.
const SMALL: u64 = 1 << 20;
const GRACE: Duration = Duration::from_secs(2);

/// How an upload has ended.
enum Upload {
    /// With the new version, if the host names one.
    Done(Option<String>),
    Refused(Diagnostic),
    /// The host may have taken the file.
    Uncertain(Diagnostic),
}

impl File {
    pub(super) async fn carry_out(&self, change: Change, notes: &Diagnostics) -> Result<Object> {
        let Change {
            prior,
            planned: Object { mut state, private },
            config,
            stop,
        } = change;
        let mut record = Record::decode(&private)?;
        let place = self.endpoints.place(&state)?;
        let mut ownership = stop.run(ownership::wanted(&place, &state)).await?;
        // From then on a rewrite keeps the mode that it finds, as does an import.
        if is_secret(&state) && !is_secret(&prior) && !record.imported {
            ownership.mode.get_or_insert(0o600);
        }

        let mut must_write = record.plan.write;
        let mut drifted = is_drifted(&prior);
        if record.plan.verify {
            let found = stop.run(look(&place, &prior, &mut record)).await?;
            drifted = matches!(found, Found::Other(_));
            must_write |= matches!(found, Found::Nothing) || (drifted && record.plan.repair);
        }

        if must_write {
            let content =
                source::load(&config.with("file_content", state["file_content"].clone()))?;
            let create_only = (prior.is_null() || record.foreign) && !may_overwrite(&state);
            let options = WriteOptions {
                create_only,
                ownership,
                is_secret: is_secret(&state),
            };
            let mut turn = stop
                .run(async { Ok(self.ledger.turn(&place.url).await) })
                .await?;
            let hashed = content.clone();
            let sha512 = AbortOnDropHandle::new(tokio::spawn(async move { hashed.sha512().await }));
            let etag = match upload(&place, &content, &options, &stop).await {
                Upload::Done(etag) => etag,
                // Terraform stores it as tainted. If it stored nothing, the next create would refuse our own file.
                Upload::Uncertain(error) if create_only && prior.is_null() => {
                    notes.add(error);
                    None
                }
                Upload::Uncertain(error) | Upload::Refused(error) => return Err(error),
            };
            turn.mark_written();
            drop(turn);

            // The file has landed, so Ctrl-C stops none of this.
            let sha512 = sha512.await.unwrap_or_else(|error| Err(error.into()));
            let sha512 = sha512
                .map_err(Error::local)
                .map_err(place.cannot("write"))?;
            record.digest = Some(Digest::of(&sha512, salt_for(&state, None).as_ref()).await);
            record.set_etag(&place.url, etag);
            record.foreign = false;
            // An uncertain write counts as drift until a refresh has seen it, so that no delete takes a stranger's file.
            state = state
                .with("revision", new_revision())
                .with("drifted", notes.has_error());
        } else {
            stop.run(update_settings(
                &place,
                &prior,
                &state,
                ownership,
                &mut record,
                notes,
            ))
            .await?;
            if state["revision"].is_unknown() {
                state.set("revision", prior["revision"].clone());
            }
            if state["drifted"].is_unknown() {
                state.set("drifted", drifted);
            }
        }
        state.set("url", place.url.as_str());
        if drifted && !must_write && record.plan.verify {
            notes.add(drift_warning(&state));
        }
        if !notes.has_error() {
            stop.run_with_grace(GRACE, ownership::confirm(&place, ownership, notes))
                .await;
        }
        let record = Record {
            imported: false,
            unverified: false,
            shared: false,
            ..record.unplanned()
        };
        Ok(Object {
            state,
            private: record.encode(),
        })
    }
}

async fn upload(place: &Place, content: &Content, options: &WriteOptions, stop: &Stop) -> Upload {
    let is_small = content.len() <= SMALL;
    let grace = if is_small { GRACE } else { Duration::ZERO };
    match stop
        .run_with_grace(grace, place.remote.write(&place.path, content, options))
        .await
    {
        Some(Ok(etag)) => Upload::Done(etag),
        Some(Err(error)) if error.may_have_landed && error.retry != Retry::Never => {
            Upload::Uncertain(place.cannot("write")(error))
        }
        Some(Err(error)) => Upload::Refused(place.cannot("write")(error)),
        None if is_small
            && tokio::time::timeout(GRACE, has_landed(place, content)).await == Ok(true) =>
        {
            Upload::Done(None)
        }
        None => Upload::Uncertain(Stop::error()),
    }
}

async fn has_landed(place: &Place, content: &Content) -> bool {
    let mut found = Hasher::default();
    let is_there = matches!(
        place.remote.read(&place.path, None, &mut found).await,
        Ok(Read::Downloaded(_))
    );
    is_there && found.matches(content).await.unwrap_or(false)
}

/// An update that leaves the content alone.
async fn update_settings(
    place: &Place,
    prior: &Value,
    state: &Value,
    ownership: Ownership,
    record: &mut Record,
    notes: &Diagnostics,
) -> Result<()> {
    // The plan has promised that `revision` stays, so the file cannot be written now.
    if !record.plan.verify
        && place
            .remote
            .stat(&place.path)
            .await
            .map_err(place.cannot("read"))?
            .is_none()
    {
        notes.add(Diagnostic::warning(
            format!("{} is not on its host", place.url),
            "Apply again to create it.",
        ));
        return Ok(());
    }
    ownership::apply(place, ownership).await?;
    move_digest(place, prior, state, record).await
}

/// Brings the digest under the salt that `state` calls for, without a write.
async fn move_digest(
    place: &Place,
    prior: &Value,
    state: &Value,
    record: &mut Record,
) -> Result<()> {
    let Some(digest) = record.digest.clone() else {
        return Ok(());
    };
    // A salt that we drew stays until the next write; one that the user took away goes.
    let salt = salt_for(
        state,
        digest
            .salt()
            .filter(|_| is_pinned(state) || prior["hash_salt"].is_null()),
    );
    if salt.as_ref() == digest.salt() {
        return Ok(());
    }
    let content = match digest {
        Digest::Plain(content) => content,
        Digest::Salted(..) => match look(place, state, record).await? {
            Found::Ours(Some(content)) => content,
            // What we wrote is gone, and its old digest is all that is left of it.
            _ => return Ok(()),
        },
    };
    record.digest = Some(Digest::of(&content, salt.as_ref()).await);
    Ok(())
}
