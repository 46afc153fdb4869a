//! `davkeep enroll` and `davkeep renew`.

use std::path::Path;

use anyhow::Result;

pub(crate) fn enroll(_invitation: &Path, _folder: &Path) -> Result<()> {
    unimplemented!()
}

pub(crate) fn renew(_folder: &Path, _force: bool) -> Result<()> {
    unimplemented!()
}
