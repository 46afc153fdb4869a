//! Holds a GET or a PROPFIND with `Prefer: wait=N` until the client's version is out of date.

use std::sync::Arc;
use std::time::Duration;

use davkeep_client::routes::ABSENT_ETAG;
use http::header::{ETAG, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::authentication::authenticate_again;
use super::context::{Context, Peer, Settings};
use super::dav;
use super::status::HeldRequest;
use crate::access::Rights;
use crate::files::Watch;
use crate::http::conditions::Conditions;
use crate::http::reply::header;
use crate::http::{Refusal, Request, Response, prefer};
use crate::store::StorePath;

// A change through the server wakes a request at once. An edit on disk does not, so each request
// also looks now and then. These keep the cost of all those looks small, however many there are.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_HELD_REQUEST: Duration = Duration::from_millis(50);

/// A request that waits on one path. Make it before the first look, so that no change is missed.
pub(super) struct Waiter {
    pub(super) context: Arc<Context>,
    pub(super) peer: Peer,
    pub(super) rights: Arc<Rights>,
    pub(super) path: StorePath,
    changes: Watch,
    groups: Watch,
    settings: watch::Receiver<Arc<Settings>>,
    deadline: Instant,
    held: Option<HeldRequest>,
}

/// The state of a path at one moment.
struct Version {
    etag: String,
    /// Set for a folder, whose `etag` covers all that the caller may read below it.
    folder: Option<Folder>,
}

struct Folder {
    /// Its `getetag`, which a client may also wait on.
    own_etag: Option<String>,
    life: Duration,
}

/// `None` unless this request can be held.
pub(super) fn requested_wait(request: &Request) -> Option<Duration> {
    let wait = prefer::wait(request.headers())?;
    matches!(request.method().as_str(), "GET" | "HEAD" | "PROPFIND").then_some(wait)
}

pub(super) async fn handle(
    context: Arc<Context>,
    peer: Peer,
    rights: Arc<Rights>,
    mut request: Request,
    wait: Duration,
) -> Result<Response, Refusal> {
    let mut waiter = Waiter::new(context, peer, rights, &request)?;
    let is_propfind = request.method() == "PROPFIND";
    let mut version = waiter.look(is_propfind, true).await;
    let mut is_unchanged = false;

    let conditions = Conditions::of(request.headers());
    if let Some(known) = version.take_if(|version| version.is_known_to(&conditions)) {
        let life = known
            .folder
            .as_ref()
            .map_or(Duration::ZERO, |folder| folder.life);
        loop {
            let has_time_left = waiter.wait(request.headers(), life).await?;
            version = waiter.look(is_propfind, false).await;
            is_unchanged = version.as_ref().is_some_and(|now| now.etag == known.etag);
            if !is_unchanged || !has_time_left {
                break;
            }
        }
        if !is_unchanged {
            // A folder's own ETag stays the same when something deeper down changes.
            request.headers_mut().remove(IF_NONE_MATCH);
        }
    }

    let Waiter {
        context,
        peer,
        rights,
        ..
    } = { waiter };
    let Some(version) = version else {
        return dav::handle(context, peer, rights, request).await;
    };
    let outcome = if is_unchanged && version.folder.is_some() {
        let reason = "If-None-Match: nothing has changed";
        Err(Refusal::new(StatusCode::PRECONDITION_FAILED, reason))
    } else {
        dav::handle(context, peer, rights, request).await
    };
    let mut response = outcome.unwrap_or_else(Response::from);
    if response.status() == StatusCode::NOT_FOUND {
        let absent = HeaderValue::from_static(ABSENT_ETAG);
        response.headers_mut().insert(ETAG, absent);
    } else if version.folder.is_some() {
        response.headers_mut().insert(ETAG, header(version.etag));
    }
    prefer::confirm_wait(&mut response, wait);
    Ok(response)
}

impl Waiter {
    pub(super) fn new(
        context: Arc<Context>,
        peer: Peer,
        rights: Arc<Rights>,
        request: &Request,
    ) -> Result<Self, Refusal> {
        let path = peer.settings.parse_path(request.uri().path())?;
        let mut settings = context.latest.subscribe();
        // The rights may have changed since the request was let in.
        settings.mark_changed();
        Ok(Self {
            changes: context.files.watch(&path),
            groups: context.watch_groups(&peer),
            deadline: Instant::now() + prefer::wait(request.headers()).unwrap_or_default(),
            held: None,
            settings,
            context,
            peer,
            rights,
            path,
        })
    }

    /// Returns when it is worth looking again, with the newest rights. False if the time is up.
    ///
    /// `life` is how long the last look would be answered from memory.
    pub(super) async fn wait(
        &mut self,
        headers: &HeaderMap,
        life: Duration,
    ) -> Result<bool, Refusal> {
        let held = self
            .held
            .get_or_insert_with(|| self.context.status.count_held_request());
        let pause = SHORTEST_PAUSE.max(PAUSE_PER_HELD_REQUEST * held.total()) + life;
        let next_look = self.deadline.min(Instant::now() + pause);
        loop {
            let is_about_rights = tokio::select! {
                () = self.changes.changed() => false,
                () = sleep_until(next_look) => false,
                () = self.context.stop.cancelled() => false,
                () = self.groups.changed() => true,
                _ = self.settings.changed() => true,
            };
            let (peer, rights) =
                authenticate_again(&self.context, self.peer.clone(), headers).await?;
            let reads_same = rights.reads_same_as(&self.rights);
            (self.peer, self.rights) = (peer, rights);
            if !is_about_rights || !reads_same {
                return Ok(self.has_time_left());
            }
        }
    }

    pub(super) fn has_time_left(&self) -> bool {
        Instant::now() < self.deadline && !self.context.stop.is_cancelled()
    }

    /// `None` if the request cannot be held. WebDAV then answers it at once, also with any error.
    async fn look(&self, is_propfind: bool, rereads: bool) -> Option<Version> {
        let Self {
            rights,
            path,
            context,
            ..
        } = self;
        let may_know = rights.may_see(path, is_propfind);
        if !may_know {
            return None;
        }
        let store = context.files.store();
        let entry = store.read(path).await.ok()?.map(|file| file.entry);
        let Some(entry) = entry.filter(|entry| rights.may_see(path, entry.is_folder)) else {
            return Some(Version::of_file(ABSENT_ETAG.to_owned()));
        };
        if !entry.is_folder {
            return Some(Version::of_file(entry.etag()));
        }
        if !is_propfind {
            return None;
        }
        let limit = self.peer.settings.config.limits.listing_members;
        let view = context
            .files
            .trees
            .look(store, rights.readable_tops(path), limit, rereads);
        let view = view.await.ok()??;
        let own_etag = rights.may_read(path).then(|| entry.etag());
        Some(Version {
            etag: format!("\"tree-{:032x}\"", view.sum()),
            folder: Some(Folder {
                own_etag,
                life: view.life(),
            }),
        })
    }
}

impl Version {
    fn of_file(etag: String) -> Self {
        Self { etag, folder: None }
    }

    fn is_known_to(&self, client: &Conditions) -> bool {
        let own_etag = self.folder.iter().flat_map(|folder| &folder.own_etag);
        own_etag.chain([&self.etag]).any(|etag| client.knows(etag))
    }
}
