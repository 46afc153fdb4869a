//! `data "remotefs_directory"`.

use std::sync::Arc;

use async_trait::async_trait;

use super::location::{self, accent_hint, directory_path};
use crate::endpoint::{EndpointBlocks, Endpoints};
use crate::framework::{Attr, Block, DataSource, List, Result, computed, flatten, model};
use crate::remote::{Error, Member};

model! {
    pub(crate) struct Listing {
        path: Attr<String> = directory_path(),
        entries: Attr<List<Entry>> = computed("What is directly inside, sorted by name."),
        endpoint: EndpointBlocks = flatten(),
    }
}

model! {
    pub(crate) struct Entry {
        name: Attr<String> = computed("Its name."),
        path: Attr<String> = computed("Its path, below the endpoint's base."),
        is_directory: Attr<bool> = computed("Whether it is a folder."),
        size: Attr<i64> = computed("Its size in bytes; null for a folder."),
    }
}

pub(crate) struct DirectoryReader {
    endpoints: Arc<Endpoints>,
}

impl DirectoryReader {
    pub(crate) fn new(endpoints: &Arc<Endpoints>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
        }
    }
}

impl Block for DirectoryReader {
    type Model = Listing;

    const NAME: &str = "remotefs_directory";
    const DESCRIPTION: &str = "Lists a folder. The names and sizes land in state.";

    fn validate(&self, config: &Listing) -> Result<()> {
        location::new(&config.path, &config.endpoint).validate()
    }
}

#[async_trait]
impl DataSource for DirectoryReader {
    async fn read(&self, mut listing: Listing) -> Result<Listing> {
        let location = location::new(&listing.path, &listing.endpoint);
        let place = self.endpoints.place(&location)?;
        let members = place.remote.list(&place.path).await;
        let Some(members) = members.map_err(place.cannot("list"))? else {
            let hint = accent_hint(&place.path.to_string());
            let advice = format!("If Terraform creates it in this run, add depends_on.{hint}");
            let error = Error::new("there is no such directory", advice);
            return Err(place.cannot("list")(error));
        };
        let entry = |member: Member| {
            Attr::Known(Entry {
                path: Attr::Known(place.path.child(&member.name).to_string()),
                name: Attr::Known(member.name),
                is_directory: Attr::Known(member.is_directory),
                size: member.size.map(u64::cast_signed).into(),
            })
        };
        listing.entries = Attr::Known(members.into_iter().map(entry).collect());
        Ok(listing)
    }
}
