//! Tests that need other people's programs, root, or gigabytes of disk. They are ignored unless
//! `make interop` runs them.

mod acme;
mod clients;
mod clock;
mod disks;
mod est;
mod guests;
mod host_keys;
mod ignition;
mod machine;
pub(crate) mod manual;
mod memory;
mod mounts;
mod openssl;
mod pebble;
mod permissions;
pub(crate) mod postgres;
mod pull;
mod recovery;
mod rotation;
mod sealed;
mod servers;
mod sftp;
mod sftp_hosts;
mod sftp_logins;
mod sftp_state;
mod ssh_reach;
mod syscalls;
