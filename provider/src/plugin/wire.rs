//! The messages and services that are generated from `proto/`.
//!
//! The code is committed, which spares every build a protobuf compiler. After a change to a
//! `.proto` file, run `BLESS=1 cargo test --workspace generated`.

#![allow(unreachable_pub, reason = "generated")]

include!("../../proto/generated/tfplugin6.rs");

pub mod controller {
    include!("../../proto/generated/plugin.rs");
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    #[test]
    fn the_generated_code_is_current() {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("proto");
        let scratch = tempfile::tempdir().unwrap();
        let files = protox::compile(["provider.proto", "controller.proto"], [&sources]).unwrap();
        tonic_prost_build::configure()
            .build_client(false)
            .btree_map(".")
            .skip_debug([".tfplugin6.DynamicValue"])
            .out_dir(scratch.path())
            .compile_fds(files)
            .unwrap();
        for name in ["tfplugin6.rs", "plugin.rs"] {
            let fresh = fs::read_to_string(scratch.path().join(name)).unwrap();
            let committed = sources.join("generated").join(name);
            if std::env::var_os("BLESS").is_some() {
                fs::write(&committed, &fresh).unwrap();
            }
            assert!(
                fs::read_to_string(committed).unwrap() == fresh,
                "{name} is out of date; run `BLESS=1 cargo test --workspace generated`"
            );
        }
    }
}
