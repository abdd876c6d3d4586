//! Generates the protobuf code with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["csi.proto", "kubernetes.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .build_server(false)
        .build_transport(false)
        .bytes(".kubernetes")
        // These carry secrets or mount options, so printing them must not compile.
        .skip_debug([
            ".csi.v1.ExpandRequest",
            ".csi.v1.ModifyRequest",
            ".csi.v1.VolumeCapability",
            ".csi.v1.Mount",
        ])
        .skip_debug([".kubernetes.Secret", ".kubernetes.Volume"])
        .compile_fds(files)?;
    Ok(())
}
