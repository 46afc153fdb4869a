//! The errors of an attempt to get a certificate.

/// Any error on the way to a certificate. It is only ever logged and retried.
pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

const ACCOUNT_DOES_NOT_EXIST: &str = ":accountDoesNotExist";
/// The ends of the problem types that a later attempt can get past.
const TEMPORARY_PROBLEMS: [&str; 3] = [":badNonce", ":serverInternal", ACCOUNT_DOES_NOT_EXIST];

/// Whether the CA itself refused the request, for a reason that is not temporary.
pub(super) fn is_refusal(error: &BoxError) -> bool {
    let Some(problem) = problem_type(error) else {
        return false;
    };
    !TEMPORARY_PROBLEMS.iter().any(|end| problem.ends_with(end))
}

/// Whether the CA does not know our account.
pub(super) fn is_unknown_account(error: &BoxError) -> bool {
    problem_type(error).is_some_and(|problem| problem.ends_with(ACCOUNT_DOES_NOT_EXIST))
}

/// The error and its causes on one line. Control characters go, since the CA wrote part of it.
pub(super) fn describe(error: &BoxError) -> String {
    let mut text = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        text += &format!(": {cause}");
        source = cause.source();
    }
    text.replace(char::is_control, " ")
}

/// The type of the problem document, if the CA answered with one.
fn problem_type(error: &BoxError) -> Option<&str> {
    match error.downcast_ref()? {
        instant_acme::Error::Api(problem) => problem.r#type.as_deref(),
        _ => None,
    }
}
