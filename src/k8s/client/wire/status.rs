//! The body of a refusal. The API server answers in protobuf or JSON, and a proxy in anything.

use super::{lossy, proto, unwrap};
use crate::k8s::client::{ApiError, error::Meaning};
use bytes::Bytes;
use prost::Message;
use serde_json::Value;

/// `path` is the request's.
pub(crate) fn refusal(code: u16, retry_after: Option<u64>, path: &str, body: Bytes) -> ApiError {
    let status = match unwrap(body.clone()).map(proto::Status::decode) {
        Ok(Ok(status)) => status,
        _ => from_json(body),
    };
    error(code, retry_after, path, status)
}

pub(super) fn error(
    code: u16,
    retry_after: Option<u64>,
    path: &str,
    status: proto::Status,
) -> ApiError {
    let details = status.details.unwrap_or_default();
    let name = crate::k8s::client::path::escape(&lossy(&details.name)).to_string();
    let names_the_object = !name.is_empty() && path.split('/').any(|segment| segment == name);
    let mut causes = details.causes.iter();
    let meaning = if code == 404 && status.reason == "NotFound" && names_the_object {
        Meaning::Gone
    } else if causes.any(|cause| cause.reason == "NamespaceTerminating") {
        Meaning::NamespaceTerminating
    } else {
        Meaning::Other
    };
    let seconds = retry_after.or(details.retry_after_seconds.try_into().ok());
    ApiError::detailed(code, &lossy(&status.message), seconds.unwrap_or(0), meaning)
}

fn from_json(body: Bytes) -> proto::Status {
    let json = serde_json::from_slice::<Value>(&body).unwrap_or_default();
    let text = |value: &Value| Bytes::from(value.as_str().unwrap_or_default().to_owned());
    let details = &json["details"];
    let causes = details["causes"].as_array().into_iter().flatten();
    let seconds = details["retryAfterSeconds"].as_i64().unwrap_or(0);
    proto::Status {
        message: json.get("message").map_or(body, text),
        reason: text(&json["reason"]),
        details: Some(proto::status::Details {
            name: text(&details["name"]),
            causes: causes
                .map(|cause| proto::status::Cause {
                    reason: text(&cause["reason"]),
                })
                .collect(),
            retry_after_seconds: seconds.try_into().unwrap_or(0),
        }),
        code: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_the_api_servers_not_found_for_the_object_means_that_it_is_gone() {
        let not_found = |name| json!({"reason": "NotFound", "details": {"name": name}}).to_string();
        for (body, is_gone) in [
            (not_found("data"), true),
            (not_found("other"), false),
            (not_found(""), false),
            (json!({"message": "no route"}).to_string(), false),
            ("404 page not found".into(), false),
            (String::new(), false),
        ] {
            let path = "/api/v1/namespaces/ns/persistentvolumeclaims/data/status";
            let error = refusal(404, None, path, body.clone().into());
            assert_eq!(error.is_gone(), is_gone, "{body}");
            assert_eq!(error.is_transient(), !is_gone, "{body}");
        }
    }

    #[test]
    fn a_refusal_in_json_keeps_its_cause() {
        let body = json!({"details": {"causes": [{"reason": "NamespaceTerminating"}]}});
        assert!(!refusal(403, None, "/", body.to_string().into()).is_forbidden());
        assert!(refusal(403, None, "/", "no".into()).is_forbidden());
    }
}
