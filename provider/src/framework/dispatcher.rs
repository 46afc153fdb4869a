//! Calls the resources, and keeps the rules that hold for all of them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::future::join_all;

use super::block::{
    ApplyRequest, Block, DataSource, Ephemeral, Lease, Object, Plan, PlanRequest, Provider,
    Resource, Stop,
};
use super::diagnostic::{Diagnostic, Diagnostics, Name, Result};
use super::dynamic::{DynamicAttributes, read_stored_types};
use super::model::Model;
use super::schema::{BlockKind, Presence, Schema};
use super::untyped::{
    UntypedBlock, UntypedDataSource, UntypedEphemeral, UntypedProvider, UntypedResource,
};
use super::value::Value;

/// The version of the resources' schemas. In version 0, no attribute was dynamic. A new attribute
/// reads as null from an older state, so adding one needs no new version.
pub(crate) const SCHEMA_VERSION: i64 = 1;

/// The provider and all that it offers.
pub(crate) struct Dispatcher {
    pub(crate) provider: Registered<dyn UntypedProvider>,
    pub(crate) resources: Vec<Registered<dyn UntypedResource>>,
    pub(crate) data_sources: Vec<Registered<dyn UntypedDataSource>>,
    pub(crate) ephemerals: Vec<Registered<dyn UntypedEphemeral>>,
    pub(crate) stop: Stop,
}

/// A block and its schema, which is built once.
pub(crate) struct Registered<T: ?Sized> {
    pub(crate) schema: Schema,
    block: Box<T>,
}

impl Dispatcher {
    pub(crate) fn new<P: Provider>(provider: P) -> Self {
        Self {
            provider: Registered {
                schema: schema_of::<P>(BlockKind::Provider),
                block: Box::new(provider),
            },
            resources: Vec::new(),
            data_sources: Vec::new(),
            ephemerals: Vec::new(),
            stop: Stop::default(),
        }
    }

    pub(crate) fn with_resource<R: Resource>(mut self, resource: R) -> Self {
        self.resources.push(Registered {
            schema: Schema {
                identity: R::identity(),
                ..schema_of::<R>(BlockKind::Resource)
            },
            block: Box::new(resource),
        });
        self
    }

    pub(crate) fn with_data_source<D: DataSource>(mut self, data_source: D) -> Self {
        self.data_sources.push(Registered {
            schema: schema_of::<D>(BlockKind::DataSource),
            block: Box::new(data_source),
        });
        self
    }

    pub(crate) fn with_ephemeral<E: Ephemeral>(mut self, ephemeral: E) -> Self {
        self.ephemerals.push(Registered {
            schema: schema_of::<E>(BlockKind::Ephemeral),
            block: Box::new(ephemeral),
        });
        self
    }

    pub(crate) fn resource(&self, name: &str) -> Result<&Registered<dyn UntypedResource>> {
        find(&self.resources, name)
    }

    pub(crate) fn data_source(&self, name: &str) -> Result<&Registered<dyn UntypedDataSource>> {
        find(&self.data_sources, name)
    }

    pub(crate) fn ephemeral(&self, name: &str) -> Result<&Registered<dyn UntypedEphemeral>> {
        find(&self.ephemerals, name)
    }

    pub(crate) async fn close_leases(&self) {
        let ephemerals = self.ephemerals.iter();
        join_all(ephemerals.map(|ephemeral| ephemeral.block.close_all())).await;
    }
}

impl<T: UntypedBlock + ?Sized> Registered<T> {
    pub(crate) fn validate(&self, mut config: Value, diagnostics: &Diagnostics) {
        let mut problems = DynamicAttributes::take(&self.schema, &mut config).problems;
        problems.extend(self.schema.check(&config));
        problems.extend(self.block.validate(config).err());
        for mut problem in problems {
            // The CLI would print the lines of that attribute, and a secret may be among them.
            let outermost = problem.path.first();
            if outermost.is_some_and(|name| self.schema.is_dynamic(*name)) {
                problem.path.clear();
            }
            diagnostics.add(problem);
        }
    }

    /// Converts a configuration that is about to be used, so what may be wrong is now an error.
    fn take_config(&self, config: &mut Value) -> Result<DynamicAttributes> {
        let written = DynamicAttributes::take(&self.schema, config);
        match written.problems.first() {
            Some(problem) => Err(problem.clone().into_error()),
            None => Ok(written),
        }
    }

    /// What Terraform gets back of `object`.
    fn restored(&self, object: &Value, written: DynamicAttributes) -> Value {
        let mut storable = self.schema.storable(object);
        written.restore(&self.schema, &mut storable);
        storable
    }
}

impl Registered<dyn UntypedProvider> {
    pub(crate) fn configure(&self, mut config: Value, diagnostics: &Diagnostics) -> Result<()> {
        self.take_config(&mut config)?;
        self.block.configure(config, diagnostics)
    }
}

impl Registered<dyn UntypedResource> {
    pub(crate) fn upgrade(&self, version: i64, mut stored: Value) -> Result<Value> {
        if version > SCHEMA_VERSION {
            let name = self.schema.name;
            return Err(Diagnostic::error(
                format!(
                    "this {name} was stored by a newer provider, with schema version {version}"
                ),
                "The state was left as it is. Upgrade the provider.",
            ));
        }
        if version > 0 {
            read_stored_types(&self.schema, &mut stored);
        }
        let written = DynamicAttributes::take(&self.schema, &mut stored);
        Ok(self.restored(&stored, written))
    }

    /// For a CLI without write-only attributes. It would report the null that we store as a bug in
    /// the provider.
    pub(crate) fn refuse_write_only(&self, config: &Value) -> Result<()> {
        for attribute in &self.schema.attributes {
            if attribute.write_only && !config.get(attribute.name).is_null() {
                let name = Name(attribute.name);
                let error = Diagnostic::error(
                    format!("{name} needs Terraform or OpenTofu 1.11 or later"),
                    "Older versions have no write-only attributes, and would store the content. \
                     Upgrade the CLI.",
                );
                return Err(error.at(name));
            }
        }
        Ok(())
    }

    /// The state is null if the object is gone.
    pub(crate) async fn read(
        &self,
        mut prior: Object<Value>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<Value>> {
        let written = DynamicAttributes::take(&self.schema, &mut prior.state);
        let found = self.block.read(prior, diagnostics).await?;
        Ok(self.storable(found.unwrap_or_default(), written))
    }

    /// A null `config` plans a delete.
    pub(crate) async fn plan(
        &self,
        mut prior: Object<Value>,
        mut config: Value,
        diagnostics: &Diagnostics,
    ) -> Result<Plan<Value>> {
        let stored = DynamicAttributes::take(&self.schema, &mut prior.state);
        if config.is_null() {
            return Ok(Plan {
                state: Value::Null,
                private: self.block.plan_delete(prior).await?,
                requires_replace: Vec::new(),
            });
        }
        let configured = self.take_config(&mut config)?;
        let request = PlanRequest {
            proposed: self.propose(&prior.state, &config),
            prior: prior.state.into_option(),
            private: prior.private,
            config,
        };
        let mut plan = self.block.plan(request, diagnostics).await?;
        plan.state = self.schema.storable(&plan.state);
        configured.restore_in_plan(stored, &self.schema, &mut plan.state);
        Ok(plan)
    }

    /// A null planned state deletes the object.
    pub(crate) async fn apply(
        &self,
        mut request: ApplyRequest<Value>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<Value>> {
        let planned = DynamicAttributes::take(&self.schema, &mut request.planned.state);
        for object in request.prior.iter_mut().chain([&mut request.config]) {
            DynamicAttributes::take(&self.schema, object);
        }
        if request.planned.state.is_null() {
            let prior = Object {
                state: request.prior.unwrap_or_default(),
                private: request.planned.private,
            };
            let delete = self.block.delete(prior, diagnostics);
            request.stop.run(delete).await?;
            return Ok(Object::default());
        }
        Ok(self.storable(self.block.apply(request, diagnostics).await?, planned))
    }

    pub(crate) async fn import(&self, id: &str, identity: Value) -> Result<Object<Value>> {
        let first = self.schema.identity.first();
        let id_from_identity = first.and_then(|name| identity.get(name.as_str()).as_str());
        let id = id_from_identity.unwrap_or(id).to_owned();
        let imported = self.block.import(&id, identity).await?;
        Ok(self.storable(imported, DynamicAttributes::default()))
    }

    /// The identity of a stored object. An unset attribute is empty text, as in the Go provider.
    pub(crate) fn identity(&self, state: &Value) -> Option<Value> {
        if !state.is_known() || self.schema.identity.is_empty() {
            return None;
        }
        let mut identity = BTreeMap::new();
        for name in &self.schema.identity {
            let text = state.get(name.as_str()).as_str().unwrap_or_default();
            identity.insert(name.to_string(), Value::String(text.to_owned()));
        }
        Some(Value::Map(identity))
    }

    fn propose(&self, prior: &Value, config: &Value) -> Value {
        let mut proposed = self.schema.storable(config);
        let Value::Map(entries) = &mut proposed else {
            return proposed;
        };
        for attribute in &self.schema.attributes {
            if attribute.presence == Presence::Computed {
                let value = match prior {
                    Value::Null => Value::Unknown,
                    prior => prior.get(attribute.name).clone(),
                };
                entries.insert(attribute.name.to_owned(), value);
            }
        }
        proposed
    }

    fn storable(&self, object: Object<Value>, written: DynamicAttributes) -> Object<Value> {
        object.map(|state| self.restored(&state, written))
    }
}

impl Registered<dyn UntypedDataSource> {
    pub(crate) async fn read(&self, mut config: Value) -> Result<Value> {
        let written = self.take_config(&mut config)?;
        let state = self.block.read(config).await?;
        Ok(self.restored(&state, written))
    }
}

impl Registered<dyn UntypedEphemeral> {
    pub(crate) async fn open(
        &self,
        mut config: Value,
        diagnostics: &Diagnostics,
    ) -> Result<(Value, Option<Lease>)> {
        let written = self.take_config(&mut config)?;
        let (result, lease) = self.block.open(config, diagnostics).await?;
        Ok((self.restored(&result, written), lease))
    }

    pub(crate) async fn renew(&self, key: &[u8]) -> Option<SystemTime> {
        self.block.renew(key).await
    }

    pub(crate) async fn close(&self, key: &[u8]) -> Result<()> {
        self.block.close(key).await
    }
}

fn schema_of<B: Block>(kind: BlockKind) -> Schema {
    Schema::new(B::NAME, B::DESCRIPTION, B::Model::attributes(kind))
}

fn find<'a, T: ?Sized>(blocks: &'a [Registered<T>], name: &str) -> Result<&'a Registered<T>> {
    let found = blocks.iter().find(|block| block.schema.name == name);
    found.ok_or_else(|| {
        Diagnostic::error(
            format!("this provider has no {name}"),
            "It may come from a newer release.",
        )
    })
}
