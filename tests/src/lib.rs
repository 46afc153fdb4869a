//! Support for the end-to-end tests: our binaries as built from this source, and clients for them.

mod beds;
mod checks;
mod client;
mod daemon;
mod host;
mod network;
mod peer;
mod programs;
mod qemu;
mod server;
mod sshd;

pub use beds::{Fails, bed, builder, point_at, scenario};
pub use checks::{
    assert_contains, certificate_in, eventually, mode, names, poll_every, read_json, setting,
    wait_up_to,
};
pub use client::{Client, Reply, Stream, read_until_closed};
pub use daemon::Daemon;
pub use host::{CACERTS, HOOK, Host, IDENTITY_FILES, Systemd};
pub use network::{Relay, copy_slowly, free_port};
pub use peer::Peer;
pub use programs::{
    binary, davkeep_in, davkeep_test, error_of, repository, run, shell_in, system, tools,
};
pub use qemu::{KERNEL_FLAGS, SERVER_ADDRESS, qemu};
pub use server::Davkeep;
pub use sshd::Sshd;
