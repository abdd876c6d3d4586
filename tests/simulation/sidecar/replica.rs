//! One process. It has a runtime of its own, so its clock can drift, and it can be frozen or
//! killed.

use super::{
    api_server::Request,
    client_go, driver,
    world::{Process, World},
};
use bytes::Bytes;
use csi_resizer::{
    cli::{self, Invocation},
    k8s::{
        client::{Client, Connect},
        election::{Elected, Host, WallTime},
    },
    model::Quantity,
    sidecar::{
        Sidecar,
        csi::{Channel, Connection},
        plan::{Answer, Call, Expansion},
        settings::Settings,
    },
    telemetry::{Metrics, Telemetry},
};
use futures::{FutureExt, StreamExt, channel::mpsc};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use std::{
    io,
    sync::{Arc, LazyLock},
    time::Duration,
};
use tokio::{
    runtime::Runtime,
    sync::{oneshot, watch},
    task::JoinHandle,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let flags = [
        "--leader-election",
        "--leader-election-namespace=ns",
        "--retry-interval-max=20s",
    ];
    let Ok(Invocation::Sidecar(settings)) = cli::parse(flags.map(Into::into).into()) else {
        panic!("bad flags")
    };
    *settings
});

/// A reply's status, and its body as it arrives.
pub type Reply = (u16, mpsc::UnboundedReceiver<io::Result<Bytes>>);

/// What a process has sent, with the way back to it.
#[derive(Debug)]
pub enum Outgoing {
    Http(Request, oneshot::Sender<Reply>),
    Grpc(usize, Call, oneshot::Sender<Answer>),
    /// No message: it has read an answer that asks for this claim's node step, towards this size.
    AskedForNode(usize, Quantity),
}

#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<Vec<Outgoing>>>);

impl Outbox {
    /// A request that is lost is never answered.
    pub async fn http(&self, request: Request) -> Reply {
        let (reply_to, reply) = oneshot::channel();
        self.0.lock().push(Outgoing::Http(request, reply_to));
        or_never(reply).await
    }

    async fn grpc(&self, claim: usize, call: Call) -> Answer {
        let (reply_to, reply) = oneshot::channel();
        self.0.lock().push(Outgoing::Grpc(claim, call, reply_to));
        let answer = or_never(reply).await;
        if let Answer::Expand {
            target,
            result: Ok(grown),
        } = answer
            && grown.node_must_act
        {
            self.0.lock().push(Outgoing::AskedForNode(claim, target));
        }
        answer
    }

    /// In an order that does not depend on how any hash table was seeded.
    pub fn take(&self) -> Vec<Outgoing> {
        let mut all = std::mem::take(&mut *self.0.lock());
        all.sort_by_cached_key(|outgoing| match outgoing {
            Outgoing::Http(request, _) => format!(
                "{} {}",
                request.method,
                request.uri.split("/events").next().unwrap()
            ),
            Outgoing::Grpc(claim, call, _) => format!("{claim} {call:?}"),
            Outgoing::AskedForNode(..) => String::new(),
        });
        all
    }
}

async fn or_never<T>(reply: oneshot::Receiver<T>) -> T {
    match reply.await {
        Ok(reply) => reply,
        Err(_) => std::future::pending().await,
    }
}

pub fn whole(code: u16, body: Bytes) -> Reply {
    let (sender, chunks) = mpsc::unbounded();
    sender.unbounded_send(Ok(body)).unwrap();
    (code, chunks)
}

/// What stays the same when a process is restarted.
#[derive(Clone, Copy)]
pub struct Machine {
    /// Its clock runs up to 5% fast or slow.
    rate: f64,
    /// Its wall time is off by up to a day, in microseconds.
    offset: i64,
    pub runs_client_go: bool,
    /// Its processes can prove that their predecessor is dead.
    has_lock: bool,
    may_watch_leases: bool,
    version: http::Version,
}

impl Machine {
    pub fn new(world: &mut World, index: usize) -> Self {
        let random = &mut world.random;
        Self {
            rate: 0.95 + random.f64() / 10.0,
            offset: if random.bool() {
                0
            } else {
                random.i64(-86_400_000_000..86_400_000_000)
            },
            runs_client_go: index > 0
                && !world.may_delete_lease
                && !world.may_restore_lease
                && random.u8(..3) == 0,
            has_lock: random.u8(..4) > 0,
            may_watch_leases: random.u8(..4) > 0,
            version: if random.u8(..4) > 0 {
                http::Version::HTTP_2
            } else {
                http::Version::HTTP_11
            },
        }
    }
}

pub struct Replica {
    pub process: Process,
    pub machine: Machine,
    pub frozen_until: Duration,
    pub outbox: Outbox,
    /// Cancelling it is SIGTERM.
    pub shutdown: CancellationToken,
    driver_lost: Arc<Mutex<CancellationToken>>,
    elected: watch::Receiver<Option<Elected>>,
    client_go_deadline: Arc<Mutex<Option<Instant>>>,
    /// The world's time up to which it has been run, and what its own clock should say then.
    clock: (Duration, Instant),
    task: JoinHandle<()>,
    runtime: Runtime,
}

impl Replica {
    pub fn boot(world: &mut World, process: Process, machine: Machine) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let _inside = runtime.enter();
        let (booted, since_epoch) = (Instant::now(), world.now.mul_f64(machine.rate));
        let wall = move || {
            WallTime(
                1_800_000_000_000_000
                    + machine.offset
                    + (since_epoch + booted.elapsed()).as_micros() as i64,
            )
        };
        // Every replica of ours has the same host name.
        let host = Host {
            identity: "node".into(),
            lock: machine
                .has_lock
                .then(|| process.0.to_string())
                .ok_or(String::new()),
            wall_clock: Arc::new(wall),
        };
        let (outbox, shutdown, driver_lost, client_go_deadline) = Default::default();
        let (announce, elected) = watch::channel(None);
        let mut replica = Self {
            process,
            machine,
            frozen_until: world.now + world.up_to(3_000),
            outbox,
            shutdown,
            driver_lost,
            elected,
            client_go_deadline,
            clock: (world.now, booted),
            task: tokio::spawn(async {}),
            runtime,
        };
        replica.task = match machine.runs_client_go {
            true => tokio::spawn(client_go::campaign(
                process,
                host,
                replica.outbox.clone(),
                replica.client_go_deadline.clone(),
            )),
            false => replica.spawn_sidecar(world, host, announce),
        };
        replica
    }

    /// Runs it up to the world's time `until`. While it is frozen, only its clock moves, and not
    /// even that if `clock_stops`.
    pub fn run_until(&mut self, until: Duration, clock_stops: bool) {
        let (from, local) = self.clock;
        let is_frozen = from < self.frozen_until;
        let local = if is_frozen && clock_stops {
            local
        } else {
            local + (until - from).mul_f64(self.machine.rate)
        };
        self.clock = (until, local);
        let _inside = self.runtime.enter();
        if is_frozen {
            // One poll moves the clock, and runs no task.
            tokio::time::advance(local - Instant::now()).now_or_never();
        } else {
            self.runtime.block_on(tokio::time::sleep_until(local));
        }
    }

    pub fn has_term(&self) -> bool {
        let _inside = self.runtime.enter();
        let ours = self
            .elected
            .borrow()
            .as_ref()
            .is_some_and(|elected| elected.term.check().is_ok());
        ours || *self.client_go_deadline.lock() > Some(Instant::now())
    }

    pub fn has_begun_a_term(&mut self) -> bool {
        self.elected.borrow_and_update().has_changed()
    }

    pub fn has_exited(&self) -> bool {
        self.task.is_finished()
    }

    pub fn lose_driver(&self) {
        std::mem::take(&mut *self.driver_lost.lock()).cancel();
    }

    fn spawn_sidecar(
        &self,
        world: &mut World,
        host: Host,
        elected: watch::Sender<Option<Elected>>,
    ) -> JoinHandle<()> {
        let mut settings = Settings {
            workers: world.random.u32(1..=2),
            ..SETTINGS.clone()
        };
        settings.gates.annotate = world.storage.annotates;
        if let Some(rate) = settings
            .service
            .rate
            .as_mut()
            .filter(|_| world.random.bool())
        {
            (rate.per_second, rate.burst) = (2.0, 2);
        }
        let telemetry = Telemetry {
            metrics: Arc::new(Metrics::new().unwrap()),
            health: Arc::default(),
        };
        let (channel, lost) = (self.grpc(world.storage.expansion), self.driver_lost.clone());
        let (connect, shutdown) = (self.http(), self.shutdown.clone());
        tokio::spawn(async move {
            let metrics = telemetry.metrics.clone();
            let client = Client::new(
                "http://simulated".parse().unwrap(),
                connect,
                settings.service.rate,
                &metrics,
            )
            .await
            .unwrap();
            let connection = || Connection {
                channel: channel.clone(),
                lost: lost.lock().clone(),
                metrics: metrics.clone(),
            };
            let sidecar = Sidecar {
                settings,
                host,
                client,
                telemetry,
                shutdown,
                elected,
            };
            sidecar
                .run(|| std::future::ready(Ok(connection())))
                .await
                .unwrap();
        })
    }

    fn http(&self) -> Connect {
        let (outbox, machine) = (self.outbox.clone(), self.machine);
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let outbox = outbox.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request {
                    method: head.method.to_string(),
                    uri: head.uri.to_string(),
                    body: body.collect().await?.to_bytes(),
                };
                let is_forbidden = !machine.may_watch_leases
                    && request.uri.contains("leases?")
                    && request.uri.contains("watch=");
                let (code, chunks) = if is_forbidden {
                    whole(403, Bytes::new())
                } else {
                    outbox.http(request).await
                };
                let body = StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)));
                Ok::<_, kube::Error>(
                    http::Response::builder()
                        .status(code)
                        .version(machine.version)
                        .body(body)
                        .unwrap(),
                )
            }
        });
        Arc::new(move || {
            let service = service.clone();
            async { Ok(kube::Client::new(service, "ns")) }.boxed()
        })
    }

    fn grpc(&self, expansion: Expansion) -> Channel {
        let outbox = self.outbox.clone();
        Channel::new(tower::service_fn(move |request| {
            let outbox = outbox.clone();
            async move {
                Ok(match driver::receive(request, expansion).await {
                    Ok((claim, call)) => driver::reply(outbox.grpc(claim, call).await),
                    Err(reply) => reply,
                })
            }
        }))
    }
}
