//! Connections, logins and the election.

mod connections;
mod election;
// They run `status`, which connects as the sidecar does.
#[cfg(feature = "ctl")]
mod kubeconfigs;
