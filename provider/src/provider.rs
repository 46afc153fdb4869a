//! The provider block, and the list of all that the provider offers.

use std::sync::Arc;

use crate::endpoint::{Endpoints, LocationConfig, ProviderConfig};
use crate::framework::{Attr, Block, Diagnostics, Dispatcher, Model, Provider, Result};
use crate::remote::Remote;
use crate::resource::boot_link::BootLink;
use crate::resource::claims::Claims;
use crate::resource::directory::Directory;
use crate::resource::directory_reader::DirectoryReader;
use crate::resource::ephemeral_boot_link::EphemeralBootLink;
use crate::resource::file::File;
use crate::resource::file_reader::{EphemeralFileReader, FileReader, ReadSecrets};
use crate::resource::identity::HostIdentity;
use crate::resource::notes::Notes;
use crate::resource::rollout::Rollout;
use crate::resource::tree::Tree;
use crate::resource::written_urls::WrittenUrls;

struct Remotefs {
    endpoints: Arc<Endpoints>,
}

pub(crate) fn dispatcher() -> Dispatcher {
    let endpoints = Arc::new(Endpoints::default());
    let written_urls = Arc::new(WrittenUrls::default());
    let notes = Arc::new(Notes::default());
    let claims = Arc::new(Claims::new(&notes));
    let read_secrets = Arc::new(ReadSecrets::default());
    let provider = Remotefs {
        endpoints: Arc::clone(&endpoints),
    };
    Dispatcher::new(provider)
        .with_resource(File::new(
            &endpoints,
            &written_urls,
            &claims,
            &notes,
            &read_secrets,
        ))
        .with_resource(Directory::new(&endpoints, &written_urls))
        .with_resource(Tree::new(&endpoints, &written_urls, &claims))
        .with_resource(BootLink::new(&endpoints))
        .with_resource(HostIdentity::new(&endpoints, &notes))
        .with_resource(Rollout::new(&endpoints))
        .with_data_source(FileReader::new(&endpoints))
        .with_data_source(DirectoryReader::new(&endpoints))
        .with_ephemeral(EphemeralFileReader::new(
            &endpoints,
            &written_urls,
            &read_secrets,
        ))
        .with_ephemeral(EphemeralBootLink::new(&endpoints))
}

impl Block for Remotefs {
    type Model = ProviderConfig;

    const NAME: &str = "remotefs";
    const DESCRIPTION: &str = "Puts files and secrets on your own hosts, over WebDAV or SFTP. No \
        content reaches state or a plan.";

    fn validate(&self, config: &ProviderConfig) -> Result<()> {
        config.validate()
    }
}

impl Provider for Remotefs {
    fn configure(&self, config: ProviderConfig, diagnostics: &Diagnostics) -> Result<()> {
        self.endpoints.configure(config)?;
        self.endpoints.warn_of_expiry(diagnostics);
        Ok(())
    }
}

/// For the conformance suite: the back end that a provider block describes, given as JSON.
pub fn connect(provider: serde_json::Value) -> Result<Arc<dyn Remote>, String> {
    let config = ProviderConfig::from_object(provider.into());
    let endpoints = Endpoints::default();
    endpoints.configure(config).map_err(|error| error.summary)?;
    let root = LocationConfig {
        path: Attr::Known("/".to_owned()),
        ..LocationConfig::default()
    };
    let place = endpoints.place(&root).map_err(|error| error.summary)?;
    Ok(place.remote)
}
