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
mod recipients;
mod refresh;
mod reseal;
mod resource;
mod sealing;
mod source;
mod upload;
mod warnings;

pub(crate) use resource::File;
