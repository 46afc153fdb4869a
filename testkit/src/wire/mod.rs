//! A proxy between the provider and the server. The server has no fault code of its own.

mod control;
mod fault;
mod proxy;

pub(crate) use control::Log;
pub use control::{Request, Wire};
pub use fault::Fault;
