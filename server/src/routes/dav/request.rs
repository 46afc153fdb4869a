//! One WebDAV request, and the checks that its methods share.

use std::fs::File;
use std::io;
use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;

use super::if_header::If;
use crate::access::Rights;
use crate::config::Limits;
use crate::http::conditions;
use crate::http::reply::Refusal;
use crate::locks::manager::Reach;
use crate::routes::context::{Settings, Site};
use crate::store::{Entry, StorePath};
use davkeep_api::ignition;

pub(crate) struct Call {
    pub(crate) site: Arc<Site>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) rights: Arc<Rights>,
    pub(crate) head: Parts,
    pub(crate) path: StorePath,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Zero,
    One,
    Infinity,
}

impl Call {
    pub(crate) fn limits(&self) -> &Limits {
        &self.settings.config.limits
    }

    /// Whether the address ends with a slash, as only a folder's does.
    pub(crate) fn names_folder(&self) -> bool {
        StorePath::names_folder(self.head.uri.path())
    }

    pub(crate) fn depth(&self) -> Result<Depth, Refusal> {
        match self.head.headers.get("depth").map(|value| value.as_bytes()) {
            Some(b"0") => Ok(Depth::Zero),
            Some(b"1") => Ok(Depth::One),
            depth if depth.is_none_or(|depth| depth.eq_ignore_ascii_case(b"infinity")) => {
                Ok(Depth::Infinity)
            }
            _ => Err(Refusal::bad_request("Depth must be 0, 1 or infinity")),
        }
    }

    /// Does blocking work away from the threads that serve connections. The methods below need it.
    pub(crate) async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let call = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&call))
            .await
            .map_err(io::Error::from)?
    }

    /// What is at the request's path, as far as the caller may know.
    pub(crate) fn visible_entry(&self) -> Result<Entry, Refusal> {
        let entry = self.site.store.entry(&self.path)?;
        let entry = entry.filter(|entry| entry.is_folder || !self.names_folder());
        entry
            .filter(|entry| self.rights.may_see(&self.path, entry.is_folder))
            .ok_or_else(Refusal::not_found)
    }

    pub(crate) fn visible_members(&self) -> Result<Vec<(StorePath, Entry)>, Refusal> {
        let mut members = self.site.store.list(&self.path)?;
        members.retain(|(path, entry)| self.rights.may_see(path, entry.is_folder));
        Ok(members)
    }

    /// Whether machines boot from this server, and `path` is a `.ign` file.
    pub(crate) fn must_be_bootable(&self, path: &StorePath) -> bool {
        (self.site.boot.is_some() || self.settings.config.boot.http_listen.is_some())
            && ignition::is_config(path.name())
    }

    /// Refuses a file that [must be bootable](Self::must_be_bootable), and is no Ignition config.
    pub(crate) fn check_bootable(
        &self,
        path: &StorePath,
        content: impl FnOnce() -> io::Result<File>,
    ) -> Result<(), Refusal> {
        if self.must_be_bootable(path)
            && let Some(reason) = ignition::fault(&content()?)?
        {
            return Err(not_bootable(&reason));
        }
        Ok(())
    }

    /// Checks the request's preconditions against `entry`, and its `changes` against the locks.
    pub(crate) fn check_change(
        &self,
        entry: Option<&Entry>,
        changes: &[(&StorePath, Reach)],
    ) -> Result<(), Refusal> {
        // Conditions on a folder that is only on the way would tell when it changed.
        conditions::check_write(
            &self.head.headers,
            entry.filter(|_| self.rights.may_read(&self.path)),
        )?;
        let header = If::parse(&self.head.headers)?;
        header.check(self)?;
        changes.iter().try_for_each(|(path, reach)| {
            self.site
                .locks
                .check(path, *reach, &self.rights.caller, &header.tokens())
        })
    }
}

pub(crate) fn not_bootable(reason: &str) -> Refusal {
    Refusal::new(
        StatusCode::UNPROCESSABLE_ENTITY,
        format!("a .ign file must be an Ignition config, but {reason}"),
    )
}
