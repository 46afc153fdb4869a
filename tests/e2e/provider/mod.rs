mod blocks;
mod boot_links;
mod connections;
mod convergence;
mod dead_links;
mod directories;
mod endpoints;
mod expiry;
mod faults;
mod functions;
mod identities;
mod identity_imports;
mod ignition;
mod import;
mod import_elsewhere;
mod inline_digests;
mod install;
mod lifecycle;
mod model;
mod modes;
mod odd_replies;
mod paths;
mod plain_http;
mod proxy;
mod replacement;
mod retries;
mod saved_plans;
pub(crate) mod sealed;
mod sealed_hosts;
mod secrets;
mod sharing;
pub(crate) mod trees;

use davkeep_testkit::{Bed, Result};

/// The resource of the scenario `file` and of its variations.
pub(crate) const IT: &str = "remotefs_file.it";
pub(crate) const SALT: &str = "000102030405060708090a0b0c0d0e0f";
pub(crate) const AWKWARD: [&str; 9] = [
    "a b", "a#b", "a?b=c", "100%", "%41", "a+b&c;d", "clé", "🔑", "<'\">",
];

/// The private state of [`IT`].
fn private(bed: &Bed) -> Result<String> {
    Ok(String::from_utf8_lossy(&bed.state()?.resources[IT].private).into_owned())
}
