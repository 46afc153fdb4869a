//! Reads a file's content from its reply, and opens it if it is sealed.

use std::fs;
use std::io::{Seek, Write};

use anyhow::{Context, Result, ensure};
use davkeep_client::Reply;
use davkeep_seal::{Keys, PREFIX_LEN, is_sealed};

use super::job::Job;
use super::staging::Staging;
use crate::failure::explain;

/// A larger sealed file waits on the disk until it is whole.
const MAX_IN_MEMORY: usize = 1 << 20;

pub(super) async fn receive(
    job: &Job,
    mut response: Reply,
    staging: &mut Staging<'_>,
) -> Result<()> {
    let mut start = Vec::new();
    while start.len() < PREFIX_LEN
        && let Some(piece) = response.chunk().await.map_err(explain)?
    {
        start.extend_from_slice(&piece);
    }
    if !is_sealed(&start) {
        ensure!(
            !job.sealed_only,
            "it is not sealed, and only sealed files are accepted"
        );
        staging.write(&start)?;
        while let Some(piece) = response.chunk().await.map_err(explain)? {
            staging.write(&piece)?;
        }
        return Ok(());
    }

    ensure!(
        !job.keys.is_empty(),
        "it is sealed; give --decrypt-with or --identity"
    );
    let keys = keys(job)?;
    let mut sealed = tempfile::spooled_tempfile_in(MAX_IN_MEMORY, job.folder());
    sealed.write_all(&start)?;
    while let Some(piece) = response.chunk().await.map_err(explain)? {
        sealed.write_all(&piece)?;
    }
    sealed.rewind()?;
    let opened = keys.open(sealed, |piece| staging.write(piece));
    opened.context("cannot open the sealed file")
}

/// They are read each time, so a new key needs no restart.
pub(super) fn keys(job: &Job) -> Result<Keys> {
    let mut keys = Keys::default();
    for path in &job.keys {
        let read = || anyhow::Ok(Keys::parse(&fs::read(path)?)?);
        keys.extend(read().with_context(|| format!("cannot use the key in {}", path.display()))?);
    }
    Ok(keys)
}
