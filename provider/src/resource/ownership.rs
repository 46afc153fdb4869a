//! `permissions`, `owner` and `group`. Refresh writes what the host has into state, so that the plan shows the drift.

use crate::endpoint::{Endpoints, Place};
use crate::framework::{Attribute, Diagnostic, Diagnostics, Kind, Result, Value};
use crate::remote::{Account, Error, Owners, Ownership, Retry};

const NAMES: [&str; 3] = ["permissions", "owner", "group"];

pub(super) fn attributes() -> Vec<Attribute> {
    let account = |name, number, description| {
        let inner = vec![
            Attribute::optional(
                "name",
                Kind::String,
                "Looked up in the host's `/etc/passwd` or `/etc/group`.",
            ),
            Attribute::optional(
                number,
                Kind::Number,
                "The number, which needs no look-up, and counts if both are set.",
            )
            .checked(|it| {
                it.number::<u32>()
                    .map(drop)
                    .ok_or("It must be a whole number from 0.".into())
            }),
        ];
        Attribute::optional(name, Kind::Object(inner), description)
    };
    vec![
        Attribute::optional(
            "permissions",
            Kind::String,
            "SFTP only. The mode in octal: `644`, `0644` or `0o644`.",
        )
        .checked(|it| {
            mode(it)
                .map(drop)
                .ok_or("It must be an octal mode, such as \"644\", \"0644\" or \"0o644\".".into())
        }),
        account(
            "owner",
            "uid",
            "SFTP only. The owner, by name or by number.",
        ),
        account(
            "group",
            "gid",
            "SFTP only. The group, by name or by number.",
        ),
    ]
}

/// Keeps the prior spelling of an equal mode, and warns where none of this has an effect.
pub(super) fn plan(
    endpoints: &Endpoints,
    prior: &Value,
    proposed: &mut Value,
    notes: &Diagnostics,
) {
    if mode(&prior["permissions"]).is_some_and(|old| Some(old) == mode(&proposed["permissions"])) {
        proposed.set("permissions", prior["permissions"].clone());
    }
    for name in NAMES
        .into_iter()
        .filter(|name| proposed[name].is_set() && endpoints.is_webdav(proposed))
    {
        let detail = "WebDAV has no modes or owners. Remove it, or use SFTP.";
        notes
            .add(Diagnostic::warning(format!("{name} has no effect over WebDAV"), detail).at(name));
    }
}

pub(super) async fn refresh(place: &Place, state: &mut Value) -> Result<()> {
    let Some(owners) = place
        .remote
        .owners()
        .filter(|_| NAMES.iter().any(|name| state[name].is_set()))
    else {
        return Ok(());
    };
    let Some(found) = place
        .remote
        .stat(&place.path)
        .await
        .map_err(place.cannot("read"))?
    else {
        return Ok(());
    };
    let Ownership {
        mode: found_mode,
        uid,
        gid,
    } = found.ownership;
    if let Some(found) =
        found_mode.filter(|found| mode(&state["permissions"]).is_some_and(|it| it != *found))
    {
        state.set("permissions", format!("{found:04o}"));
    }
    for (account, name, key, found) in [
        (Account::User, "owner", "uid", uid),
        (Account::Group, "group", "gid", gid),
    ] {
        let has_drifted = match number(owners, account, &state[name], key).await {
            // An account that is gone from the host. As an error, it would block even a destroy.
            Err(error) if error.retry == Retry::Never => true,
            wanted => wanted
                .map_err(place.cannot("read"))?
                .is_some_and(|wanted| Some(wanted) != found),
        };
        if let Some(found) = found.filter(|_| has_drifted) {
            state.set(name, Value::object([(key, i64::from(found).into())]));
        }
    }
    Ok(())
}

/// What `state` asks for, in numbers. Nothing, where the protocol has no owners.
pub(super) async fn wanted(place: &Place, state: &Value) -> Result<Ownership> {
    let Some(owners) = place.remote.owners() else {
        return Ok(Ownership::default());
    };
    let uid = number(owners, Account::User, &state["owner"], "uid")
        .await
        .map_err(place.cannot("find the owner for"))?;
    let gid = number(owners, Account::Group, &state["group"], "gid")
        .await
        .map_err(place.cannot("find the group for"))?;
    Ok(Ownership {
        mode: mode(&state["permissions"]),
        uid,
        gid,
    })
}

pub(super) async fn apply(place: &Place, wanted: Ownership) -> Result<()> {
    let Some(owners) = place
        .remote
        .owners()
        .filter(|_| wanted != Ownership::default())
    else {
        return Ok(());
    };
    owners
        .set(&place.path, wanted)
        .await
        .map_err(place.cannot("set the mode and owner of"))
}

/// Some hosts accept a mode or an owner, and ignore it.
pub(super) async fn confirm(place: &Place, wanted: Ownership, notes: &Diagnostics) {
    if wanted == Ownership::default() || place.remote.owners().is_none() {
        return;
    }
    let found = match place.remote.stat(&place.path).await {
        Ok(Some(found)) => found.ownership,
        Ok(None) => return,
        Err(error) => return notes.add(place.cannot("check the mode of")(error).into_warning()),
    };
    let octal: fn(u32) -> String = |mode| format!("{mode:04o}");
    let decimal: fn(u32) -> String = |number| number.to_string();
    for (name, wanted, found, spell) in [
        ("mode", wanted.mode, found.mode, octal),
        ("owner", wanted.uid, found.uid, decimal),
        ("group", wanted.gid, found.gid, decimal),
    ] {
        if let Some(wanted) = wanted.filter(|wanted| Some(*wanted) != found) {
            let found = found.map_or("none".to_owned(), spell);
            notes.add(Diagnostic::warning(
                format!(
                    "the host reports the {name} {found} for {}, and not {}",
                    place.url,
                    spell(wanted)
                ),
                "It accepted the request and ignored it. Others may be able to read what is there. \
                 Keep secrets in a directory that only their owner can enter.",
            ));
        }
    }
}

/// Whether `permissions` takes from the owner the right to read.
pub(super) fn lacks_read_bit(state: &Value) -> bool {
    mode(&state["permissions"]).is_some_and(|mode| mode & 0o400 == 0)
}

pub(super) fn forbids_reading(place: &Place, state: &Value) -> bool {
    place.remote.owners().is_some() && lacks_read_bit(state)
}

async fn number(
    owners: &dyn Owners,
    account: Account,
    value: &Value,
    key: &str,
) -> std::result::Result<Option<u32>, Error> {
    match (value[key].number(), value["name"].str()) {
        (None, Some(name)) => owners.number(account, name).await.map(Some),
        (number, _) => Ok(number),
    }
}

fn mode(permissions: &Value) -> Option<u32> {
    let text = permissions.str()?;
    let digits = text.strip_prefix("0o").unwrap_or(text);
    u32::from_str_radix(digits, 8)
        .ok()
        .filter(|mode| *mode <= 0o7777 && digits.len() >= 3 && !digits.starts_with('+'))
}
