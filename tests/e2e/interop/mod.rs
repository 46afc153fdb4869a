//! Tests against other people's programs. They are ignored unless `make interop`, which installs those, runs them.

mod keys;
mod servers;
