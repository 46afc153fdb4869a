//! The paths that the server answers itself, and its own headers. No file can have such a path.

use http::Method;

/// What every route starts with.
pub const PREFIX: &str = "/.davkeep/";
/// On the boot listener, the files of links are below this.
pub const LINKS: &str = "/.davkeep/links";
/// On the plain HTTP listener, `/MAC.ign` below this is the pointer of that machine.
pub const POINTERS: &str = "/.davkeep/boot";
pub const IDENTITIES: &str = "/.davkeep/identities";
/// The routes of test mode are below this.
pub const TEST: &str = "/.davkeep/test";

/// Each route's method, and its path after [`PREFIX`]. `*` stands for an ID.
const TABLE: &[(Route, Method, &str)] = &[
    (Route::Health, Method::GET, "health"),
    (Route::Metrics, Method::GET, "metrics"),
    (Route::ListLinks, Method::GET, "links"),
    (Route::CreateLink, Method::POST, "links"),
    (Route::Link, Method::GET, "links/*"),
    (Route::ExtendLink, Method::PATCH, "links/*"),
    (Route::RevokeLink, Method::DELETE, "links/*"),
    (Route::RearmLink, Method::POST, "links/*/rearm"),
    (Route::ListIdentities, Method::GET, "identities"),
    (Route::Invite, Method::POST, "identities"),
    (Route::Identity, Method::GET, "identities/*"),
    (Route::SetGroups, Method::PATCH, "identities/*"),
    (Route::RevokeIdentity, Method::DELETE, "identities/*"),
    (Route::SetRecipient, Method::PUT, "host/recipient"),
    (Route::Report, Method::PUT, "host/report"),
    (Route::Hosts, Method::GET, "hosts"),
    (Route::QueryHosts, Method::POST, "hosts"),
    (Route::Copies, Method::GET, "copies"),
    (Route::Restore, Method::POST, "restore"),
    (Route::AddFault, Method::POST, "test/faults"),
    (Route::ClearFaults, Method::DELETE, "test/faults"),
    (Route::Requests, Method::GET, "test/requests"),
    (Route::ClearRequests, Method::DELETE, "test/requests"),
    (Route::Certificate, Method::POST, "test/certificates"),
    (Route::Reset, Method::POST, "test/reset"),
];

/// A call of the API on the mTLS listener.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Health,
    Metrics,
    ListLinks,
    CreateLink,
    Link,
    ExtendLink,
    RevokeLink,
    RearmLink,
    ListIdentities,
    Invite,
    Identity,
    SetGroups,
    RevokeIdentity,
    SetRecipient,
    Report,
    Hosts,
    QueryHosts,
    Copies,
    Restore,
    AddFault,
    ClearFaults,
    Requests,
    ClearRequests,
    Certificate,
    Reset,
}

impl Route {
    /// The method and the path of a call.
    pub(crate) fn call(self, id: &str) -> (Method, String) {
        let row = TABLE.iter().find(|(route, ..)| *route == self);
        let (_, method, pattern) = row.expect("each route has a row");
        let path = pattern.replace("/*", &member("", id));
        (method.clone(), format!("{PREFIX}{path}"))
    }

    /// The route and the ID that a request names. The error lists the methods that its path has.
    pub fn find<'a>(method: &Method, path: &'a str) -> Result<(Self, &'a str), Vec<&'static str>> {
        let path = path
            .strip_prefix(PREFIX)
            .unwrap_or(path)
            .trim_end_matches('/');
        let mut allowed = Vec::new();
        for (route, own_method, pattern) in TABLE {
            let id = match pattern.split_once('*') {
                Some((start, end)) => path.strip_prefix(start).and_then(|id| id.strip_suffix(end)),
                None => (path == *pattern).then_some(""),
            };
            let Some(id) = id.filter(|id| !id.contains('/')) else {
                continue;
            };
            if method == own_method || (method == Method::HEAD && own_method == Method::GET) {
                return Ok((*route, id));
            }
            allowed.push(own_method.as_str());
        }
        Err(allowed)
    }
}

/// The header of a refusal that holds its code, so that no client has to read the reason.
pub const ERROR: &str = "davkeep-error";

/// The values of [`ERROR`] that our own clients act on. The manual lists all.
pub mod code {
    pub const NO_BOOT_LISTENER: &str = "no_boot_listener";
}

/// Enrollment over Secure Transport (RFC 7030).
pub mod est {
    /// What each operation's path starts with. An invitation's `enroll_url` ends with it.
    pub const BASE: &str = "/.well-known/est";
    /// On both TLS listeners.
    pub const CACERTS: &str = "/cacerts";
    /// On both TLS listeners. The server asks for no attribute.
    pub const CSR_ATTRIBUTES: &str = "/csrattrs";
    /// On the boot listener.
    pub const SIMPLE_ENROLL: &str = "/simpleenroll";
    /// On the mTLS listener.
    pub const SIMPLE_REENROLL: &str = "/simplereenroll";

    pub const REQUEST_TYPE: &str = "application/pkcs10";
    pub const REPLY_TYPE: &str = "application/pkcs7-mime; smime-type=certs-only";
    /// A header of [`SIMPLE_ENROLL`]: the public half of the host's key for sealed files.
    pub const RECIPIENT: &str = "davkeep-recipient";
    /// A header of [`CACERTS`]: the subject of the CA that signs new certificates, as hex DER.
    pub const NEWEST_CA: &str = "davkeep-newest-ca";
}

/// A header with a file's mode, in octal. A PUT or a PATCH sets the mode with it. The reply to a
/// PROPFIND tells the mode, and so does the refusal of a PUT for its mode.
pub const MODE: &str = "davkeep-mode";
/// In place of a number in a PUT's [`MODE`]: only the file's owner may open it.
pub const PRIVATE_MODE: &str = "private";

/// The ETag of a missing file. A request with it is held until the file appears.
pub const ABSENT_ETAG: &str = "\"absent\"";

/// The path of one member of a collection such as [`LINKS`].
pub fn member(collection: &str, id: &str) -> String {
    let id = percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC);
    format!("{collection}/{id}")
}

/// What follows `collection` in `path`. It is empty for the collection itself.
pub fn below<'a>(collection: &str, path: &'a str) -> Option<&'a str> {
    match path.strip_prefix(collection)? {
        "" => Some(""),
        rest => rest.strip_prefix('/'),
    }
}

/// How an ETag starts if nothing about the file's content or size went into it. The promise is in
/// the ETag itself, so it is gone if a proxy puts its own ETag there.
pub const OPAQUE_ETAG_START: &str = "\"davkeep-opaque-";

/// A GET or HEAD of a file that has this header gets it back, with that path's secret key as hex.
pub const DIGEST_KEY: &str = "davkeep-digest-key";
