//! What a resource is, with no trace of the wire protocol.

#![allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "the models are not in use yet"
)]

mod attr;
mod declaration;
mod diagnostic;
mod dispatcher;
mod model;
mod name;
mod schema;
mod stop;
mod value;

pub(crate) use attr::{Attr, AttrType, List, Map};
pub(crate) use declaration::{Declaration, computed, flatten, optional, required};
pub(crate) use diagnostic::{Diagnostic, Diagnostics, Result};
pub(crate) use dispatcher::{Host, Part};
pub(crate) use model::{Field, Model, model};
pub(crate) use name::Name;
pub(crate) use schema::{Attribute, BlockKind, Kind, Presence, Schema};
pub(crate) use stop::Stop;
pub(crate) use value::Value;

use std::time::SystemTime;

use async_trait::async_trait;

/// Anything that a user writes a block for.
pub(crate) trait Block: Send + Sync {
    fn schema(&self) -> Schema;

    /// Checks that span attributes. Any value may be unknown.
    fn validate(&self, _config: &Value) -> Result<()> {
        Ok(())
    }
}

pub(crate) trait Provider: Block {
    fn configure(&self, config: Value) -> Result<()>;
}

/// One instance of a resource, as Terraform stores it.
#[derive(Clone, Default)]
pub(crate) struct Object {
    pub(crate) state: Value,
    pub(crate) private: Vec<u8>,
}

pub(crate) struct Plan {
    pub(crate) object: Object,
    /// The attributes whose change forces a replacement.
    pub(crate) replace: Vec<&'static str>,
}

/// What an apply is to bring about.
pub(crate) struct Change {
    /// Null for a create.
    pub(crate) prior: Value,
    pub(crate) planned: Object,
    /// Only for write-only values: `ignore_changes` has shaped the plan, but not this.
    pub(crate) config: Value,
    /// An apply is not cut off from outside, so that it can return what it has already done.
    pub(crate) stop: Stop,
}

/// A managed resource. It may return write-only values: the [`Host`] nulls them.
#[async_trait]
pub(crate) trait Resource: Block {
    /// Hears of each stored object, before Terraform reads, plans or deletes it.
    fn notice(&self, _stored: &Value) {}

    /// `None` if the object is gone.
    async fn read(&self, prior: Object, notes: &Diagnostics) -> Result<Option<Object>>;

    /// Plans a create (a null prior state), an update or a replacement.
    ///
    /// A replacement is planned twice, the second time as a create, and its delete gets that plan's private state.
    ///
    /// `proposed` is `config` without write-only values, and with the prior's computed ones.
    async fn plan(
        &self,
        prior: Object,
        proposed: Value,
        config: &Value,
        notes: &Diagnostics,
    ) -> Result<Plan>;

    /// Plans a delete that is no part of a replacement. Returns the private state for it.
    async fn plan_delete(&self, prior: Object) -> Result<Vec<u8>> {
        Ok(prior.private)
    }

    /// Creates or updates. On an error, the prior state stays. A create that only notes its error is stored as tainted.
    async fn apply(&self, change: Change, notes: &Diagnostics) -> Result<Object>;

    async fn delete(&self, prior: Object, notes: &Diagnostics) -> Result<()>;

    /// A state for [`read`](Self::read) to fill in. An import by identity passes its first attribute as `id`.
    async fn import(&self, _id: &str, _identity: &Value) -> Result<Object> {
        Err(Diagnostic::error(
            "this resource cannot be imported",
            "Let Terraform create a new one.",
        ))
    }
}

#[async_trait]
pub(crate) trait DataSource: Block {
    async fn read(&self, config: Value) -> Result<Value>;
}

/// Something that lasts until it is closed, if it is renewed in time.
pub(crate) struct Lease {
    pub(crate) key: Vec<u8>,
    pub(crate) renew_at: SystemTime,
}

#[async_trait]
pub(crate) trait Ephemeral: Block {
    async fn open(&self, config: Value) -> Result<(Value, Option<Lease>)>;

    /// Returns when to renew next. It cannot fail, because Terraform drops the error and never renews again.
    async fn renew(&self, _key: &[u8]) -> Option<SystemTime> {
        None
    }

    async fn close(&self, _key: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Called when the provider ends. After a failed or interrupted run, the CLI closes nothing.
    async fn close_all(&self) {}
}
