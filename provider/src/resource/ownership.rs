//! `permissions`, `owner` and `group`.
//!
//! A refresh writes what the host has into the state, so that the plan shows the drift. On davkeep
//! it only warns: a state may have `permissions` from a time when they had no effect there.

use crate::endpoint::{ConnectedPlace, Endpoints, LocationConfig};
use crate::framework::{
    Attr, Declaration, Diagnostic, Diagnostics, Model, Result, model, optional,
};
use crate::remote::{self, Account, Owners, Ownership};

model! {
    pub(crate) struct OwnershipModel {
        permissions: Attr<String> =
            optional("The mode in octal: `644`, `0644` or `0o644`. Over WebDAV, only a file on davkeep has one.").checked(parse_mode),
        owner: Attr<User> = optional("SFTP only. The owner, by name or by number."),
        group: Attr<Group> = optional("SFTP only. The group, by name or by number."),
    }
}

model! {
    pub(crate) struct User {
        name: Attr<String> = account_name(),
        uid: Attr<u32> = account_id(),
    }
}

model! {
    pub(crate) struct Group {
        name: Attr<String> = account_name(),
        gid: Attr<u32> = account_id(),
    }
}

impl OwnershipModel {
    /// The CLI drops a key that it does not know, so a mistyped one leaves an empty object.
    pub(super) fn validate(&self) -> Result<()> {
        let names = Self::names();
        for (name, number, is_empty) in [
            (
                names.owner,
                "uid",
                self.owner == Attr::Known(User::default()),
            ),
            (
                names.group,
                "gid",
                self.group == Attr::Known(Group::default()),
            ),
        ] {
            if is_empty {
                let summary = format!("{name} has neither name nor {number}");
                let detail = format!("Check the spelling of its keys, or leave {name} out.");
                return Err(Diagnostic::error(summary, detail).at(name));
            }
        }
        Ok(())
    }

    /// Keeps the prior spelling of an equal mode, and warns of attributes that have no effect.
    pub(super) fn plan(
        &mut self,
        prior: &Self,
        endpoints: &Endpoints,
        location: &LocationConfig,
        diagnostics: &Diagnostics,
    ) {
        if prior.mode().is_some() && prior.mode() == self.mode() {
            self.permissions = prior.permissions.clone();
        }
        let names = Self::names();
        for (name, is_set) in [
            (names.owner, self.owner.is_known()),
            (names.group, self.group.is_known()),
        ] {
            if is_set && endpoints.is_webdav(location) {
                let warning = Diagnostic::warning(
                    format!("{name} has no effect over WebDAV"),
                    "WebDAV has no owners. Remove it, or use SFTP.",
                );
                diagnostics.add(warning.at(name));
            }
        }
    }

    /// Replaces each attribute that is set, and differs on the host, with what the host has.
    pub(super) async fn refresh(
        &mut self,
        place: &ConnectedPlace,
        diagnostics: &Diagnostics,
    ) -> Result<()> {
        let Some(owners) = place.remote.owners() else {
            self.check_webdav_mode(place, diagnostics).await;
            return Ok(());
        };
        if !self.permissions.is_known() && !self.owner.is_known() && !self.group.is_known() {
            return Ok(());
        }
        let stat = place.remote.stat(&place.path).await;
        let Some(stat) = stat.map_err(place.cannot("read"))? else {
            return Ok(());
        };
        let found = stat.ownership;

        if let Some(wanted) = self.mode()
            && let Some(mode) = found.mode
            && mode != wanted
        {
            self.permissions = Attr::Known(octal(mode));
        }
        if has_drifted(self.uid(owners).await, found.uid).map_err(place.cannot("read"))?
            && let Some(uid) = found.uid
        {
            self.owner = Attr::Known(User {
                name: Attr::Null,
                uid: Attr::Known(uid),
            });
        }
        if has_drifted(self.gid(owners).await, found.gid).map_err(place.cannot("read"))?
            && let Some(gid) = found.gid
        {
            self.group = Attr::Known(Group {
                name: Attr::Null,
                gid: Attr::Known(gid),
            });
        }
        Ok(())
    }

    /// What these attributes ask for, in numbers. It is only the mode if the protocol has no owners.
    pub(super) async fn resolve(&self, place: &ConnectedPlace) -> Result<Ownership> {
        let Some(owners) = place.remote.owners() else {
            return Ok(Ownership {
                mode: self.mode(),
                ..Ownership::default()
            });
        };
        let uid = self.uid(owners).await;
        let uid = uid.map_err(place.cannot("find the owner for"))?;
        let gid = self.gid(owners).await;
        let gid = gid.map_err(place.cannot("find the group for"))?;
        Ok(Ownership {
            mode: self.mode(),
            uid,
            gid,
        })
    }

    /// Some hosts accept a mode or an owner, and ignore it. `wanted` is what was asked of this one.
    pub(super) async fn warn_if_ignored(
        &self,
        place: &ConnectedPlace,
        wanted: Ownership,
        diagnostics: &Diagnostics,
    ) {
        if place.remote.owners().is_none() {
            self.check_webdav_mode(place, diagnostics).await;
        } else if wanted != Ownership::default() {
            check_ownership(place, wanted, diagnostics).await;
        }
    }

    /// Whether `permissions` takes the right to read away from the owner.
    pub(super) fn lacks_read_bit(&self) -> bool {
        self.mode().is_some_and(|mode| mode & 0o400 == 0)
    }

    pub(super) fn forbids_reading(&self, place: &ConnectedPlace) -> bool {
        place.remote.owners().is_some() && self.lacks_read_bit()
    }

    /// Only the server's reply tells whether it has modes.
    async fn check_webdav_mode(&self, place: &ConnectedPlace, diagnostics: &Diagnostics) {
        let Some(wanted) = self.mode() else {
            return;
        };
        let Some(found) = look_up(place, diagnostics).await else {
            return;
        };
        let name = Self::names().permissions;
        let warning = match found.mode {
            Some(mode) if mode == wanted => return,
            Some(mode) => Diagnostic::warning(
                differs(place, "mode", &octal(mode), &octal(wanted)),
                "The next write or update sets it. To set it now, run chmod on the server.",
            ),
            None => Diagnostic::warning(
                format!("{name} has no effect over WebDAV"),
                "Only davkeep has modes, and only for files. Remove it, or use SFTP.",
            ),
        };
        diagnostics.add(warning.at(name));
    }

    fn mode(&self) -> Option<u32> {
        parse_mode(self.permissions.as_deref()?).ok()
    }

    async fn uid(&self, owners: &dyn Owners) -> remote::Result<Option<u32>> {
        match self.owner.known() {
            Some(user) => find_id(owners, Account::User, user.uid, &user.name).await,
            None => Ok(None),
        }
    }

    async fn gid(&self, owners: &dyn Owners) -> remote::Result<Option<u32>> {
        match self.group.known() {
            Some(group) => find_id(owners, Account::Group, group.gid, &group.name).await,
            None => Ok(None),
        }
    }
}

pub(super) async fn apply(place: &ConnectedPlace, wanted: Ownership) -> Result<()> {
    if let Some(owners) = place.remote.owners()
        && (wanted.uid.is_some() || wanted.gid.is_some())
    {
        let set = owners.set(&place.path, wanted).await;
        set.map_err(place.cannot("set the mode and owner of"))?;
    } else if let Some(mode) = wanted.mode {
        let set = place.remote.set_mode(&place.path, mode).await;
        set.map_err(place.cannot("set the mode of"))?;
    }
    Ok(())
}

/// `None` if nothing is there, or, with a warning, if the host does not say.
async fn look_up(place: &ConnectedPlace, diagnostics: &Diagnostics) -> Option<Ownership> {
    match place.remote.stat(&place.path).await {
        Ok(stat) => Some(stat?.ownership),
        Err(error) => {
            diagnostics.add(place.cannot("check the mode of")(error).into_warning());
            None
        }
    }
}

fn differs(place: &ConnectedPlace, name: &str, found: &str, wanted: &str) -> String {
    let url = &place.url;
    format!("the host reports the {name} {found} for {url}, and not {wanted}")
}

async fn check_ownership(place: &ConnectedPlace, wanted: Ownership, diagnostics: &Diagnostics) {
    let Some(found) = look_up(place, diagnostics).await else {
        return;
    };
    let decimal = |id: u32| id.to_string();
    for (name, wanted, found) in [
        ("mode", wanted.mode.map(octal), found.mode.map(octal)),
        ("owner", wanted.uid.map(decimal), found.uid.map(decimal)),
        ("group", wanted.gid.map(decimal), found.gid.map(decimal)),
    ] {
        let found = found.as_deref().unwrap_or("none");
        if let Some(wanted) = wanted
            && wanted != found
        {
            diagnostics.add(Diagnostic::warning(
                differs(place, name, found, &wanted),
                "It accepted the request and ignored it. Others may be able to read what is there. \
                 Keep secrets in a directory that only their owner can enter.",
            ));
        }
    }
}

fn account_name() -> Declaration<String> {
    optional("Looked up in the host's `/etc/passwd` or `/etc/group`.")
}

fn account_id() -> Declaration<u32> {
    optional("The number, which needs no look-up, and counts if both are set.")
        .within(.., "It must be a whole number from 0.")
}

async fn find_id(
    owners: &dyn Owners,
    account: Account,
    id: Attr<u32>,
    name: &Attr<String>,
) -> remote::Result<Option<u32>> {
    match (id.get(), name.as_deref()) {
        (None, Some(name)) => owners.id_of(account, name).await.map(Some),
        (id, _) => Ok(id),
    }
}

fn has_drifted(wanted: remote::Result<Option<u32>>, found: Option<u32>) -> remote::Result<bool> {
    match wanted {
        Ok(wanted) => Ok(wanted.is_some() && wanted != found),
        // The account is gone from the host. An error here would block even a destroy.
        Err(error) if !error.is_temporary() => Ok(true),
        Err(error) => Err(error),
    }
}

fn parse_mode(text: &str) -> Result<u32, String> {
    let digits = text.strip_prefix("0o").unwrap_or(text);
    match u32::from_str_radix(digits, 8) {
        Ok(mode) if mode <= 0o7777 && digits.len() >= 3 && !digits.starts_with('+') => Ok(mode),
        _ => Err(r#"It must be an octal mode, such as "644", "0644" or "0o644"."#.to_owned()),
    }
}

fn octal(mode: u32) -> String {
    format!("{mode:04o}")
}
