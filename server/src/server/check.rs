//! Checks a configuration without starting a server.

use std::fs::File;

use davkeep_certs::acme::Acme;
use davkeep_disk::durable;

use super::options::Options;
use super::reload::ConfigFiles;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::net::Budget;
use crate::state::RunningServer;

/// Returns the configuration if a server could start with it.
pub(super) fn check_start(options: &Options) -> Result<Config> {
    // A root that does not exist yet cannot hold any file of the configuration.
    let root = match &options.root {
        Some(root) => root.canonicalize().ok(),
        None => None,
    };
    let config = Config::load_or_default(options.config.as_deref(), root.as_deref())?;
    let config = ConfigFiles::load(config)?.config;
    if let Some(acme) = &config.acme {
        Acme::check(acme)?;
    }
    Budget::of_this_process(config.limits.threads)?;
    Ok(config)
}

pub(super) fn check_reload(options: &Options) -> Result<()> {
    let config = check_start(options)?;
    let Some(state) = &options.state else {
        return Err(Error::Invalid("no state folder is set".to_owned()));
    };
    let server = match RunningServer::find(state) {
        Ok(server) => server,
        // On a full disk the server could not describe itself. It makes the same comparison when
        // it reloads, so it is safe to skip here.
        Err(Error::Invalid(_)) if File::open(state).is_ok_and(durable::is_full) => return Ok(()),
        Err(error) => return Err(error),
    };
    config.check_reloadable(&server.fixed_at_start)
}
