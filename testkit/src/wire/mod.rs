//! A proxy between the provider and the server. The server has no fault code of its own.

mod control;
mod fault;
mod proxy;
mod traffic;

pub use control::Wire;
pub use fault::Fault;
pub(crate) use traffic::Traffic;
