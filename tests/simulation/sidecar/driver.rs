//! The driver's side of gRPC. It answers the handshake itself, and passes the two calls on.

use bytes::Bytes;
use csi_resizer::{
    model::{AttributesClass, Code, Failure, Quantity},
    sidecar::plan::{Answer, Call, Expansion},
};
use http_body_util::{BodyExt, Full};
use prost::Message;
use proto::{Capabilities, ControllerRpc, NodeRpc, PluginService, capabilities};
use strum::VariantArray;
use tonic::body::Body;

#[allow(dead_code)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/csi.v1.rs"));
}

/// A call for the claim with this index, or else the reply to a question of the handshake.
pub async fn receive(
    request: http::Request<Body>,
    expansion: Expansion,
) -> Result<(usize, Call), http::Response<Body>> {
    let (head, body) = request.into_parts();
    let message = body.collect().await.unwrap().to_bytes().slice(5..);
    let controller = [ControllerRpc::ModifyVolume, ControllerRpc::ExpandVolume].map(i32::from);
    match head.uri.path().rsplit('/').next().unwrap() {
        "ControllerExpandVolume" => {
            let request = proto::ExpandRequest::decode(message).unwrap();
            let target = Quantity::from_bytes(request.capacity_range.unwrap().required_bytes);
            Ok((request.volume_id.parse().unwrap(), Call::Expand(target)))
        }
        "ControllerModifyVolume" => {
            let request = proto::ModifyRequest::decode(message).unwrap();
            let class = AttributesClass {
                name: request.mutable_parameters["name"].clone(),
                ..AttributesClass::default()
            };
            Ok((
                request.volume_id.parse().unwrap(),
                Call::Modify(class.into()),
            ))
        }
        "GetPluginInfo" => Err(ok(proto::PluginInfo {
            name: crate::fixtures::DRIVER.into(),
            ..Default::default()
        })),
        "GetPluginCapabilities" => Err(capabilities(&[PluginService::Controller.into()])),
        "ControllerGetCapabilities" if expansion == Expansion::NodeOnly => {
            Err(capabilities(&controller[..1]))
        }
        "ControllerGetCapabilities" => Err(capabilities(&controller)),
        "NodeGetCapabilities" => Err(capabilities(&[NodeRpc::ExpandVolume.into()])),
        _ => Err(ok(proto::Empty {})),
    }
}

pub fn reply(answer: Answer) -> http::Response<Body> {
    let expanded = |capacity: Quantity, node_expansion_required| {
        ok(proto::ExpandResponse {
            capacity_bytes: capacity.bytes().unwrap(),
            node_expansion_required,
        })
    };
    match answer {
        Answer::Expand {
            result: Ok(grown), ..
        } => expanded(grown.capacity, grown.node_must_act),
        Answer::Modify { result: Ok(()), .. } => ok(proto::Empty {}),
        Answer::Expand {
            result: Err(failure),
            ..
        }
        | Answer::Modify {
            result: Err(failure),
            ..
        } => match failure {
            Failure::TooSmall { answer, .. } => expanded(answer, false),
            Failure::Rpc { code, message } => {
                let number = Code::VARIANTS
                    .iter()
                    .position(|known| *known == code)
                    .unwrap()
                    + 1;
                tonic::Status::new((number as i32).into(), message).into_http()
            }
            Failure::Unsent(_) => unreachable!(),
        },
    }
}

fn capabilities(types: &[i32]) -> http::Response<Body> {
    let entry = |kind: &i32| capabilities::Entry {
        kind: Some(capabilities::Kind { r#type: *kind }),
        volume_expansion: None,
    };
    ok(Capabilities {
        entries: types.iter().map(entry).collect(),
    })
}

fn ok(message: impl Message) -> http::Response<Body> {
    let message = message.encode_to_vec();
    let frame = Bytes::from([&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat());
    let trailers = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    http::Response::new(Body::new(
        Full::new(frame).with_trailers(std::future::ready(Some(Ok(trailers)))),
    ))
}
