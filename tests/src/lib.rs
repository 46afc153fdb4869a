//! Support for the end-to-end tests: our binaries as built from this source, and clients for them.

mod beds;
mod checks;
mod client;
mod daemon;
mod hosts;
mod peer;
mod ports;
mod programs;
mod qemu;
mod server;
mod slow_network;
mod sshd;
mod waiting;

pub use beds::{bed, builder, scenario};
pub use checks::{assert_contains, mode, names};
pub use client::{Client, Reply, Stream, read_until_closed};
pub use daemon::Daemon;
pub use peer::Peer;
pub use ports::free_port;
pub use programs::{binary, repository, run, system, tools};
pub use qemu::{KERNEL_FLAGS, SERVER_ADDRESS, qemu};
pub use server::Davkeep;
pub use slow_network::copy_slowly;
pub use sshd::Sshd;
pub use waiting::{eventually, poll_every, wait_up_to};
