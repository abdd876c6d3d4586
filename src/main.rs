use csi_resizer::{
    cli::{self, Invocation},
    sidecar,
    telemetry::{logs, stderr, terminal},
};
use std::process::ExitCode;

/// musl's own allocator is slow.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::io::Result<ExitCode> {
    logs::exit_on_panic();
    let invocation = cli::from_env().unwrap_or_else(|error| error.exit());
    // One thread is enough, and then no task can be running while a Term is being ended.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let status = runtime.block_on(run(invocation));
    // A stuck name lookup or credential plugin must not hold up the exit.
    runtime.shutdown_background();
    stderr::flush();
    Ok(status)
}

async fn run(invocation: Invocation) -> ExitCode {
    match invocation {
        Invocation::Sidecar(settings) => {
            logs::init(settings.service.log_format, settings.service.verbosity);
            exit_status(sidecar::run(*settings).await)
        }
        #[cfg(feature = "autoscaler")]
        Invocation::Autoscaler(settings) => {
            logs::init(settings.service.log_format, settings.service.verbosity);
            exit_status(csi_resizer::autoscaler::run(*settings).await)
        }
        Invocation::Doctor(settings) => sidecar::doctor::doctor(&settings).await,
        #[cfg(feature = "ctl")]
        Invocation::Command(command) => command.run().await,
        Invocation::Print(text) => exit_status(terminal::print(&text)),
    }
}

fn exit_status(result: Result<(), impl std::fmt::Display>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
