//! The `Davkeep-Mode` header, which holds a file's mode.

use davkeep_client::routes::{self, PRIVATE_MODE};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::reply::{self, Refusal};
use crate::files::WantedMode;

pub(crate) const NAME: HeaderName = HeaderName::from_static(routes::MODE);

const READ_BY_OWNER: u32 = 0o400;

pub(crate) fn value(mode: u32) -> HeaderValue {
    reply::header(format!("{mode:04o}"))
}

pub(crate) fn wanted(headers: &HeaderMap) -> Result<WantedMode, Refusal> {
    let Some(value) = headers.get(NAME) else {
        return Ok(WantedMode::Kept);
    };
    if value == PRIVATE_MODE {
        return Ok(WantedMode::Private);
    }
    let digits = value.to_str().ok().filter(|text| !text.starts_with('+'));
    match digits.and_then(|digits| u32::from_str_radix(digits, 8).ok()) {
        Some(mode) if mode <= 0o777 && mode & READ_BY_OWNER != 0 => Ok(WantedMode::Exactly(mode)),
        _ => Err(Refusal::bad_request(
            "a mode must be octal, from 0400 to 0777: \
             the server has to read the file, and sets no set-ID or sticky bit",
        )),
    }
}
