//! The traits that the provider and its resources implement, and the types in their methods.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::diagnostic::{Diagnostic, Diagnostics, Name, Result};
use super::model::Model;

/// Anything that a user writes a block for.
pub(crate) trait Block: Send + Sync + 'static {
    /// The struct that holds its configuration, its plan and its state.
    type Model: Model;

    const NAME: &str;
    /// In Markdown.
    const DESCRIPTION: &str;

    /// Checks what the check of a single attribute cannot. Any value may be unknown.
    fn validate(&self, _config: &Self::Model) -> Result<()> {
        Ok(())
    }
}

pub(crate) trait Provider: Block {
    fn configure(&self, config: Self::Model, diagnostics: &Diagnostics) -> Result<()>;
}

/// A managed resource. It may return write-only values, because the framework nulls them.
#[async_trait]
pub(crate) trait Resource: Block {
    /// The attributes that make up its identity. An import by identity requires the first.
    fn identity() -> Vec<Name> {
        Vec::new()
    }

    /// Returns `None` if the object is gone.
    async fn read(
        &self,
        prior: Object<Self::Model>,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Object<Self::Model>>>;

    /// Plans a create, an update or a replacement.
    ///
    /// Terraform plans a replacement twice, the second time as a create. The delete of the old
    /// object gets the private state of that second plan.
    async fn plan(
        &self,
        request: PlanRequest<Self::Model>,
        diagnostics: &Diagnostics,
    ) -> Result<Plan<Self::Model>>;

    /// Plans a delete that is not part of a replacement. Returns the private state for it.
    async fn plan_delete(&self, prior: Object<Self::Model>) -> Result<Vec<u8>> {
        Ok(prior.private)
    }

    /// Creates or updates the object. If it returns an error, the prior state stays.
    ///
    /// If a create adds an error to `diagnostics` and returns an object, Terraform stores that
    /// object as tainted.
    async fn apply(
        &self,
        request: ApplyRequest<Self::Model>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<Self::Model>>;

    async fn delete(&self, prior: Object<Self::Model>, diagnostics: &Diagnostics) -> Result<()>;

    /// Returns a state for [`read`](Self::read) to fill in.
    ///
    /// In an import by identity, `id` is the identity's first attribute. In an import by id, every
    /// attribute of `identity` is null.
    async fn import(&self, _id: &str, _identity: Self::Model) -> Result<Object<Self::Model>> {
        Err(Diagnostic::error(
            "this resource cannot be imported",
            "Let Terraform create a new one.",
        ))
    }
}

#[async_trait]
pub(crate) trait DataSource: Block {
    /// Returns `config` with its computed attributes filled in.
    async fn read(&self, config: Self::Model) -> Result<Self::Model>;
}

#[async_trait]
pub(crate) trait Ephemeral: Block {
    /// Returns `config` with its computed attributes filled in.
    async fn open(
        &self,
        config: Self::Model,
        diagnostics: &Diagnostics,
    ) -> Result<(Self::Model, Option<Lease>)>;

    /// Returns when to renew next.
    ///
    /// It cannot fail, because Terraform would drop the error and never renew again.
    async fn renew(&self, _key: &[u8]) -> Option<SystemTime> {
        None
    }

    async fn close(&self, _key: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Called when the provider ends. The CLI closes nothing after a failed or interrupted run.
    async fn close_all(&self) {}
}

/// One instance of a resource, as Terraform stores it.
#[derive(Clone, Default)]
pub(crate) struct Object<M> {
    pub(crate) state: M,
    /// Terraform stores these bytes with the state, and never shows them.
    pub(crate) private: Vec<u8>,
}

pub(crate) struct PlanRequest<M> {
    /// `None` for a create.
    pub(crate) prior: Option<M>,
    pub(crate) private: Vec<u8>,
    /// The configuration without its write-only values. The computed values are those of `prior`,
    /// and unknown for a create.
    pub(crate) proposed: M,
    pub(crate) config: M,
}

pub(crate) struct Plan<M> {
    pub(crate) state: M,
    pub(crate) private: Vec<u8>,
    /// The top-level attributes whose change forces a replacement.
    pub(crate) requires_replace: Vec<Name>,
}

pub(crate) struct ApplyRequest<M> {
    /// `None` for a create.
    pub(crate) prior: Option<M>,
    pub(crate) planned: Object<M>,
    /// Read only write-only values from this. `ignore_changes` applies to the plan, but not here.
    pub(crate) config: M,
    /// An apply has to watch for Ctrl-C itself, so that it can return what it has already done.
    pub(crate) stop: Stop,
}

/// Something that lasts until it is closed, if it is renewed in time.
pub(crate) struct Lease {
    pub(crate) key: Vec<u8>,
    pub(crate) renew_at: SystemTime,
}

impl<M> Object<M> {
    /// An object without private state.
    pub(crate) fn new(state: M) -> Self {
        Self {
            state,
            private: Vec::new(),
        }
    }

    pub(super) fn map<N>(self, convert: impl FnOnce(M) -> N) -> Object<N> {
        Object {
            state: convert(self.state),
            private: self.private,
        }
    }
}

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
