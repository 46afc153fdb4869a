//! One upload: whether it may overwrite a file, and what is known after a failure or Ctrl-C.

use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::compare::sha512_on_host;
use super::model::FileModel;
use super::private_state::Overwrite;
use crate::endpoint::ConnectedPlace;
use crate::framework::{Diagnostic, Result, Stop};
use crate::remote::{Content, Error, Sha512, WriteOptions};

/// After Ctrl-C, an upload of up to this size gets [`GRACE`] to end. If it does not, we look for
/// the file on the host for as long again.
const SMALL_UPLOAD: u64 = 1 << 20;
pub(super) const GRACE: Duration = Duration::from_secs(2);

pub(super) enum UploadOutcome {
    /// It has the new ETag, if the host gave one.
    Done(Option<String>),
    Refused(Diagnostic),
    /// The host may have taken the file.
    Uncertain(Diagnostic),
}

pub(super) async fn upload(
    place: &ConnectedPlace,
    content: &Content,
    options: &WriteOptions,
    stop: &Stop,
) -> UploadOutcome {
    let is_small = content.len() <= SMALL_UPLOAD;
    let grace = if is_small { GRACE } else { Duration::ZERO };
    let write = place.remote.write(&place.path, content, options);
    match stop.run_with_grace(grace, write).await {
        Some(Ok(etag)) => UploadOutcome::Done(etag),
        Some(Err(error)) if error.may_have_landed && error.is_temporary() => {
            UploadOutcome::Uncertain(place.cannot("write")(error))
        }
        Some(Err(error)) => UploadOutcome::Refused(place.cannot("write")(error)),
        None if is_small && timeout(GRACE, is_on_host(place, content)).await == Ok(true) => {
            UploadOutcome::Done(None)
        }
        None => UploadOutcome::Uncertain(Stop::error()),
    }
}

/// Returns whether the write must fail if a file turns up meanwhile.
pub(super) async fn check_overwrite(
    place: &ConnectedPlace,
    state: &FileModel,
    overwrite: &Overwrite,
    content: &Content,
) -> Result<bool> {
    if matches!(overwrite, Overwrite::Any) {
        return Ok(false);
    }
    let found = match sha512_on_host(place).await {
        Ok(Some(found)) => found,
        Ok(None) => return Ok(true),
        // Its mode may forbid reading.
        Err(error) if error.is_forbidden() => return Ok(!matches!(overwrite, Overwrite::Own(_))),
        Err(error) => return Err(place.cannot("write")(error)),
    };
    if let Overwrite::Own(digest) = overwrite
        && digest.matches(&found, None).await
    {
        return Ok(false);
    }
    if let Overwrite::OfTree(sha256) = overwrite
        && has_sha256(place, sha256).await
    {
        return Ok(false);
    }
    let ours = content.sha512().await.map_err(Error::local);
    if loses_nothing(state, &found, &ours.map_err(place.cannot("write"))?) {
        return Ok(false);
    }
    let summary = format!("cannot write {}: a file is already there", place.url);
    Err(Diagnostic::error(summary, overwrite_advice(state)))
}

/// Only an `overwrite = false` that is spelled out refuses equal content too.
pub(super) fn loses_nothing(state: &FileModel, found: &Sha512, ours: &Sha512) -> bool {
    found == ours && state.overwrite.is_null()
}

pub(super) fn overwrite_advice(state: &FileModel) -> String {
    let mut advice = "It may hold a secret that is in use, as after a lost state or in a second \
        workspace. To keep it, import it. To lose it, set overwrite = true."
        .to_owned();
    if state.is_pinned() {
        advice += " If it is this resource's own, and a saved plan replaces it under \
            create_before_destroy, apply in the directory that made the plan, or rotate with \
            content_version.";
    }
    advice
}

async fn is_on_host(place: &ConnectedPlace, content: &Content) -> bool {
    match sha512_on_host(place).await {
        Ok(Some(found)) => content.sha512().await.is_ok_and(|ours| ours == found),
        _ => false,
    }
}

async fn has_sha256(place: &ConnectedPlace, sha256: &str) -> bool {
    let mut content = Vec::new();
    let read = place.remote.read(&place.path, None, &mut content).await;
    read.is_ok() && hex::encode(Sha256::digest(content)) == sha256
}
