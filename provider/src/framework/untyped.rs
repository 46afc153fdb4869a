//! The traits of [`block`](super::block) again, with a [`Value`] in place of each model.
//!
//! They let resources with different models share one list. They only convert.

use std::time::SystemTime;

use async_trait::async_trait;

use super::block::{
    ApplyRequest, Block, DataSource, Ephemeral, Lease, Object, Plan, PlanRequest, Provider,
    Resource,
};
use super::diagnostic::{Diagnostics, Result};
use super::model::Model;
use super::value::Value;

pub(crate) trait UntypedBlock: Send + Sync {
    fn validate(&self, config: Value) -> Result<()>;
}

pub(crate) trait UntypedProvider: UntypedBlock {
    fn configure(&self, config: Value, diagnostics: &Diagnostics) -> Result<()>;
}

#[async_trait]
pub(crate) trait UntypedResource: UntypedBlock {
    async fn read(
        &self,
        prior: Object<Value>,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Object<Value>>>;

    async fn plan(
        &self,
        request: PlanRequest<Value>,
        diagnostics: &Diagnostics,
    ) -> Result<Plan<Value>>;

    async fn plan_delete(&self, prior: Object<Value>) -> Result<Vec<u8>>;

    async fn apply(
        &self,
        request: ApplyRequest<Value>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<Value>>;

    async fn delete(&self, prior: Object<Value>, diagnostics: &Diagnostics) -> Result<()>;

    async fn import(&self, id: &str, identity: Value) -> Result<Object<Value>>;
}

#[async_trait]
pub(crate) trait UntypedDataSource: UntypedBlock {
    async fn read(&self, config: Value) -> Result<Value>;
}

#[async_trait]
pub(crate) trait UntypedEphemeral: UntypedBlock {
    async fn open(
        &self,
        config: Value,
        diagnostics: &Diagnostics,
    ) -> Result<(Value, Option<Lease>)>;

    async fn renew(&self, key: &[u8]) -> Option<SystemTime>;

    async fn close(&self, key: &[u8]) -> Result<()>;

    async fn close_all(&self);
}

impl<B: Block> UntypedBlock for B {
    fn validate(&self, config: Value) -> Result<()> {
        Block::validate(self, &Model::from_object(config))
    }
}

impl<P: Provider> UntypedProvider for P {
    fn configure(&self, config: Value, diagnostics: &Diagnostics) -> Result<()> {
        Provider::configure(self, Model::from_object(config), diagnostics)
    }
}

#[async_trait]
impl<R: Resource> UntypedResource for R {
    async fn read(
        &self,
        prior: Object<Value>,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Object<Value>>> {
        let found = Resource::read(self, prior.map(Model::from_object), diagnostics).await?;
        Ok(found.map(|object| object.map(Model::into_object)))
    }

    async fn plan(
        &self,
        request: PlanRequest<Value>,
        diagnostics: &Diagnostics,
    ) -> Result<Plan<Value>> {
        let request = PlanRequest {
            prior: request.prior.map(Model::from_object),
            private: request.private,
            proposed: Model::from_object(request.proposed),
            config: Model::from_object(request.config),
        };
        let plan = Resource::plan(self, request, diagnostics).await?;
        Ok(Plan {
            state: plan.state.into_object(),
            private: plan.private,
            requires_replace: plan.requires_replace,
        })
    }

    async fn plan_delete(&self, prior: Object<Value>) -> Result<Vec<u8>> {
        Resource::plan_delete(self, prior.map(Model::from_object)).await
    }

    async fn apply(
        &self,
        request: ApplyRequest<Value>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<Value>> {
        let request = ApplyRequest {
            prior: request.prior.map(Model::from_object),
            planned: request.planned.map(Model::from_object),
            config: Model::from_object(request.config),
            stop: request.stop,
        };
        let object = Resource::apply(self, request, diagnostics).await?;
        Ok(object.map(Model::into_object))
    }

    async fn delete(&self, prior: Object<Value>, diagnostics: &Diagnostics) -> Result<()> {
        Resource::delete(self, prior.map(Model::from_object), diagnostics).await
    }

    async fn import(&self, id: &str, identity: Value) -> Result<Object<Value>> {
        let object = Resource::import(self, id, Model::from_object(identity)).await?;
        Ok(object.map(Model::into_object))
    }
}

#[async_trait]
impl<D: DataSource> UntypedDataSource for D {
    async fn read(&self, config: Value) -> Result<Value> {
        let state = DataSource::read(self, Model::from_object(config)).await?;
        Ok(state.into_object())
    }
}

#[async_trait]
impl<E: Ephemeral> UntypedEphemeral for E {
    async fn open(
        &self,
        config: Value,
        diagnostics: &Diagnostics,
    ) -> Result<(Value, Option<Lease>)> {
        let (result, lease) =
            Ephemeral::open(self, Model::from_object(config), diagnostics).await?;
        Ok((result.into_object(), lease))
    }

    async fn renew(&self, key: &[u8]) -> Option<SystemTime> {
        Ephemeral::renew(self, key).await
    }

    async fn close(&self, key: &[u8]) -> Result<()> {
        Ephemeral::close(self, key).await
    }

    async fn close_all(&self) {
        Ephemeral::close_all(self).await;
    }
}
