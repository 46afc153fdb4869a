//! Runs the server's check of an Ignition config at plan, before anything is deleted or written.

use std::time::Duration;

use davkeep_ignition as ignition;
use futures_util::TryStreamExt;
use tokio::time::timeout;

use super::model::FileModel;
use super::source::Source;
use crate::endpoint::Endpoints;
use crate::framework::{Diagnostic, Diagnostics, Result};

const SERVER_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn is_config(state: &FileModel) -> bool {
    let name = state
        .path
        .as_deref()
        .and_then(|path| path.rsplit('/').next());
    name.is_some_and(|name| ignition::is_config(name.as_bytes()))
}

/// Fails if the content is known, and the server is known to refuse it.
pub(super) async fn check(
    endpoints: &Endpoints,
    state: &FileModel,
    source: &Source,
    diagnostics: &Diagnostics,
) -> Result<()> {
    if !is_config(state) {
        return Ok(());
    }
    let Some(verdict) = verdict(source).await else {
        return Ok(());
    };
    if verdict.as_ref().is_ok_and(Vec::is_empty) {
        return Ok(());
    }
    let Ok(Some(place)) = endpoints.find(&state.location()) else {
        return Ok(());
    };
    let ask = async { place.api()?.checks_ignition().await };
    if !matches!(timeout(SERVER_TIMEOUT, ask).await, Ok(Ok(true))) {
        return Ok(());
    }
    let url = &place.url;
    let warnings = verdict.map_err(|reason| {
        Diagnostic::error(
            format!("the server would refuse {url}"),
            format!("A .ign file must be an Ignition config, but {reason}."),
        )
    })?;
    if !warnings.is_empty() {
        let summary = format!("Ignition would warn of {url}");
        diagnostics.add(Diagnostic::warning(summary, warnings.join("\n")));
    }
    Ok(())
}

/// The warnings, or the fault. `None` if the plan cannot know the content.
async fn verdict(source: &Source) -> Option<Result<Vec<String>, String>> {
    let content = source.load().ok()?;
    if content.len() > ignition::LARGEST {
        return Some(Err(ignition::TOO_LARGE.to_owned()));
    }
    let chunks = content.chunks(ignition::LARGEST as usize);
    let bytes = chunks.try_collect::<Vec<_>>().await.ok()?.concat();
    Some(match ignition::check(&bytes) {
        Ok(accepted) => Ok(accepted.warnings),
        Err(fault) => Err(fault.to_string()),
    })
}
