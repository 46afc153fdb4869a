//! Compares the file on its host with the digest that we stored.

use super::model::FileModel;
use super::private_state::PrivateState;
use crate::endpoint::Place;
use crate::framework::Result;
use crate::remote::{Hasher, Read, Sha512};

pub(super) enum RemoteContent {
    Absent,
    /// It has the content's SHA-512, unless an ETag made the download unnecessary.
    Matches(Option<Sha512>),
    Differs(Sha512),
    /// The mode that the user asked for keeps us from reading the file.
    Unreadable,
}

/// Also updates the ETag and the `foreign` flag in `private`.
pub(super) async fn compare_with_host(
    place: &Place,
    state: &FileModel,
    private: &mut PrivateState,
) -> Result<RemoteContent> {
    let mut hasher = Hasher::default();
    let known_etag = private.etag(&place.url);
    let content = match place
        .remote
        .read(&place.path, known_etag, &mut hasher)
        .await
    {
        Err(error) if error.is_forbidden() && state.ownership.forbids_reading(place) => {
            return Ok(RemoteContent::Unreadable);
        }
        Err(error) => return Err(place.cannot("read")(error)),
        Ok(Read::Absent) => RemoteContent::Absent,
        Ok(Read::Unchanged) => RemoteContent::Matches(None),
        Ok(Read::Downloaded(etag)) => {
            let sha512 = hasher.finish();
            if private.digest_matches(&sha512).await {
                private.set_etag(&place.url, etag);
                RemoteContent::Matches(Some(sha512))
            } else {
                private.set_etag(&place.url, None);
                RemoteContent::Differs(sha512)
            }
        }
    };
    let differs = matches!(content, RemoteContent::Differs(_));
    let has_moved = state.url.known().is_some_and(|url| *url != place.url);
    private.foreign = differs && (private.foreign || has_moved);
    Ok(content)
}
