//! Tests against other people's programs. They are ignored unless `make interop`, which installs those, runs them.

mod browser;
mod clients;
mod keys;
mod servers;
