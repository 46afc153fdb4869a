use std::sync::Arc;

use super::caller::Caller;
use super::passwords::Passwords;
use super::rights::RightsCache;
use super::verifier::Verifier;
use crate::config::USER;

/// Who is let in at the moment, and with what rights.
pub(crate) struct Policy {
    pub(crate) verifier: Arc<Verifier>,
    /// `None` unless the configuration has `[passwords]`.
    pub(crate) passwords: Option<Arc<Passwords>>,
    pub(crate) rights: Arc<RightsCache>,
}

impl Policy {
    /// Whether this is a user who is no longer in the password file.
    pub(crate) fn has_lost_password(&self, caller: &Caller) -> bool {
        let passwords = self.passwords.as_ref();
        caller.realm == USER && !passwords.is_some_and(|all| all.has(&caller.name))
    }
}
