//! Holds a GET or a PROPFIND with `Prefer: wait=N` until the client's version is out of date.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use davkeep_client::routes::ABSENT_ETAG;
use http::header::{ETAG, IF_NONE_MATCH};
use http::{HeaderValue, StatusCode};
use sha2::{Digest, Sha256};

use super::authentication::authenticate_again;
use super::context::{Context, Peer};
use super::dav;
use super::status::HeldRequest;
use crate::access::Rights;
use crate::files::Watch;
use crate::http::conditions::Conditions;
use crate::http::reply::header;
use crate::http::{Refusal, Request, Response, prefer};
use crate::store::{Entry, Store, StorePath};

/// A request for a folder with more than this below it is not held. Each look lists all of it.
const LARGEST_TREE: u32 = 10_000;

// A change through the server wakes a request at once. An edit on disk does not, so each request
// also looks now and then. These keep the cost of all those looks small, however many there are.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_HELD_REQUEST: Duration = Duration::from_millis(30);
const PAUSE_PER_MEMBER: Duration = Duration::from_millis(2);

/// What a request waits on.
#[derive(Clone)]
struct Subject {
    store: Arc<Store>,
    rights: Arc<Rights>,
    path: StorePath,
    is_propfind: bool,
}

/// The state of a [`Subject`] at one moment.
struct Version {
    etag: String,
    /// Set for a folder, whose `etag` covers all that the caller may see below it.
    folder: Option<Folder>,
}

struct Folder {
    /// Its `getetag`, which a client may also wait on.
    own_etag: Option<String>,
    members: u32,
}

/// `None` unless this request can be held.
pub(super) fn requested_wait(request: &Request) -> Option<Duration> {
    let wait = prefer::wait(request.headers())?;
    matches!(request.method().as_str(), "GET" | "HEAD" | "PROPFIND").then_some(wait)
}

pub(super) async fn handle(
    context: Arc<Context>,
    mut peer: Peer,
    rights: Arc<Rights>,
    mut request: Request,
    wait: Duration,
) -> Result<Response, Refusal> {
    let mut subject = Subject {
        store: Arc::clone(context.files.store()),
        rights,
        path: peer.settings.parse_path(request.uri().path())?,
        is_propfind: request.method() == "PROPFIND",
    };
    // The watch starts before the first look, so that no change falls between them.
    let mut watch = context.files.watch(&subject.path);
    let mut regrouped = context.watch_groups(&peer);
    let mut settings = context.latest.subscribe();
    // The rights may have changed since the request was let in.
    settings.mark_changed();
    let mut version = subject.look().await;
    let mut is_unchanged = false;

    let conditions = Conditions::of(request.headers());
    if let Some(known) = version.take_if(|version| version.is_known_to(&conditions)) {
        let held = context.status.count_held_request();
        let change = async {
            let mut subject = subject.clone();
            loop {
                tokio::select! {
                                    () = subject.wait_for_change(&known, &mut watch, &held) => return,
                                    _ = settings.changed() => {}
                () = regrouped.changed() => {}
                                }
                // With other rights, the caller may see more or less than before.
                let again = authenticate_again(&context, peer.clone(), request.headers());
                let Ok((_, rights)) = again.await else {
                    return;
                };
                let reads_same = rights.reads_same_as(&subject.rights);
                subject.rights = rights;
                if !reads_same && subject.has_changed(&known).await {
                    return;
                }
            }
        };
        let change = tokio::time::timeout(wait, Box::pin(change));
        context.stop.run_until_cancelled(change).await;

        (peer, subject.rights) = authenticate_again(&context, peer, request.headers()).await?;
        version = subject.look().await;
        is_unchanged = version.as_ref().is_some_and(|now| now.etag == known.etag);
        if !is_unchanged {
            // A folder's own ETag stays the same when something deeper down changes.
            request.headers_mut().remove(IF_NONE_MATCH);
        }
    }

    let Some(version) = version else {
        return dav::handle(context, peer, subject.rights, request).await;
    };
    let outcome = if is_unchanged && version.folder.is_some() {
        let reason = "If-None-Match: nothing has changed";
        Err(Refusal::new(StatusCode::PRECONDITION_FAILED, reason))
    } else {
        dav::handle(context, peer, subject.rights, request).await
    };
    let mut response = outcome.unwrap_or_else(Response::from);
    // The version is older than the reply. So at worst the client asks once more than it needs to.
    if response.status() == StatusCode::NOT_FOUND {
        let absent = HeaderValue::from_static(ABSENT_ETAG);
        response.headers_mut().insert(ETAG, absent);
    } else if version.folder.is_some() {
        response.headers_mut().insert(ETAG, header(version.etag));
    }
    prefer::confirm_wait(&mut response, wait);
    Ok(response)
}

impl Subject {
    async fn wait_for_change(&self, known: &Version, watch: &mut Watch, held: &HeldRequest) {
        let members = known.folder.as_ref().map_or(0, |folder| folder.members);
        loop {
            let pause = SHORTEST_PAUSE.max(PAUSE_PER_HELD_REQUEST * held.total());
            let pause = pause + PAUSE_PER_MEMBER * members;
            let _ = tokio::time::timeout(pause, watch.changed()).await;
            if self.has_changed(known).await {
                return;
            }
        }
    }

    async fn has_changed(&self, known: &Version) -> bool {
        self.look().await.is_none_or(|now| now.etag != known.etag)
    }

    /// `None` if the request cannot be held. WebDAV then answers it at once, also with any error.
    async fn look(&self) -> Option<Version> {
        if self.is_propfind {
            let subject = self.clone();
            let look = tokio::task::spawn_blocking(move || subject.look_at_tree());
            return look.await.ok()?.ok()?;
        }
        if !self.rights.may_read(&self.path) {
            return None;
        }
        match self.store.read(&self.path).await.ok()? {
            Some(file) if file.entry.is_folder => None,
            Some(file) => Some(Version::of_file(file.entry.etag())),
            None => Some(Version::of_file(ABSENT_ETAG.to_owned())),
        }
    }

    /// Blocks.
    fn look_at_tree(&self) -> io::Result<Option<Version>> {
        if !self.rights.may_see(&self.path, true) {
            return Ok(None);
        }
        let entry = self.store.entry(&self.path)?;
        let Some(entry) = entry.filter(|entry| self.rights.may_see(&self.path, entry.is_folder))
        else {
            return Ok(Some(Version::of_file(ABSENT_ETAG.to_owned())));
        };
        if !entry.is_folder {
            return Ok(Some(Version::of_file(entry.etag())));
        }

        let mut digest = Sha256::new();
        let mut members = 0;
        let may_see = |path: &StorePath, entry: &Entry| self.rights.may_see(path, entry.is_folder);
        let Some(mut tree) = self
            .store
            .tree(&self.path, LARGEST_TREE as usize, may_see)?
        else {
            return Ok(None);
        };
        tree.members.sort_by(|(one, _), (other, _)| one.cmp(other));
        for (path, entry) in &tree.members {
            members += 1;
            digest.update(path.href(entry.is_folder) + "\n");
            // A folder's own ETag would also tell of members that the caller may not see.
            if !entry.is_folder {
                digest.update(entry.etag());
            }
        }
        let own_etag = self.rights.may_read(&self.path).then(|| entry.etag());
        Ok(Some(Version {
            etag: format!("\"tree-{}\"", hex::encode(&digest.finalize()[..12])),
            folder: Some(Folder { own_etag, members }),
        }))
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
