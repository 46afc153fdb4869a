//! GET and HEAD.

use std::sync::Arc;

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
            let response = download::send(store, &head.method, &head.headers, path, file).await?;
            return audited::record_download(&request.trail, &head.method, response);
        }
    }
    request.blocking(folder_page).await
}

fn check_if_header(request: &DavRequest) -> Result<(), Refusal> {
    let file_request = request.file_request()?;
    Ok(request.files().check_condition_lists(&file_request)?)
}
