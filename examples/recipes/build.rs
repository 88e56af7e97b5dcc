//! Generates the gRPC code from the gRPC example's service.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../grpc/proto");
    tonic_prost_build::compile_fds(protox::compile(["items.proto"], ["../grpc/proto"])?)?;
    Ok(())
}
