//! A stand-in for EC2 on loopback: what the EBS driver asks of it to resize or modify a volume.
//!
//! The limits are those of EC2's API reference. The words of each refusal come from public reports.

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// Of one volume, in any 24 hours.
pub const MODIFICATIONS_A_DAY: u32 = 4;
/// The driver reads a volume and then its modification. If that ended in between, the driver would
/// modify it again, so none ends this soon after a read.
const SETTLING: Duration = Duration::from_secs(3);
const GP3_MOST_GIB: u32 = 65_536;
const GP3_MOST_IOPS: u32 = 80_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub gib: u32,
    pub iops: u32,
}

/// A gp3 volume.
pub struct Volume {
    pub shape: Shape,
    /// Those that EC2 accepted.
    pub modifications: Vec<Shape>,
    pub refusals: u32,
    pub modifications_today: u32,
    /// While this is set, a modification stays in the state `modifying`.
    pub is_slow: bool,
    described_at: Instant,
}

impl Volume {
    /// The state of its last modification.
    fn state(&mut self) -> Option<&'static str> {
        let target = *self.modifications.last()?;
        if self.shape != target && (self.is_slow || self.described_at.elapsed() < SETTLING) {
            return Some("modifying");
        }
        self.shape = target;
        Some("completed")
    }

    fn modify(&mut self, target: Shape) -> Result<(), Refusal> {
        let refusal = if self.state() == Some("modifying") {
            let message = "The volume is currently being modified.";
            Refusal("IncorrectModificationState", message.into())
        } else if target.gib > GP3_MOST_GIB {
            let message = format!(
                "Volume of {}GiB is too large for volume type gp3; maximum is {GP3_MOST_GIB}GiB",
                target.gib
            );
            Refusal("InvalidParameterValue", message)
        } else if self.modifications_today >= MODIFICATIONS_A_DAY {
            let message = "You've reached the maximum modification rate per volume limit.";
            Refusal("VolumeModificationRateExceeded", message.into())
        } else {
            self.modifications.push(target);
            self.modifications_today += 1;
            return Ok(());
        };
        self.refusals += 1;
        Err(refusal)
    }
}

/// A code and a message.
struct Refusal(&'static str, String);

type Volumes = Arc<Mutex<BTreeMap<String, Volume>>>;

pub struct Ec2 {
    pub url: String,
    volumes: Volumes,
    _server: AbortOnDropHandle<()>,
}

impl Ec2 {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let volumes = Volumes::default();
        let served = volumes.clone();
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let volumes = served.clone();
                let service = service_fn(move |request| serve(request, volumes.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self {
            url,
            volumes,
            _server: AbortOnDropHandle::new(server),
        }
    }

    pub fn create(&self, id: &str, gib: u32) {
        let volume = Volume {
            shape: Shape { gib, iops: 3000 },
            modifications: Vec::new(),
            refusals: 0,
            modifications_today: 0,
            is_slow: false,
            described_at: Instant::now(),
        };
        self.volumes.lock().insert(id.into(), volume);
    }

    pub fn volume(&self, id: &str) -> MappedMutexGuard<'_, Volume> {
        MutexGuard::map(self.volumes.lock(), |all| all.get_mut(id).expect(id))
    }
}

async fn serve(
    request: Request<Incoming>,
    volumes: Volumes,
) -> hyper::Result<Response<Full<Bytes>>> {
    let body = request.into_body().collect().await?.to_bytes();
    let form: BTreeMap<_, _> = form_urlencoded::parse(&body).into_owned().collect();
    let id = format!(
        "{:08x}-0000-4000-8000-{:012x}",
        fastrand::u32(..),
        fastrand::u64(..1 << 48)
    );
    let (status, xml) = match answer(&form, &mut volumes.lock()) {
        Ok(content) => (StatusCode::OK, content),
        Err(Refusal(code, message)) => (
            StatusCode::BAD_REQUEST,
            format!(
                "<Errors><Error><Code>{code}</Code><Message>{message}</Message></Error></Errors>\
                 <RequestID>{id}</RequestID>"
            ),
        ),
    };
    let response = Response::builder()
        .status(status)
        .header("x-amzn-requestid", id)
        .body(format!("<Response>{xml}</Response>").into());
    Ok(response.expect("a response"))
}

fn answer(
    form: &BTreeMap<String, String>,
    volumes: &mut BTreeMap<String, Volume>,
) -> Result<String, Refusal> {
    // An id is a parameter of its own, or a filter's value.
    let named = volumes
        .iter_mut()
        .filter(|(id, _)| form.values().any(|value| value == *id));
    match form["Action"].as_str() {
        "DescribeAvailabilityZones" => Err(Refusal("DryRunOperation", "A dry run.".into())),
        // The driver learns the limit from a dry run that asks for too much.
        "CreateVolume" => Err(Refusal(
            "InvalidParameterValue",
            format!(
                "Volume iops of {} is too high; maximum is {GP3_MOST_IOPS}.",
                form["Iops"]
            ),
        )),
        "DescribeVolumes" => {
            let item = |(id, volume): (&String, &mut Volume)| {
                volume.state();
                volume.described_at = Instant::now();
                let Shape { gib, iops } = volume.shape;
                format!(
                    "<item><volumeId>{id}</volumeId><size>{gib}</size><iops>{iops}</iops>\
                     <volumeType>gp3</volumeType><throughput>125</throughput>\
                     <availabilityZone>us-east-1a</availabilityZone></item>"
                )
            };
            let items: String = named.map(item).collect();
            Ok(format!("<volumeSet>{items}</volumeSet>"))
        }
        "DescribeVolumesModifications" => {
            let item = |(id, volume): (&String, &mut Volume)| {
                Some(format!(
                    "<item>{}</item>",
                    modification(id, volume.state()?)
                ))
            };
            let items: String = named.filter_map(item).collect();
            if items.is_empty() {
                let message = "The volume has no modification.".into();
                return Err(Refusal("InvalidVolumeModification.NotFound", message));
            }
            Ok(format!(
                "<volumeModificationSet>{items}</volumeModificationSet>"
            ))
        }
        "ModifyVolume" => {
            let (id, volume) = { named }.next().expect("a volume that exists");
            let number = |name| Some(form.get(name)?.parse().expect("a number"));
            volume.modify(Shape {
                gib: number("Size").unwrap_or(volume.shape.gib),
                iops: number("Iops").unwrap_or(volume.shape.iops),
            })?;
            let content = modification(id, "modifying");
            Ok(format!(
                "<volumeModification>{content}</volumeModification>"
            ))
        }
        other => Err(Refusal(
            "InvalidAction",
            format!("{other} is not simulated."),
        )),
    }
}

fn modification(id: &str, state: &str) -> String {
    format!("<volumeId>{id}</volumeId><modificationState>{state}</modificationState>")
}
