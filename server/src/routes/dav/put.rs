//! PUT, which writes a file, and PATCH with `Davkeep-Mode`, which sets only its mode.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{CONTENT_ENCODING, CONTENT_RANGE, ETAG, EXPECT};
use http::{HeaderMap, StatusCode};

use super::request::DavRequest;
use crate::files::{Change, Content, FileRequest, Files, WantedMode};
use crate::http::reply::{self, header};
use crate::http::{LimitedBody, Refusal, RequestBody, Response, content_digest, file_mode};
use crate::routes::context::blocking;

/// How much is collected for one write. One large write is much cheaper than one per TLS record.
const BATCH_SIZE: usize = 1 << 20;
/// ownCloud's header for a file's date, which rclone sends.
const MTIME: &str = "x-oc-mtime";

/// A piece of the body. An upload holds two of them at most.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    is_last: bool,
}

/// What a blocking thread needs in order to write a batch.
#[derive(Clone)]
struct Target {
    files: Arc<Files>,
    request: Arc<FileRequest>,
}

pub(super) async fn put(request: Arc<DavRequest>, body: RequestBody) -> Result<Response, Refusal> {
    let headers = &request.head.headers;
    check_headers(headers)?;
    let mut body = LimitedBody::upload(body, request.limits())?;
    let target = Target {
        files: Arc::clone(request.files()),
        request: request.file_request()?,
    };
    target.request.check_size(body.known_len())?;
    let mode = file_mode::wanted(headers)?;
    let mut content = Content::new(mode, content_digest::announced(headers)?);
    content.date = given_date(headers)?;

    let may_be_large = body
        .declared_len()
        .is_none_or(|len| len > BATCH_SIZE as u64);
    if may_be_large || headers.contains_key(EXPECT) {
        content = target.clone().check_in_advance(content).await?;
    }
    let content = receive(&target, content, &mut body).await?;

    let change = Change::Write(Box::new(content));
    let outcome = target.files.change(target.request, change).await?;
    let mut response = match outcome.before.at_path {
        Some(_) => reply::empty(StatusCode::NO_CONTENT),
        None => reply::empty(StatusCode::CREATED),
    };
    if let Some(written) = outcome.written {
        response.headers_mut().insert(ETAG, header(written.etag()));
    }
    if headers.contains_key(MTIME) {
        response
            .headers_mut()
            .insert(MTIME, header("accepted".to_owned()));
    }
    reply::add_warnings(&mut response, outcome.warnings);
    Ok(response)
}

fn given_date(headers: &HeaderMap) -> Result<Option<SystemTime>, Refusal> {
    let Some(value) = headers.get(MTIME) else {
        return Ok(None);
    };
    let seconds = value
        .to_str()
        .ok()
        .and_then(|text| text.parse::<f64>().ok());
    // Some file systems cannot store a later date. An earlier one than 1970 is served as that.
    match seconds.filter(|seconds| *seconds < f64::from(u32::MAX)) {
        Some(seconds) => Ok(Some(UNIX_EPOCH + Duration::from_secs(seconds as u64))),
        None => Err(Refusal::bad_request(
            "X-OC-Mtime must be the seconds since 1970, before the year 2106",
        )),
    }
}

fn check_headers(headers: &HeaderMap) -> Result<(), Refusal> {
    if headers.contains_key(CONTENT_RANGE) {
        let reason = "a PUT replaces the whole file; Content-Range is not supported";
        return Err(Refusal::bad_request(reason));
    }
    let coding = headers.get(CONTENT_ENCODING);
    if coding.is_some_and(|coding| coding != "identity") {
        let reason = "send the file without a Content-Encoding";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason));
    }
    Ok(())
}

/// Two batches take turns: one is written while the other is filled.
async fn receive(
    target: &Target,
    mut content: Content,
    body: &mut LimitedBody,
) -> Result<Content, Refusal> {
    let mut filled = Batch::default().fill(body).await?;
    let mut spare = Batch::default();
    while !filled.is_last {
        let writing = target.clone().append(content, filled);
        let (written, next) = tokio::try_join!(writing, spare.fill(body))?;
        (content, spare) = written;
        filled = next;
        target.request.check_size(body.known_len())?;
    }
    let trailing_digests = content_digest::announced(body.trailers())?;
    Ok(content.ending_with(filled.bytes, trailing_digests))
}

impl Batch {
    async fn fill(mut self, body: &mut LimitedBody) -> Result<Self, Refusal> {
        self.bytes.clear();
        while self.bytes.len() < BATCH_SIZE && !self.is_last {
            match body.next().await? {
                Some(piece) => self.bytes.extend_from_slice(&piece),
                None => self.is_last = true,
            }
        }
        Ok(self)
    }
}

impl Target {
    /// Spares the client from sending a body that would be refused. It also makes the temporary
    /// file, which finds a missing folder.
    async fn check_in_advance(self, mut content: Content) -> Result<Content, Refusal> {
        blocking(move || {
            let write = Change::Write(Box::default());
            self.files.check(&self.request, &write)?;
            self.files.append(&self.request, &mut content, &[])?;
            Ok(content)
        })
        .await
    }

    /// Gives both back, so that the batch's memory is used again.
    async fn append(self, mut content: Content, batch: Batch) -> Result<(Content, Batch), Refusal> {
        blocking(move || {
            self.files
                .append(&self.request, &mut content, &batch.bytes)?;
            Ok((content, batch))
        })
        .await
    }
}

pub(super) async fn patch(
    request: Arc<DavRequest>,
    body: RequestBody,
) -> Result<Response, Refusal> {
    let WantedMode::Exactly(mode) = file_mode::wanted(&request.head.headers)? else {
        return Err(Refusal::bad_request("a PATCH needs the mode in octal"));
    };
    if !request.read_xml(body).await?.is_empty() {
        let reason = "a PATCH changes only the mode, and has no body; PUT writes content";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason));
    }
    let change = Change::SetMode(mode);
    request
        .files()
        .change(request.file_request()?, change)
        .await?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}
