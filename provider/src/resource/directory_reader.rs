//! `data "remotefs_directory"`.

use std::sync::Arc;

use async_trait::async_trait;

use super::{accent_hint, directory_path};
use crate::endpoint::{self, Endpoints, Owner};
use crate::framework::{Attribute, Block, DataSource, Kind, Result, Schema, Value};
use crate::remote::{Error, Member};

pub(crate) struct DirectoryReader(pub(crate) Arc<Endpoints>);

impl Block for DirectoryReader {
    fn schema(&self) -> Schema {
        let entry = Kind::Object(vec![
            Attribute::computed("name", Kind::String, "Its name."),
            Attribute::computed("path", Kind::String, "Its path, below the endpoint's base."),
            Attribute::computed("is_directory", Kind::Bool, "Whether it is a directory."),
            Attribute::computed(
                "size",
                Kind::Number,
                "Its size in bytes; null for a directory.",
            ),
        ]);
        let own = vec![
            directory_path(),
            Attribute::computed(
                "entries",
                Kind::List(Box::new(entry)),
                "What is directly inside, sorted by name.",
            ),
        ];
        let description = "Lists a directory. The names and sizes land in state.";
        Schema::new(
            "remotefs_directory",
            description,
            [own, endpoint::attributes(Owner::DataSource)].concat(),
        )
    }

    fn validate(&self, config: &Value) -> Result<()> {
        endpoint::validate(config)
    }
}

#[async_trait]
impl DataSource for DirectoryReader {
    async fn read(&self, config: Value) -> Result<Value> {
        let place = self.0.place(&config)?;
        let advice = "If Terraform creates it in this run, add depends_on.";
        let absent = || {
            Error::new(
                "there is no such directory",
                advice.to_owned() + accent_hint(&place.path.to_string()),
            )
        };
        let members = place
            .remote
            .list(&place.path)
            .await
            .and_then(|it| it.ok_or_else(absent))
            .map_err(place.cannot("list"))?;
        let entry = |member: Member| {
            Value::object([
                ("path", place.path.child(&member.name).to_string().into()),
                ("name", member.name.into()),
                ("is_directory", member.is_directory.into()),
                ("size", member.size.map(u64::cast_signed).into()),
            ])
        };
        Ok(config.with(
            "entries",
            Value::List(members.into_iter().map(entry).collect()),
        ))
    }
}
