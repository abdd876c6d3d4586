//! The API server's own record of who asked for what.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::{collections::HashSet, fs, path::PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audit {
    /// Each request by a resizer.
    Requests,
    /// Those, and each version of a claim, volume or Lease that anyone writes.
    Bodies,
}

impl Audit {
    pub fn policy(self) -> Value {
        let bodies = json!({
            "level": "RequestResponse",
            "verbs": ["create", "update", "patch"],
            "resources": [
                {"group": "", "resources": ["persistentvolumes", "persistentvolumeclaims", "persistentvolumeclaims/status"]},
                {"group": "coordination.k8s.io", "resources": ["leases"]},
            ],
        });
        let requests = json!({"level": "Metadata", "userGroups": ["resizers"]});
        let rules = if self == Self::Bodies {
            vec![bodies, requests]
        } else {
            vec![requests]
        };
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "omitManagedFields": true, "rules": rules})
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The same in each entry for one request.
    pub id: String,
    pub account: String,
    pub verb: String,
    /// With its subresource.
    pub resource: String,
    pub name: String,
    pub uri: String,
    pub agent: String,
    pub code: u64,
    pub received: Timestamp,
    /// For a watch, this is the entry for its end. There is another for its start.
    pub complete: bool,
    pub sent: Value,
    pub reply: Value,
}

impl Request {
    pub fn is_write(&self) -> bool {
        // A review and a token are made with `create`, and nothing is stored.
        let unstored = ["selfsubjectaccessreviews", "serviceaccounts"];
        matches!(self.verb.as_str(), "create" | "update" | "patch" | "delete")
            && !unstored.iter().any(|it| self.resource.starts_with(it))
    }

    /// A write that needs a Term.
    pub fn is_work(&self) -> bool {
        self.is_write() && self.resource != "leases"
    }

    pub fn is_storage_write(&self) -> bool {
        self.is_write() && self.resource.starts_with("persistentvolume")
    }
}

/// The logs of all API servers, in this folder.
pub struct AuditLog(pub PathBuf);

impl AuditLog {
    /// A watch counts once, from its start.
    pub fn by(&self, account: &str) -> Vec<Request> {
        self.matching(&format!("\"uid\":\"{account}\""))
    }

    pub fn matching(&self, text: &str) -> Vec<Request> {
        let mut requests = self.entries(text);
        // Kubernetes 1.30 logs a watch's start twice.
        let mut seen = HashSet::new();
        requests.retain(|it| it.verb != "watch" || (!it.complete && seen.insert(it.id.clone())));
        requests
    }

    pub fn entries(&self, text: &str) -> Vec<Request> {
        let files = fs::read_dir(&self.0).expect("a folder").flatten();
        let logs = files.filter(|file| file.file_name().to_string_lossy().starts_with("audit-"));
        let log = logs
            .map(|file| fs::read(file.path()).unwrap_or_default())
            .collect::<Vec<_>>()
            .join(&b'\n');
        // A line can be half written, by a server that is writing it or was killed.
        String::from_utf8_lossy(&log)
            .lines()
            .filter(|line| line.contains(text))
            .filter_map(parse)
            .collect()
    }
}

fn parse(line: &str) -> Option<Request> {
    let mut entry: Value = serde_json::from_str(line).ok()?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let object = &entry["objectRef"];
    let resource = [text(&object["resource"]), text(&object["subresource"])].join("/");
    Some(Request {
        id: text(&entry["auditID"]),
        account: text(&entry["user"]["uid"]),
        verb: text(&entry["verb"]),
        resource: resource.trim_end_matches('/').into(),
        name: text(&object["name"]),
        uri: text(&entry["requestURI"]),
        agent: text(&entry["userAgent"]),
        code: entry["responseStatus"]["code"].as_u64().unwrap_or(0),
        received: entry["requestReceivedTimestamp"].as_str()?.parse().ok()?,
        complete: entry["stage"] == "ResponseComplete",
        sent: entry["requestObject"].take(),
        reply: entry["responseObject"].take(),
    })
}
