use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::diagnostic::{Diagnostic, Result};

/// Whether the user has pressed Ctrl-C.
#[derive(Clone, Default)]
pub(crate) struct Stop(CancellationToken);

impl Stop {
    pub(crate) fn request(&self) {
        self.0.cancel();
    }

    /// Runs `work` unless the user interrupts it.
    pub(crate) async fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match self.0.run_until_cancelled(work).await {
            Some(outcome) => outcome,
            None => Err(Self::error()),
        }
    }

    /// Runs `work`. After an interrupt it gets `grace` to end, and `None` means that it did not.
    pub(crate) async fn run_with_grace<T>(
        &self,
        grace: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let deadline = async {
            self.0.cancelled().await;
            tokio::time::sleep(grace).await;
        };
        tokio::select! {
            outcome = work => Some(outcome),
            () = deadline => None,
        }
    }

    pub(crate) fn error() -> Diagnostic {
        Diagnostic::error(
            "interrupted",
            "The transfer was stopped. Run the command again.",
        )
    }
}
