//! An HTTP/1.1 client that does little besides checking the replies, so that the server is what is
//! measured.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use davkeep_certs::pem;
use davkeep_testkit::Connection;
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// Every server gets TLS 1.3 with AES-128-GCM and X25519, and no resumption.
#[derive(Clone)]
pub(crate) struct Connector {
    address: String,
    tls: TlsConnector,
}

pub(crate) struct Stream {
    inner: BufReader<TlsStream<Buffered>>,
    line: String,
}

/// rustls reads a record at a time, which would make the client the bottleneck of a download.
type Buffered = BufReader<TcpStream>;

impl Connector {
    pub(crate) fn new(connection: &Connection) -> Result<Self> {
        let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
        let kx_groups = vec![aws_lc_rs::kx_group::X25519];
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pem::read_certificates(&connection.ca)?);
        let pair = SingleCertAndKey::from(pem::read_certified_key(
            &connection.client_cert,
            &connection.client_key,
        )?);
        let mut config = ClientConfig::builder_with_provider(
            CryptoProvider {
                cipher_suites,
                kx_groups,
                ..aws_lc_rs::default_provider()
            }
            .into(),
        )
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_client_cert_resolver(Arc::new(pair));
        config.resumption = Resumption::disabled();
        Ok(Self {
            address: connection.url.replace("https://", ""),
            tls: Arc::new(config).into(),
        })
    }

    pub(crate) async fn connect(&self, buffer: usize) -> Result<Stream> {
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        let stream = self
            .tls
            .connect(
                "127.0.0.1".try_into()?,
                BufReader::with_capacity(buffer, socket),
            )
            .await?;
        Ok(Stream {
            inner: BufReader::with_capacity(16 << 10, stream),
            line: String::new(),
        })
    }
}

impl Stream {
    /// Sends `body` `times` over, and hands each piece of the reply's body to `sink`. Any status
    /// but 2xx is an error.
    pub(crate) async fn exchange(
        &mut self,
        head: &str,
        (body, times): (&[u8], usize),
        mut sink: impl FnMut(&[u8]),
    ) -> Result<()> {
        let head = format!(
            "{head}\r\nHost: 127.0.0.1\r\nContent-Length: {}\r\n\r\n",
            body.len() * times
        );
        self.inner
            .write_all(&[head.as_bytes(), body].concat())
            .await?;
        for _ in 1..times {
            self.inner.write_all(body).await?;
        }
        self.inner.flush().await?;

        ensure!(
            self.line().await?.starts_with("HTTP/1.1 2"),
            "the reply is {}",
            self.line
        );
        let mut len = 0;
        let mut is_chunked = false;
        while let Some((name, value)) = self.line().await?.split_once(": ") {
            is_chunked |= name.eq_ignore_ascii_case("transfer-encoding");
            if name.eq_ignore_ascii_case("content-length") {
                len = value.parse()?;
            }
        }
        while is_chunked {
            let len = usize::from_str_radix(self.line().await?, 16)?;
            self.read(len, &mut sink).await?;
            self.line().await?;
            is_chunked = len > 0;
        }
        self.read(len, &mut sink).await
    }

    async fn line(&mut self) -> Result<&str> {
        self.line.clear();
        self.inner.read_line(&mut self.line).await?;
        Ok(self.line.trim_end())
    }

    async fn read(&mut self, mut left: usize, sink: &mut impl FnMut(&[u8])) -> Result<()> {
        while left > 0 {
            let piece = self.inner.fill_buf().await?;
            let len = piece.len().min(left);
            ensure!(len > 0, "the body was cut short");
            sink(&piece[..len]);
            self.inner.consume(len);
            left -= len;
        }
        Ok(())
    }
}

/// Runs a future on this thread alone, which leaves the other cores to the server.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(work)
}

/// Repeats `step` for a second on `workers` connections at once. Returns the steps per second.
pub(crate) fn rate(
    connector: &Connector,
    workers: usize,
    step: impl AsyncFn(&mut Stream, usize) -> Result<()>,
) -> Result<f64> {
    block_on(async {
        let streams =
            futures_util::future::try_join_all((0..workers).map(|_| connector.connect(8 << 10)))
                .await?;
        let start = Instant::now();
        let step = &step;
        let work = |(worker, mut stream): (usize, Stream)| async move {
            let mut done = 0u32;
            while start.elapsed() < Duration::from_secs(1) {
                step(&mut stream, worker).await?;
                done += 1;
            }
            anyhow::Ok(done)
        };
        let counts =
            futures_util::future::try_join_all(streams.into_iter().enumerate().map(work)).await?;
        Ok(f64::from(counts.iter().sum::<u32>()) / start.elapsed().as_secs_f64())
    })
}

/// How many seconds `work` takes.
pub(crate) fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}
