pub(crate) mod builder;
pub(crate) mod certificates;
pub(crate) mod folders;
pub(crate) mod reload;
pub(crate) mod running;
