//! What a server is started with.

use std::path::PathBuf;

use davkeep_certs::Lifetimes;

use crate::intercept::Interceptor;
use crate::net::ListenOptions;

/// The methods of `Builder` describe the fields.
#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) root: Option<PathBuf>,
    pub(super) state: Option<PathBuf>,
    pub(super) addresses: ListenOptions,
    pub(super) config: Option<PathBuf>,
    pub(super) ready_file: Option<PathBuf>,
    pub(super) fsync: bool,
    pub(super) lifetimes: Lifetimes,
    pub(super) is_test: bool,
    pub(super) interceptor: Option<Interceptor>,
    pub(super) keep_uploads: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            root: None,
            state: None,
            addresses: ListenOptions {
                listen: "127.0.0.1:0".to_owned(),
                url: None,
                boot_listen: None,
                boot_url: None,
            },
            config: None,
            ready_file: None,
            fsync: true,
            lifetimes: Lifetimes::default(),
            is_test: false,
            interceptor: None,
            keep_uploads: None,
        }
    }
}
