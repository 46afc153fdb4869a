//! Compares the file on its host with what we recorded.

use super::private_state::Record;
use crate::endpoint::Place;
use crate::framework::{Result, Value};
use crate::remote::{Hasher, Read, Sha512};
use crate::resource::ownership;

pub(super) enum Found {
    Nothing,
    /// With the content's SHA-512, unless an ETag spared the download.
    Ours(Option<Sha512>),
    Other(Sha512),
    /// The mode that the user asked for keeps us from reading it.
    Unreadable,
}

/// Also brings the record's ETag and its `foreign` mark up to date.
pub(super) async fn look(place: &Place, state: &Value, record: &mut Record) -> Result<Found> {
    let mut hasher = Hasher::default();
    let found = match place
        .remote
        .read(&place.path, record.etag(&place.url), &mut hasher)
        .await
    {
        Err(error) if error.is_forbidden() && ownership::forbids_reading(place, state) => {
            return Ok(Found::Unreadable);
        }
        Err(error) => return Err(place.cannot("read")(error)),
        Ok(Read::Absent) => Found::Nothing,
        Ok(Read::Unchanged) => Found::Ours(None),
        Ok(Read::Downloaded(etag)) => {
            let content = hasher.finish();
            let is_ours = match &record.digest {
                Some(digest) => digest.matches(&content).await,
                None => false,
            };
            record.set_etag(&place.url, etag.filter(|_| is_ours));
            if is_ours {
                Found::Ours(Some(content))
            } else {
                Found::Other(content)
            }
        }
    };
    let has_moved = state["url"].str().is_some_and(|url| url != place.url);
    record.foreign = matches!(found, Found::Other(_)) && (record.foreign || has_moved);
    Ok(found)
}
