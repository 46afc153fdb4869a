//! Tests against other people's programs. They are ignored unless `make interop`, which installs those, runs them.

mod acme;
mod browser;
mod clients;
mod ignition;
mod keys;
mod pebble;
mod servers;
