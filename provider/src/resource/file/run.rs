//! What all the files of one run share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::compare::{HOST_TIMEOUT, RefreshResult};
use super::lockout::RevokedKeys;
use super::model::FileModel;
use super::split::SplitGuard;
use super::succession::{Postponed, Succession};
use crate::endpoint::{ConnectedPlace, Endpoints};
use crate::remote;
use crate::resource::claims::Claims;
use crate::resource::file_reader::ReadSecrets;
use crate::resource::notes::Notes;
use crate::resource::written_urls::WrittenUrls;

pub(super) struct Run {
    pub(super) endpoints: Arc<Endpoints>,
    pub(super) written_urls: Arc<WrittenUrls>,
    pub(super) claims: Arc<Claims>,
    pub(super) notes: Arc<Notes>,
    pub(super) read_secrets: Arc<ReadSecrets>,
    pub(super) succession: Succession,
    pub(super) postponed: Postponed,
    pub(super) revoked_keys: RevokedKeys,
    pub(super) split_guard: SplitGuard,
    /// What the refresh has seen at each URL, for the plan that follows.
    pub(super) refresh_results: Mutex<HashMap<String, RefreshResult>>,
    /// The URLs of the pinned files that the refresh has not found.
    pub(super) vanished: Mutex<HashSet<String>>,
    /// The origins that a plan could not reach, so that no other plan waits for them again.
    pub(super) unreachable_hosts: Mutex<HashSet<String>>,
}

impl Run {
    /// Asks the file's host, for a plan. `None` if it is not known yet, or gives no answer.
    pub(super) async fn ask_host<T>(
        &self,
        file: &FileModel,
        ask: impl AsyncFnOnce(&ConnectedPlace) -> remote::Result<T>,
    ) -> Option<T> {
        let place = self.endpoints.find(&file.location()).ok()??;
        if self.unreachable_hosts.lock().contains(&place.origin) {
            return None;
        }
        match timeout(HOST_TIMEOUT, ask(&place)).await {
            Ok(Ok(answer)) => Some(answer),
            Ok(Err(error)) if !error.is_temporary() => None,
            Ok(Err(_)) | Err(_) => {
                self.unreachable_hosts.lock().insert(place.origin.clone());
                None
            }
        }
    }
}
