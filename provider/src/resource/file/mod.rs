//! `resource "remotefs_file"`.

mod apply;
mod compare;
mod decide;
mod delete;
mod ignition;
mod model;
mod object_plans;
mod plan;
mod private_state;
mod refresh;
mod resource;
mod source;
mod warnings;

pub(crate) use resource::File;
