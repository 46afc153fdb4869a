use std::time::Duration;

use bytes::Bytes;
use davkeep_client::routes::MODE;
use headers::Header;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, StatusCode};
use reqwest::Response;

use super::explain;
use crate::remote::content::Sink;
use crate::remote::error::{Error, Result};

/// An HTTP response whose body is read under the idle timeout.
pub(super) struct Reply {
    response: Response,
    idle_timeout: Duration,
    /// The server redirects to the same URL with a final slash, as it does for directories.
    pub(super) is_directory_redirect: bool,
}

impl Reply {
    pub(super) fn new(response: Response, idle_timeout: Duration) -> Self {
        Self {
            response,
            idle_timeout,
            is_directory_redirect: false,
        }
    }

    pub(super) fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub(super) fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers().get(name)?.to_str().ok()
    }

    /// Reads only the first header of that name, because a proxy may have added a second.
    pub(super) fn typed_header<H: Header>(&self) -> Option<H> {
        let first = self.headers().get(H::name())?;
        H::decode(&mut std::iter::once(first)).ok()
    }

    pub(super) fn is_from_apache(&self) -> bool {
        self.typed_header::<headers::Server>()
            .is_some_and(|server| server.as_str().starts_with("Apache"))
    }

    pub(super) fn is_from_davkeep(&self) -> bool {
        self.typed_header::<headers::Server>()
            .is_some_and(|server| server.as_str() == "davkeep")
    }

    /// The mode of the file, if the server tells it.
    pub(super) fn mode(&self) -> Option<u32> {
        u32::from_str_radix(self.header(MODE)?, 8).ok()
    }

    pub(super) async fn download(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.check_not_compressed()?;
        sink.restart();
        while let Some(chunk) = self.chunk().await? {
            sink.write(&chunk).map_err(|cause| Error::new(cause, ""))?;
        }
        Ok(())
    }

    /// We ask for no compression, and a compressed body is not the file.
    pub(super) fn check_not_compressed(&self) -> Result<()> {
        for coding in self.headers().get_all(CONTENT_ENCODING) {
            if coding.is_empty() || coding.as_bytes().eq_ignore_ascii_case(b"identity") {
                continue;
            }
            return Err(Error::new(
                format!(
                    "the server sent it with Content-Encoding {coding:?}, \
                     although none was accepted"
                ),
                "Turn compression off for this folder, on the server and on any proxy before it.",
            ));
        }
        Ok(())
    }

    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>> {
        match tokio::time::timeout(self.idle_timeout, self.response.chunk()).await {
            Ok(chunk) => chunk.map_err(explain::transport),
            Err(_) => Err(explain::idle_timeout(self.idle_timeout)),
        }
    }
}
