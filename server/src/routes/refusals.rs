//! The status for each error of the layers below.

use std::time::Duration;

use davkeep_disk::durable;
use headers::RetryAfter;
use http::StatusCode;
use http::header::WWW_AUTHENTICATE;

use crate::access::{Denied, PasswordError};
use crate::audit::AuditError;
use crate::enrolments::EnrolmentError;
use crate::files::FileError;
use crate::http::{Refusal, file_mode};
use crate::links::LinkError;
use crate::locks::LockError;
use crate::store::PathError;

const FILE_METHODS: &str =
    "OPTIONS, GET, HEAD, PUT, DELETE, COPY, MOVE, PROPFIND, PROPPATCH, LOCK, UNLOCK";
const FOLDER_METHODS: &str =
    "OPTIONS, GET, HEAD, DELETE, COPY, MOVE, PROPFIND, PROPPATCH, LOCK, UNLOCK";
pub(super) const BASIC_CHALLENGE: &str = "Basic realm=\"davkeep\", charset=\"UTF-8\"";

impl From<FileError> for Refusal {
    fn from(error: FileError) -> Self {
        let status = match error {
            FileError::Lock(error) => return error.into(),
            FileError::Audit(error) => return error.into(),
            FileError::Io(error) => return error.into(),
            FileError::AlreadyExists { is_folder: false } => {
                return Self::method_not_allowed(error.to_string(), FILE_METHODS);
            }
            FileError::AlreadyExists { is_folder: true } | FileError::WriteToFolder => {
                return Self::method_not_allowed(error.to_string(), FOLDER_METHODS);
            }
            FileError::TooOpen(mode) => {
                return Self::new(StatusCode::CONFLICT, error.to_string())
                    .with_value(file_mode::NAME, file_mode::value(mode));
            }
            FileError::Denied(_) | FileError::Overlap => StatusCode::FORBIDDEN,
            FileError::NotFound => StatusCode::NOT_FOUND,
            FileError::Conflict(_) => StatusCode::CONFLICT,
            FileError::WrongDepth(_) | FileError::DigestMismatch => StatusCode::BAD_REQUEST,
            FileError::PreconditionFailed(_) => StatusCode::PRECONDITION_FAILED,
            FileError::PathTooLong(_) => StatusCode::URI_TOO_LONG,
            FileError::TooManyProperties => StatusCode::INSUFFICIENT_STORAGE,
            FileError::NotIgnition(_) => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(status, error.to_string())
    }
}

impl From<AuditError> for Refusal {
    fn from(error: AuditError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<LockError> for Refusal {
    fn from(error: LockError) -> Self {
        let status = match error {
            LockError::State(error) => return error.into(),
            LockError::Locked | LockError::Conflict | LockError::ConflictBelow(_) => {
                StatusCode::LOCKED
            }
            LockError::TooManyOnResource | LockError::TooManyOfCaller => {
                StatusCode::INSUFFICIENT_STORAGE
            }
            LockError::NothingToRefresh => StatusCode::PRECONDITION_FAILED,
            LockError::NothingToUnlock => StatusCode::CONFLICT,
            LockError::NotHolder => StatusCode::FORBIDDEN,
        };
        Self::new(status, error.to_string())
    }
}

impl From<LinkError> for Refusal {
    fn from(error: LinkError) -> Self {
        let (status, code) = match error {
            LinkError::State(error) => return error.into(),
            LinkError::NotFound => return Self::not_found(),
            LinkError::TooMany => (StatusCode::INSUFFICIENT_STORAGE, "too_many"),
            LinkError::MacTaken(..) => (StatusCode::CONFLICT, "mac_taken"),
            LinkError::Ended(_) => (StatusCode::CONFLICT, "ended"),
        };
        Self::new(status, error.to_string()).coded(code)
    }
}

impl From<EnrolmentError> for Refusal {
    fn from(error: EnrolmentError) -> Self {
        let reason = error.to_string();
        match error {
            EnrolmentError::State(error) => error.into(),
            EnrolmentError::Ca(cause) => ca_failure(&cause),
            EnrolmentError::WrongToken => Self::new(StatusCode::UNAUTHORIZED, reason)
                .with_text(WWW_AUTHENTICATE, BASIC_CHALLENGE),
            EnrolmentError::NotPermitted(_) | EnrolmentError::BeyondRule => Self::forbidden(reason),
            EnrolmentError::NameTaken(_) => Self::forbidden(reason).coded("name_taken"),
            EnrolmentError::InvitationEnded(_) => Self::forbidden(reason).coded("ended"),
            EnrolmentError::Replaced => Self::forbidden(reason).coded("replaced"),
            EnrolmentError::NotEnrolled => Self::forbidden(reason).coded("not_enrolled"),
            EnrolmentError::Invalid(_) | EnrolmentError::SameKey => Self::bad_request(reason),
            EnrolmentError::NotFound => Self::not_found(),
            EnrolmentError::TooMany => {
                Self::new(StatusCode::INSUFFICIENT_STORAGE, reason).coded("too_many")
            }
        }
    }
}

/// The client is not told the cause, which names files of the state folder.
pub(super) fn ca_failure(cause: &davkeep_certs::Error) -> Refusal {
    tracing::error!("{cause}");
    let reason = "the server's CA failed; its log has the cause";
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
}

impl From<Denied> for Refusal {
    fn from(error: Denied) -> Self {
        Self::forbidden(error.to_string())
    }
}

impl From<PasswordError> for Refusal {
    fn from(error: PasswordError) -> Self {
        match error {
            PasswordError::Missing | PasswordError::MissingLogin | PasswordError::Wrong => {
                Self::new(StatusCode::UNAUTHORIZED, error.to_string())
                    .with_text(WWW_AUTHENTICATE, BASIC_CHALLENGE)
            }
            PasswordError::Throttled { pause } => {
                let rounded_up = Duration::from_secs(pause.as_secs() + 1);
                Self::new(StatusCode::TOO_MANY_REQUESTS, error.to_string())
                    .with(RetryAfter::delay(rounded_up))
            }
        }
    }
}

impl From<PathError> for Refusal {
    fn from(error: PathError) -> Self {
        match error {
            PathError::Reserved => Self::forbidden(error.to_string()),
            _ => Self::bad_request(error.to_string()),
        }
    }
}

/// The state folder could not be written. The client is not told the file's name.
impl From<davkeep_disk::Error> for Refusal {
    fn from(error: davkeep_disk::Error) -> Self {
        tracing::error!("{error}");
        if durable::lacks_room(&error.cause) {
            let reason = "the server's state disk is full";
            return Self::new(StatusCode::INSUFFICIENT_STORAGE, reason);
        }
        let reason = "the server cannot write its state; its log has the cause";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    }
}
