use std::time::Duration;

/// How much one client may ask of the server.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub(crate) upload_size: u64,
    pub(crate) xml_size: u64,
    pub(crate) handshake_timeout: Duration,
    pub(crate) stall_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            upload_size: 16 << 30,
            xml_size: 64 << 10,
            handshake_timeout: Duration::from_secs(10),
            stall_timeout: Duration::from_secs(60),
        }
    }
}
