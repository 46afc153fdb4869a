use std::fmt;

/// The name of a declared attribute.
///
/// Code outside the framework gets one only from a model's `names()`, so it cannot be misspelled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Name(pub(super) &'static str);

impl Name {
    pub(crate) fn as_str(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.0)
    }
}
