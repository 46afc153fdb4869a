//! The paths that the server answers itself. No file can have one of them.

/// What every route starts with.
pub const PREFIX: &str = "/.davkeep/";
pub const HEALTH: &str = "/.davkeep/health";
pub const METRICS: &str = "/.davkeep/metrics";
/// On the mTLS listener this manages boot links. On the boot listener it serves their files.
pub const LINKS: &str = "/.davkeep/links";
/// Follows the path of a link, to open it again.
pub const REARM: &str = "/rearm";
/// On the plain HTTP listener, `/MAC.ign` below this is the pointer of that machine.
pub const POINTERS: &str = "/.davkeep/boot";

/// Invites hosts, and manages their identities.
pub const IDENTITIES: &str = "/.davkeep/identities";

/// Makes an old version of a file its content again.
pub const RESTORE: &str = "/.davkeep/restore";

/// The routes of test mode are below this.
pub const TEST: &str = "/.davkeep/test";

/// Enrollment over Secure Transport (RFC 7030).
pub mod est {
    /// What each operation's path starts with. An invitation's `enroll_url` ends with it.
    pub const BASE: &str = "/.well-known/est";
    /// On both TLS listeners.
    pub const CACERTS: &str = "/cacerts";
    /// On the boot listener.
    pub const SIMPLE_ENROLL: &str = "/simpleenroll";
    /// On the mTLS listener.
    pub const SIMPLE_REENROLL: &str = "/simplereenroll";

    pub const REQUEST_TYPE: &str = "application/pkcs10";
    pub const REPLY_TYPE: &str = "application/pkcs7-mime; smime-type=certs-only";
    /// A header of a host's requests: the public half of its key for sealed files.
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
