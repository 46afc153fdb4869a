//! The URLs in the saved plan that the CLI is applying.
//!
//! An apply plans each resource again, and the provider is not shown the first plan. If the URL has
//! changed between the two, the CLI stops, but blames the provider. Reading the plan's file lets us
//! name the cause, and stop before a delete forgets its file. Where that file cannot be found or
//! understood, the CLI's own check remains.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::LazyLock;

use prost::Message;

use crate::endpoint::LocationConfig;
use crate::framework::{Diagnostic, Result};
use crate::remote::RemotePath;

const TYPES_WITH_URL: [&str; 3] = ["remotefs_file.", "remotefs_directory.", "remotefs_tree."];

static TARGETS: LazyLock<Vec<PlannedUrl>> = LazyLock::new(|| read_targets().unwrap_or_default());

/// Where a resource is, before or after its change. `None` stands for a value that it does not know.
struct PlannedUrl {
    path: Option<RemotePath>,
    url: Option<String>,
}

/// The part of the member `tfplan` that we read.
#[derive(Message)]
struct Plan {
    #[prost(message, repeated, tag = "3")]
    resources: Vec<PlannedResource>,
}

#[derive(Message)]
struct PlannedResource {
    #[prost(string, tag = "13")]
    address: String,
    #[prost(message, optional, tag = "9")]
    change: Option<Change>,
}

#[derive(Message)]
struct Change {
    /// The prior state, the planned one, or both.
    #[prost(message, repeated, tag = "2")]
    values: Vec<Packed>,
}

#[derive(Message)]
struct Packed {
    #[prost(bytes, tag = "1")]
    msgpack: Vec<u8>,
}

/// Fails if the plan has resources with this path, and none of them can be at `url`.
pub(super) fn check(location: &LocationConfig, url: &str) -> Result<()> {
    let path = location.remote_path()?;
    let mut planned_url = None;
    for target in TARGETS.iter() {
        if target.path.is_none() || target.path == path {
            match &target.url {
                Some(other) if other != url => planned_url = Some(other),
                _ => return Ok(()),
            }
        }
    }
    let Some(planned_url) = planned_url else {
        return Ok(());
    };
    Err(Diagnostic::error(
        "the provider's endpoint has changed since the plan",
        format!(
            "The plan is for {planned_url}, and this apply would use {url}. Check the provider \
             block and REMOTEFS_BASE_URL, and then plan again."
        ),
    ))
}

fn read_targets() -> Option<Vec<PlannedUrl>> {
    let mut archive = zip::ZipArchive::new(File::open(plan_file()?).ok()?).ok()?;
    let mut bytes = Vec::new();
    let mut member = archive.by_name("tfplan").ok()?;
    member.read_to_end(&mut bytes).ok()?;

    let mut targets = Vec::new();
    for PlannedResource { address, change } in Plan::decode(&*bytes).ok()?.resources {
        if !TYPES_WITH_URL.iter().any(|name| address.contains(name)) {
            continue;
        }
        for Packed { msgpack } in change?.values {
            let state = rmpv::decode::read_value(&mut &*msgpack).ok()?;
            targets.push(PlannedUrl {
                path: state["path"].as_str().and_then(|path| path.parse().ok()),
                url: state["url"].as_str().map(str::to_owned),
            });
        }
    }
    Some(targets)
}

/// The last word of `terraform [OPTIONS] apply [OPTIONS] FILE`, which has started this process.
#[cfg(target_os = "linux")]
fn plan_file() -> Option<PathBuf> {
    let cli = std::os::unix::process::parent_id();
    let command_line = std::fs::read_to_string(format!("/proc/{cli}/cmdline")).ok()?;
    let arguments = command_line.split_terminator('\0').skip(1);
    let mut words = arguments.filter(|word| !word.starts_with('-'));
    if words.next()? != "apply" {
        return None;
    }
    words
        .last()
        .map(PathBuf::from)
        .filter(|path| path.is_file())
}

#[cfg(not(target_os = "linux"))]
fn plan_file() -> Option<PathBuf> {
    None
}
