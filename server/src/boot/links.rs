//! The links, each in a file of its own in the state folder. Calls that change one block.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use davkeep_certs::durable;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::access::{Caller, OwnCertificate, Rights, USER};
use crate::reply::Refusal;
use crate::site::Settings;
use crate::state::State;
use crate::store::StorePath;

const FOLDER: &str = "links";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Link {
    /// Names the link in URLs and logs. It opens nothing.
    pub(super) id: String,
    pub(super) path: StorePath,
    pub(super) creator: Caller,
    /// The certificate with which it was made, if that is one of ours.
    pub(super) certificate: Option<OwnCertificate>,
    pub(super) token_sha256: String,
    pub(super) uses_left: u32,
    #[serde(with = "humantime_serde")]
    pub(super) created: SystemTime,
    #[serde(with = "humantime_serde")]
    pub(super) expires: SystemTime,
}

pub(crate) struct Links {
    state: State,
    table: Mutex<HashMap<String, Link>>,
    /// Held across the write to disk, which lookups do not wait for.
    changing: Mutex<()>,
}

impl Links {
    pub(crate) fn load(state: &State) -> crate::Result<Self> {
        durable::sweep(&state.path(FOLDER))?;
        let mut table = HashMap::new();
        for name in durable::names(&state.path(FOLDER))?.iter().filter(|name| name.ends_with(".json")) {
            table.extend(state.load::<Option<Link>>(&format!("{FOLDER}/{name}"))?.map(|link| (link.id.clone(), link)));
        }
        Ok(Self { state: state.clone(), table: table.into(), changing: Mutex::default() })
    }

    pub(super) fn get(&self, id: &str) -> Option<Link> {
        lock(&self.table).get(id).filter(|link| link.is_live()).cloned()
    }

    pub(super) fn all(&self) -> Vec<Link> {
        lock(&self.table).values().filter(|link| link.is_live()).cloned().collect()
    }

    /// Also clears away the links that have expired.
    pub(super) fn add(&self, link: Link, most_per_caller: usize) -> Result<(), Refusal> {
        let _alone = lock(&self.changing);
        let expired: Vec<String> =
            lock(&self.table).values().filter(|it| !it.is_live()).map(|it| it.id.clone()).collect();
        expired.iter().try_for_each(|id| self.delete(id))?;
        if lock(&self.table).values().filter(|it| it.creator == link.creator).count() >= most_per_caller {
            return Err(Refusal::new(
                StatusCode::INSUFFICIENT_STORAGE,
                "this caller has as many links as the server allows",
            ));
        }
        durable::create_folder(&self.state.path(FOLDER))?;
        self.save(link)
    }

    /// Changes a link on disk, and only then in memory. One change at a time, so only one fetch gets the last use.
    pub(super) fn change(
        &self,
        id: &str,
        edit: impl FnOnce(&mut Link) -> Result<(), Refusal>,
    ) -> Result<Link, Refusal> {
        let _alone = lock(&self.changing);
        let mut link = self.get(id).ok_or_else(Refusal::not_found)?;
        edit(&mut link)?;
        self.save(link.clone()).map(|()| link)
    }

    pub(super) fn remove(&self, id: &str) -> Result<(), Refusal> {
        let _alone = lock(&self.changing);
        self.delete(id)
    }

    fn save(&self, link: Link) -> Result<(), Refusal> {
        self.state.save(&file(&link.id), &link)?;
        lock(&self.table).insert(link.id.clone(), link);
        Ok(())
    }

    fn delete(&self, id: &str) -> Result<(), Refusal> {
        durable::remove(&self.state.path(&file(id)))?;
        lock(&self.table).remove(id);
        Ok(())
    }
}

impl Link {
    /// Whether its creator could make it now.
    pub(super) fn is_backed(&self, settings: &Settings) -> bool {
        let is_known = match &self.certificate {
            Some(certificate) => settings.verifier.stands(certificate),
            None => {
                self.creator.realm != USER || settings.passwords.as_ref().is_some_and(|it| it.has(&self.creator.name))
            }
        };
        is_known && Rights::of(self.creator.clone(), &settings.config.allow).may_write(&self.path)
    }

    fn is_live(&self) -> bool {
        self.expires > SystemTime::now()
    }
}

/// A token has 256 random bits, so its hash needs no salt, and comparing hashes gives nothing away.
pub(super) fn hash(token: &[u8]) -> String {
    hex::encode(Sha256::digest(token))
}

fn file(id: &str) -> String {
    format!("{FOLDER}/{id}.json")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
