//! Messages for the user, and the names of the attributes that they are about.

use std::fmt;

use parking_lot::Mutex;

pub(crate) type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// A message for the user. `summary` says what failed and where, and `detail` says what to do.
#[derive(Clone, Debug)]
pub(crate) struct Diagnostic {
    pub(crate) is_error: bool,
    pub(crate) summary: String,
    pub(crate) detail: String,
    /// The attribute that it is about, outermost name first.
    pub(crate) path: Vec<Name>,
}

/// All that one call has to tell the user.
#[derive(Default)]
pub(crate) struct Diagnostics(Mutex<Vec<Diagnostic>>);

impl Diagnostic {
    pub(crate) fn error(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            is_error: true,
            summary: summary.into(),
            detail: detail.into(),
            path: Vec::new(),
        }
    }

    pub(crate) fn warning(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self::error(summary, detail).into_warning()
    }

    pub(crate) fn into_warning(self) -> Self {
        Self {
            is_error: false,
            ..self
        }
    }

    pub(super) fn into_error(self) -> Self {
        Self {
            is_error: true,
            ..self
        }
    }

    /// For an error at plan. A destroy starts with an ordinary plan, so the error stops it too.
    pub(crate) fn with_way_to_destroy(mut self) -> Self {
        if !self.detail.contains("-refresh=false") {
            self.detail += "\n\nTo destroy, add -refresh=false.";
        }
        self
    }

    /// Places it inside the attribute `name`.
    pub(crate) fn at(mut self, name: Name) -> Self {
        self.path.insert(0, name);
        self
    }
}

impl Diagnostics {
    pub(crate) fn add(&self, diagnostic: Diagnostic) {
        self.0.lock().push(diagnostic);
    }

    /// Returns the value of a success, and adds the diagnostic of a failure.
    pub(crate) fn ok_or_add<T>(&self, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(diagnostic) => {
                self.add(diagnostic);
                None
            }
        }
    }

    pub(crate) fn has_error(&self) -> bool {
        self.0.lock().iter().any(|diagnostic| diagnostic.is_error)
    }

    pub(crate) fn into_vec(self) -> Vec<Diagnostic> {
        self.0.into_inner()
    }
}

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
