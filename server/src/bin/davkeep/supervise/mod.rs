//! Keeps the command of `davkeep run`, and all that it starts, from outliving `run`.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;

#[cfg(target_os = "linux")]
pub(crate) use linux::{command, supervise};
#[cfg(not(target_os = "linux"))]
pub(crate) use other::{command, supervise};
