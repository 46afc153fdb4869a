use crate::access::NotPermitted;

/// The messages are for the client, except those of the last two.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EnrolmentError {
    #[error("not found")]
    NotFound,
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    NotPermitted(#[from] NotPermitted),
    #[error(
        "someone else has given {0} a certificate or an invitation; admin can free the name with \
         `davkeep cert revoke {0}`"
    )]
    NameTaken(String),
    #[error(
        "no [[issuer]] rule lets this client invite that host with its groups, so it may not \
         manage its identity"
    )]
    BeyondRule,
    #[error(
        "this caller has as many open invitations as the server allows (invitations_per_caller)"
    )]
    TooMany,
    #[error("no invitation has this name and token")]
    WrongToken,
    #[error("the invitation no longer works: {0}")]
    InvitationEnded(&'static str),
    #[error(
        "this certificate has been replaced by a newer one; if this host did not renew it, its key \
         may have been stolen"
    )]
    Replaced,
    #[error(
        "only the certificate of an enrolled host renews itself; get an invitation from \
         `davkeep cert invite`"
    )]
    NotEnrolled,
    #[error("a renewal needs a new key")]
    SameKey,
    #[error(transparent)]
    State(#[from] davkeep_disk::Error),
    #[error(transparent)]
    Ca(#[from] davkeep_certs::Error),
}
