//! COPY and MOVE.

use std::sync::Arc;

use http::header::LOCATION;
use http::{StatusCode, Uri};

use super::request::DavRequest;
use crate::files::{Change, Destination};
use crate::http::reply::{self, header};
use crate::http::{Refusal, RequestBody, Response};
use crate::store::StorePath;

pub(super) async fn transfer(
    request: Arc<DavRequest>,
    body: RequestBody,
) -> Result<Response, Refusal> {
    let destination = destination(&request)?;
    let to = destination.path.clone();
    let change = match request.method() {
        "MOVE" => Change::Move(destination),
        _ => Change::Copy(destination),
    };
    // The body means nothing, but it must be read before the next request.
    request.read_xml(body).await?;

    let files = request.files();
    let outcome = files.change(request.file_request()?, change).await?;
    let mut response = reply::empty(StatusCode::NO_CONTENT);
    if outcome.before.at_destination.is_none() {
        *response.status_mut() = StatusCode::CREATED;
        let location = header(to.href(outcome.before.is_folder()));
        response.headers_mut().insert(LOCATION, location);
    }
    reply::add_warnings(&mut response, outcome.warnings);
    Ok(response)
}

fn destination(request: &DavRequest) -> Result<Destination, Refusal> {
    let Some(url) = request.header("destination") else {
        return Err(Refusal::bad_request("the Destination header is missing"));
    };
    let Some(path) = request.resolve(url)? else {
        let reason = "the destination is on another server";
        return Err(Refusal::new(StatusCode::BAD_GATEWAY, reason));
    };
    // The caller is refused before the body is read.
    request.rights.require_write(&path)?;
    let may_overwrite = match request.header("overwrite") {
        None | Some(b"T" | b"t") => true,
        Some(b"F" | b"f") => false,
        Some(_) => return Err(Refusal::bad_request("Overwrite must be T or F")),
    };
    Ok(Destination {
        path,
        names_folder: Uri::try_from(url).is_ok_and(|url| StorePath::names_folder(url.path())),
        may_overwrite,
        depth: request.depth()?,
    })
}
