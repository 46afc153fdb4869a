//! Tests that need other people's programs, root, or gigabytes of disk. They are ignored unless
//! `make interop` runs them.

mod acme;
mod browser;
mod clients;
mod disks;
mod enrolment_disk;
mod est;
mod guests;
mod host_keys;
mod identity_disk;
mod ignition;
mod ignition_verdicts;
mod keys;
mod machine;
mod manual;
mod memory;
mod modes;
mod mounts;
mod openssl;
mod pebble;
mod pull;
mod recovery;
mod recovery_of_hosts;
mod sealed;
mod servers;
mod service;
mod sftp;
mod sftp_hosts;
mod sftp_import;
mod sftp_logins;
mod sftp_servers;
mod ssh_config;
mod ssh_reach;
mod sshfp;
mod syscalls;
mod upgrades;
