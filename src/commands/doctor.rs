//! `doctor`: checks everything that a sidecar with these flags needs, a line each.

use super::{
    Error, leadership, rbac,
    terminal::{self, Tone},
};
use crate::{
    api::{
        ApiError, Client, path,
        watch::{self, Collection},
    },
    csi::{Connection, Driver, DriverInfo},
    decide::Expansion,
    election::{LeaseClient, Timings},
    model::{Node, Priority, Secrets, Volume, text},
    permissions::{Need, Permission},
    settings::Settings,
    telemetry::Metrics,
};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Api, PostParams};
use std::{collections::BTreeMap, process::ExitCode, sync::Arc};

pub async fn doctor(settings: &Settings) -> ExitCode {
    let mut doctor = Doctor {
        settings,
        failed: false,
    };
    if let Err(error) = doctor.examine().await {
        doctor.say(Tone::Bad, "API server", &error.to_string());
    }
    if doctor.failed {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

struct Doctor<'a> {
    settings: &'a Settings,
    failed: bool,
}

impl Doctor<'_> {
    /// Fails only if the API server cannot be asked.
    async fn examine(&mut self) -> Result<(), Error> {
        let (settings, metrics) = (self.settings, Arc::new(Metrics::new()?));
        self.flags();
        let driver = self.driver(metrics.clone()).await;
        let (client, _) = settings.api_source().client(None, &metrics).await?;
        let user = self.api_server(&client).await?;

        let assumed = driver.clone().unwrap_or_else(DriverInfo::assumed);
        let needed = settings.permissions(&assumed);
        let mut missing = self.permissions(&client, &needed).await?;
        self.classes(&client, &assumed).await;
        let forbidden = self.secrets(&client, driver.as_ref()).await;
        missing.extend(&forbidden);
        self.node(&client).await;
        self.lease(&client, driver.as_ref()).await;
        if !missing.is_empty() {
            terminal::print(&format!(
                "\nTo grant what is missing, apply this:\n{}",
                rbac::manifest(&user, &missing)
            ))?;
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
        terminal::print(&format!(
            "{}  {check:12} {}",
            tone.paint(verdict),
            text::printable(finding)
        ))
        .ok();
    }

    fn flags(&mut self) {
        let settings = self.settings;
        match (settings.check_timings(), settings.timings) {
            (Err(why), _) => self.say(Tone::Bad, "timings", &why),
            (
                Ok(()),
                Some(Timings {
                    lease,
                    renew_deadline,
                    retry,
                }),
            ) => {
                self.say(
                    Tone::Good,
                    "timings",
                    &format!("lease {lease:?}, renew deadline {renew_deadline:?}, retry {retry:?}"),
                );
            }
            (Ok(()), None) => self.say(
                Tone::Waiting,
                "timings",
                "--leader-election is off, so only one replica may ever run",
            ),
        }
        settings
            .conflicts
            .iter()
            .for_each(|why| self.say(Tone::Bad, "flags", why));
        settings
            .warnings
            .iter()
            .for_each(|warning| self.say(Tone::Waiting, "flags", warning));
    }

    async fn driver(&mut self, metrics: Arc<Metrics>) -> Option<DriverInfo> {
        let socket = self.settings.socket.display().to_string();
        let connection = Connection::open(&self.settings.socket, metrics).await;
        let connection = connection
            .inspect_err(|why| self.say(Tone::Bad, "socket", &format!("{socket}: {why}")))
            .ok()?;
        self.say(Tone::Good, "socket", &socket);
        let driver = Driver::handshake(connection, self.settings.handshake_timeout).await;
        let info = driver
            .inspect_err(|why| self.say(Tone::Bad, "driver", &why.to_string()))
            .ok()?
            .info;
        self.say(
            Tone::Good,
            "driver",
            &format!("{}, version {}", info.name, info.version),
        );
        let expands = match info.expansion {
            Expansion::Controller => "expands volumes",
            Expansion::NodeOnly => "expands volumes on the node only",
            Expansion::Unsupported => "cannot expand volumes",
        };
        let modifies = if info.modifies {
            "modifies them"
        } else {
            "cannot modify them"
        };
        match info.useless() {
            Some(why) => self.say(Tone::Bad, "capabilities", &why),
            None => self.say(
                Tone::Good,
                "capabilities",
                &format!("{expands}; {modifies}"),
            ),
        }
        Some(info)
    }

    /// Returns who we are to it.
    async fn api_server(&mut self, client: &Client) -> Result<String, Error> {
        let version = client.json().apiserver_version().await;
        let version = version
            .map_err(|error| format!("{}: {}", client.server(), ApiError::from(error)))?
            .git_version;
        let review = Api::all(client.json())
            .create(&PostParams::default(), &SelfSubjectReview::default())
            .await;
        let user = review
            .ok()
            .and_then(|review| review.status?.user_info?.username)
            .unwrap_or_else(|| "USER".into());
        self.say(
            Tone::Good,
            "API server",
            &format!("{}, {version}, as {user}", client.server()),
        );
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
                    self.say(
                        Tone::Waiting,
                        "permission",
                        &format!("not checked: {error}"),
                    );
                    break;
                }
                review => review?,
            };
            match need {
                _ if granted => self.say(Tone::Good, "permission", &permission.to_string()),
                Need::Required => {
                    self.say(Tone::Bad, "permission", &format!("{permission} is missing"))
                }
                Need::Optional(loss) => self.say(
                    Tone::Waiting,
                    "permission",
                    &format!("{permission} is missing, so {loss}"),
                ),
            }
            missing.extend((!granted).then_some(permission));
        }
        Ok(missing)
    }

    async fn classes(&mut self, client: &Client, driver: &DriverInfo) {
        if !self.settings.scope(driver).classes {
            return self.say(
                Tone::Good,
                "class API",
                "not needed by this driver with these flags",
            );
        }
        for version in
            path::CLASS_VERSIONS.map(|version| format!("{}/{version}", path::CLASS_GROUP))
        {
            match client
                .json()
                .list_api_group_resources(&version)
                .await
                .map_err(ApiError::from)
            {
                Ok(served)
                    if served
                        .resources
                        .iter()
                        .any(|resource| resource.name == path::CLASSES) =>
                {
                    return self.say(Tone::Good, "class API", &version);
                }
                Err(error) if !error.is_not_found() => {
                    return self.say(Tone::Waiting, "class API", &error.to_string());
                }
                _ => {}
            }
        }
        self.say(
            Tone::Waiting,
            "class API",
            "not served, so volumes cannot be modified",
        );
    }

    /// Reads each Secret that the driver's volumes name. Nothing of its content is shown.
    /// Returns the permissions that are missing for that.
    async fn secrets(&mut self, client: &Client, driver: Option<&DriverInfo>) -> Vec<Permission> {
        let (mut named, mut missing) = (BTreeMap::new(), Vec::new());
        let Some(driver) = driver else { return missing };
        let note = |volume: Option<Volume>| {
            let Some(volume) = volume.filter(|volume| volume.driver == driver.name) else {
                return;
            };
            for secret in volume
                .disk
                .into_iter()
                .filter_map(|disk| disk.expand_secret)
                .chain(volume.modify_secret)
            {
                named.insert((secret.namespace, secret.name), volume.name.clone());
            }
        };
        if let Err(error) = watch::list(
            client,
            &Collection::all(path::core(None, path::VOLUMES)),
            note,
        )
        .await
        {
            self.say(Tone::Waiting, "Secret", &format!("not checked: {error}"));
            return missing;
        }
        for ((namespace, name), volume) in named {
            let path = path::secret(&namespace, &name);
            let secret = format!("{namespace}/{name}, which volume {volume} names");
            match client
                .get::<Secrets>(client.permit(Priority::Urgent).await, path)
                .await
            {
                Ok(_) => self.say(Tone::Good, "Secret", &secret),
                Err(error) => {
                    let permission = Permission {
                        namespace: Some(namespace),
                        name: Some(name),
                        ..Permission::core("get", path::SECRETS)
                    };
                    self.say(
                        Tone::Bad,
                        "Secret",
                        &format!("{secret}: {}", permission.explain(&error)),
                    );
                    missing.extend(error.is_forbidden().then_some(permission));
                }
            }
        }
        missing
    }

    async fn node(&mut self, client: &Client) {
        let Some(name) = &self.settings.node else {
            return;
        };
        let path = path::node(name);
        match client
            .get::<Node>(client.permit(Priority::Urgent).await, path)
            .await
        {
            Ok(node) => self.say(
                Tone::Good,
                "node",
                &format!("{name}, with {} labels", node.labels.len()),
            ),
            Err(error) => self.say(Tone::Bad, "node", &error.to_string()),
        }
    }

    async fn lease(&mut self, client: &Client, driver: Option<&DriverInfo>) {
        if self.settings.timings.is_none() {
            return;
        }
        let Some(name) = driver
            .and_then(|driver| self.settings.lease(&driver.name))
            .map(|lease| lease.name)
        else {
            return self.say(
                Tone::Waiting,
                "Lease",
                "not checked: its name comes from the driver",
            );
        };
        match LeaseClient::new(client, name.clone(), Default::default())
            .read()
            .await
        {
            Ok(Some(stored)) => match leadership::holder(&name, &stored.record) {
                Ok(by) => self.say(Tone::Good, "Lease", &by),
                Err(why) => self.say(Tone::Waiting, "Lease", &why),
            },
            Ok(None) => self.say(
                Tone::Waiting,
                "Lease",
                &format!("the Lease {name} does not exist, so no replica has led yet"),
            ),
            Err(error) => self.say(Tone::Bad, "Lease", &error.to_string()),
        }
    }
}
