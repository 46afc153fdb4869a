//! The XML of locks: the body of a LOCK, and how a lock is shown.

use std::time::SystemTime;

use http::StatusCode;

use super::xml;
use crate::http::Refusal;
use crate::locks::Lock;
use crate::store::StorePath;

/// Each lock is stored with its owner, and repeated in every listing below it.
const LARGEST_OWNER: usize = 4096;

/// The body of a LOCK that asks for a new lock.
pub(super) struct Lockinfo {
    shared: bool,
    /// The `owner` element, as the client sent it.
    pub(super) owner: String,
}

impl Lockinfo {
    pub(super) fn parse(body: &str, depth_limit: usize) -> Result<Self, Refusal> {
        let document = xml::parse(body, "lockinfo", depth_limit)?;
        let root = document.root_element();
        let has = |outer: &str, inner: &str| {
            xml::child(root, outer).is_some_and(|outer| xml::child(outer, inner).is_some())
        };
        let shared = has("lockscope", "shared");
        if shared == has("lockscope", "exclusive") || !has("locktype", "write") {
            return Err(Refusal::bad_request(
                "a lockinfo needs the locktype write, and the lockscope exclusive or shared",
            ));
        }
        let owner = xml::child(root, "owner").map(xml::detach);
        let owner = owner.unwrap_or_default();
        if owner.len() > LARGEST_OWNER {
            let reason = format!("a lock's owner may take {LARGEST_OWNER} bytes");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        Ok(Self { shared, owner })
    }

    /// For `dav-server`, which refuses the unknown elements that RFC 4918 says to ignore.
    pub(super) fn to_minimal_xml(&self) -> String {
        format!(
            "<lockinfo xmlns=\"DAV:\"><lockscope><{}/></lockscope>\
             <locktype><write/></locktype></lockinfo>",
            scope(self.shared)
        )
    }
}

pub(super) fn active_lock(lock: &Lock) -> String {
    let Lock { token, owner, .. } = lock;
    let scope = scope(lock.shared);
    let depth = if lock.deep { "infinity" } else { "0" };
    let time_left = lock.expires.duration_since(SystemTime::now());
    let seconds = time_left.unwrap_or_default().as_secs_f64().ceil();
    let root = lock.path.href(lock.is_folder);
    format!(
        "<D:activelock><D:lockscope><D:{scope}/></D:lockscope><D:locktype><D:write/></D:locktype>\
         <D:depth>{depth}</D:depth>{owner}<D:timeout>Second-{seconds}</D:timeout>\
         <D:locktoken><D:href>{token}</D:href></D:locktoken>\
         <D:lockroot><D:href>{root}</D:href></D:lockroot></D:activelock>"
    )
}

/// The answer to a LOCK that succeeded.
pub(super) fn granted(lock: &Lock) -> String {
    format!(
        "{}<D:prop xmlns:D=\"DAV:\"><D:lockdiscovery>{}</D:lockdiscovery></D:prop>\n",
        xml::PROLOGUE,
        active_lock(lock)
    )
}

/// The answer of RFC 4918, section 9.10.3, when a member's lock is in the way of a folder's.
pub(super) fn blocked_by_member(folder: &StorePath, member_lock: &Lock) -> String {
    let response = |href: String, status: &str| {
        format!(
            "<D:response><D:href>{href}</D:href>\
             <D:status>HTTP/1.1 {status}</D:status></D:response>\n"
        )
    };
    let member = response(member_lock.path.href(member_lock.is_folder), "423 Locked");
    let folder = response(folder.href(true), "424 Failed Dependency");
    [xml::PROLOGUE, xml::MULTISTATUS, &member, &folder, xml::END].concat()
}

fn scope(shared: bool) -> &'static str {
    if shared { "shared" } else { "exclusive" }
}
