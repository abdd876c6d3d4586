//! The flags that the sidecar and the autoscaler share, with upstream's names.

use super::values::{self, Blankable, Pairs};
use crate::{
    model::go::{count, duration},
    telemetry::{http::Endpoint, logs::Format},
};
use clap::ArgAction;
use std::{path::PathBuf, time::Duration};

const ELECTION: &str = "Leader election";
const API: &str = "API server";
const TELEMETRY: &str = "Metrics, health and logs";

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct ServiceFlags {
    /// Work only while holding the driver's Lease; needed whenever two replicas can run
    #[arg(long, help_heading = ELECTION, action = ArgAction::Set, default_value = "false")]
    pub leader_election: bool,
    /// Where the Lease is [default: POD_NAMESPACE, else the service account's namespace, else
    /// default]
    #[arg(long, help_heading = ELECTION, value_name = "NAMESPACE", value_parser = values::namespace)]
    pub leader_election_namespace: Option<Blankable<String>>,
    /// Labels to put on the Lease
    #[arg(long, help_heading = ELECTION, value_name = "KEY:VALUE,...", value_parser = values::labels)]
    pub leader_election_labels: Vec<Pairs<String>>,
    /// How long a standby waits for a Lease that is no longer renewed; above the renew deadline
    #[arg(long, help_heading = ELECTION, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    pub leader_election_lease_duration: Duration,
    /// How long a leader may act after sending a renewal; above 1.2 times the retry period
    #[arg(long, help_heading = ELECTION, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub leader_election_renew_deadline: Duration,
    /// How often the leader renews, and a standby that may not watch the Lease polls
    #[arg(long, help_heading = ELECTION, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    pub leader_election_retry_period: Duration,

    /// A kubeconfig file, for running outside the cluster
    #[arg(long, help_heading = API, value_name = "PATH", value_parser = values::path)]
    pub kubeconfig: Option<Blankable<PathBuf>>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, help_heading = API, value_name = "URL", value_parser = values::server)]
    pub master: Option<Blankable<http::Uri>>,
    /// Requests a second, apart from the Lease and watches; negative for no limit
    #[arg(long, help_heading = API, value_name = "RATE", default_value = "50", value_parser = values::rate)]
    pub kube_api_qps: f64,
    /// Requests that may be sent at once above that rate
    #[arg(long, help_heading = API, value_name = "COUNT", default_value = "100", value_parser = count)]
    pub kube_api_burst: u32,

    /// Where to serve metrics and health, such as :8080 or localhost:8204 [default: nowhere]
    #[arg(long, help_heading = TELEMETRY, value_name = "ADDRESS", value_parser = values::endpoint)]
    pub http_endpoint: Option<Blankable<Endpoint>>,
    /// The older name of --http-endpoint
    #[arg(long, help_heading = TELEMETRY, value_name = "ADDRESS", value_parser = values::endpoint)]
    pub metrics_address: Option<Blankable<Endpoint>>,
    /// The route of the metrics
    #[arg(long, help_heading = TELEMETRY, value_name = "PATH", default_value = "/metrics", value_parser = values::url_path)]
    pub metrics_path: String,
    /// Verbosity: 2 tells each resize's story, 5 adds every step
    #[arg(long, help_heading = TELEMETRY, value_name = "LEVEL", default_value = "0", value_parser = count)]
    pub v: u32,
    /// The format of log lines
    #[arg(long, help_heading = TELEMETRY, value_name = "FORMAT", default_value = "text")]
    pub logging_format: Format,
}
