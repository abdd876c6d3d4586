//! Generates the protobuf code with protox, so that no `protoc` is needed, and names the commit.

use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    println!("cargo::rerun-if-env-changed=CSI_RESIZER_COMMIT");
    let commit = std::env::var("CSI_RESIZER_COMMIT")
        .ok()
        .filter(|it| !it.is_empty())
        .or_else(checked_out);
    println!(
        "cargo::rustc-env=CSI_RESIZER_COMMIT={}",
        commit.as_deref().unwrap_or("unknown")
    );
    let files = protox::compile(["csi.proto", "kubernetes.proto", "sizing.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .build_server(false)
        .build_transport(false)
        .bytes(".kubernetes")
        .bytes(".sizing")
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

fn checked_out() -> Option<String> {
    let git = |args: &[&str]| {
        let output = Command::new("git").args(args).output().ok()?;
        let text = String::from_utf8(output.stdout).ok()?;
        output.status.success().then(|| text.trim().to_owned())
    };
    // The log changes whenever HEAD moves, whichever branch it is on.
    println!(
        "cargo::rerun-if-changed={}",
        git(&["rev-parse", "--git-path", "logs/HEAD"])?
    );
    git(&["rev-parse", "HEAD"])
}
