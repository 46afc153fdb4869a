//! The gRPC calls.
//!
//! Each decodes its request, calls the [`Dispatcher`], and reports a failure as a diagnostic.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::codec::{self, decode, decode_stored, encode, encode_identity, encode_time};
use super::wire::{self, controller};
use crate::framework::{ApplyRequest, Diagnostic, Diagnostics, Dispatcher, Object, Result};

type Reply<T> = std::result::Result<Response<T>, Status>;

pub(super) struct Service {
    pub(super) dispatcher: Arc<Dispatcher>,
}

pub(super) struct Controller {
    pub(super) shutdown: CancellationToken,
}

/// Runs a block that may use `?` and may add diagnostics, and puts all of those into its reply.
macro_rules! reply {
    ($message:ident, |$diagnostics:ident| $work:block) => {{
        let $diagnostics = Diagnostics::default();
        let outcome: Result<wire::$message> = async { Ok($work) }.await;
        let mut message = $diagnostics.ok_or_add(outcome).unwrap_or_default();
        message.diagnostics = codec::diagnostics($diagnostics);
        Ok(Response::new(message))
    }};
}

#[tonic::async_trait]
impl wire::provider_server::Provider for Service {
    async fn get_provider_schema(&self, _: Request<wire::Empty>) -> Reply<wire::Schemas> {
        Ok(Response::new(codec::schemas(&self.dispatcher)))
    }

    async fn get_resource_identity_schemas(
        &self,
        _: Request<wire::Empty>,
    ) -> Reply<wire::IdentitySchemas> {
        Ok(Response::new(codec::identity_schemas(&self.dispatcher)))
    }

    /// There are none, but OpenTofu asks.
    async fn get_functions(&self, _: Request<wire::Empty>) -> Reply<wire::Empty> {
        Ok(Response::new(wire::Empty {}))
    }

    async fn validate_provider_config(
        &self,
        request: Request<wire::ProviderConfig>,
    ) -> Reply<wire::ProviderVerdict> {
        reply!(ProviderVerdict, |diagnostics| {
            let config = decode(request.into_inner().config)?;
            self.dispatcher.provider.validate(config, &diagnostics);
            Default::default()
        })
    }

    async fn validate_resource_config(
        &self,
        request: Request<wire::ResourceConfig>,
    ) -> Reply<wire::Verdict> {
        let request = request.into_inner();
        reply!(Verdict, |diagnostics| {
            let resource = self.dispatcher.resource(&request.type_name)?;
            let config = decode(request.config)?;
            let client = request.client.unwrap_or_default();
            if !client.write_only_attributes_allowed {
                diagnostics.ok_or_add(resource.refuse_write_only(&config));
            }
            resource.validate(config, &diagnostics);
            Default::default()
        })
    }

    async fn validate_data_resource_config(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::Verdict> {
        let request = request.into_inner();
        reply!(Verdict, |diagnostics| {
            let data_source = self.dispatcher.data_source(&request.type_name)?;
            data_source.validate(decode(request.config)?, &diagnostics);
            Default::default()
        })
    }

    async fn validate_ephemeral_resource_config(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::Verdict> {
        let request = request.into_inner();
        reply!(Verdict, |diagnostics| {
            let ephemeral = self.dispatcher.ephemeral(&request.type_name)?;
            ephemeral.validate(decode(request.config)?, &diagnostics);
            Default::default()
        })
    }

    async fn configure_provider(
        &self,
        request: Request<wire::ConfigureRequest>,
    ) -> Reply<wire::Verdict> {
        reply!(Verdict, |diagnostics| {
            let config = decode(request.into_inner().config)?;
            self.dispatcher.provider.configure(config, &diagnostics)?;
            Default::default()
        })
    }

    async fn upgrade_resource_state(
        &self,
        request: Request<wire::UpgradeRequest>,
    ) -> Reply<wire::ValueReply> {
        let request = request.into_inner();
        reply!(ValueReply, |diagnostics| {
            let resource = self.dispatcher.resource(&request.type_name)?;
            let state = resource.upgrade(request.version, decode_stored(request.raw)?)?;
            wire::ValueReply {
                value: encode(state),
                ..Default::default()
            }
        })
    }

    async fn upgrade_resource_identity(
        &self,
        request: Request<wire::UpgradeRequest>,
    ) -> Reply<wire::IdentityReply> {
        let request = request.into_inner();
        reply!(IdentityReply, |diagnostics| {
            let resource = self.dispatcher.resource(&request.type_name)?;
            let stored = decode_stored(request.raw)?;
            wire::IdentityReply {
                identity: resource.identity(&stored).map(encode_identity),
                ..Default::default()
            }
        })
    }

    async fn read_resource(&self, request: Request<wire::ReadRequest>) -> Reply<wire::ReadReply> {
        let request = request.into_inner();
        reply!(ReadReply, |diagnostics| {
            let resource = self.dispatcher.resource(&request.type_name)?;
            let prior = Object {
                state: decode(request.state)?,
                private: request.private,
            };
            let read = resource.read(prior, &diagnostics);
            let Object { state, private } = self.dispatcher.stop.run(read).await?;
            wire::ReadReply {
                identity: resource.identity(&state).map(encode_identity),
                state: encode(state),
                private,
                ..Default::default()
            }
        })
    }

    async fn plan_resource_change(
        &self,
        request: Request<wire::PlanRequest>,
    ) -> Reply<wire::PlanReply> {
        let request = request.into_inner();
        reply!(PlanReply, |diagnostics| {
            let resource = self.dispatcher.resource(&request.type_name)?;
            let prior = Object {
                state: decode(request.prior_state)?,
                private: request.prior_private,
            };
            let is_create = prior.state.is_null();
            let identity = if is_create {
                None
            } else {
                request.prior_identity
            };
            let planning = resource.plan(prior, decode(request.config)?, &diagnostics);
            let plan = self.dispatcher.stop.run(planning).await?;
            let names = plan.requires_replace.into_iter();
            wire::PlanReply {
                state: encode(plan.state),
                private: plan.private,
                requires_replace: names.map(|name| codec::path(&[name])).collect(),
                identity,
                ..Default::default()
            }
        })
    }

    async fn apply_resource_change(
        &self,
        request: Request<wire::ApplyRequest>,
    ) -> Reply<wire::ApplyReply> {
        let request = request.into_inner();
        reply!(ApplyReply, |diagnostics| {
            let resource = self.dispatcher.resource(&request.type_name)?;
            let prior = Object {
                state: decode(request.prior_state)?,
                private: request.planned_private,
            };
            let apply_request = ApplyRequest {
                prior: prior.state.clone().into_option(),
                planned: Object {
                    state: decode(request.planned_state)?,
                    private: prior.private.clone(),
                },
                config: decode(request.config)?,
                stop: self.dispatcher.stop.clone(),
            };
            let applied = resource.apply(apply_request, &diagnostics).await;
            // Terraform stores the state of the reply even if the apply has failed.
            let Object { state, private } = diagnostics.ok_or_add(applied).unwrap_or(prior);
            wire::ApplyReply {
                identity: resource.identity(&state).map(encode_identity),
                state: encode(state),
                private,
                ..Default::default()
            }
        })
    }

    async fn import_resource_state(
        &self,
        request: Request<wire::ImportRequest>,
    ) -> Reply<wire::ImportReply> {
        let request = request.into_inner();
        reply!(ImportReply, |diagnostics| {
            let resource = self.dispatcher.resource(&request.type_name)?;
            let identity = decode(request.identity.and_then(|identity| identity.data))?;
            let import = resource.import(&request.id, identity);
            let Object { state, private } = self.dispatcher.stop.run(import).await?;
            let imported = wire::Imported {
                identity: resource.identity(&state).map(encode_identity),
                state: encode(state),
                private,
                type_name: request.type_name,
            };
            wire::ImportReply {
                imported: vec![imported],
                ..Default::default()
            }
        })
    }

    /// A `moved` block from a resource of the same name in another provider, such as the Go one.
    async fn move_resource_state(
        &self,
        request: Request<wire::MoveRequest>,
    ) -> Reply<wire::MoveReply> {
        let request = request.into_inner();
        reply!(MoveReply, |diagnostics| {
            let source = &request.source_type_name;
            let target = &request.target_type_name;
            if source != target {
                return Err(Diagnostic::error(
                    format!("a {source} cannot be moved to a {target}"),
                    "Forget the old resource with a `removed` block, and import the new one.",
                ));
            }
            let stored = decode_stored(request.source_state)?;
            let resource = self.dispatcher.resource(target)?;
            let state = resource.upgrade(request.source_schema_version, stored)?;
            wire::MoveReply {
                state: encode(state),
                private: request.source_private,
                ..Default::default()
            }
        })
    }

    async fn read_data_source(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::ValueReply> {
        let request = request.into_inner();
        reply!(ValueReply, |diagnostics| {
            let data_source = self.dispatcher.data_source(&request.type_name)?;
            let read = data_source.read(decode(request.config)?);
            let state = self.dispatcher.stop.run(read).await?;
            wire::ValueReply {
                value: encode(state),
                ..Default::default()
            }
        })
    }

    async fn open_ephemeral_resource(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::OpenReply> {
        let request = request.into_inner();
        reply!(OpenReply, |diagnostics| {
            let ephemeral = self.dispatcher.ephemeral(&request.type_name)?;
            let open = ephemeral.open(decode(request.config)?, &diagnostics);
            let (result, lease) = self.dispatcher.stop.run(open).await?;
            wire::OpenReply {
                result: encode(result),
                renew_at: lease.as_ref().map(|lease| encode_time(lease.renew_at)),
                private: lease.map(|lease| lease.key),
                ..Default::default()
            }
        })
    }

    /// The key must never change. Terraform closes with the key from Open, and OpenTofu closes
    /// with the key from the last Renew.
    async fn renew_ephemeral_resource(
        &self,
        request: Request<wire::LeaseRequest>,
    ) -> Reply<wire::RenewReply> {
        let request = request.into_inner();
        reply!(RenewReply, |diagnostics| {
            let ephemeral = self.dispatcher.ephemeral(&request.type_name)?;
            let renew_at = ephemeral.renew(request.private()).await;
            wire::RenewReply {
                renew_at: renew_at.map(encode_time),
                private: request.private,
                ..Default::default()
            }
        })
    }

    /// Runs even after Ctrl-C, which must not leave a lease open.
    async fn close_ephemeral_resource(
        &self,
        request: Request<wire::LeaseRequest>,
    ) -> Reply<wire::Verdict> {
        let request = request.into_inner();
        reply!(Verdict, |diagnostics| {
            let ephemeral = self.dispatcher.ephemeral(&request.type_name)?;
            ephemeral.close(request.private()).await?;
            Default::default()
        })
    }

    async fn stop_provider(&self, _: Request<wire::Empty>) -> Reply<wire::Empty> {
        self.dispatcher.stop.request();
        Ok(Response::new(wire::Empty {}))
    }
}

#[tonic::async_trait]
impl controller::grpc_controller_server::GrpcController for Controller {
    async fn shutdown(&self, _: Request<controller::Empty>) -> Reply<controller::Empty> {
        self.shutdown.cancel();
        Ok(Response::new(controller::Empty {}))
    }
}
