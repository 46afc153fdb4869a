//! What a resource is, with no trace of the wire protocol.
//!
//! A resource declares its attributes with [`model!`] and implements the traits in `block`.
//! The plugin calls it through the [`Dispatcher`].

mod attr;
mod block;
mod conversion;
mod declaration;
mod diagnostic;
mod dispatcher;
mod dynamic;
mod model;
mod name;
mod schema;
mod stop;
mod untyped;
mod value;

pub(crate) use attr::{Attr, AttrType, List, Map, Set};
pub(crate) use block::{
    ApplyRequest, Block, DataSource, Ephemeral, Lease, Object, Plan, PlanRequest, Provider,
    Resource,
};
pub(crate) use declaration::{Declaration, computed, flatten, optional, refused, required};
pub(crate) use diagnostic::{Diagnostic, Diagnostics, Result};
pub(crate) use dispatcher::{Dispatcher, Registered, SCHEMA_VERSION};
pub(crate) use model::{Field, Model, model};
pub(crate) use name::Name;
pub(crate) use schema::{Attribute, BlockKind, Kind, Presence, Schema};
pub(crate) use stop::Stop;
pub(crate) use value::Value;
