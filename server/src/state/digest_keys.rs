//! A secret key for each path, with which a client digests what it has written there.
//!
//! Whoever reads such a digest cannot check a guess against it, unless they may read the file.

use aws_lc_rs::hmac;
use tokio::sync::OnceCell;

use super::folder::State;
use crate::error::{Error, Result};

const SUBFOLDER: &str = "digests";
const ID: &str = "key";

/// The key that all others come from. It is drawn when the first is asked for.
#[derive(Default)]
pub(crate) struct DigestKeys(OnceCell<hmac::Key>);

impl DigestKeys {
    /// The key of a path, as hex.
    pub(crate) async fn of(&self, state: &State, path: &[u8]) -> Result<String> {
        let load = async || -> Result<hmac::Key> {
            let state = state.clone();
            let task = tokio::task::spawn_blocking(move || read_or_draw(&state));
            let key = task.await.map_err(|error| Error::Threads(error.into()))??;
            Ok(hmac::Key::new(hmac::HMAC_SHA256, &key))
        };
        let key = self.0.get_or_try_init(load).await?;
        Ok(hex::encode(hmac::sign(key, path)))
    }
}

fn read_or_draw(state: &State) -> Result<[u8; 32]> {
    if let Some(key) = state.load_each(SUBFOLDER)?.pop() {
        return Ok(key);
    }
    let key: [u8; 32] = rand::random();
    state.save_in(SUBFOLDER, ID, &key)?;
    Ok(key)
}
