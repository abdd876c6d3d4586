//! The RBAC objects that grant missing permissions, ready for `kubectl apply`.

use crate::k8s::{client::path, rbac::Permission};
use serde_json::Value;

/// A role and a binding for each resource, and for each Secret. Their names tell what they grant, so a later paste
/// replaces no earlier one.
pub(crate) fn manifest(user: &str, missing: &[Permission]) -> String {
    missing
        .chunk_by(|a, b| a.resource == b.resource && a.resource != path::SECRETS)
        .map(|same| grant(user, same))
        .collect::<Vec<_>>()
        .join("\n")
}

fn grant(user: &str, permissions: &[Permission]) -> String {
    let Permission {
        group,
        resource,
        namespace,
        ..
    } = &permissions[0];
    let verbs: Vec<_> = permissions
        .iter()
        .map(|permission| permission.verb)
        .collect();
    let account = user.strip_prefix("system:serviceaccount:");
    // A namespace's other Secrets are none of the resizer's business.
    let secret = permissions[0]
        .name
        .as_deref()
        .filter(|_| *resource == path::SECRETS);
    let name = format!(
        "{}-{}-{}",
        account.unwrap_or(user),
        verbs.join("-"),
        secret.map_or(resource.to_string(), |it| format!("secret-{it}"))
    );
    let name = name
        .to_ascii_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let quoted = |text: &str| Value::from(text).to_string();
    let (kind, metadata) = match namespace {
        Some(namespace) => (
            "Role",
            format!("{{name: {name}, namespace: {}}}", quoted(namespace)),
        ),
        None => ("ClusterRole", format!("{{name: {name}}}")),
    };
    let subject = match account.and_then(|account| account.split_once(':')) {
        Some((namespace, name)) => {
            format!(
                "{{kind: ServiceAccount, name: {}, namespace: {}}}",
                quoted(name),
                quoted(namespace)
            )
        }
        None => format!(
            "{{apiGroup: rbac.authorization.k8s.io, kind: User, name: {}}}",
            quoted(user)
        ),
    };
    let verbs = verbs.join(", ");
    let only = secret
        .map(|it| format!(", resourceNames: [{}]", quoted(it)))
        .unwrap_or_default();
    format!(
        "---
apiVersion: rbac.authorization.k8s.io/v1
kind: {kind}
metadata: {metadata}
rules:
  - {{apiGroups: [\"{group}\"], resources: [{resource}], verbs: [{verbs}]{only}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {kind}Binding
metadata: {metadata}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: {kind}, name: {name}}}
subjects:
  - {subject}"
    )
}
