use std::sync::{Mutex, PoisonError};

pub(crate) type Result<T> = std::result::Result<T, Diagnostic>;

/// A message for the user: what failed and where in `summary`, and what to do in `detail`.
#[derive(Clone, Debug)]
pub(crate) struct Diagnostic {
    pub(crate) is_error: bool,
    pub(crate) summary: String,
    pub(crate) detail: String,
    /// The attribute that it is about, outermost name first.
    pub(crate) path: Vec<&'static str>,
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

    /// Places it inside the attribute `name`.
    pub(crate) fn at(mut self, name: impl Into<super::Name>) -> Self {
        self.path.insert(0, name.into().as_str());
        self
    }
}

impl Diagnostics {
    pub(crate) fn add(&self, diagnostic: Diagnostic) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(diagnostic);
    }

    /// The value of a success; a failure is noted.
    pub(crate) fn note<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|diagnostic| self.add(diagnostic)).ok()
    }

    pub(crate) fn has_error(&self) -> bool {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .any(|it| it.is_error)
    }

    pub(crate) fn into_vec(self) -> Vec<Diagnostic> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
