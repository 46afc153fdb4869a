//! Copies files from the server to this host.
