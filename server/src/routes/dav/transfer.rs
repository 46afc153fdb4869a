//! COPY and MOVE. `dav-server` deletes the destination before it starts, so they go straight to the store.

use http::header::{HOST, LOCATION};
use http::{StatusCode, Uri};

use super::{Call, Depth};
use crate::http::reply::{self, Refusal, Response, header};
use crate::locks::manager::Reach;
use crate::store::StorePath;

pub(crate) struct Destination {
    pub(crate) path: StorePath,
    /// Its URL ends with a slash.
    names_folder: bool,
}

/// Where it is to go, once the caller is known to have the right.
pub(crate) fn destination(call: &Call) -> Result<Destination, Refusal> {
    let text = call
        .head
        .headers
        .get("destination")
        .ok_or_else(|| Refusal::bad_request("the Destination header is missing"))?;
    let path = call.resolve(text.as_bytes())?;
    let path = path.ok_or_else(|| {
        Refusal::new(
            StatusCode::BAD_GATEWAY,
            "the destination is on another server",
        )
    })?;
    call.rights.require_write(&path)?;
    if path.overlaps(&call.path) {
        return Err(Refusal::forbidden(
            "the source and the destination are the same, or one is inside the other",
        ));
    }
    let names_folder =
        Uri::try_from(text.as_bytes()).is_ok_and(|url| StorePath::names_folder(url.path()));
    Ok(Destination { path, names_folder })
}

pub(crate) fn transfer(call: &Call, destination: &Destination) -> Result<Response, Refusal> {
    let to = &destination.path;
    let (store, moves) = (&call.site.store, call.head.method == "MOVE");
    let overwrite = match call
        .head
        .headers
        .get("overwrite")
        .map(|value| value.as_bytes())
    {
        None | Some(b"T" | b"t") => true,
        Some(b"F" | b"f") => false,
        Some(_) => return Err(Refusal::bad_request("Overwrite must be T or F")),
    };
    let (source, depth) = (call.visible_entry()?, call.depth()?);
    if source.is_folder && (depth == Depth::One || (moves && depth == Depth::Zero)) {
        return Err(Refusal::bad_request(
            "a folder is moved with Depth: infinity, and copied with that or with Depth: 0",
        ));
    }
    let old = store.entry(to)?;
    if old.is_some() && !overwrite {
        return Err(Refusal::new(
            StatusCode::PRECONDITION_FAILED,
            "the destination exists, and Overwrite is F",
        ));
    }
    if destination.names_folder && !old.unwrap_or(source).is_folder {
        return Err(Refusal::new(
            StatusCode::CONFLICT,
            "the destination ends with a slash, but it would be a file",
        ));
    }
    let changes = [(to, Reach::Name), (&call.path, Reach::Name)];
    call.check_change(Some(&source), &changes[..if moves { 2 } else { 1 }])?;

    if !source.is_folder {
        call.check_bootable(to, || store.open_file(&call.path))?;
    }
    if source.is_folder
        && depth == Depth::Infinity
        && to.as_bytes().len() > call.path.as_bytes().len()
    {
        call.settings
            .check_path_length(to.as_bytes().len() + store.longest_below(&call.path)?)?;
    }

    let outcome = if moves {
        store.rename(&call.path, to)
    } else {
        store.copy(&call.path, to, depth == Depth::Infinity)
    };
    // No lock follows a move.
    if moves {
        call.site.locks.release_missing(store, &call.path);
    }
    outcome.inspect_err(|_| call.site.locks.release_missing(store, to))?;
    call.site.locks.release_below(to);
    if old.is_some() {
        return Ok(reply::empty(StatusCode::NO_CONTENT));
    }
    let mut response = reply::empty(StatusCode::CREATED);
    response
        .headers_mut()
        .insert(LOCATION, header(to.href(source.is_folder)));
    Ok(response)
}

impl Call {
    /// The path that a URL in a header names; `None` if it is on another host. Ports may differ behind a forwarder.
    pub(crate) fn resolve(&self, url: &[u8]) -> Result<Option<StorePath>, Refusal> {
        let url = Uri::try_from(url).ok().filter(|_| !url.contains(&b'#'));
        let url = url.ok_or_else(|| Refusal::bad_request("a header holds a malformed URL"))?;
        let named = self
            .head
            .headers
            .get(HOST)
            .and_then(|host| Uri::try_from(host.as_bytes()).ok());
        let own = self.head.uri.host().or(named.as_ref().and_then(Uri::host));
        if url
            .host()
            .zip(own)
            .is_some_and(|(theirs, ours)| !theirs.eq_ignore_ascii_case(ours))
        {
            return Ok(None);
        }
        self.settings.parse_path(url.path()).map(Some)
    }
}
