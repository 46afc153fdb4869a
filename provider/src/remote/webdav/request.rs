use headers::{Header, HeaderMapExt};
use http::{HeaderMap, Method};

use crate::remote::content::Content;

/// An HTTP request that can be sent more than once.
pub(super) struct Request<'a> {
    pub(super) method: Method,
    pub(super) url: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Option<&'a Content>,
}

impl<'a> Request<'a> {
    pub(super) fn new(method: &str, url: String) -> Self {
        let method = Method::from_bytes(method.as_bytes()).expect("our method names are valid");
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: None,
        }
    }

    /// The header is left out if `value` is not valid in one.
    pub(super) fn header(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = value.parse() {
            self.headers.insert(name, value);
        }
        self
    }

    pub(super) fn typed_header(mut self, header: impl Header) -> Self {
        self.headers.typed_insert(header);
        self
    }

    pub(super) fn body(mut self, content: &'a Content) -> Self {
        self.body = Some(content);
        self
    }
}
