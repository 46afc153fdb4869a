//! The messages and services that are generated from `proto/`.

#![allow(unreachable_pub, reason = "generated")]

tonic::include_proto!("tfplugin6");

pub mod controller {
    tonic::include_proto!("plugin");
}
