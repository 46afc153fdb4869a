mod blocks;
mod boot_links;
mod connections;
mod convergence;
mod directories;
mod endpoints;
mod faults;
mod identities;
mod ignition;
mod import;
mod lifecycle;
mod model;
mod modes;
mod odd_replies;
mod paths;
mod program;
mod proxy;
mod replacement;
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
