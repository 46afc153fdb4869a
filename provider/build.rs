fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["provider.proto", "controller.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .btree_map(".")
        .skip_debug([".tfplugin6.DynamicValue"])
        .compile_fds(files)?;
    Ok(())
}
