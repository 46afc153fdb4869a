//! A test's hold on the requests that reach its server.

mod control;
mod fault;

pub use control::Wire;
pub use fault::Fault;
