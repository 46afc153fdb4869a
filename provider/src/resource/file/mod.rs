//! `resource "remotefs_file"`.

mod apply;
mod compare;
mod decide;
mod delete;
mod ignition;
mod lockout;
mod model;
mod overwrite;
mod plan_change;
mod plan_create;
mod postponed;
mod private_state;
mod recipients;
mod refresh;
mod reseal;
mod resource;
mod revoked_keys;
mod run;
mod sealing;
mod source;
mod split;
mod step;
mod succession;
mod upload;
mod warnings;

pub(crate) use resource::File;
