use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

/// A host that asks for a longer pause than this is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub type Result<T> = std::result::Result<T, Error>;

/// Why an operation failed. Its caller says which one, and where.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: String,
    /// What to do about it, in whole sentences.
    pub advice: String,
    pub(crate) retry: Retry,
    /// The HTTP status behind it, or the one that means the same.
    pub(crate) status: Option<u16>,
    /// The write failed, but the host may have taken it.
    pub(crate) may_have_landed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Retry {
    Never,
    Soon,
    After(Duration),
}

impl Error {
    pub(crate) fn new(cause: impl ToString, advice: impl Into<String>) -> Self {
        Self {
            cause: cause.to_string(),
            advice: advice.into(),
            retry: Retry::Never,
            status: None,
            may_have_landed: false,
        }
    }

    /// One that another try may not meet.
    pub(crate) fn transient(self) -> Self {
        Self {
            retry: Retry::Soon,
            ..self
        }
    }

    /// The host does not let this client do that.
    pub(crate) fn forbidden(self) -> Self {
        Self {
            status: Some(403),
            ..self
        }
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.status == Some(403)
    }

    pub(crate) fn needs_davkeep() -> Self {
        Self::new(
            "boot links need a davkeep server, and this is another",
            "Point this block at davkeep, started with --boot-listen.",
        )
    }

    pub(crate) fn local(cause: std::io::Error) -> Self {
        Self::new(
            cause,
            "Apply again when nothing is writing to the local file.",
        )
    }

    pub(crate) fn exists() -> Self {
        Self::new(
            "a file is already there, and overwrite is false",
            "Import the file, remove it, or set overwrite = true.",
        )
    }

    pub(crate) fn is_directory() -> Self {
        Self::new(
            "it is a directory",
            "Choose another path, or remove the directory.",
        )
    }

    pub(crate) fn is_file() -> Self {
        Self::new(
            "a file is where a directory should be",
            "Choose another path, or remove the file.",
        )
    }
}

/// The one retry policy: up to `retries` more tries, from 0.2 s apart, doubling, or as the host asks.
pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(
    retries: usize,
    attempt: impl FnMut() -> F,
) -> Result<T> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(Duration::from_secs(10))
        .with_max_times(retries)
        .with_jitter();
    attempt
        .retry(backoff)
        .adjust(|error, pause| match error.retry {
            Retry::Never => None,
            Retry::Soon => pause,
            Retry::After(asked) => pause
                .map(|pause| pause.max(asked))
                .filter(|_| asked <= LONGEST_PAUSE),
        })
        .await
}
