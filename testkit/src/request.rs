//! A request that the provider sent, as the wire recorded it.

use std::fmt;

use davkeep::intercept::{Interceptor, RecordedRequest};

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
    pub(crate) fn all(interceptor: &Interceptor) -> Vec<Self> {
        let (recorded, _) = interceptor.requests();
        let requests = recorded.into_iter().filter(|entry| entry.refused.is_none());
        let convert = |request: RecordedRequest| Self {
            method: request.method,
            path: request.path,
            status: request.status,
            faulted: request.fault.is_some(),
            headers: request.headers,
        };
        requests.map(convert).collect()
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
