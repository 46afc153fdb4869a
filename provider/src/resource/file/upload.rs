//! One upload, and what is known of it after a failure or Ctrl-C.

use std::time::Duration;

use tokio::time::timeout;

use super::compare::sha512_on_host;
use crate::endpoint::ConnectedPlace;
use crate::framework::{Diagnostic, Stop};
use crate::remote::{Content, WriteOptions};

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

async fn is_on_host(place: &ConnectedPlace, content: &Content) -> bool {
    match sha512_on_host(place).await {
        Ok(Some(found)) => content.sha512().await.is_ok_and(|ours| ours == found),
        _ => false,
    }
}
