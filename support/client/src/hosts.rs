//! Delivery: what an agent reports, and what the server makes of the reports.
//!
//! Nothing here holds content, a digest of content, or the output of a hook.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

/// In [`HostsQuery::hosts`], what the name of a group follows.
pub const GROUP_PREFIX: &str = "group:";

/// All that one process of `davkeep pull` has to say.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Its version.
    pub agent: String,
    /// A random number, which tells two processes with one identity apart.
    pub process: u32,
    /// It rises with each report of that process, since two can overtake each other.
    #[serde(default)]
    pub sequence: u64,
    /// The path of its configuration, or of its one local file. It is the same after a restart.
    pub instance: String,
    /// What is wrong with the agent as a whole.
    pub error: Option<String>,
    pub files: Vec<FileReport>,
}

/// One `[[file]]` of an agent.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FileReport {
    /// That of a folder ends with a slash.
    pub remote: String,
    /// The ETag of the server's state that the last pull was about.
    pub version: Option<String>,
    /// Whether a change or a hook is under way.
    pub is_busy: bool,
    pub has_hook: bool,
    /// Why the pull or the hook has failed.
    pub error: Option<String>,
    /// The remote paths that the host has, whether or not the server does: a single file, or those
    /// of a folder that wait for their removal. If those are too many, it is the folder.
    pub kept: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostsQuery {
    /// Names and groups. `None` means all that the caller may see.
    pub hosts: Option<Vec<String>>,
    pub except: BTreeSet<String>,
    /// If there are any, a host's `files` are these, and nothing else about it counts.
    pub paths: Vec<String>,
    /// Asks for the hosts that were invited and have never enrolled, in place of the others.
    pub invited: bool,
}

#[derive(Serialize, Deserialize)]
pub struct HostStatus {
    pub name: String,
    pub groups: BTreeSet<String>,
    pub state: Delivery,
    /// Why it is not current.
    pub error: Option<String>,
    /// RFC 3339.
    pub last_seen: Option<String>,
    /// The agent's version.
    pub agent: Option<String>,
    pub files: Vec<FileStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileStatus {
    pub remote: String,
    pub state: Delivery,
    pub error: Option<String>,
}

/// Of several states, the last in this order counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    Current,
    Pending,
    Unknown,
    Failing,
    Offline,
}

/// The hosts that still have a file which the server lacks.
#[derive(Default, Serialize, Deserialize)]
pub struct Copies {
    pub hosts: Vec<String>,
    /// These may read it, and have not reported on it since it vanished.
    pub silent: Vec<String>,
    /// How many more there are, which the caller may not see.
    pub others: usize,
}

impl Delivery {
    pub const ALL: [Self; 5] = [
        Self::Current,
        Self::Pending,
        Self::Unknown,
        Self::Failing,
        Self::Offline,
    ];
}

impl fmt::Display for Delivery {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

impl HostStatus {
    pub fn is_current(&self) -> bool {
        self.state == Delivery::Current
    }
}

/// One line: its name, its state and the cause.
impl fmt::Display for HostStatus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} is {}", self.name, self.state)?;
        self.error
            .iter()
            .try_for_each(|error| write!(out, ": {error}"))
    }
}
