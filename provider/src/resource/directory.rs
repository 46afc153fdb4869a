//! `resource "remotefs_directory"`.

use std::sync::Arc;

use async_trait::async_trait;

use super::difference::Difference;
use super::location::{self, directory_path};
use super::ownership::{self, OwnershipModel};
use super::stored;
use super::written_urls::WrittenUrls;
use crate::endpoint::{EndpointBlocks, Endpoints, LocationConfig};
use crate::framework::{
    ApplyRequest, Attr, Block, Diagnostic, Diagnostics, Model, Name, Object, Plan, PlanRequest,
    Resource, Result, computed, flatten, model,
};
use crate::remote::{Error, Removal};

/// The private state after a refresh that could not ask the host, because it was not known yet.
const UNVERIFIED: &[u8] = br#"{"format":1,"unverified":true}"#;

model! {
    pub(crate) struct DirectoryModel {
        path: Attr<String> = directory_path(),
        url: Attr<String> = computed("Where the folder is."),
        ownership: OwnershipModel = flatten(),
        endpoint: EndpointBlocks = flatten(),
    }
}

pub(crate) struct Directory {
    endpoints: Arc<Endpoints>,
    written_urls: Arc<WrittenUrls>,
}

impl DirectoryModel {
    fn location(&self) -> LocationConfig {
        location::new(&self.path, &self.endpoint)
    }
}

impl Directory {
    pub(crate) fn new(endpoints: &Arc<Endpoints>, written_urls: &Arc<WrittenUrls>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
            written_urls: Arc::clone(written_urls),
        }
    }
}

impl Block for Directory {
    type Model = DirectoryModel;

    const NAME: &str = "remotefs_directory";
    const DESCRIPTION: &str =
        "A folder, created with its parents. Destroying it removes it only if it is empty.";

    fn validate(&self, config: &DirectoryModel) -> Result<()> {
        config.ownership.validate()?;
        config.location().validate()
    }
}

#[async_trait]
impl Resource for Directory {
    fn identity() -> Vec<Name> {
        vec![DirectoryModel::names().url]
    }

    async fn read(
        &self,
        prior: Object<DirectoryModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Object<DirectoryModel>>> {
        // It is about to be replaced, unless it is of a newer format.
        stored::refuse_newer(&prior.private, 1)?;
        let mut state = prior.state;
        let Some(place) = self.endpoints.find_stored(&state.location())? else {
            return Ok(Some(Object {
                state,
                private: UNVERIFIED.into(),
            }));
        };
        let stat = place.remote.stat(&place.path).await;
        let Some(stat) = stat.map_err(place.cannot("read"))? else {
            return Ok(None);
        };
        if !stat.is_directory {
            return Err(place.cannot("read")(Error::is_file()));
        }
        state.ownership.refresh(&place, diagnostics).await?;
        state.url = Attr::Known(place.url);
        Ok(Some(Object::new(state)))
    }

    async fn plan(
        &self,
        request: PlanRequest<DirectoryModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Plan<DirectoryModel>> {
        let endpoints = &self.endpoints;
        let is_create = request.prior.is_none();
        let prior = request.prior.unwrap_or_default();
        let prior_location = prior.location();
        let mut state = request.proposed;
        if !is_create {
            location::keep_spelling(&prior_location, &mut state.path, &mut state.endpoint)?;
        }
        let new_location = state.location();
        location::resume_import(endpoints, &prior_location, &new_location).await?;
        state
            .ownership
            .plan(&prior.ownership, endpoints, &new_location, diagnostics);

        let mut requires_replace = Vec::new();
        if !is_create
            && location::compare(endpoints, &prior_location, &new_location)? != Difference::Same
        {
            let names = DirectoryModel::names();
            requires_replace = vec![names.path, names.endpoint.webdav, names.endpoint.sftp];
        }
        if request.private == UNVERIFIED {
            state.url = Attr::Unknown;
        } else if state != prior
            || location::host_may_change(endpoints, &prior.url, &prior_location, &new_location)?
        {
            state.url = location::planned_url(endpoints, &new_location)?;
        }
        location::warn_of_tilde(&prior.url, &state.url, diagnostics);
        Ok(Plan {
            state,
            private: request.private,
            requires_replace,
        })
    }

    async fn apply(
        &self,
        request: ApplyRequest<DirectoryModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<DirectoryModel>> {
        let mut state = request.planned.state;
        let place = self.endpoints.place(&state.location())?;
        let create = async {
            let wanted = state.ownership.resolve(&place).await?;
            let mut guard = self.written_urls.lock(&place.url).await;
            let created = place.remote.create_directory(&place.path).await;
            created.map_err(place.cannot("create"))?;
            guard.mark_written();
            ownership::apply(&place, wanted).await?;
            state
                .ownership
                .warn_if_ignored(&place, wanted, diagnostics)
                .await;
            Ok(())
        };
        request.stop.run(create).await?;
        state.url = Attr::Known(place.url);
        Ok(Object::new(state))
    }

    async fn delete(&self, prior: Object<DirectoryModel>, diagnostics: &Diagnostics) -> Result<()> {
        let state = prior.state;
        let Some(place) =
            location::place_to_delete(&self.endpoints, &state.location(), &state.url, diagnostics)?
        else {
            return Ok(());
        };
        let guard = self.written_urls.lock_exclusive(&place.url).await;
        if guard.was_written() || place.path.is_root() {
            return Ok(());
        }
        let removal = place.remote.remove_directory(&place.path).await;
        let reason = match removal.map_err(place.cannot("delete"))? {
            Removal::Gone => return Ok(()),
            Removal::NotEmpty => {
                "It is not empty. If Terraform manages what is inside, build those paths from this \
                 resource's path, so that they are destroyed first."
            }
            Removal::Unverifiable => {
                "The server cannot list all that is in it, and deleting it would delete that too."
            }
            Removal::Refused => {
                "The server would not remove it. It may hold something that the server does not \
                 list, such as a symbolic link."
            }
        };
        let summary = format!("{} was left in place", place.url);
        diagnostics.add(Diagnostic::warning(summary, reason));
        Ok(())
    }

    async fn import(&self, id: &str, _: DirectoryModel) -> Result<Object<DirectoryModel>> {
        let (path, endpoint, url) = location::start_import(&self.endpoints, id).await?;
        Ok(Object::new(DirectoryModel {
            path,
            url,
            endpoint,
            ..DirectoryModel::default()
        }))
    }
}
