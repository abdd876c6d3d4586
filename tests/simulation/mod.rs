//! The shipped sidecar and autoscaler on a paused clock, against models of all that is around them.

#[cfg(feature = "autoscaler")]
mod autoscaler;
mod sidecar;
mod wire;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name)
        .ok()
        .map(|value| value.parse().expect(name))
}
