pub(crate) mod access_log;
pub(crate) mod body;
pub(crate) mod conditions;
pub(crate) mod download;
pub(crate) mod reply;
