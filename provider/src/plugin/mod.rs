//! Terraform's plugin protocol 6: handshake, gRPC and msgpack.
//!
//! Protobuf types never leave this module.

mod codec;
mod describe;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
mod server;
mod service;
mod tls;
mod wire;

pub(crate) use server::{is_launched, serve};
