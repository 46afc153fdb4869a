//! PATCH with `Davkeep-Mode`: changes a file's mode, and leaves its content alone.

use std::sync::Arc;

use http::StatusCode;

use super::request::DavRequest;
use crate::files::{Change, WantedMode};
use crate::http::{Refusal, RequestBody, Response, file_mode, reply};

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
