//! The links, each in a file of its own in the state folder. Calls that change one block.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::access::{Caller, OwnCertificate, USER};
use crate::http::reply::Refusal;
use crate::routes::context::Settings;
use crate::state::State;
use crate::store::StorePath;

const FOLDER: &str = "links";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    /// Names the link in URLs and logs. It opens nothing.
    pub(crate) id: String,
    pub(crate) path: StorePath,
    pub(crate) creator: Caller,
    /// The certificate with which it was made, if that is one of ours.
    pub(crate) certificate: Option<OwnCertificate>,
    pub(crate) token_sha256: String,
    pub(crate) uses_left: u32,
    #[serde(with = "humantime_serde")]
    pub(crate) created: SystemTime,
    #[serde(with = "humantime_serde")]
    pub(crate) expires: SystemTime,
}

pub(crate) struct Links {
    state: State,
    table: Mutex<Table>,
    /// Held across the write to disk, which lookups do not wait for.
    changing: Mutex<()>,
}

#[derive(Default)]
struct Table {
    by_id: HashMap<String, Link>,
    by_expiry: BTreeSet<(SystemTime, String)>,
    /// How many links of each creator have a use left.
    unspent: HashMap<Caller, usize>,
}

impl Links {
    pub(crate) fn load(state: &State) -> crate::Result<Self> {
        let mut table = Table::default();
        state
            .load_each(FOLDER)?
            .into_iter()
            .for_each(|link| table.insert(link));
        Ok(Self {
            state: state.clone(),
            table: table.into(),
            changing: Mutex::default(),
        })
    }

    pub(crate) fn get(&self, id: &str) -> Option<Link> {
        lock(&self.table)
            .by_id
            .get(id)
            .filter(|link| link.is_live())
            .cloned()
    }

    pub(crate) fn all(&self) -> Vec<Link> {
        lock(&self.table)
            .by_id
            .values()
            .filter(|link| link.is_live())
            .cloned()
            .collect()
    }

    /// Also clears away the links that have expired.
    pub(crate) fn add(&self, link: Link, most_per_caller: usize) -> Result<(), Refusal> {
        let _alone = lock(&self.changing);
        let expired = lock(&self.table).expired();
        self.delete(&expired)?;
        if lock(&self.table)
            .unspent
            .get(&link.creator)
            .copied()
            .unwrap_or_default()
            >= most_per_caller
        {
            return Err(Refusal::too_many(
                "this caller has as many unspent links",
                "links_per_caller",
            ));
        }
        self.save(link)
    }

    /// Changes a link on disk, and only then in memory. One change at a time, so only one fetch gets the last use.
    pub(crate) fn change(
        &self,
        id: &str,
        edit: impl FnOnce(&mut Link) -> Result<(), Refusal>,
    ) -> Result<Link, Refusal> {
        let _alone = lock(&self.changing);
        let mut link = self.get(id).ok_or_else(Refusal::not_found)?;
        edit(&mut link)?;
        self.save(link.clone()).map(|()| link)
    }

    pub(crate) fn remove(&self, id: &str) -> Result<(), Refusal> {
        let _alone = lock(&self.changing);
        self.delete(&[id.to_owned()])
    }

    fn save(&self, link: Link) -> Result<(), Refusal> {
        self.state.save_in(FOLDER, &link.id, &link)?;
        lock(&self.table).insert(link);
        Ok(())
    }

    fn delete(&self, ids: &[String]) -> Result<(), Refusal> {
        self.state
            .remove_each(FOLDER, ids.iter().map(String::as_str))?;
        let mut table = lock(&self.table);
        ids.iter().for_each(|id| table.remove(id));
        Ok(())
    }
}

impl Table {
    fn insert(&mut self, link: Link) {
        self.remove(&link.id);
        *self.unspent.entry(link.creator.clone()).or_default() += usize::from(link.uses_left > 0);
        self.by_expiry.insert((link.expires, link.id.clone()));
        self.by_id.insert(link.id.clone(), link);
    }

    fn remove(&mut self, id: &str) {
        if let Some(link) = self.by_id.remove(id) {
            self.by_expiry.remove(&(link.expires, link.id));
            self.unspent
                .entry(link.creator)
                .and_modify(|count| *count -= usize::from(link.uses_left > 0));
        }
    }

    fn expired(&self) -> Vec<String> {
        let now = SystemTime::now();
        self.by_expiry
            .iter()
            .take_while(|(expires, _)| *expires <= now)
            .map(|(_, id)| id.clone())
            .collect()
    }
}

impl Link {
    /// Why its token opens nothing; `None` if it does. A link lasts only while its creator could make it again.
    pub(crate) fn why_dead(&self, settings: &Settings) -> Option<&'static str> {
        let creator = &self.creator;
        if self.uses_left == 0 {
            return Some("it is used up");
        }
        if let Some(certificate) = &self.certificate {
            if settings.verifier.is_revoked(&creator.name, certificate) {
                return Some("the certificate that made it is revoked");
            }
            if settings.verifier.is_retired(certificate) {
                return Some("the CA of the certificate that made it is retired");
            }
        }
        if creator.realm == USER
            && !settings
                .passwords
                .as_ref()
                .is_some_and(|it| it.has(&creator.name))
        {
            return Some("its creator no longer has a password");
        }
        let may_write = settings
            .config
            .allow
            .rights(creator.clone())
            .may_write(&self.path);
        (!may_write).then_some("its creator has lost the right to write the file")
    }

    fn is_live(&self) -> bool {
        self.expires > SystemTime::now()
    }
}

/// A token has 256 random bits, so its hash needs no salt, and comparing hashes gives nothing away.
pub(crate) fn hash(token: &[u8]) -> String {
    hex::encode(Sha256::digest(token))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
