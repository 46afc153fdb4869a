//! The resources, and what they share: where a resource is, and whether that has changed.

mod boot_link;
mod directory;
mod directory_reader;
mod ephemeral_boot_link;
mod file;
mod file_reader;
mod ownership;
mod written_urls;

pub(crate) use boot_link::BootLink;
pub(crate) use directory::Directory;
pub(crate) use directory_reader::DirectoryReader;
pub(crate) use ephemeral_boot_link::BootLease;
pub(crate) use file::File;
pub(crate) use file_reader::FileReader;
pub(crate) use written_urls::Ledger;

use crate::endpoint::{self, Endpoints, Place};
use crate::framework::{Attribute, Diagnostic, Diagnostics, Kind, Result, Value};
use crate::remote::RemotePath;

/// The attributes that say where a resource is.
const PLACE: [&str; 3] = ["path", "webdav", "sftp"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Difference {
    Same,
    Changed,
    Unknown,
}

impl Difference {
    fn between(prior: &Value, proposed: &Value) -> Self {
        Self::of(
            Some(prior),
            Some(proposed).filter(|value| !value.has_unknown()),
        )
    }

    /// `None` stands for unknown.
    fn of<T: PartialEq>(prior: Option<T>, proposed: Option<T>) -> Self {
        prior
            .zip(proposed)
            .map_or(Self::Unknown, |(prior, proposed)| {
                if prior == proposed {
                    Self::Same
                } else {
                    Self::Changed
                }
            })
    }
}

fn file_path() -> Attribute {
    Attribute::required(
        "path",
        Kind::String,
        "Where the file is, below the endpoint's base.",
    )
    .checked(|path| {
        let path: RemotePath = path.str().unwrap_or_default().parse()?;
        if path.is_root() {
            Err("The path must name something below the endpoint's base.".into())
        } else {
            Ok(())
        }
    })
}

fn directory_path() -> Attribute {
    Attribute::required(
        "path",
        Kind::String,
        "Where the directory is, below the endpoint's base.",
    )
    .checked(|path| {
        path.str()
            .unwrap_or_default()
            .parse::<RemotePath>()
            .map(drop)
    })
}

/// A change of the provider's endpoint is no change of place: refresh has already looked at the new one.
fn compare_place(endpoints: &Endpoints, prior: &Value, proposed: &Value) -> Result<Difference> {
    if endpoint::has_own(prior) || endpoint::has_own(proposed) {
        return Ok(Difference::of(
            endpoints.url(prior)?,
            endpoints.url(proposed)?,
        ));
    }
    Ok(Difference::of(
        endpoint::path(prior)?,
        endpoint::path(proposed)?,
    ))
}

fn planned_url(endpoints: &Endpoints, proposed: &Value) -> Result<Value> {
    Ok(endpoints
        .url(proposed)?
        .map_or(Value::Unknown, Value::String))
}

/// Whether the apply may meet another host than the one that state describes.
fn may_meet_another_host(endpoints: &Endpoints, prior: &Value, proposed: &Value) -> Result<bool> {
    let has_new_url = prior["url"].is_set() && planned_url(endpoints, proposed)? != prior["url"];
    let old_key = &prior["sftp"]["host_key"];
    let new_key = &proposed["sftp"]["host_key"];
    Ok(has_new_url || (old_key.is_set() && !new_key.is_null() && old_key != new_key))
}

/// No shell expands `~` on the host.
fn warn_of_tilde(prior: &Value, planned: &Value, notes: &Diagnostics) {
    let Some(url) = planned["url"]
        .str()
        .filter(|_| planned["url"] != prior["url"])
    else {
        return;
    };
    if url.split('/').any(|name| name == "~") {
        let detail =
            "It does not stand for the home directory. Spell that out, as in /home/deploy.";
        notes.add(Diagnostic::warning(
            format!("{url} lies in a directory that is named \"~\""),
            detail,
        ));
    }
}

/// A sentence for the error about a name that was not found.
fn accent_hint(name: &str) -> &'static str {
    if name.is_ascii() {
        return "";
    }
    " Terraform turns all text into Unicode's composed form (NFC), so it cannot name a file whose accents are \
     decomposed (NFD). Rename such a file."
}

/// `None` if the provider's endpoint has changed since the last refresh: what is there now is not ours.
fn place_to_delete(
    endpoints: &Endpoints,
    state: &Value,
    notes: &Diagnostics,
) -> Result<Option<Place>> {
    let place = endpoints.stored_place(state)?;
    let Some(stored) = state["url"].str().filter(|stored| *stored != place.url) else {
        return Ok(Some(place));
    };
    notes.add(Diagnostic::warning(
        format!("{stored} was left in place"),
        "The provider now points at another endpoint.",
    ));
    Ok(None)
}

fn import_mismatch(imported: &Value) -> Diagnostic {
    Diagnostic::error(
        format!(
            "{} was imported, but the configuration names another place",
            imported["url"].str().unwrap_or("a path")
        ),
        "Going on would delete it. Correct the path or the import's id; a resource with an endpoint of its own is imported by URL. `terraform state rm` undoes an import.",
    )
}
