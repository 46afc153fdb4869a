//! Tells an agent all the files of a folder in one reply, and which absences were meant.

use std::sync::Arc;
use std::time::Instant;

use davkeep_client::folder::{Absent, FolderState, MEDIA_TYPE};
use http::header::{ACCEPT, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use http::{HeaderValue, StatusCode};

use super::context::{Context, Peer, Settings};
use super::held::Waiter;
use crate::access::Rights;
use crate::files::View;
use crate::http::conditions::Conditions;
use crate::http::{LimitedBody, Refusal, Request, Response, prefer, reply};
use crate::store::StorePath;

/// What one caller sees of a folder.
pub(super) struct Folder {
    pub(super) view: View,
    /// Why it has no files for this caller.
    pub(super) refusal: Option<(StatusCode, String)>,
}

pub(super) fn is_requested(request: &Request) -> bool {
    request.method() == "PROPFIND"
        && request
            .headers()
            .get(ACCEPT)
            .is_some_and(|it| it == MEDIA_TYPE)
}

pub(super) async fn handle(
    context: Arc<Context>,
    peer: Peer,
    rights: Arc<Rights>,
    request: Request,
) -> Result<Response, Refusal> {
    let mut waiter = Waiter::new(context, peer, rights, &request)?;
    let (head, body) = request.into_parts();
    let body = LimitedBody::xml(body, &waiter.peer.settings.config.limits)?
        .collect()
        .await?;
    if head
        .headers
        .get(CONTENT_TYPE)
        .is_some_and(|it| it == MEDIA_TYPE)
    {
        let asked = serde_json::from_slice(&body)
            .map_err(|error| Refusal::bad_request(error.to_string()))?;
        return Ok(reply::json(StatusCode::OK, &meant(&waiter, asked)));
    }

    let conditions = Conditions::of(&head.headers);
    let rereads = !head.headers.contains_key(IF_NONE_MATCH);
    let (version, mut response) = loop {
        let Waiter {
            context,
            peer,
            rights,
            path,
            ..
        } = &waiter;
        let began = Instant::now();
        let folder = Folder::look(context, &peer.settings, rights, path, rereads).await?;
        let version = match peer.identity.as_ref().and_then(|it| it.enrolment()) {
            Some(enrolment) => context.reports.tell(enrolment, path, folder.state()),
            None => format!("\"{}\"", folder.state()),
        };
        if !conditions.knows(&version) {
            let is_listed = |path: &StorePath| folder.view.has_file(path.as_bytes());
            context.files.removals.forget_listed(path, began, is_listed);
            break (version, folder.into_reply(path));
        }
        if !waiter.has_time_left() {
            break (version, reply::empty(StatusCode::NOT_MODIFIED));
        }
        // A snapshot that is still in use would have to be copied at its next change.
        let life = { folder }.view.life();
        waiter.wait(&head.headers, life).await?;
    };
    let headers = response.headers_mut();
    headers.insert(ETAG, reply::header(version));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    prefer::confirm_wait(
        &mut response,
        prefer::wait(&head.headers).unwrap_or_default(),
    );
    Ok(response)
}

impl Folder {
    pub(super) async fn look(
        context: &Context,
        settings: &Settings,
        rights: &Rights,
        path: &StorePath,
        rereads: bool,
    ) -> Result<Self, Refusal> {
        let store = context.files.store();
        let limit = settings.config.limits.listing_members;
        let view = context
            .files
            .trees
            .look(store, rights.readable_tops(path), limit, rereads);
        let Some(view) = view.await? else {
            let reason =
                format!("the folder has more than {limit} members below it (listing_members)");
            return Err(Refusal::forbidden(reason));
        };
        let is_folder =
            async || Ok::<_, Refusal>(store.read(path).await?.is_some_and(|it| it.entry.is_folder));
        let refusal = if !rights.may_see(path, true) {
            rights
                .require_read(path)
                .err()
                .map(|denied| (StatusCode::FORBIDDEN, denied.to_string()))
        } else if view.has_file(path.as_bytes()) {
            let reason = "it is a file; take the final / off the remote path";
            Some((StatusCode::CONFLICT, reason.to_owned()))
        } else if view.is_empty() && (rights.may_read(path) || !is_folder().await?) {
            Some((StatusCode::NOT_FOUND, "there is no such folder".to_owned()))
        } else {
            None
        };
        Ok(Self { view, refusal })
    }

    /// It changes with all that the caller would be told.
    pub(super) fn state(&self) -> String {
        let status = self
            .refusal
            .as_ref()
            .map_or(200, |(status, _)| status.as_u16());
        format!("state-{status}-{:032x}", self.view.sum())
    }

    fn into_reply(self, folder: &StorePath) -> Response {
        let mut state = FolderState::default();
        if let Some((status, reason)) = self.refusal {
            state.reason = Some(reason);
            return reply::json(status, &state);
        }
        let start = folder.as_bytes().len() + usize::from(!folder.is_root());
        for (path, etag) in self.view.files() {
            // JSON cannot hold a name that is not UTF-8, so that is no part of the folder.
            if let Ok(path) = str::from_utf8(&path[start..]) {
                state.files.insert(path.to_owned(), etag.to_owned());
            }
        }
        reply::json(StatusCode::OK, &state)
    }
}

fn meant(waiter: &Waiter, mut asked: Absent) -> Absent {
    let Waiter {
        context,
        peer,
        rights,
        path: folder,
        ..
    } = waiter;
    let enrolment = peer.identity.as_ref().and_then(|client| client.enrolment());
    let groups = context.former_groups.of(&rights.caller, enrolment);
    let former = peer
        .settings
        .policy
        .rights
        .of_host(rights.caller.clone(), groups);
    asked.absent.retain(|name| {
        let path = name
            .split('/')
            .try_fold(folder.clone(), |path, name| path.join(name.as_bytes()));
        path.is_ok_and(|path| match rights.may_read(&path) {
            true => context.files.removals.has(&path),
            false => former.may_read(&path),
        })
    });
    asked
}
