//! PUT: the body goes to a temporary file, which replaces the old one only when it is whole and right.

use std::io::Seek;
use std::sync::Arc;

use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_RANGE, ETAG, EXPECT};

use super::request::not_bootable;
use super::{Call, FOLDER_METHODS};
use crate::files::digests::Digests;
use crate::http::body::{LimitedBody, RequestBody};
use crate::http::reply::{self, Refusal, Response, header};
use crate::locks::manager::Reach;
use crate::store::{Entry, Upload};
use davkeep_api::ignition;

/// How much is gathered for one trip to the blocking pool. An upload holds two batches at most.
const BATCH: usize = 1 << 20;

pub(crate) async fn put(call: Arc<Call>, body: RequestBody) -> Result<Response, Refusal> {
    let headers = &call.head.headers;
    if headers.contains_key(CONTENT_RANGE) {
        return Err(Refusal::bad_request(
            "a PUT replaces the whole file; Content-Range is not supported",
        ));
    }
    if headers
        .get(CONTENT_ENCODING)
        .is_some_and(|coding| coding != "identity")
    {
        return Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send the file without a Content-Encoding",
        ));
    }
    let mut body = LimitedBody::upload(body, call.limits())?;
    check_size(&call, &body)?;
    let mut writer = Writer {
        upload: None,
        digests: Digests::announced(headers)?,
    };
    let worth_checking_first =
        headers.contains_key(EXPECT) || body.declared_len().is_none_or(|len| len > BATCH as u64);

    if worth_checking_first {
        writer = call
            .on_disk(move |call| check(call).and_then(|_| writer.write(call, &[])))
            .await?;
    }
    // Two buffers take turns: one is written while the other fills.
    let ((mut batch, mut is_last), mut spare) = (gather(&mut body, Vec::new()).await?, Vec::new());
    while !is_last {
        let writing = call.on_disk(move |call| Ok((writer.write(call, &batch)?, batch)));
        ((writer, spare), (batch, is_last)) = tokio::try_join!(writing, gather(&mut body, spare))?;
        check_size(&call, &body)?;
    }
    let late_digests = Digests::announced(body.trailers())?;

    let claim = call.site.store.claims.claim(vec![call.path.clone()]).await;
    let (old, new) = call
        .on_disk(move |call| {
            // Held here and not by the request, which a client can abandon half-way through the commit.
            let _claim = claim;
            let old = check(call)?;
            Ok((old, writer.commit(call, &batch, late_digests)?))
        })
        .await?;
    let mut response = reply::empty(if old.is_some() {
        StatusCode::NO_CONTENT
    } else {
        StatusCode::CREATED
    });
    response.headers_mut().insert(ETAG, header(new.etag()));
    Ok(response)
}

fn check_size(call: &Call, body: &LimitedBody) -> Result<(), Refusal> {
    if body.known_len() > ignition::LARGEST && call.must_be_bootable(&call.path) {
        return Err(not_bootable(ignition::TOO_LARGE));
    }
    Ok(())
}

/// Whether the write may go ahead, and what it replaces.
fn check(call: &Call) -> Result<Option<Entry>, Refusal> {
    let old = call.site.store.entry(&call.path)?;
    if old.is_some_and(|old| old.is_folder) || call.names_folder() {
        return Err(Refusal::method_not_allowed(
            "that is a folder's address; PUT writes files",
            FOLDER_METHODS,
        ));
    }
    call.check_change(
        old.as_ref(),
        &[(
            &call.path,
            if old.is_some() {
                Reach::Itself
            } else {
                Reach::Name
            },
        )],
    )?;
    Ok(old)
}

struct Writer {
    upload: Option<Upload>,
    digests: Digests,
}

impl Writer {
    fn write(mut self, call: &Call, bytes: &[u8]) -> Result<Self, Refusal> {
        let upload = self.append(call, bytes)?;
        Ok(Self {
            upload: Some(upload),
            ..self
        })
    }

    fn commit(mut self, call: &Call, last: &[u8], late_digests: Digests) -> Result<Entry, Refusal> {
        let upload = self.append(call, last)?;
        self.digests.verify()?;
        upload.file().rewind()?;
        late_digests.verify_all(upload.file())?;
        call.check_bootable(&call.path, || upload.file().try_clone())?;
        Ok(call.site.store.commit(upload, &call.path)?)
    }

    /// The first call makes the temporary file, so a small upload takes one trip to the blocking pool.
    fn append(&mut self, call: &Call, bytes: &[u8]) -> Result<Upload, Refusal> {
        let mut upload = self
            .upload
            .take()
            .map_or_else(|| call.site.store.begin(&call.path), Ok)?;
        self.digests.update(bytes);
        upload.write(bytes)?;
        Ok(upload)
    }
}

/// Fills `batch`, and says whether the body has ended. One large write is much cheaper than one per TLS record.
async fn gather(body: &mut LimitedBody, mut batch: Vec<u8>) -> Result<(Vec<u8>, bool), Refusal> {
    batch.clear();
    while batch.len() < BATCH {
        let Some(piece) = body.next().await? else {
            return Ok((batch, true));
        };
        batch.extend_from_slice(&piece);
    }
    Ok((batch, false))
}
