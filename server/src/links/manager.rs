//! Stores links, and counts their uses.

use std::collections::{BTreeSet, HashMap};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::link::Link;
use crate::access::Caller;
use crate::state::State;

const FOLDER: &str = "links";

/// Calls that change a link block. A change counts only once it is on disk.
pub(crate) struct Links {
    state: State,
    table: Mutex<Table>,
    /// Held across the write to disk, which lookups do not wait for.
    changing: Mutex<()>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    /// It has expired, was revoked, or has no use left.
    #[error("not found")]
    NotFound,
    #[error("this caller has as many unspent links as the server allows (links_per_caller)")]
    TooMany,
    #[error(transparent)]
    State(#[from] davkeep_disk::Error),
}

#[derive(Default)]
struct Table {
    by_id: HashMap<String, Link>,
    by_expiry: BTreeSet<(SystemTime, String)>,
    /// How many links of each creator have a use left.
    unspent: HashMap<Caller, usize>,
}

impl Links {
    pub(crate) fn load(state: &State) -> crate::error::Result<Self> {
        let mut table = Table::default();
        for link in state.load_each(FOLDER)? {
            table.insert(link);
        }
        Ok(Self {
            state: state.clone(),
            table: Mutex::new(table),
            changing: Mutex::default(),
        })
    }

    pub(crate) fn get(&self, id: &str) -> Option<Link> {
        let table = self.table.lock();
        let link = table.by_id.get(id)?;
        (!link.has_expired()).then(|| link.clone())
    }

    pub(crate) fn all(&self) -> Vec<Link> {
        let table = self.table.lock();
        let links = table.by_id.values();
        links.filter(|link| !link.has_expired()).cloned().collect()
    }

    /// Also deletes the links that have expired.
    pub(crate) fn add(&self, link: Link, most_per_caller: usize) -> Result<(), LinkError> {
        let _changing = self.changing.lock();
        let expired = self.table.lock().expired();
        self.delete(&expired)?;
        if self.table.lock().unspent_of(&link.creator) >= most_per_caller {
            return Err(LinkError::TooMany);
        }
        self.save(link).map(drop)
    }

    /// Takes one use. Changes run one at a time, so only one fetch gets the last use.
    pub(crate) fn spend(&self, id: &str) -> Result<Link, LinkError> {
        let _changing = self.changing.lock();
        let mut link = self.get(id).ok_or(LinkError::NotFound)?;
        link.uses_left = link.uses_left.checked_sub(1).ok_or(LinkError::NotFound)?;
        self.save(link)
    }

    pub(crate) fn set_expiry(&self, id: &str, expires: SystemTime) -> Result<Link, LinkError> {
        let _changing = self.changing.lock();
        let link = self.get(id).ok_or(LinkError::NotFound)?;
        self.save(Link { expires, ..link })
    }

    pub(crate) fn remove(&self, id: &str) -> Result<(), LinkError> {
        let _changing = self.changing.lock();
        self.delete(&[id.to_owned()])
    }

    fn save(&self, link: Link) -> Result<Link, LinkError> {
        self.state.save_in(FOLDER, &link.id, &link)?;
        self.table.lock().insert(link.clone());
        Ok(link)
    }

    fn delete(&self, ids: &[String]) -> Result<(), LinkError> {
        self.state
            .remove_each(FOLDER, ids.iter().map(String::as_str))?;
        let mut table = self.table.lock();
        for id in ids {
            table.remove(id);
        }
        Ok(())
    }
}

impl Table {
    fn insert(&mut self, link: Link) {
        self.remove(&link.id);
        if link.uses_left > 0 {
            *self.unspent.entry(link.creator.clone()).or_default() += 1;
        }
        self.by_expiry.insert((link.expires, link.id.clone()));
        self.by_id.insert(link.id.clone(), link);
    }

    fn remove(&mut self, id: &str) {
        let Some(link) = self.by_id.remove(id) else {
            return;
        };
        self.by_expiry.remove(&(link.expires, link.id));
        if link.uses_left > 0 {
            self.unspent
                .entry(link.creator)
                .and_modify(|count| *count -= 1);
        }
    }

    fn unspent_of(&self, creator: &Caller) -> usize {
        self.unspent.get(creator).copied().unwrap_or_default()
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
