//! What the routes know about the other end of a connection.

use std::net::SocketAddr;
use std::sync::Arc;

use super::context::Settings;
use crate::access::Identity;
use crate::audit::Trail;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ListenerKind {
    /// WebDAV and the API, behind mutual TLS.
    Dav,
    /// Links and public folders, over TLS without client certificates.
    Boot,
    /// Public folders over plain HTTP, and ACME's HTTP-01.
    Public,
    /// ACME's HTTP-01 alone.
    Challenge,
}

/// A client, as the current settings see it.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) listener: ListenerKind,
    pub(crate) address: SocketAddr,
    pub(crate) settings: Arc<Settings>,
    /// `None` without a client certificate.
    pub(crate) identity: Option<Arc<Identity>>,
    /// That of the present request.
    pub(crate) trail: Trail,
}
