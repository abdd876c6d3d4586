//! `doctor`: checks everything that a sidecar with these flags needs, a line each.

use super::{
    Failure, leadership, rbac,
    terminal::{self, Tone},
};
use crate::{
    cli::Options,
    cluster::{ApiError, Client, Need, Permission, classes::ClassApi, config},
    csi::{Driver, Profile},
    decide::Expansion,
    election::{Leases, Timings},
    model::text,
    telemetry::Metrics,
};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Api, PostParams};
use std::{process::ExitCode, sync::Arc};

pub async fn doctor(options: &Options) -> ExitCode {
    let mut doctor = Doctor { options, failed: false };
    if let Err(error) = doctor.examine().await {
        doctor.say(Tone::Bad, "API server", &error.to_string());
    }
    if doctor.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

struct Doctor<'a> {
    options: &'a Options,
    failed: bool,
}

impl Doctor<'_> {
    /// Fails only if the API server cannot be asked.
    async fn examine(&mut self) -> Result<(), Failure> {
        let (options, metrics) = (self.options, Arc::new(Metrics::new()?));
        self.flags();
        let driver = self.driver(metrics.clone()).await;
        let config = config::for_sidecar(options.kubeconfig(), options.master()).await?;
        let client = Client::new(config, None, metrics).await?;
        let user = self.api_server(&client).await?;

        // With no driver to ask, assume one that needs everything.
        let (name, version, expansion) = ("unknown".into(), String::new(), Expansion::Controller);
        let assumed = driver.clone().unwrap_or(Profile {
            name,
            version,
            expansion,
            modifies: true,
            single_node_multi_writer: false,
        });
        let needed = options.permissions(&assumed);
        let missing = self.permissions(&client, &needed).await?;
        self.classes(&client, &assumed).await;
        self.node(&client).await;
        self.lease(&client, driver.as_ref()).await;
        if !missing.is_empty() {
            terminal::print(&format!("\nTo grant what is missing, apply this:\n{}", rbac::manifest(&user, &missing)))?;
        }
        Ok(())
    }

    fn say(&mut self, tone: Tone, check: &str, finding: &str) {
        self.failed |= tone == Tone::Bad;
        let verdict = match tone {
            Tone::Good => "ok  ",
            Tone::Waiting => "warn",
            Tone::Bad => "FAIL",
        };
        terminal::print(&format!("{}  {check:12} {}", tone.paint(verdict), text::printable(finding))).ok();
    }

    fn flags(&mut self) {
        let options = self.options;
        match (options.check_timings(), options.timings()) {
            (Err(why), _) => self.say(Tone::Bad, "timings", &why),
            (Ok(()), Some(Timings { lease, renew_deadline, retry })) => {
                self.say(
                    Tone::Good,
                    "timings",
                    &format!("lease {lease:?}, renew deadline {renew_deadline:?}, retry {retry:?}"),
                );
            }
            (Ok(()), None) => {
                self.say(Tone::Waiting, "timings", "--leader-election is off, so only one replica may ever run")
            }
        }
        if !options.has_flags {
            self.say(Tone::Waiting, "flags", "none given, and none found on process 1, so this checks the defaults");
        }
        if let Err(why) = options.check_pairs() {
            self.say(Tone::Bad, "flags", &why);
        }
        options.warnings().iter().for_each(|warning| self.say(Tone::Waiting, "flags", warning));
    }

    async fn driver(&mut self, metrics: Arc<Metrics>) -> Option<Profile> {
        let socket = &self.options.flags.csi_address;
        if let Err(error) = tokio::net::UnixStream::connect(socket).await {
            self.say(Tone::Bad, "socket", &format!("{}: {error}", socket.display()));
            return None;
        }
        self.say(Tone::Good, "socket", &socket.display().to_string());
        let driver = Driver::connect(socket, self.options.handshake_timeout(), metrics).await;
        let profile = driver.inspect_err(|why| self.say(Tone::Bad, "driver", why)).ok()?.profile;
        self.say(Tone::Good, "driver", &format!("{}, version {}", profile.name, profile.version));
        let expands = match profile.expansion {
            Expansion::Controller => "expands volumes",
            Expansion::NodeOnly => "expands volumes on the node only",
            Expansion::Unsupported => "cannot expand volumes",
        };
        let modifies = if profile.modifies { "modifies them" } else { "cannot modify them" };
        match profile.useless() {
            Some(why) => self.say(Tone::Bad, "capabilities", &why),
            None => self.say(Tone::Good, "capabilities", &format!("{expands}; {modifies}")),
        }
        Some(profile)
    }

    /// Returns who we are to it.
    async fn api_server(&mut self, client: &Client) -> Result<String, Failure> {
        let version = client.throttled().apiserver_version().await;
        let version = version.map_err(|error| format!("{}: {}", client.server(), ApiError::from(error)))?.git_version;
        let review = Api::all(client.throttled()).create(&PostParams::default(), &SelfSubjectReview::default()).await;
        let user = review.ok().and_then(|review| review.status?.user_info?.username).unwrap_or_else(|| "USER".into());
        self.say(Tone::Good, "API server", &format!("{}, {version}, as {user}", client.server()));
        Ok(user)
    }

    async fn permissions<'p>(
        &mut self,
        client: &Client,
        needed: &'p [(Permission, Need)],
    ) -> Result<Vec<&'p Permission>, ApiError> {
        let mut missing = Vec::new();
        for (permission, need) in needed {
            let granted = match permission.is_granted(client).await {
                Err(error) if error.is_forbidden() => {
                    self.say(Tone::Waiting, "permission", &format!("not checked: {error}"));
                    break;
                }
                review => review?,
            };
            match need {
                _ if granted => self.say(Tone::Good, "permission", &permission.to_string()),
                Need::Required => self.say(Tone::Bad, "permission", &format!("{permission} is missing")),
                Need::Optional(loss) => {
                    self.say(Tone::Waiting, "permission", &format!("{permission} is missing, so {loss}"))
                }
            }
            missing.extend((!granted).then_some(permission));
        }
        Ok(missing)
    }

    async fn classes(&mut self, client: &Client, driver: &Profile) {
        if !self.options.scope(driver).classes {
            return self.say(Tone::Good, "class API", "not needed by this driver with these flags");
        }
        match ClassApi::discover(client).await {
            Ok(Some(api)) => self.say(Tone::Good, "class API", &format!("storage.k8s.io/{}", api.version)),
            Ok(None) => self.say(Tone::Waiting, "class API", "not served, so volumes cannot be modified"),
            Err(error) => self.say(Tone::Waiting, "class API", &error.to_string()),
        }
    }

    async fn node(&mut self, client: &Client) {
        let Some(name) = &self.options.node else { return };
        match client.node(name).await {
            Ok(node) => self.say(Tone::Good, "node", &format!("{name}, with {} labels", node.labels.len())),
            Err(error) => self.say(Tone::Bad, "node", &error.to_string()),
        }
    }

    async fn lease(&mut self, client: &Client, driver: Option<&Profile>) {
        if self.options.timings().is_none() {
            return;
        }
        let Some(name) = driver.and_then(|driver| self.options.lease(&driver.name)) else {
            return self.say(Tone::Waiting, "Lease", "not checked: its name comes from the driver");
        };
        match Leases::new(client, name.clone(), Default::default()).read().await {
            Ok(Some(stored)) => match leadership::holder(&name, &stored.record) {
                Ok(by) => self.say(Tone::Good, "Lease", &by),
                Err(why) => self.say(Tone::Waiting, "Lease", &why),
            },
            Ok(None) => {
                self.say(Tone::Waiting, "Lease", &format!("the Lease {name} does not exist, so no replica has led yet"))
            }
            Err(error) => self.say(Tone::Bad, "Lease", &error.to_string()),
        }
    }
}
