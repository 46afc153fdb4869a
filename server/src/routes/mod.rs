pub(crate) mod api;
pub(crate) mod boot;
pub(crate) mod context;
pub(crate) mod dav;
pub(crate) mod router;
pub(crate) mod status;
