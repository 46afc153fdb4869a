//! What a resource is, with no trace of the wire protocol.
//!
//! A resource declares its attributes with [`model!`] and implements the traits in `block`.
//! The plugin calls it through the [`Dispatcher`].

mod attr;
mod block;
mod diagnostic;
mod dispatcher;
mod dynamic;
mod model;
mod schema;
mod untyped;
mod value;

pub(crate) use attr::{Attr, AttrType, List, Map, Set};
pub(crate) use block::{
    ApplyRequest, Block, DataSource, Ephemeral, Lease, Object, Plan, PlanRequest, Provider,
    Resource, Stop,
};
pub(crate) use diagnostic::{Diagnostic, Diagnostics, Name, Result};
pub(crate) use dispatcher::{Dispatcher, Registered, SCHEMA_VERSION};
pub(crate) use model::{
    Declaration, Field, Model, computed, flatten, model, optional, refused, required,
};
pub(crate) use schema::{Attribute, BlockKind, Kind, Presence, Schema};
pub(crate) use value::Value;
