//! What both sides of `/.davkeep/` must agree on: the routes, their JSON, and a client for them.
//! The reader of WebDAV listings is here too.
//!
//! It serves davkeep's other packages, which name its exact version. It promises nothing to anyone
//! else: other programs use the HTTP routes, which the manual describes.

mod client;
mod durations;
pub mod history;
mod https;
pub mod identities;
pub mod links;
pub mod listing;
pub mod network;
pub mod routes;

pub use client::{Client, Request, Transport};
pub use durations::duration;
pub use https::{Https, HttpsError};
