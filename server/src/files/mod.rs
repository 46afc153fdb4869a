pub(crate) mod digests;
pub(crate) mod path_locks;
