//! What `doctor` makes of an examination, a line for each check. It reads nothing.

use super::{ApiServer, DriverFault, Examination};
use crate::{
    k8s::{
        client::{ApiError, path},
        election::Leadership,
        rbac::{Need, Permission},
    },
    sidecar::{csi::DriverInfo, plan::Expansion, settings::Settings},
    telemetry::terminal::Tone,
};

#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// Each has the name of its check, and what that found.
    pub lines: Vec<(Tone, &'static str, String)>,
    pub missing: Vec<Permission>,
}

impl Findings {
    pub(crate) fn of(settings: &Settings, examination: &Examination) -> Self {
        let mut findings = Self::default();
        findings.flags(settings);
        let socket = settings.socket.display();
        match &examination.driver {
            Err(DriverFault::Socket(why)) => {
                findings.say(Tone::Bad, "socket", format!("{socket}: {why}"))
            }
            Err(DriverFault::Handshake(why)) => {
                findings.say(Tone::Good, "socket", socket);
                findings.say(Tone::Bad, "driver", why);
            }
            Ok(info) => {
                findings.say(Tone::Good, "socket", socket);
                findings.driver(info);
            }
        }
        match &examination.api_server {
            Err(why) => findings.say(Tone::Bad, "API server", why),
            Ok(server) => findings.api_server(server),
        }
        findings
    }

    fn say(&mut self, tone: Tone, check: &'static str, finding: impl ToString) {
        self.lines.push((tone, check, finding.to_string()));
    }

    fn flags(&mut self, settings: &Settings) {
        match (settings.service.check_timings(), settings.service.timings) {
            (Err(why), _) => self.say(Tone::Bad, "timings", why),
            (Ok(()), Some(it)) => {
                let timings = format!(
                    "lease {:?}, renew deadline {:?}, retry {:?}",
                    it.lease, it.renew_deadline, it.retry
                );
                self.say(Tone::Good, "timings", timings);
            }
            (Ok(()), None) => self.say(
                Tone::Waiting,
                "timings",
                "--leader-election is off, so only one replica may ever run",
            ),
        }
        for why in &settings.service.conflicts {
            self.say(Tone::Bad, "flags", why);
        }
        for warning in &settings.service.warnings {
            self.say(Tone::Waiting, "flags", warning);
        }
    }

    fn driver(&mut self, info: &DriverInfo) {
        self.say(
            Tone::Good,
            "driver",
            format!("{}, version {}", info.name, info.version),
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
            Some(why) => self.say(Tone::Bad, "capabilities", why),
            None => self.say(Tone::Good, "capabilities", format!("{expands}; {modifies}")),
        }
    }

    fn api_server(&mut self, server: &ApiServer) {
        self.say(
            Tone::Good,
            "API server",
            format!("{}, {}, as {}", server.url, server.version, server.user),
        );
        match &server.permissions {
            Ok(all) => all.iter().for_each(|(permission, need, is_granted)| {
                self.permission(permission, *need, *is_granted)
            }),
            Err(error) => self.say(Tone::Waiting, "permission", format!("not checked: {error}")),
        }
        match &server.class_api {
            None => self.say(
                Tone::Good,
                "class API",
                "not needed by this driver with these flags",
            ),
            Some(Ok(Some(version))) => self.say(Tone::Good, "class API", version),
            Some(Ok(None)) => self.say(
                Tone::Waiting,
                "class API",
                "not served, so volumes cannot be modified",
            ),
            Some(Err(error)) => self.say(Tone::Waiting, "class API", error),
        }
        match &server.secrets {
            Ok(all) => all
                .iter()
                .for_each(|it| self.secret(&it.key, &it.volume, it.failure.as_ref())),
            Err(error) => self.say(Tone::Waiting, "Secret", format!("not checked: {error}")),
        }
        match &server.node {
            Some(Ok(node)) => self.say(
                Tone::Good,
                "node",
                format!("{}, with {} labels", node.name, node.labels.len()),
            ),
            Some(Err(error)) => self.say(Tone::Bad, "node", error),
            None => {}
        }
        match &server.lease {
            Some(Ok((_, Leadership::Held(by)))) => self.say(Tone::Good, "Lease", by),
            Some(Ok((_, Leadership::Vacant(why)))) => self.say(Tone::Waiting, "Lease", why),
            Some(Ok((name, Leadership::NoLease))) => {
                self.say(
                    Tone::Waiting,
                    "Lease",
                    format!("the Lease {name} does not exist, so no replica has led yet"),
                );
            }
            Some(Ok((_, Leadership::Unknown))) => self.say(
                Tone::Waiting,
                "Lease",
                "not checked: its name comes from the driver",
            ),
            Some(Err(error)) => self.say(Tone::Bad, "Lease", error),
            None => {}
        }
    }

    fn permission(&mut self, permission: &Permission, need: Need, is_granted: bool) {
        if is_granted {
            return self.say(Tone::Good, "permission", permission);
        }
        match need {
            Need::Required => self.say(Tone::Bad, "permission", format!("{permission} is missing")),
            Need::Optional(loss) => self.say(
                Tone::Waiting,
                "permission",
                format!("{permission} is missing, so {loss}"),
            ),
        }
        self.missing.push(permission.clone());
    }

    fn secret(&mut self, key: &crate::model::ObjectKey, volume: &str, failure: Option<&ApiError>) {
        let secret = format!("{key}, which volume {volume} names");
        let Some(error) = failure else {
            return self.say(Tone::Good, "Secret", secret);
        };
        let permission = Permission {
            namespace: Some(key.namespace().into()),
            name: Some(key.name().into()),
            ..Permission::core("get", path::SECRETS)
        };
        self.say(
            Tone::Bad,
            "Secret",
            format!("{secret}: {}", permission.explain(error)),
        );
        if error.is_forbidden() {
            self.missing.push(permission);
        }
    }
}
