//! A provider that keeps a write-only value in private state, for the test bed to catch.
//!
//! `careless_value` keeps the value itself, and `careless_digest` its SHA-256. It speaks only as
//! much of protocol 6 as an apply needs, and without TLS, as the bed starts it.

use std::collections::BTreeMap;

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::HeaderName;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use prost::encoding::{bool, bytes};
use sha2::{Digest, Sha256};

/// `{ value_wo = null }` as MessagePack.
const STATE: &[u8] = b"\x81\xa8value_wo\xc0";
const NULL: &[u8] = b"\xc0";

/// A plan's request and an apply's are alike in these fields.
#[derive(Message)]
struct Change {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(bytes, tag = "3")]
    next: Vec<u8>,
    #[prost(bytes, tag = "4")]
    config: Vec<u8>,
}

#[derive(Message)]
struct Value {
    #[prost(bytes, tag = "1")]
    msgpack: Vec<u8>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let socket = format!(
        "{}/careless{}",
        std::env::var("PLUGIN_UNIX_SOCKET_DIR")?,
        std::process::id()
    );
    let listener = tokio::net::UnixListener::bind(&socket)?;
    println!("1|6|unix|{socket}|grpc|");
    loop {
        let stream = TokioIo::new(listener.accept().await?.0);
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(stream, hyper::service::service_fn(call)));
    }
}

async fn call(
    request: Request<Incoming>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = std::convert::Infallible>>> {
    let (head, body) = request.into_parts();
    let question = body.collect().await?.to_bytes();
    let message = answer(
        head.uri.path().rsplit('/').next().unwrap_or_default(),
        &question[5..],
    )?;
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let status = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), 0.into())]);
    let body = Full::new(frame.into()).with_trailers(std::future::ready(Some(Ok(status))));
    Ok(Response::builder()
        .header("content-type", "application/grpc")
        .body(body)?)
}

fn answer(method: &str, question: &[u8]) -> Result<Vec<u8>> {
    let state = field(1, field(1, STATE));
    Ok(match method {
        "GetProviderSchema" => schemas(),
        "ReadResource" | "UpgradeResourceState" => state,
        "PlanResourceChange" | "ApplyResourceChange" => {
            let change = Change::decode(question)?;
            if Value::decode(&*change.next)?.msgpack == NULL {
                field(1, field(1, NULL))
            } else if method == "PlanResourceChange" {
                state
            } else {
                [state, field(2, private_state(&change)?)].concat()
            }
        }
        _ => Vec::new(),
    })
}

fn private_state(change: &Change) -> Result<Vec<u8>> {
    let config = rmpv::decode::read_value(&mut &*Value::decode(&*change.config)?.msgpack)?;
    let mut kept = config["value_wo"].as_str().unwrap_or_default().to_owned();
    if change.type_name == "careless_digest" {
        kept = hex::encode(Sha256::digest(kept));
    }
    Ok(serde_json::to_vec(&BTreeMap::from([("last", kept)]))?)
}

fn schemas() -> Vec<u8> {
    let mut attribute = [field(1, "value_wo"), field(2, "\"string\"")].concat();
    let (optional, write_only) = (5, 11);
    for tag in [optional, write_only] {
        bool::encode(tag, &true, &mut attribute);
    }
    let schema = field(2, field(2, attribute));
    let resource = |name: &str| field(2, [field(1, name), field(2, &schema)].concat());
    [
        field(1, field(2, "")),
        resource("careless_value"),
        resource("careless_digest"),
    ]
    .concat()
}

fn field(tag: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(tag, &content.as_ref().to_vec(), &mut encoded);
    encoded
}
