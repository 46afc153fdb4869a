use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::ServerConfig;

use crate::limits::Limits;
use crate::store::Store;

/// What all connections of one running server share.
pub(crate) struct Site {
    pub(crate) store: Arc<Store>,
    pub(crate) limits: Limits,
    pub(crate) tls: ArcSwap<ServerConfig>,
}
