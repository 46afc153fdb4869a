//! The body of a LOCK that asks for a new lock.

use http::StatusCode;

use super::{Call, Depth, xml};
use crate::http::reply::{self, Refusal, Response, XML};

/// Each lock is stored with its owner, and repeated in every listing below it.
const LARGEST_OWNER: usize = 4096;

pub(crate) struct Lockinfo {
    shared: bool,
    /// The `owner` element, as the client sent it.
    pub(crate) owner: String,
}

impl Lockinfo {
    pub(crate) fn parse(body: &str, deepest: usize) -> Result<Self, Refusal> {
        let document = xml::parse(body, "lockinfo", deepest)?;
        let root = document.root_element();
        let has = |outer: &str, inner: &str| {
            xml::child(root, outer)
                .and_then(|it| xml::child(it, inner))
                .is_some()
        };
        let shared = has("lockscope", "shared");
        if shared == has("lockscope", "exclusive") || !has("locktype", "write") {
            return Err(Refusal::bad_request(
                "a lockinfo needs the locktype write, and the lockscope exclusive or shared",
            ));
        }
        let owner = xml::child(root, "owner")
            .map(xml::detach)
            .unwrap_or_default();
        if owner.len() > LARGEST_OWNER {
            let reason = format!("a lock's owner may take {LARGEST_OWNER} bytes");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        Ok(Self { shared, owner })
    }

    /// For `dav-server`, which refuses the unknown elements that RFC 4918 says to ignore.
    pub(crate) fn bare_xml(&self) -> String {
        let scope = if self.shared { "shared" } else { "exclusive" };
        format!(
            r#"<lockinfo xmlns="DAV:"><lockscope><{scope}/></lockscope><locktype><write/></locktype></lockinfo>"#
        )
    }

    /// The answer that section 9.10.3 asks for, if a member's lock is in the way of a folder's.
    pub(crate) fn blocked_by_member(&self, call: &Call) -> Result<Option<Response>, Refusal> {
        let is_deep = call.depth()? == Depth::Infinity;
        let blocker = is_deep
            .then(|| call.site.locks.blocker_below(&call.path, self.shared))
            .flatten();
        Ok(blocker.map(|blocker| {
            let mut out = [xml::PROLOGUE, xml::MULTISTATUS].concat();
            for (href, status) in
                [(blocker.path.href(blocker.is_folder), "423 Locked"), (call.path.href(true), "424 Failed Dependency")]
            {
                out += &format!(
                    "<D:response><D:href>{href}</D:href><D:status>HTTP/1.1 {status}</D:status></D:response>\n"
                );
            }
            reply::whole(StatusCode::MULTI_STATUS, XML, out + xml::END)
        }))
    }
}
