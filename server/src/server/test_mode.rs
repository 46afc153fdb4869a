//! What test mode refuses, so that its reset can never delete real files and no stranger reaches it.

use url::Url;

use super::builder::Options;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::intercept::Interceptor;
use crate::net::is_loopback;

const MOST_RECORDED: usize = 10_000;

/// Call it before anything is made.
pub(super) fn prepare(options: &mut Options) -> Result<()> {
    for (flag, folder) in [("--root", &options.root), ("--state", &options.state)] {
        if folder.is_some() {
            return Err(Error::Invalid(format!(
                "--test cannot go with {flag}, because a reset deletes everything; its folders are \
                 temporary"
            )));
        }
    }
    let addresses = &options.addresses;
    check_loopback("--listen", Some(&addresses.listen))?;
    check_loopback("--boot-listen", addresses.boot_listen.as_ref())?;
    for (flag, url) in [
        ("--url", &addresses.url),
        ("--boot-url", &addresses.boot_url),
    ] {
        // A URL that cannot be read is refused later, with its own reason.
        if let Some(Ok(url)) = url.as_deref().map(Url::parse)
            && !davkeep_client::is_loopback(&url)
        {
            return Err(not_loopback(flag));
        }
    }
    options.fsync = false;
    options
        .interceptor
        .get_or_insert_with(|| Interceptor::new(MOST_RECORDED));
    Ok(())
}

pub(super) fn configure(config: &mut Config) -> Result<()> {
    check_loopback("http_listen", config.boot.http_listen.as_ref())?;
    let acme = config.acme.as_ref();
    check_loopback(
        "http_listen",
        acme.and_then(|acme| acme.http_listen.as_ref()),
    )?;
    config.enter_test_mode();
    Ok(())
}

fn check_loopback(setting: &str, address: Option<&String>) -> Result<()> {
    if address.is_none_or(|address| is_loopback(address)) {
        return Ok(());
    }
    Err(not_loopback(setting))
}

fn not_loopback(setting: &str) -> Error {
    Error::Invalid(format!(
        "with --test, {setting} must be on loopback, such as 127.0.0.1"
    ))
}
