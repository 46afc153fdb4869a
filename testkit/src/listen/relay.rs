//! Offers each provider on a socket of ours, and passes the calls on to the real one.
//!
//! The CLI is told through `TF_REATTACH_PROVIDERS` that its providers are running already. It
//! makes a connection wherever it would have started one, and each connection gets a new process.
//! So aliases work as ever, and no installed file has to be replaced.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use super::calls::{Call, Heard};
use crate::error::{Error, Result};

pub(crate) const REATTACH: &str = "TF_REATTACH_PROVIDERS";
const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// A socket's path may have 104 bytes.
const MAX_TMPDIR_LENGTH: usize = 50;
const WINDOW: u32 = 16 << 20;

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Body = BoxBody<Bytes, hyper::Error>;

/// Dropping it ends the providers that it has started.
pub(crate) struct Relay {
    runtime: Runtime,
    shared: Arc<Shared>,
    /// By the provider's address: its protocol and our socket.
    providers: Mutex<BTreeMap<String, (u32, PathBuf)>>,
    /// Only this user can enter it, so the sockets need no TLS.
    folder: TempDir,
}

/// How the CLI would start a provider for the command that is running.
#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) command: Arc<dyn Fn(&Path) -> std::process::Command + Send + Sync>,
    /// The provider's standard error goes here.
    pub(crate) log: PathBuf,
}

struct Shared {
    heard: Mutex<Heard>,
    launch: Mutex<Option<Launch>>,
    sockets: PathBuf,
}

struct Provider {
    address: String,
    binary: PathBuf,
    shared: Arc<Shared>,
}

struct Process {
    _child: Child,
    protocol: u32,
    socket: PathBuf,
}

impl Relay {
    pub(crate) fn start() -> Result<Self> {
        let parent =
            Some(std::env::temp_dir()).filter(|it| it.as_os_str().len() <= MAX_TMPDIR_LENGTH);
        let folder = tempfile::Builder::new()
            .prefix("davkeep-relay-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent.unwrap_or("/tmp".into()))?;
        Ok(Self {
            runtime: tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()?,
            shared: Arc::new(Shared {
                heard: Mutex::default(),
                launch: Mutex::default(),
                sockets: folder.path().to_owned(),
            }),
            providers: Mutex::default(),
            folder,
        })
    }

    pub(crate) fn heard(&self) -> parking_lot::MutexGuard<'_, Heard> {
        self.shared.heard.lock()
    }

    pub(crate) fn has(&self, address: &str) -> bool {
        self.providers.lock().contains_key(address)
    }

    /// Call it before each command, and before [`add`](Self::add).
    pub(crate) fn set_launch(&self, launch: Launch) {
        *self.shared.launch.lock() = Some(launch);
    }

    /// It starts the provider once, to learn which protocol it speaks.
    pub(crate) fn add(&self, address: &str, binary: PathBuf) -> Result {
        let provider = Arc::new(Provider {
            address: address.to_owned(),
            binary,
            shared: Arc::clone(&self.shared),
        });
        let mut providers = self.providers.lock();
        let path = self.folder.path().join(providers.len().to_string());
        let listen = async {
            Ok::<_, Failure>((provider.start().await?.protocol, UnixListener::bind(&path)?))
        };
        // The caller may be on a runtime of its own.
        let started =
            std::thread::scope(|scope| scope.spawn(|| self.runtime.block_on(listen)).join());
        let (protocol, listener) = started
            .expect("it does not panic")
            .map_err(|cause| Error::Missing(provider.explain(&cause)))?;
        providers.insert(address.to_owned(), (protocol, path));
        self.runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&provider).serve(stream, protocol));
            }
        });
        Ok(())
    }

    /// The value of [`REATTACH`]. The CLI kills the process `pid` if it cannot connect.
    pub(crate) fn reattach(&self, pid: i32, is_wanted: impl Fn(&str) -> bool) -> String {
        let mut all = BTreeMap::new();
        for (address, (protocol, path)) in self
            .providers
            .lock()
            .iter()
            .filter(|(address, _)| is_wanted(address))
        {
            let socket = json!({ "Network": "unix", "String": path });
            all.insert(address.clone(), json!({ "Protocol": "grpc", "ProtocolVersion": protocol, "Pid": pid, "Test": true, "Addr": socket }));
        }
        json!(all).to_string()
    }
}

impl Provider {
    async fn start(&self) -> Result<Process, Failure> {
        let launch = self
            .shared
            .launch
            .lock()
            .clone()
            .ok_or("no command is running")?;
        let mut child = Command::from((launch.command)(&self.binary))
            .env("TF_PLUGIN_MAGIC_COOKIE", MAGIC_COOKIE)
            .env("PLUGIN_PROTOCOL_VERSIONS", "5,6")
            .env("PLUGIN_UNIX_SOCKET_DIR", &self.shared.sockets)
            .env_remove("PLUGIN_CLIENT_CERT")
            .env_remove("TF_LOG_PATH")
            .stdout(Stdio::piped())
            .stderr(
                File::options()
                    .create(true)
                    .append(true)
                    .open(&launch.log)?,
            )
            .kill_on_drop(true)
            .spawn()?;
        let mut output = BufReader::new(child.stdout.take().expect("it has a pipe"));
        let mut handshake = String::new();
        tokio::time::timeout(START_TIMEOUT, output.read_line(&mut handshake)).await??;
        tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
        match handshake.trim_end().split('|').collect::<Vec<_>>()[..] {
            ["1", protocol @ ("5" | "6"), "unix", socket, "grpc", ..] => Ok(Process {
                _child: child,
                protocol: protocol.parse()?,
                socket: socket.into(),
            }),
            _ => Err("it does not offer protocol 5 or 6 on a Unix socket".into()),
        }
    }

    /// The CLI also makes connections that carry no call. Those get no process.
    async fn serve(self: Arc<Self>, stream: UnixStream, protocol: u32) {
        let upstream = Arc::new(OnceCell::new());
        let service = hyper::service::service_fn(move |request| {
            let (provider, upstream) = (Arc::clone(&self), Arc::clone(&upstream));
            async move {
                let answer = async {
                    let connected = upstream.get_or_try_init(|| provider.connect()).await;
                    let (_, sender) = connected.inspect_err(|cause| provider.fail(cause))?;
                    provider.forward(sender.clone(), request, protocol).await
                };
                answer.await.map_err(std::io::Error::other)
            }
        });
        let _ = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(None)
            .initial_connection_window_size(WINDOW)
            .initial_stream_window_size(WINDOW)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn connect(&self) -> Result<(Process, SendRequest<Body>), Failure> {
        let process = self.start().await?;
        let stream = TokioIo::new(UnixStream::connect(&process.socket).await?);
        let (sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        Ok((process, sender))
    }

    /// A call that matters is noted before the CLI gets its reply.
    async fn forward(
        &self,
        mut sender: SendRequest<Body>,
        request: Request<Incoming>,
        protocol: u32,
    ) -> Result<Response<Body>, Failure> {
        sender.ready().await?;
        let Some(call) = Call::named(request.uri().path()) else {
            return Ok(sender
                .send_request(request.map(BodyExt::boxed))
                .await?
                .map(BodyExt::boxed));
        };
        let whole = |bytes: &Bytes| Full::new(bytes.clone()).map_err(|never| match never {});
        let (head, body) = request.into_parts();
        let question = body.collect().await?.to_bytes();
        let response = sender
            .send_request(Request::from_parts(head, whole(&question).boxed()))
            .await?;
        // The whole reply is one status.
        if response.headers().contains_key("grpc-status") {
            return Ok(response.map(BodyExt::boxed));
        }
        let (head, body) = response.into_parts();
        let body = body.collect().await?;
        let trailers = body.trailers().cloned();
        let answer = body.to_bytes();
        let noted =
            self.shared
                .heard
                .lock()
                .note(&self.address, protocol, call, &question, &answer);
        if noted.is_none() {
            self.fail(&format!("a call of {call:?} cannot be read"));
        }
        Ok(Response::from_parts(
            head,
            whole(&answer)
                .with_trailers(std::future::ready(trailers.map(Ok)))
                .boxed(),
        ))
    }

    fn fail(&self, cause: &dyn std::fmt::Display) {
        self.shared
            .heard
            .lock()
            .failures
            .insert(self.explain(cause));
    }

    fn explain(&self, cause: &dyn std::fmt::Display) -> String {
        format!("cannot listen to the provider {}: {cause}", self.address)
    }
}
