//! GET and HEAD: a file, or a folder's page for browsers.

use std::borrow::Cow;
use std::sync::Arc;

use davkeep_client::routes::DIGEST_KEY;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION};
use http::{HeaderValue, StatusCode};
use quick_xml::escape::escape;

use super::request::DavRequest;
use crate::http::conditions::Conditions;
use crate::http::reply::{self, header};
use crate::http::{Refusal, Response, download};
use crate::routes::audited;
use crate::store::{Entry, StorePath};

const POLICY: &str = "sandbox allow-downloads; default-src 'none'; style-src 'unsafe-inline'";
const STYLE: &str = "\
    :root{color-scheme:light dark}\
    body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}\
    h1{font-size:1.4rem}\
    table{width:100%;border-collapse:collapse}\
    th,td{padding:.25rem .5rem;text-align:left;border-bottom:1px solid #8884}\
    h1,td:first-child{overflow-wrap:anywhere;white-space:pre-wrap}\
    tr>*+*{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}";

pub(super) async fn get(request: Arc<DavRequest>) -> Result<Response, Refusal> {
    let DavRequest { head, path, .. } = &*request;
    if head.headers.contains_key("if") {
        request.blocking(check_if_header).await?;
    }
    if request.rights.may_read(path) && !request.names_folder() {
        let store = request.files().store();
        let file = store
            .read_to_send(path)
            .await?
            .ok_or_else(Refusal::not_found)?;
        if !file.entry.is_folder {
            let mut response =
                download::send(store, &head.method, &head.headers, path, file).await?;
            if head.headers.contains_key(DIGEST_KEY) {
                add_digest_key(&request, &mut response).await;
            }
            return audited::record_download(&request.audit, &head.method, response);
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

/// Blocks.
pub(super) fn folder_page(request: &DavRequest) -> Result<Response, Refusal> {
    let entry = request.visible_entry()?;
    if !entry.is_folder {
        return Err(Refusal::not_found());
    }
    if !request.names_folder() {
        let mut response = reply::empty(StatusCode::MOVED_PERMANENTLY);
        let location = header(request.path.href(true));
        response.headers_mut().insert(LOCATION, location);
        return Ok(response);
    }
    let readable_entry = request.rights.may_read(&request.path).then_some(&entry);
    Conditions::of(&request.head.headers).check_read(readable_entry)?;

    let mut members = request.visible_members()?;
    members.sort_by_cached_key(|(path, entry)| (!entry.is_folder, name(path).to_lowercase()));
    let page = render(request, &members);
    let mut response = reply::whole(StatusCode::OK, "text/html; charset=utf-8", page);
    let headers = response.headers_mut();
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    Ok(response)
}

fn render(request: &DavRequest, members: &[(StorePath, Entry)]) -> String {
    let title = format!("/{}", String::from_utf8_lossy(request.path.as_bytes()));
    let title = escape(title);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width\">\
         <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1>\n\
         <table><tr><th>Name<th>Size<th>Modified (UTC)\n"
    );
    if let Some(parent) = request.path.parent() {
        page += &row(&parent.href(true), "../", "", "");
    }
    for (path, entry) in members {
        let href = path.href(entry.is_folder);
        let mut modified = String::new();
        if request.rights.may_read(path) {
            let time = humantime::format_rfc3339_seconds(entry.modified).to_string();
            modified = time[..16].replace('T', " ");
        }
        page += &if entry.is_folder {
            row(&href, &format!("{}/", name(path)), "", &modified)
        } else {
            let size = bytesize::ByteSize(entry.len).to_string();
            row(&href, &name(path), &size, &modified)
        };
    }
    page += "</table>\n";
    if members.is_empty() {
        page += "<p>This folder is empty.\n";
    }
    page
}

fn row(href: &str, name: &str, size: &str, modified: &str) -> String {
    let name = escape(name);
    format!("<tr><td><a href=\"{href}\">{name}</a><td>{size}<td>{modified}\n")
}

fn name(path: &StorePath) -> Cow<'_, str> {
    String::from_utf8_lossy(path.name())
}
