//! Calls the resources, and keeps the rules that hold for all of them.

use futures_util::future::join_all;

use super::{
    Block, Change, DataSource, Diagnostic, Diagnostics, Ephemeral, Object, Plan, Presence,
    Provider, Resource, Result, Schema, Stop, Value,
};

/// The only version that our schemas have had. Attributes are added, and read as null from older states.
const SCHEMA_VERSION: i64 = 0;

/// A whole provider.
pub(crate) struct Host {
    pub(crate) provider: Part<dyn Provider>,
    pub(crate) resources: Vec<Part<dyn Resource>>,
    pub(crate) data_sources: Vec<Part<dyn DataSource>>,
    pub(crate) ephemerals: Vec<Part<dyn Ephemeral>>,
    pub(crate) stop: Stop,
}

/// A block, with its schema made once.
pub(crate) struct Part<T: ?Sized> {
    pub(crate) schema: Schema,
    pub(crate) block: Box<T>,
}

impl Host {
    pub(crate) async fn close_leases(&self) {
        join_all(self.ephemerals.iter().map(|it| it.block.close_all())).await;
    }
}

impl<T: Block + ?Sized> Part<T> {
    pub(crate) fn new(block: Box<T>) -> Self {
        Self {
            schema: block.schema(),
            block,
        }
    }

    pub(crate) fn find<'a>(parts: &'a [Self], name: &str) -> Result<&'a Self> {
        parts
            .iter()
            .find(|part| part.schema.name == name)
            .ok_or_else(|| {
                Diagnostic::error(
                    format!("this provider has no {name}"),
                    "It may come from a newer release.",
                )
            })
    }

    pub(crate) fn validate(&self, config: &Value, notes: &Diagnostics) {
        self.schema
            .check(config)
            .into_iter()
            .for_each(|diagnostic| notes.add(diagnostic));
        notes.note(self.block.validate(config));
    }
}

impl Part<dyn Resource> {
    pub(crate) fn upgrade(&self, version: i64, stored: &Value) -> Result<Value> {
        if version > SCHEMA_VERSION {
            let summary = format!(
                "this {} was stored by a newer provider, with schema version {version}",
                self.schema.name
            );
            return Err(Diagnostic::error(
                summary,
                "The state was left as it is. Upgrade the provider.",
            ));
        }
        self.block.notice(stored);
        Ok(self.schema.storable(stored))
    }

    /// For a CLI without write-only attributes, which would call the null that we store a bug in the provider.
    pub(crate) fn refuse_write_only(&self, config: &Value) -> Result<()> {
        let Some(attribute) = self
            .schema
            .attributes
            .iter()
            .find(|it| it.write_only && !config[it.name].is_null())
        else {
            return Ok(());
        };
        let summary = format!(
            "{} needs Terraform or OpenTofu 1.11 or later",
            attribute.name
        );
        let detail = "Older versions have no write-only attributes, and would store the content. Upgrade the CLI.";
        Err(Diagnostic::error(summary, detail).at(attribute.name))
    }

    pub(crate) async fn read(&self, prior: Object, notes: &Diagnostics) -> Result<Object> {
        Ok(self.storable(self.block.read(prior, notes).await?.unwrap_or_default()))
    }

    pub(crate) async fn plan(
        &self,
        prior: Object,
        config: &Value,
        notes: &Diagnostics,
    ) -> Result<Plan> {
        if config.is_null() {
            let object = Object {
                state: Value::Null,
                private: self.block.plan_delete(prior).await?,
            };
            return Ok(Plan {
                object,
                replace: Vec::new(),
            });
        }

        let mut proposed = self.schema.storable(config);
        for computed in self
            .schema
            .attributes
            .iter()
            .filter(|it| it.presence == Presence::Computed)
        {
            proposed.set(
                computed.name,
                if prior.state.is_null() {
                    Value::Unknown
                } else {
                    prior.state[computed.name].clone()
                },
            );
        }
        let plan = self.block.plan(prior, proposed, config, notes).await?;
        Ok(Plan {
            object: self.storable(plan.object),
            ..plan
        })
    }

    pub(crate) async fn apply(&self, change: Change, notes: &Diagnostics) -> Result<Object> {
        if change.planned.state.is_null() {
            change
                .stop
                .run(self.block.delete(
                    Object {
                        state: change.prior,
                        ..change.planned
                    },
                    notes,
                ))
                .await?;
            return Ok(Object::default());
        }
        Ok(self.storable(self.block.apply(change, notes).await?))
    }

    pub(crate) async fn import(&self, id: &str, identity: &Value) -> Result<Object> {
        let id = self
            .schema
            .identity
            .first()
            .and_then(|name| identity[name].str())
            .unwrap_or(id);
        Ok(self.storable(self.block.import(id, identity).await?))
    }

    /// The identity of a stored object. An unset part is empty, as the Go provider has it.
    pub(crate) fn identity(&self, state: &Value) -> Option<Value> {
        let part = |name: &&str| {
            (
                (*name).to_owned(),
                state[name].str().unwrap_or_default().into(),
            )
        };
        (state.is_set() && !self.schema.identity.is_empty())
            .then(|| Value::Map(self.schema.identity.iter().map(part).collect()))
    }

    /// Every state that Terraform gets from a resource passes through here.
    fn storable(&self, object: Object) -> Object {
        Object {
            state: self.schema.storable(&object.state),
            ..object
        }
    }
}
