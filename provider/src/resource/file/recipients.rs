//! A file's `recipients`: their checks, and the warnings when they change.

use davkeep_seal::{Recipient, Recipients};

use super::ignition;
use super::model::FileModel;
use crate::endpoint::Endpoints;
use crate::framework::{Attr, Diagnostic, Diagnostics, Model, Result};
use crate::resource::difference::Difference;

/// The keys to seal to, without the null members. It is null for a file in the clear.
pub(super) fn of(file: &FileModel) -> Attr<Recipients> {
    match &file.recipients {
        list if list.has_unknown() => Attr::Unknown,
        Attr::Known(list) => {
            let keys = list
                .0
                .iter()
                .filter_map(|text| text.as_deref()?.parse().ok());
            Attr::Known(Recipients(keys.collect()))
        }
        _ => Attr::Null,
    }
}

pub(super) fn has_null(file: &FileModel) -> bool {
    let list = file.recipients.known();
    list.is_some_and(|list| list.0.iter().any(Attr::is_null))
}

pub(super) fn difference(prior: &FileModel, state: &FileModel) -> Difference {
    match of(state) {
        Attr::Unknown => Difference::Unknown,
        wanted if wanted == of(prior) => Difference::Same,
        _ => Difference::Changed,
    }
}

pub(super) fn validate(config: &FileModel) -> Result<()> {
    let Some(list) = config.recipients.known() else {
        return Ok(());
    };
    let invalid = |summary: &str, detail: &str| {
        let error = Diagnostic::error(summary, detail).with_way_to_destroy();
        Err(error.at(FileModel::names().recipients))
    };
    if ignition::is_config(config) {
        let detail = "No machine could boot from it. Put an invitation into the config, and let the \
                      host pull the sealed secret.";
        return invalid("a .ign file cannot be sealed", detail);
    }
    let mut post_quantum = Vec::new();
    for text in list.0.iter().filter_map(Attr::as_deref) {
        match text.parse::<Recipient>() {
            Ok(key) if key.is_post_quantum() => post_quantum.push(key),
            Ok(_) => {}
            Err(reason) => {
                let summary = "a member of recipients is no public key that can be used";
                return invalid(summary, &reason);
            }
        }
    }
    // A null member counts, because it stands for the key of a host that is yet to enrol.
    let members = list.0.iter().filter(|member| !member.is_unknown()).count();
    if let Some(key) = post_quantum.first()
        && post_quantum.len() < members
    {
        let detail = format!(
            "{} is a post-quantum key, and age seals to those only among themselves. A host's key \
             is never one. Use an ordinary key of age-keygen in its place.",
            key.abbreviation()
        );
        return invalid("recipients mixes a post-quantum key with others", &detail);
    }
    match of(config) {
        Attr::Known(keys) if keys.0.is_empty() => invalid(
            "recipients holds no key",
            "A host's recipient is null until it has enrolled, and once it is revoked. So list an \
             operator's key too. For a file in the clear, leave recipients out.",
        ),
        Attr::Known(keys) => match keys.seal(std::io::sink()) {
            Ok(_) => Ok(()),
            Err(cause) => invalid("invalid recipients", &cause.to_string()),
        },
        _ => Ok(()),
    }
}

/// `prior` is `None` for a create. `is_same_secret` is false if a new one is certain to be written.
pub(super) fn warn(
    endpoints: &Endpoints,
    prior: Option<&FileModel>,
    state: &FileModel,
    is_same_secret: bool,
    diagnostics: &Diagnostics,
) -> Result<()> {
    let name = state.path.as_deref().unwrap_or("the file");
    let warning = |summary: String, detail: &str| {
        diagnostics.add(Diagnostic::warning(summary, detail).at(FileModel::names().recipients));
    };
    if has_null(state) {
        warning(
            format!("a null member of the recipients of {name} is skipped"),
            "A host's recipient is null until it has enrolled, and once it is revoked. Apply again \
             when it has enrolled.",
        );
    }
    let old = prior.map(of);
    let new = of(state);
    if old.as_ref() == Some(&new) {
        return Ok(());
    }
    match (&old, &new) {
        (Some(Attr::Null), Attr::Known(_)) => warning(
            format!("{name} was in the clear until now"),
            &format!(
                "The server's history and its backups may still hold it. After the apply, run \
                 `davkeep history {name} --purge`. To be sure, rotate the secret."
            ),
        ),
        (Some(Attr::Known(_)), Attr::Null) => warning(
            format!("{name} will be stored in the clear"),
            "It was sealed, and now has no recipients.",
        ),
        (Some(Attr::Known(old)), Attr::Known(new))
            if is_same_secret && !old.0.is_subset(&new.0) =>
        {
            warning(
                format!("a recipient of {name} is removed, but has already seen the secret"),
                "That host may have kept it, and can open the old versions. Rotate the secret.",
            )
        }
        _ => {}
    }
    if let Attr::Known(new) = &new
        && state.is_pinned()
        && !may_open(endpoints, new)?
    {
        warning(
            format!("the provider could never open {name} again"),
            "So it could not seal this secret to one more host, and you would have to rotate it. Give \
             the provider an age_identity, and list its public key in recipients.",
        );
    }
    Ok(())
}

fn may_open(endpoints: &Endpoints, recipients: &Recipients) -> Result<bool> {
    Ok(match endpoints.age_keys()? {
        Attr::Known(keys) => keys.are_among(recipients),
        Attr::Null => false,
        Attr::Unknown => true,
    })
}
