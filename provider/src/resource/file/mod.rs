//! `resource "remotefs_file"`. Each of its longer steps has a file of its own.

mod apply;
mod compare;
mod decide;
mod delete;
mod ignition;
mod last_copy;
mod lockout;
mod model;
mod plan;
mod private_state;
mod recipients;
mod refresh;
mod run;
mod sealing;
mod source;
mod split;
mod succession;
mod upload;
mod warnings;

use std::sync::Arc;

use async_trait::async_trait;

use self::model::FileModel;
use self::plan::Change;
use self::private_state::PrivateState;
use self::run::Run;
use self::succession::Succession;
use crate::digest::Salt;
use crate::endpoint::Endpoints;
use crate::framework::{
    ApplyRequest, Attr, Block, Diagnostic, Diagnostics, Model, Name, Object, Plan, PlanRequest,
    Resource, Result,
};
use crate::resource::claims::Claims;
use crate::resource::file_reader::ReadSecrets;
use crate::resource::location;
use crate::resource::notes::Notes;
use crate::resource::written_urls::WrittenUrls;

pub(crate) struct File(Run);

impl File {
    pub(crate) fn new(
        endpoints: &Arc<Endpoints>,
        written_urls: &Arc<WrittenUrls>,
        claims: &Arc<Claims>,
        notes: &Arc<Notes>,
        read_secrets: &Arc<ReadSecrets>,
    ) -> Self {
        Self(Run {
            endpoints: Arc::clone(endpoints),
            written_urls: Arc::clone(written_urls),
            claims: Arc::clone(claims),
            notes: Arc::clone(notes),
            read_secrets: Arc::clone(read_secrets),
            succession: Succession::new(endpoints, notes),
            postponed: Default::default(),
            revoked_keys: Default::default(),
            split_guard: Default::default(),
            refresh_results: Default::default(),
            vanished: Default::default(),
            unreachable_hosts: Default::default(),
        })
    }

    fn plan_ownership(&self, prior: &FileModel, state: &mut FileModel, diagnostics: &Diagnostics) {
        let endpoints = &self.0.endpoints;
        let location = state.location();
        let ownership = &mut state.ownership;
        ownership.plan(&prior.ownership, endpoints, &location, diagnostics);

        let is_new_mode = ownership.permissions != prior.ownership.permissions;
        if is_new_mode && ownership.lacks_read_bit() && !endpoints.is_webdav(&location) {
            let warning = warnings::unreadable("with this mode, only root can read the file back");
            diagnostics.add(warning.at(FileModel::names().ownership.permissions));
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
        config.ownership.validate()?;
        recipients::validate(config)?;
        if config.adopts() && !config.may_be_pinned() {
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

    async fn read(
        &self,
        prior: Object<FileModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Object<FileModel>>> {
        refresh::refresh(&self.0, prior, diagnostics).await
    }

    async fn plan(
        &self,
        request: PlanRequest<FileModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Plan<FileModel>> {
        let run = &self.0;
        let is_create = request.prior.is_none();
        let prior = request.prior.unwrap_or_default();
        let mut state = request.proposed;
        self.plan_ownership(&prior, &mut state, diagnostics);

        let source = &request.config.source;
        let plan = if is_create {
            plan::create(run, &request.private, state, source, diagnostics).await
        } else {
            let change = Change {
                run,
                prior: &prior,
                private: PrivateState::decode(&request.private)?.without_step(),
                state,
                source,
                diagnostics,
            };
            change.plan().await
        };
        let plan = plan.map_err(Diagnostic::with_way_to_destroy)?;
        if let Some(url) = plan.state.url.known()
            && plan.state.revision.is_unknown()
        {
            run.written_urls.due.lock().insert(url.clone());
        }
        location::warn_of_tilde(&prior.url, &plan.state.url, diagnostics);
        Ok(plan)
    }

    async fn plan_delete(&self, prior: Object<FileModel>) -> Result<Vec<u8>> {
        delete::plan(&self.0, &prior)
    }

    async fn apply(
        &self,
        request: ApplyRequest<FileModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<FileModel>> {
        apply::apply(&self.0, request, diagnostics).await
    }

    async fn delete(&self, prior: Object<FileModel>, diagnostics: &Diagnostics) -> Result<()> {
        delete::delete(&self.0, prior, diagnostics).await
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
        let (path, endpoint, url) = location::start_import(&self.0.endpoints, id).await?;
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
