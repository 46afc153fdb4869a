use std::sync::Arc;

use super::passwords::Passwords;
use super::rights::RightsCache;
use super::verifier::Verifier;

/// Who is let in at the moment, and with what rights.
pub(crate) struct Policy {
    pub(crate) verifier: Arc<Verifier>,
    /// `None` unless the configuration has `[passwords]`.
    pub(crate) passwords: Option<Arc<Passwords>>,
    pub(crate) rights: Arc<RightsCache>,
}
