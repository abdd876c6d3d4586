//! One process, and the network between it and the world.

use super::{api_server::status, world::World};
use bytes::Bytes;
use csi_resizer::{
    autoscaler::{
        Autoscaler,
        dial::{Dial, NewDial, Target},
    },
    cli::{self, Invocation},
    k8s::{
        client::{Client, Connect},
        election::{Host, WallTime},
    },
    telemetry::{Metrics, Telemetry},
};
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use serde_json::Value;
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

type Shared = Arc<Mutex<World>>;

/// Dropping it kills the process.
pub struct Replica {
    _task: AbortOnDropHandle<()>,
}

impl Replica {
    pub fn start(world: &Shared) -> Self {
        let Ok(Invocation::Autoscaler(settings)) = cli::parse(
            [
                "autoscaler",
                "--leader-election=false",
                "--kubelet-service-account=reader",
            ]
            .map(Into::into)
            .into(),
        ) else {
            panic!("bad flags")
        };
        let clock = world.clone();
        let host = Host {
            wall_clock: Arc::new(move || WallTime(clock.lock().now * 1_000_000)),
            ..Host::current()
        };
        let (connect, kubelets) = (connect(world.clone()), kubelets(world.clone()));
        let run = async move {
            let telemetry = Telemetry {
                metrics: Arc::new(Metrics::new().unwrap()),
                health: Arc::default(),
            };
            let url = "http://simulated".parse().unwrap();
            let client = Client::new(url, connect, settings.service.rate, &telemetry.metrics)
                .await
                .unwrap();
            let autoscaler = Autoscaler::new(*settings, host, client, kubelets, telemetry).unwrap();
            autoscaler.run(&CancellationToken::new()).await;
        };
        Self {
            _task: AbortOnDropHandle::new(tokio::task::spawn_local(run)),
        }
    }
}

fn kubelets(world: Shared) -> NewDial {
    let dial: Dial = Arc::new(move |Target { address, .. }| {
        let world = world.clone();
        async move {
            let url = format!("https://{address}/stats/summary").parse().unwrap();
            let (code, chunks) = serve(&world, &url, Value::Null).await;
            let body = StreamBody::new(chunks.map(|it| Ok(Frame::data(it))));
            Ok(http::Response::builder()
                .status(code)
                .body(body.boxed_unsync())
                .unwrap())
        }
        .boxed()
    });
    Arc::new(move || std::future::ready(Ok(dial.clone())).boxed())
}

fn connect(world: Shared) -> Connect {
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let world = world.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect().await?.to_bytes());
            let (code, chunks) = serve(&world, &head.uri, body.unwrap_or_default()).await;
            let body = StreamBody::new(chunks.map(|it| Ok::<_, Infallible>(Frame::data(it))));
            let response = http::Response::builder()
                .status(code)
                .version(http::Version::HTTP_2);
            Ok::<_, kube::Error>(response.body(body).unwrap())
        }
    });
    Arc::new(move || {
        let service = service.clone();
        async { Ok(kube::Client::new(service, "ns")) }.boxed()
    })
}

/// A write can be late, fail, or land and lose its reply. A watch can be behind.
async fn serve(world: &Shared, url: &http::Uri, body: Value) -> (u16, BoxStream<'static, Bytes>) {
    let parameter = |name: &str| {
        let mut pairs = url.query()?.split('&');
        pairs.find_map(|it| {
            it.strip_prefix(name)?
                .strip_prefix('=')?
                .parse::<u64>()
                .ok()
        })
    };
    let delay = |world: &Shared| {
        let mut world = world.lock();
        Duration::from_secs(if world.chance(0.3) {
            world.random.u64(..20)
        } else {
            0
        })
    };
    let segments: Vec<_> = url.path().rsplit('/').collect();
    if let Some(seconds) =
        parameter("timeoutSeconds").filter(|_| url.to_string().contains("watch="))
    {
        let events = world
            .lock()
            .server
            .watch(segments[0], parameter("resourceVersion").unwrap());
        let world = world.clone();
        let late = events.then(move |event| sleep(delay(&world)).map(|()| event));
        return (
            200,
            late.take_until(sleep(Duration::from_secs(seconds))).boxed(),
        );
    }
    if !body.is_null() {
        sleep(delay(world)).await;
    }
    let mut world = world.lock();
    let fails = world.chance(0.1);
    let reply = match segments[..] {
        _ if fails => status(500),
        ["summary", ..] => {
            let node = url
                .host()
                .unwrap()
                .rsplit('.')
                .next()
                .unwrap()
                .parse()
                .unwrap();
            world
                .summary(node)
                .map_or(status(500), |it| (200, it.to_string().into()))
        }
        ["token", ..] => (
            200,
            r#"{"spec": {"audiences": []}, "status": {"token": "t", "expirationTimestamp": "2100-01-01T00:00:00Z"}}"#.into(),
        ),
        ["volumeattributesclasses", ..] => status(404),
        [_, "pods", ..] => status(403),
        ["events", ..] => world.record_event(None, &body),
        [name, "events", ..] => world.record_event(Some(name), &body),
        [name, "persistentvolumeclaims", ..] => world.patch_claim(name.parse().unwrap(), &body),
        _ => (200, world.list(segments[0])),
    };
    let (code, body) = if !body.is_null() && world.chance(0.1) {
        status(504)
    } else {
        reply
    };
    (code, stream::iter([body]).boxed())
}
