//! Generates the gRPC code with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    tonic_prost_build::compile_fds(protox::compile(["shop.proto"], ["proto"])?)?;
    Ok(())
}
