//! `remotefs_directory`.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Difference, Ledger, PLACE, compare_place, directory_path, may_meet_another_host, ownership,
    place_to_delete, planned_url, warn_of_tilde,
};
use crate::endpoint::{self, Endpoints, Owner};
use crate::framework::{
    Attribute, Block, Change, Diagnostic, Diagnostics, Kind, Object, Plan, Resource, Result,
    Schema, Value,
};
use crate::remote::{Error, Removal};

/// The private state after a refresh that could not look, because the endpoint was not known yet.
const UNVERIFIED: &[u8] = br#"{"format":1,"unverified":true}"#;

pub(crate) struct Directory {
    pub(crate) endpoints: Arc<Endpoints>,
    pub(crate) ledger: Arc<Ledger>,
}

impl Block for Directory {
    fn schema(&self) -> Schema {
        let own = vec![
            directory_path(),
            Attribute::computed("url", Kind::String, "Where the directory is."),
        ];
        let description =
            "A directory, created with its parents. Destroying it removes it only if it is empty.";
        let attributes = [
            own,
            ownership::attributes(),
            endpoint::attributes(Owner::Resource),
        ]
        .concat();
        Schema {
            identity: &["url"],
            ..Schema::new("remotefs_directory", description, attributes)
        }
    }

    fn validate(&self, config: &Value) -> Result<()> {
        endpoint::validate(config)
    }
}

#[async_trait]
impl Resource for Directory {
    async fn read(&self, mut prior: Object, _: &Diagnostics) -> Result<Option<Object>> {
        let Some(place) = self.endpoints.find_stored(&prior.state)? else {
            return Ok(Some(Object {
                private: UNVERIFIED.into(),
                ..prior
            }));
        };
        let Some(stat) = place
            .remote
            .stat(&place.path)
            .await
            .map_err(place.cannot("read"))?
        else {
            return Ok(None);
        };
        if !stat.is_directory {
            return Err(place.cannot("read")(Error::is_file()));
        }
        ownership::refresh(&place, &mut prior.state).await?;
        Ok(Some(Object {
            state: prior.state.with("url", place.url),
            private: Vec::new(),
        }))
    }

    async fn plan(
        &self,
        prior: Object,
        mut state: Value,
        _: &Value,
        notes: &Diagnostics,
    ) -> Result<Plan> {
        let Object {
            state: prior,
            private,
        } = prior;
        ownership::plan(&self.endpoints, &prior, &mut state, notes);
        let mut replace = Vec::new();
        if !prior.is_null() {
            endpoint::keep_spelling(&prior, &mut state)?;
            if compare_place(&self.endpoints, &prior, &state)? != Difference::Same {
                replace.extend(PLACE);
            }
        }
        if private == UNVERIFIED {
            state.set("url", Value::Unknown);
        } else if state != prior || may_meet_another_host(&self.endpoints, &prior, &state)? {
            state.set("url", planned_url(&self.endpoints, &state)?);
        }
        warn_of_tilde(&prior, &state, notes);
        Ok(Plan {
            object: Object { state, private },
            replace,
        })
    }

    async fn apply(
        &self,
        Change { planned, stop, .. }: Change,
        notes: &Diagnostics,
    ) -> Result<Object> {
        let place = self.endpoints.place(&planned.state)?;
        let create = async {
            let wanted = ownership::wanted(&place, &planned.state).await?;
            let mut turn = self.ledger.turn(&place.url).await;
            place
                .remote
                .create_directory(&place.path)
                .await
                .map_err(place.cannot("create"))?;
            turn.mark_written();
            ownership::apply(&place, wanted).await?;
            ownership::confirm(&place, wanted, notes).await;
            Ok(())
        };
        stop.run(create).await?;
        Ok(Object {
            state: planned.state.with("url", place.url),
            private: Vec::new(),
        })
    }

    async fn delete(&self, prior: Object, notes: &Diagnostics) -> Result<()> {
        let Some(place) = place_to_delete(&self.endpoints, &prior.state, notes)? else {
            return Ok(());
        };
        let turn = self.ledger.turn_alone(&place.url).await;
        if turn.was_written() || place.path.is_root() {
            return Ok(());
        }
        let why = match place
            .remote
            .remove_directory(&place.path)
            .await
            .map_err(place.cannot("delete"))?
        {
            Removal::Gone => return Ok(()),
            Removal::NotEmpty => {
                "It is not empty. If Terraform manages what is inside, build those paths from this resource's path, so that they are destroyed first."
            }
            Removal::Unverifiable => {
                "The server cannot list all that is in it, and deleting it would delete that too."
            }
            Removal::Refused => {
                "The server would not remove it. It may hold something that the server does not list, such as a symbolic link."
            }
        };
        notes.add(Diagnostic::warning(
            format!("{} was left in place", place.url),
            why,
        ));
        Ok(())
    }

    async fn import(&self, id: &str, _: &Value) -> Result<Object> {
        Ok(Object {
            state: self.endpoints.imported(id)?,
            private: Vec::new(),
        })
    }
}
