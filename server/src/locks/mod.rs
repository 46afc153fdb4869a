pub(crate) mod manager;
pub(crate) mod table;
pub(crate) use manager::Locks;
