//! The resource itself. Each of its longer steps has a file of its own.

use std::sync::Arc;

use async_trait::async_trait;

use super::model::FileModel;
use super::object_plans::{ObjectPlan, ObjectPlans};
use super::plan::{Planner, UnreachableHosts};
use super::private_state::PrivateState;
use super::{apply, delete, recipients, refresh};
use crate::digest::Salt;
use crate::endpoint::Endpoints;
use crate::framework::{
    ApplyRequest, Attr, Block, Diagnostic, Diagnostics, Model, Name, Object, Plan, PlanRequest,
    Resource, Result,
};
use crate::resource::location;
use crate::resource::written_urls::WrittenUrls;

pub(crate) struct File {
    endpoints: Arc<Endpoints>,
    written_urls: Arc<WrittenUrls>,
    object_plans: ObjectPlans,
    unreachable_hosts: UnreachableHosts,
}

impl File {
    pub(crate) fn new(endpoints: &Arc<Endpoints>, written_urls: &Arc<WrittenUrls>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
            written_urls: Arc::clone(written_urls),
            object_plans: ObjectPlans::default(),
            unreachable_hosts: UnreachableHosts::default(),
        }
    }
}

impl Block for File {
    type Model = FileModel;

    const NAME: &str = "remotefs_file";
    const DESCRIPTION: &str =
        "A file on a WebDAV or SFTP host. Its content never reaches state or a plan.";

    fn validate(&self, config: &FileModel) -> Result<()> {
        config.source.validate()?;
        recipients::validate(config)?;
        if config.adopts() && config.keepers.is_null() && config.content_version.is_null() {
            let error = Diagnostic::error(
                "only a pinned file can adopt its host's content",
                "Any other is written again when it differs. Set content_version or keepers.",
            );
            return Err(error.at(FileModel::names().on_drift));
        }
        config.location().validate()
    }
}

#[async_trait]
impl Resource for File {
    fn identity() -> Vec<Name> {
        let names = FileModel::names();
        vec![names.url, names.hash_salt]
    }

    fn on_load(&self, stored: &FileModel) {
        self.object_plans.set(stored, ObjectPlan::Pending);
    }

    async fn read(
        &self,
        prior: Object<FileModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Object<FileModel>>> {
        refresh::refresh(&self.endpoints, &self.object_plans, prior, diagnostics).await
    }

    async fn plan(
        &self,
        request: PlanRequest<FileModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Plan<FileModel>> {
        let planner = Planner {
            endpoints: &self.endpoints,
            object_plans: &self.object_plans,
            unreachable_hosts: &self.unreachable_hosts,
            diagnostics,
        };
        planner.plan(request).await
    }

    async fn plan_delete(&self, prior: Object<FileModel>) -> Result<Vec<u8>> {
        delete::plan(&self.object_plans, prior).await
    }

    async fn apply(
        &self,
        request: ApplyRequest<FileModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<FileModel>> {
        apply::apply(&self.endpoints, &self.written_urls, request, diagnostics).await
    }

    async fn delete(&self, prior: Object<FileModel>, diagnostics: &Diagnostics) -> Result<()> {
        delete::delete(
            &self.endpoints,
            &self.written_urls,
            &self.object_plans,
            prior,
            diagnostics,
        )
        .await
    }

    async fn import(&self, id: &str, identity: FileModel) -> Result<Object<FileModel>> {
        // An identity spells an unset attribute as empty text.
        let hash_salt = match identity.hash_salt {
            Attr::Known(salt) if !salt.is_empty() => {
                salt.parse::<Salt>()
                    .map_err(|reason| Diagnostic::error("invalid hash_salt", reason))?;
                Attr::Known(salt)
            }
            _ => Attr::Null,
        };
        let (path, endpoint, url) = location::import(&self.endpoints, id)?;
        let private = PrivateState {
            imported: true,
            ..PrivateState::default()
        };
        Ok(Object {
            state: FileModel {
                path,
                hash_salt,
                url,
                endpoint,
                ..FileModel::default()
            },
            private: private.encode(),
        })
    }
}
