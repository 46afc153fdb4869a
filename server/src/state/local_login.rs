//! The name and the password of the local listener.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::folder::State;
use crate::error::{Error, Result};

const SUBFOLDER: &str = "local";
const DEFAULT_NAME: &str = "davkeep";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LocalLogin {
    pub(crate) name: String,
    pub(crate) password: String,
}

impl LocalLogin {
    /// The stored one. At first, a password is drawn.
    pub(crate) fn of(state: &State) -> Result<Self> {
        if let Some(stored) = state.load_each::<Self>(SUBFOLDER)?.pop() {
            return stored.checked();
        }
        let login = Self {
            name: DEFAULT_NAME.to_owned(),
            password: hex::encode(rand::random::<[u8; 16]>()),
        };
        state.save_in(SUBFOLDER, "login", &login)?;
        Ok(login)
    }

    pub(crate) fn checked(self) -> Result<Self> {
        let has_control = [&self.name, &self.password]
            .iter()
            .any(|text| text.contains(char::is_control));
        if self.name.is_empty()
            || self.name.contains(':')
            || self.password.is_empty()
            || has_control
        {
            let reason =
                "a login is NAME:PASSWORD; neither may be empty, or hold a control character";
            return Err(Error::Invalid(reason.to_owned()));
        }
        Ok(self)
    }
}

impl fmt::Debug for LocalLogin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("LocalLogin")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
