//! GET and HEAD.

use std::sync::Arc;

use davkeep_client::routes::DIGEST_KEY;
use http::HeaderValue;
use http::header::CACHE_CONTROL;

use super::folder_page::folder_page;
use super::request::DavRequest;
use crate::http::{Refusal, Response, download};
use crate::routes::audited;

pub(super) async fn get(request: Arc<DavRequest>) -> Result<Response, Refusal> {
    let DavRequest { head, path, .. } = &*request;
    if head.headers.contains_key("if") {
        request.blocking(check_if_header).await?;
    }
    if request.rights.may_read(path) && !request.names_folder() {
        let store = request.files().store();
        let file = store.read(path).await?.ok_or_else(Refusal::not_found)?;
        if !file.entry.is_folder {
            let mut response =
                download::send(store, &head.method, &head.headers, path, file).await?;
            if head.headers.contains_key(DIGEST_KEY) {
                add_digest_key(&request, &mut response).await;
            }
            return audited::record_download(&request.trail, &head.method, response);
        }
    }
    request.blocking(folder_page).await
}

/// A client that gets no key uses a slow digest, so a failure here fails no request.
async fn add_digest_key(request: &DavRequest, response: &mut Response) {
    let context = &request.context;
    let path = request.path.as_bytes();
    match context.digest_keys.of(&context.state, path).await {
        Ok(key) => {
            let key = HeaderValue::try_from(key).expect("it is hex");
            let headers = response.headers_mut();
            headers.insert(DIGEST_KEY, key);
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        }
        Err(error) => tracing::warn!("cannot give out a digest key: {error}"),
    }
}

fn check_if_header(request: &DavRequest) -> Result<(), Refusal> {
    let file_request = request.file_request()?;
    Ok(request.files().check_condition_lists(&file_request)?)
}
