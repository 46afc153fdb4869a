//! `davkeep pull`.

use anyhow::Result;

use crate::arguments::PullFlags;

pub(crate) fn pull(_flags: PullFlags) -> Result<()> {
    unimplemented!()
}
