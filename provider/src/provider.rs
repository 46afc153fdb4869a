//! The provider block, and the list of all that the provider offers.

use std::sync::Arc;

use crate::endpoint::{self, Endpoints, Owner};
use crate::framework::{Block, Host, Part, Provider, Result, Schema, Stop, Value};
use crate::resource::{BootLease, BootLink, Directory, DirectoryReader, File, FileReader, Ledger};

struct Remotefs(Arc<Endpoints>);

pub(crate) fn host() -> Host {
    let (endpoints, ledger) = (Arc::<Endpoints>::default(), Arc::<Ledger>::default());
    let file_reader = |owner: Owner| {
        Box::new(FileReader {
            endpoints: endpoints.clone(),
            owner,
        })
    };
    Host {
        resources: vec![
            Part::new(Box::new(File::new(endpoints.clone(), ledger.clone()))),
            Part::new(Box::new(Directory {
                endpoints: endpoints.clone(),
                ledger,
            })),
            Part::new(Box::new(BootLink(endpoints.clone()))),
        ],
        data_sources: vec![
            Part::new(file_reader(Owner::DataSource)),
            Part::new(Box::new(DirectoryReader(endpoints.clone()))),
        ],
        ephemerals: vec![
            Part::new(file_reader(Owner::Ephemeral)),
            Part::new(Box::new(BootLease::new(endpoints.clone()))),
        ],
        provider: Part::new(Box::new(Remotefs(endpoints))),
        stop: Stop::default(),
    }
}

impl Block for Remotefs {
    fn schema(&self) -> Schema {
        let description = "Puts files and secrets on your own hosts, over WebDAV or SFTP. No content reaches state or a plan.";
        Schema::new(
            "remotefs",
            description,
            endpoint::attributes(Owner::Provider),
        )
    }

    fn validate(&self, config: &Value) -> Result<()> {
        endpoint::validate_provider(config)
    }
}

impl Provider for Remotefs {
    fn configure(&self, config: Value) -> Result<()> {
        self.0.configure(&config)
    }
}
