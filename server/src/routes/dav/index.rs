//! A folder's page for browsers.

use http::header::{CONTENT_SECURITY_POLICY, LOCATION};
use http::{HeaderValue, StatusCode};
use quick_xml::escape::escape;

use super::Call;
use crate::http::conditions;
use crate::http::reply::{self, Refusal, Response, header};
use crate::store::StorePath;

const STYLE: &str = ":root{color-scheme:light dark}body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}\
    h1{font-size:1.4rem}table{width:100%;border-collapse:collapse}th,td{padding:.25rem .5rem;text-align:left;border-bottom:1px solid #8884}\
    h1,td:first-child{overflow-wrap:anywhere;white-space:pre-wrap}tr>*+*{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}";

pub(crate) fn index(call: &Call) -> Result<Response, Refusal> {
    let entry = call.visible_entry()?;
    if !entry.is_folder {
        return Err(Refusal::not_found());
    }
    if !call.names_folder() {
        let mut response = reply::empty(StatusCode::MOVED_PERMANENTLY);
        response
            .headers_mut()
            .insert(LOCATION, header(call.path.href(true)));
        return Ok(response);
    }
    conditions::check_expected(
        &call.head.headers,
        Some(&entry).filter(|_| call.rights.may_read(&call.path)),
    )?;
    let mut members = call.visible_members()?;
    members
        .sort_by_cached_key(|(path, entry)| (!entry.is_folder, text(path.name()).to_lowercase()));

    let title = escape(format!("/{}", text(call.path.as_bytes()))).into_owned();
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\
         <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1>\n<table><tr><th>Name<th>Size<th>Modified (UTC)\n"
    );
    let mut row = |path: &StorePath, is_folder: bool, name: &str, size: &str, modified: &str| {
        page += &format!(
            "<tr><td><a href=\"{}\">{}</a><td>{size}<td>{modified}\n",
            path.href(is_folder),
            escape(name)
        );
    };
    if let Some(parent) = call.path.parent() {
        row(&parent, true, "../", "", "");
    }
    for (path, entry) in &members {
        let modified =
            humantime::format_rfc3339_seconds(entry.modified).to_string()[..16].replace('T', " ");
        let modified = if call.rights.may_read(path) {
            &*modified
        } else {
            ""
        };
        match entry.is_folder {
            true => row(path, true, &format!("{}/", text(path.name())), "", modified),
            false => row(
                path,
                false,
                &text(path.name()),
                &bytesize::ByteSize(entry.len).to_string(),
                modified,
            ),
        }
    }
    page += if members.is_empty() {
        "</table>\n<p>This folder is empty.\n"
    } else {
        "</table>\n"
    };

    let mut response = reply::whole(StatusCode::OK, "text/html; charset=utf-8", page);
    let policy = HeaderValue::from_static(
        "sandbox allow-downloads; default-src 'none'; style-src 'unsafe-inline'",
    );
    response
        .headers_mut()
        .insert(CONTENT_SECURITY_POLICY, policy);
    Ok(response)
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}
