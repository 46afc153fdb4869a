//! The entry point of the conformance suite.

use std::sync::Arc;

use crate::endpoint::{Endpoints, LocationConfig, ProviderConfig};
use crate::framework::{Attr, Model};
use crate::remote::Remote;

/// The back end that a provider block describes. The block is given as JSON.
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
