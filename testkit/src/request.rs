//! A request that the provider sent, as the wire recorded it.

use std::fmt;

/// A request that reached the wire. Its body is not kept.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    pub method: String,
    /// Without percent-encoding.
    pub path: String,
    /// The status of the reply, once there is one, even if it never reached the client.
    pub status: Option<u16>,
    /// Whether a fault was applied to it.
    pub faulted: bool,
    headers: http::HeaderMap,
}

impl Request {
    pub(crate) fn new(head: &http::request::Parts) -> Self {
        let path = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
        Self {
            method: head.method.to_string(),
            path: path.into_owned(),
            status: None,
            faulted: false,
            headers: head.headers.clone(),
        }
    }

    /// A header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// Headers are left out, since they may hold a password.
impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {} -> ", self.method, self.path)?;
        match self.status {
            Some(status) => write!(out, "{status}")?,
            None => write!(out, "no reply")?,
        }
        if self.faulted {
            write!(out, " (fault)")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
