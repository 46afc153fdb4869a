//! Boot links. Each is kept in a file of its own in the state folder.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use davkeep_client::network::{Mac, Network};
use davkeep_client::routes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::access::{Caller, OwnCertificate, Policy, token};
use crate::enrolments::Enrolments;
use crate::state::State;
use crate::store::StorePath;

const FOLDER: &str = "links";
/// A machine may fetch its pointer several times as it boots. Older tokens than these end.
const MAX_LATER_TOKENS: usize = 64;
/// How long a link is kept that expired unused, so that a plan can warn of it.
const KEPT_IF_UNUSED: Duration = Duration::from_secs(30 * 86_400);

/// [`Link::why_ended`], under the present settings.
type WhyEnded<'a> = &'a dyn Fn(&Link) -> Option<&'static str>;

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
    #[error(
        "the link {1} for the MAC {0} is still open; revoke that first, with `davkeep links revoke {1}`"
    )]
    MacTaken(Mac, String),
    #[error("the link would not work, because {0}; make a new one")]
    Ended(&'static str),
    #[error(transparent)]
    State(#[from] davkeep_disk::Error),
}

#[derive(Default)]
struct Table {
    by_id: HashMap<String, Link>,
    /// Those without a MAC, by [`Link::kept_until`].
    by_end: BTreeSet<(SystemTime, String)>,
    by_mac: HashMap<Mac, BTreeSet<String>>,
    /// Each creator's links that have a use left, by when they expire.
    unspent: HashMap<Caller, BTreeSet<(SystemTime, String)>>,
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
        (!link.is_gone()).then(|| link.clone())
    }

    pub(crate) fn all(&self) -> Vec<Link> {
        let table = self.table.lock();
        let links = table.by_id.values();
        links.filter(|link| !link.is_gone()).cloned().collect()
    }

    /// The links of one machine, newest first.
    pub(crate) fn of_mac(&self, mac: Mac) -> Vec<Link> {
        let table = self.table.lock();
        let ids = table.by_mac.get(&mac).into_iter().flatten();
        let mut links: Vec<Link> = ids.filter_map(|id| table.by_id.get(id).cloned()).collect();
        links.sort_by_key(|link| std::cmp::Reverse(link.created));
        links
    }

    /// The link takes its MAC over from an open one, if `may_replace` allows that. This also
    /// deletes the links that are no longer kept.
    pub(crate) fn add(
        &self,
        link: Link,
        most_per_caller: usize,
        why_ended: WhyEnded,
        may_replace: impl Fn(&Link) -> bool,
    ) -> Result<(), LinkError> {
        let _changing = self.changing.lock();
        let gone = self.table.lock().gone();
        self.delete(&gone)?;
        let mut unspent = self.table.lock().unspent_of(&link.creator);
        let mut replaced = Vec::new();
        for (mac, open) in self.open_for_same_mac(&link, why_ended) {
            if !may_replace(&open) {
                return Err(LinkError::MacTaken(mac, open.id));
            }
            unspent = unspent.saturating_sub(usize::from(open.creator == link.creator));
            replaced.push(open.id);
        }
        if unspent >= most_per_caller {
            return Err(LinkError::TooMany);
        }
        // In this order, a failure never leaves the machine without a link.
        let link = self.save(link)?;
        self.delete(&replaced)?;
        for id in replaced {
            tracing::info!({ link = %id, successor = %link.id }, "link revoked, for a new one");
        }
        Ok(())
    }

    /// Takes one use. Changes run one at a time, so only one fetch gets the last use.
    pub(crate) fn spend(&self, id: &str, token: &str) -> Result<Link, LinkError> {
        let _changing = self.changing.lock();
        // A rearm may have ended the token since it was checked.
        let link = self.get(id).filter(|link| link.has_token(token));
        let mut link = link.ok_or(LinkError::NotFound)?;
        link.uses_left = link.uses_left.checked_sub(1).ok_or(LinkError::NotFound)?;
        self.save(link)
    }

    pub(crate) fn add_token(&self, id: &str, token: &str) -> Result<Link, LinkError> {
        let _changing = self.changing.lock();
        let mut link = self.get(id).ok_or(LinkError::NotFound)?;
        link.add_token(token);
        self.save(link)
    }

    /// Refuses an edit that would give a MAC a second open link.
    pub(crate) fn edit(
        &self,
        id: &str,
        why_ended: WhyEnded,
        edit: impl FnOnce(&mut Link) -> Result<(), LinkError>,
    ) -> Result<Link, LinkError> {
        let _changing = self.changing.lock();
        let mut link = self.get(id).ok_or(LinkError::NotFound)?;
        let had_ended = why_ended(&link).is_some();
        edit(&mut link)?;
        if had_ended
            && why_ended(&link).is_none()
            && let Some((mac, open)) = self.open_for_same_mac(&link, why_ended).pop()
        {
            return Err(LinkError::MacTaken(mac, open.id));
        }
        self.save(link)
    }

    pub(crate) fn remove(&self, id: &str) -> Result<(), LinkError> {
        let _changing = self.changing.lock();
        self.delete(&[id.to_owned()])
    }

    pub(crate) fn clear(&self) -> Result<(), LinkError> {
        let _changing = self.changing.lock();
        let ids: Vec<String> = self.table.lock().by_id.keys().cloned().collect();
        self.delete(&ids)
    }

    fn open_for_same_mac(&self, link: &Link, why_ended: WhyEnded) -> Vec<(Mac, Link)> {
        let Some(mac) = link.mac else {
            return Vec::new();
        };
        let mut links = self.of_mac(mac);
        links.retain(|other| other.id != link.id && why_ended(other).is_none());
        links.into_iter().map(|open| (mac, open)).collect()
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
            let unspent = self.unspent.entry(link.creator.clone()).or_default();
            unspent.insert((link.expires, link.id.clone()));
        }
        match link.mac {
            Some(mac) => self.by_mac.entry(mac).or_default().insert(link.id.clone()),
            None => self.by_end.insert((link.kept_until(), link.id.clone())),
        };
        self.by_id.insert(link.id.clone(), link);
    }

    fn remove(&mut self, id: &str) {
        let Some(link) = self.by_id.remove(id) else {
            return;
        };
        if let Some(ids) = link.mac.and_then(|mac| self.by_mac.get_mut(&mac)) {
            ids.remove(id);
        }
        self.by_end.remove(&(link.kept_until(), link.id.clone()));
        if let Some(unspent) = self.unspent.get_mut(&link.creator) {
            unspent.remove(&(link.expires, link.id));
        }
    }

    /// Those that have expired do not count.
    fn unspent_of(&self, creator: &Caller) -> usize {
        let now = (SystemTime::now(), String::new());
        let unspent = self.unspent.get(creator);
        unspent.map_or(0, |unspent| unspent.range(now..).count())
    }

    fn gone(&self) -> Vec<String> {
        let now = SystemTime::now();
        self.by_end
            .iter()
            .take_while(|(end, _)| *end <= now)
            .map(|(_, id)| id.clone())
            .collect()
    }
}

/// The names of its fields are stored in the state folder.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    /// Names the link in URLs and logs. It is no secret.
    pub(crate) id: String,
    pub(crate) path: StorePath,
    pub(crate) creator: Caller,
    /// The certificate with which it was made, if that is one of ours.
    pub(crate) certificate: Option<OwnCertificate>,
    /// Of the token that its creator got. After a rearm, that can only revoke the link.
    pub(crate) token_sha256: String,
    pub(crate) uses_left: u32,
    /// When it was made, or last rearmed.
    #[serde(with = "humantime_serde")]
    pub(crate) created: SystemTime,
    #[serde(with = "humantime_serde")]
    pub(crate) expires: SystemTime,
    pub(crate) mac: Option<Mac>,
    pub(crate) from: Option<Network>,
    /// How many fetches it was made for. Links of the first release lack this.
    pub(crate) uses: Option<u32>,
    #[serde(default)]
    pub(crate) is_rearmed: bool,
    /// Of the tokens that came with a pointer, or with a rearm.
    #[serde(default)]
    pub(crate) later_tokens_sha256: Vec<String>,
}

impl Link {
    /// Whether this token opens the link, for as long as that is not dead.
    pub(crate) fn has_token(&self, token: &str) -> bool {
        (self.was_made_with(token) && !self.is_rearmed)
            || self.later_tokens_sha256.contains(&token::hash(token))
    }

    pub(crate) fn was_made_with(&self, token: &str) -> bool {
        self.token_sha256 == token::hash(token)
    }

    pub(crate) fn admits(&self, address: IpAddr) -> bool {
        self.from.is_none_or(|network| network.contains(address))
    }

    pub(crate) fn add_token(&mut self, token: &str) {
        if self.later_tokens_sha256.len() == MAX_LATER_TOKENS {
            self.later_tokens_sha256.remove(0);
        }
        self.later_tokens_sha256.push(token::hash(token));
    }

    /// Gives it its uses and its life again, and ends every token.
    pub(crate) fn rearm(&mut self, longest_life: Duration) {
        let life = self
            .expires
            .duration_since(self.created)
            .unwrap_or_default();
        self.created = SystemTime::now();
        self.expires = self.created + life.min(longest_life);
        self.uses_left = self.uses.unwrap_or(1);
        self.is_rearmed = true;
        self.later_tokens_sha256.clear();
    }

    /// Why its token no longer works, or `None` if it does.
    ///
    /// A link lasts only while its creator could make it again.
    pub(crate) fn why_ended(
        &self,
        policy: &Policy,
        enrolments: &Enrolments,
    ) -> Option<&'static str> {
        let creator = &self.creator;
        if self.uses_left == 0 {
            return Some("it is used up");
        }
        if self.has_expired() {
            return Some("it has expired");
        }
        let own = &policy.verifier.own;
        let of_certificate = own.why_creator_ended(creator, self.certificate.as_ref());
        if let Some(reason) = of_certificate.or(policy.why_password_ended(creator)) {
            return Some(reason);
        }
        let rights = enrolments.rights_of(creator, self.certificate.as_ref(), policy);
        if !rights.may_write(&self.path) {
            return Some("its creator has lost the right to write the file");
        }
        if self.mac.is_some_and(|mac| rights.require_mac(mac).is_err()) {
            return Some("its creator has lost the right to that MAC");
        }
        None
    }

    /// A link with a MAC is kept until it is revoked, so that it can be rearmed for a reinstall.
    pub(crate) fn is_past_rearming(&self) -> bool {
        self.mac.is_none() && self.has_expired()
    }

    /// When the server forgets it, unless it has a MAC.
    fn kept_until(&self) -> SystemTime {
        if self.uses == Some(self.uses_left) {
            self.expires + KEPT_IF_UNUSED
        } else {
            self.expires
        }
    }

    fn is_gone(&self) -> bool {
        self.mac.is_none() && self.kept_until() <= SystemTime::now()
    }

    pub(crate) fn url(&self, boot_url: &str) -> String {
        format!("{boot_url}{}", routes::member(routes::LINKS, &self.id))
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expires <= SystemTime::now()
    }
}
