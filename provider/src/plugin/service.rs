//! The gRPC calls. Each decodes its request, asks the [`Host`], and reports failure as diagnostics.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::codec::{decode, decode_stored, encode};
use super::describe;
use super::wire::{self, controller};
use crate::framework::{Block, Change, Diagnostic, Diagnostics, Host, Object, Part, Result, Value};

type Reply<T> = std::result::Result<Response<T>, Status>;

pub(super) struct Service(pub(super) Arc<Host>);
pub(super) struct Controller(pub(super) CancellationToken);

/// Runs a block that may use `?` and add to `notes`, and puts all diagnostics into its reply.
macro_rules! reply {
    ($message:ident, |$notes:ident| $work:block) => {{
        let $notes = Diagnostics::default();
        let outcome: Result<wire::$message> = async { Ok($work) }.await;
        let mut message = $notes.note(outcome).unwrap_or_default();
        message.diagnostics = describe::diagnostics($notes);
        Ok(Response::new(message))
    }};
}

#[tonic::async_trait]
impl wire::provider_server::Provider for Service {
    async fn get_provider_schema(&self, _: Request<wire::Empty>) -> Reply<wire::Schemas> {
        Ok(Response::new(describe::schemas(&self.0)))
    }

    async fn get_resource_identity_schemas(
        &self,
        _: Request<wire::Empty>,
    ) -> Reply<wire::IdentitySchemas> {
        Ok(Response::new(describe::identity_schemas(&self.0)))
    }

    async fn validate_provider_config(
        &self,
        request: Request<wire::ProviderConfig>,
    ) -> Reply<wire::ProviderVerdict> {
        reply!(ProviderVerdict, |notes| {
            self.0
                .provider
                .validate(&decode(request.into_inner().config)?, &notes);
            Default::default()
        })
    }

    async fn validate_resource_config(
        &self,
        request: Request<wire::ResourceConfig>,
    ) -> Reply<wire::Verdict> {
        let request = request.into_inner();
        reply!(Verdict, |notes| {
            let resource = Part::find(&self.0.resources, &request.type_name)?;
            let config = decode(request.config)?;
            resource.validate(&config, &notes);
            if !request
                .client
                .is_some_and(|client| client.write_only_attributes_allowed)
            {
                resource.refuse_write_only(&config)?;
            }
            Default::default()
        })
    }

    async fn validate_data_resource_config(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::Verdict> {
        validate(&self.0.data_sources, request.into_inner()).await
    }

    async fn validate_ephemeral_resource_config(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::Verdict> {
        validate(&self.0.ephemerals, request.into_inner()).await
    }

    async fn configure_provider(
        &self,
        request: Request<wire::ConfigureRequest>,
    ) -> Reply<wire::Verdict> {
        reply!(Verdict, |notes| {
            self.0
                .provider
                .block
                .configure(decode(request.into_inner().config)?)?;
            Default::default()
        })
    }

    async fn upgrade_resource_state(
        &self,
        request: Request<wire::UpgradeRequest>,
    ) -> Reply<wire::ValueReply> {
        let request = request.into_inner();
        reply!(ValueReply, |notes| {
            let resource = Part::find(&self.0.resources, &request.type_name)?;
            let state = resource.upgrade(request.version, &decode_stored(request.raw)?)?;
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
        reply!(IdentityReply, |notes| {
            let resource = Part::find(&self.0.resources, &request.type_name)?;
            wire::IdentityReply {
                identity: identity(resource.identity(&decode_stored(request.raw)?)),
                ..Default::default()
            }
        })
    }

    async fn read_resource(&self, request: Request<wire::ReadRequest>) -> Reply<wire::ReadReply> {
        let request = request.into_inner();
        reply!(ReadReply, |notes| {
            let resource = Part::find(&self.0.resources, &request.type_name)?;
            let prior = Object {
                state: decode(request.state)?,
                private: request.private,
            };
            let Object { state, private } = self.0.stop.run(resource.read(prior, &notes)).await?;
            wire::ReadReply {
                identity: identity(resource.identity(&state)),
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
        reply!(PlanReply, |notes| {
            let resource = Part::find(&self.0.resources, &request.type_name)?;
            let prior = Object {
                state: decode(request.prior_state)?,
                private: request.prior_private,
            };
            let identity = request.prior_identity.filter(|_| !prior.state.is_null());
            let plan = self
                .0
                .stop
                .run(resource.plan(prior, &decode(request.config)?, &notes))
                .await?;
            wire::PlanReply {
                state: encode(plan.object.state),
                private: plan.object.private,
                requires_replace: plan
                    .replace
                    .iter()
                    .map(|name| describe::path(&[name]))
                    .collect(),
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
        reply!(ApplyReply, |notes| {
            let resource = Part::find(&self.0.resources, &request.type_name)?;
            let prior = Object {
                state: decode(request.prior_state)?,
                private: request.planned_private,
            };
            let planned = Object {
                state: decode(request.planned_state)?,
                private: prior.private.clone(),
            };
            let change = Change {
                prior: prior.state.clone(),
                planned,
                config: decode(request.config)?,
                stop: self.0.stop.clone(),
            };
            let Object { state, private } = notes
                .note(resource.apply(change, &notes).await)
                .unwrap_or(prior);
            wire::ApplyReply {
                identity: identity(resource.identity(&state)),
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
        let wire::ImportRequest {
            type_name,
            id,
            identity: given,
        } = request.into_inner();
        reply!(ImportReply, |notes| {
            let resource = Part::find(&self.0.resources, &type_name)?;
            let given = decode(given.and_then(|given| given.data))?;
            let Object { state, private } = self.0.stop.run(resource.import(&id, &given)).await?;
            let imported = wire::Imported {
                identity: identity(resource.identity(&state)),
                state: encode(state),
                private,
                type_name,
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
        reply!(MoveReply, |notes| {
            let (source, target) = (&request.source_type_name, &request.target_type_name);
            if source != target {
                let detail =
                    "Forget the old resource with a `removed` block, and import the new one.";
                return Err(Diagnostic::error(
                    format!("a {source} cannot be moved to a {target}"),
                    detail,
                ));
            }
            let stored = decode_stored(request.source_state)?;
            let state = Part::find(&self.0.resources, target)?
                .upgrade(request.source_schema_version, &stored)?;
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
        reply!(ValueReply, |notes| {
            let source = Part::find(&self.0.data_sources, &request.type_name)?;
            let state = self
                .0
                .stop
                .run(source.block.read(decode(request.config)?))
                .await?;
            wire::ValueReply {
                value: encode(source.schema.storable(&state)),
                ..Default::default()
            }
        })
    }

    async fn open_ephemeral_resource(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::OpenReply> {
        let request = request.into_inner();
        reply!(OpenReply, |notes| {
            let ephemeral = Part::find(&self.0.ephemerals, &request.type_name)?;
            let (result, lease) = self
                .0
                .stop
                .run(ephemeral.block.open(decode(request.config)?))
                .await?;
            let (renew_at, private) = lease
                .map(|lease| (timestamp(lease.renew_at), lease.key))
                .unzip();
            wire::OpenReply {
                result: encode(ephemeral.schema.storable(&result)),
                renew_at,
                private,
                ..Default::default()
            }
        })
    }

    /// The key never changes: Terraform closes with that of Open, and OpenTofu with that of the last Renew.
    async fn renew_ephemeral_resource(
        &self,
        request: Request<wire::LeaseRequest>,
    ) -> Reply<wire::RenewReply> {
        let request = request.into_inner();
        reply!(RenewReply, |notes| {
            let next = Part::find(&self.0.ephemerals, &request.type_name)?
                .block
                .renew(request.private())
                .await;
            wire::RenewReply {
                renew_at: next.map(timestamp),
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
        reply!(Verdict, |notes| {
            Part::find(&self.0.ephemerals, &request.type_name)?
                .block
                .close(request.private())
                .await?;
            Default::default()
        })
    }

    async fn stop_provider(&self, _: Request<wire::Empty>) -> Reply<wire::Empty> {
        self.0.stop.request();
        Ok(Response::new(wire::Empty {}))
    }
}

#[tonic::async_trait]
impl controller::grpc_controller_server::GrpcController for Controller {
    async fn shutdown(&self, _: Request<controller::Empty>) -> Reply<controller::Empty> {
        self.0.cancel();
        Ok(Response::new(controller::Empty {}))
    }
}

async fn validate<T: Block + ?Sized>(
    parts: &[Part<T>],
    request: wire::TypedConfig,
) -> Reply<wire::Verdict> {
    reply!(Verdict, |notes| {
        Part::find(parts, &request.type_name)?.validate(&decode(request.config)?, &notes);
        Default::default()
    })
}

fn identity(value: Option<Value>) -> Option<wire::Identity> {
    value.map(|value| wire::Identity {
        data: encode(value),
    })
}

fn timestamp(time: SystemTime) -> wire::Timestamp {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    wire::Timestamp {
        seconds: since.as_secs().cast_signed(),
        nanos: since.subsec_nanos().cast_signed(),
    }
}
