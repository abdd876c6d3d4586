//! `doctor`: checks everything that a sidecar with these flags needs.

mod findings;
mod rbac;
mod socket;

use super::{
    csi::{Connection, Driver, DriverInfo},
    settings::Settings,
};
use crate::{
    k8s::{
        client::{
            ApiError, Client, ConfigError, found, path,
            watch::{self, Collection},
        },
        election::Leadership,
        rbac::{Need, Permission},
    },
    model::{Node, ObjectKey, Priority, Secrets, Volume, text},
    telemetry::{
        Metrics,
        terminal::{self, Tone},
    },
};
use findings::Findings;
use k8s_openapi::{
    api::{authentication::v1::SelfSubjectReview, coordination::v1::Lease},
    jiff::Timestamp,
};
use kube::api::{Api, PostParams};
use std::{collections::BTreeMap, process::ExitCode, sync::Arc};

struct Examination {
    driver: Result<DriverInfo, DriverFault>,
    api_server: Result<ApiServer, ServerFault>,
}

enum DriverFault {
    Socket(String),
    Handshake(String),
}

#[derive(Debug, thiserror::Error)]
enum ServerFault {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{0}: {1}")]
    NoVersion(http::Uri, ApiError),
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// A part is `None` if these flags do not need it.
struct ApiServer {
    url: String,
    version: String,
    user: String,
    /// With whether each is granted.
    permissions: Result<Vec<(Permission, Need, bool)>, ApiError>,
    /// The version that is served, if any is.
    class_api: Option<Result<Option<String>, ApiError>>,
    secrets: Result<Vec<Secret>, ApiError>,
    node: Option<Result<Node, ApiError>>,
    lease: Option<Result<(ObjectKey, Leadership), ApiError>>,
}

/// One that a volume names. Nothing of its content is kept.
struct Secret {
    key: ObjectKey,
    volume: Arc<str>,
    failure: Option<ApiError>,
}

pub async fn doctor(settings: &Settings) -> ExitCode {
    let metrics = match Metrics::new() {
        Ok(metrics) => Arc::new(metrics),
        Err(error) => return terminal::fail(&error.to_string()),
    };
    let driver = driver(settings, metrics.clone()).await;
    let info = driver.as_ref().ok();
    let examination = Examination {
        api_server: api_server(settings, info, &metrics).await,
        driver,
    };

    let findings = Findings::of(settings, &examination);

    let mut lines = Vec::new();
    for (tone, check, finding) in &findings.lines {
        let verdict = match tone {
            Tone::Good => "ok  ",
            Tone::Waiting => "warn",
            Tone::Bad => "FAIL",
        };
        let label = format!("{}  {check:12} ", tone.paint(verdict));
        lines.push(terminal::wrap(
            &label,
            &text::printable(finding),
            terminal::width(),
        ));
    }
    if let (Ok(server), [_, ..]) = (&examination.api_server, &findings.missing[..]) {
        let manifest = rbac::manifest(&server.user, &findings.missing);
        lines.push(format!(
            "\nTo grant what is missing, apply this:\n{manifest}"
        ));
    }
    terminal::print(&lines.join("\n")).ok();
    let has_failed = findings.lines.iter().any(|(tone, ..)| *tone == Tone::Bad);
    if has_failed {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

async fn driver(settings: &Settings, metrics: Arc<Metrics>) -> Result<DriverInfo, DriverFault> {
    let connection = Connection::open(&settings.socket, metrics).await;
    let connection =
        connection.map_err(|it| DriverFault::Socket(socket::explain(&settings.socket, &it)))?;
    let driver = Driver::handshake(connection, settings.handshake_timeout).await;
    Ok(driver
        .map_err(|it| DriverFault::Handshake(it.to_string()))?
        .info)
}

async fn api_server(
    settings: &Settings,
    driver: Option<&DriverInfo>,
    metrics: &Arc<Metrics>,
) -> Result<ApiServer, ServerFault> {
    let client = &settings
        .service
        .api_source()
        .client(None, metrics)
        .await?
        .client;
    let version = client.kube().apiserver_version().await;
    let version =
        version.map_err(|error| ServerFault::NoVersion(client.server().clone(), error.into()))?;
    let review = Api::all(client.kube())
        .create(&PostParams::default(), &SelfSubjectReview::default())
        .await;
    let user = review
        .ok()
        .and_then(|review| review.status?.user_info?.username);
    let assumed = driver.cloned().unwrap_or_else(DriverInfo::assumed);
    let mut server = ApiServer {
        url: client.server().to_string(),
        version: version.git_version,
        user: user.unwrap_or_else(|| "USER".into()),
        permissions: match permissions(client, settings.permissions(&assumed)).await {
            Err(error) if !error.is_forbidden() => return Err(error.into()),
            reviewed => reviewed,
        },
        class_api: None,
        secrets: Ok(Vec::new()),
        node: None,
        lease: None,
    };
    if settings.scope(&assumed).classes {
        server.class_api = Some(class_api(client).await);
    }
    if let Some(driver) = driver {
        server.secrets = secrets(client, driver).await;
    }
    if let Some(name) = &settings.node {
        server.node = Some(
            client
                .get(client.permit(Priority::Urgent).await, path::node(name))
                .await,
        );
    }
    if let Some(lease) = settings.lease(&assumed.name) {
        let key = ObjectKey::new(&lease.name.namespace, &lease.name.name);
        let leadership = match driver {
            Some(_) => leadership(client, &key).await,
            None => Ok(Leadership::Unknown),
        };
        server.lease = Some(leadership.map(|it| (key, it)));
    }
    Ok(server)
}

async fn permissions(
    client: &Client,
    needed: Vec<(Permission, Need)>,
) -> Result<Vec<(Permission, Need, bool)>, ApiError> {
    let mut reviewed = Vec::new();
    for (permission, need) in needed {
        let is_granted = permission.is_granted(client).await?;
        reviewed.push((permission, need, is_granted));
    }
    Ok(reviewed)
}

async fn class_api(client: &Client) -> Result<Option<String>, ApiError> {
    for version in path::CLASS_VERSIONS.map(|version| format!("{}/{version}", path::CLASS_GROUP)) {
        match client
            .kube()
            .list_api_group_resources(&version)
            .await
            .map_err(ApiError::from)
        {
            Ok(served) if served.resources.iter().any(|it| it.name == path::CLASSES) => {
                return Ok(Some(version));
            }
            Err(error) if !error.is_unserved() => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

/// Reads each Secret that the driver's volumes name.
async fn secrets(client: &Client, driver: &DriverInfo) -> Result<Vec<Secret>, ApiError> {
    let mut named = BTreeMap::new();
    let note = |volume: Option<Volume>| {
        let Some(volume) = volume.filter(|volume| volume.driver == driver.name) else {
            return;
        };
        let for_expand = volume.disk.ok().and_then(|disk| disk.expand_secret);
        for secret in for_expand.into_iter().chain(volume.modify_secret) {
            named.insert(
                ObjectKey::new(&secret.namespace, &secret.name),
                volume.name.clone(),
            );
        }
    };
    watch::list(
        client,
        &Collection::all(path::core(None, path::VOLUMES)),
        note,
    )
    .await?;
    let mut secrets = Vec::new();
    for (key, volume) in named {
        let path = path::secret(key.namespace(), key.name());
        let failure = client
            .get::<Secrets>(client.permit(Priority::Urgent).await, path)
            .await
            .err();
        secrets.push(Secret {
            key,
            volume,
            failure,
        });
    }
    Ok(secrets)
}

async fn leadership(client: &Client, lease: &ObjectKey) -> Result<Leadership, ApiError> {
    let api = client.api::<Lease>(Some(lease.namespace()));
    Ok(match found(api.get(lease.name()).await)? {
        Some(it) => Leadership::of(lease, &it.into(), Timestamp::now().as_second()),
        None => Leadership::NoLease,
    })
}
