pub(crate) mod connection;
pub(crate) mod folder;
pub(crate) mod lock;
pub(crate) use folder::State;
