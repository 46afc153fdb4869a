//! Terraform's plugin protocol 6: handshake, gRPC and msgpack.
//!
//! Protobuf types never leave this module.

mod codec;
mod server;
mod service;
mod tls;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;
mod wire;

pub(crate) use server::{is_launched, serve};
