//! The paths that the server answers itself. No file can have one of them.

/// What every route starts with.
pub const PREFIX: &str = "/.davkeep/";
pub const HEALTH: &str = "/.davkeep/health";
pub const METRICS: &str = "/.davkeep/metrics";
/// On the mTLS listener this manages boot links. On the boot listener it serves their files.
pub const LINKS: &str = "/.davkeep/links";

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
