//! Loopback for tests: free ports, and stand-ins for a slow or broken network.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// Returns an unused loopback port.
///
/// It lies below the range from which the kernel picks, so no other test's connection takes it
/// before the program has started.
pub fn free_port() -> u16 {
    static PORTS_TRIED: AtomicU32 = AtomicU32::new(0);
    // Each test process starts somewhere else in the range.
    let start = std::process::id().wrapping_mul(499);
    loop {
        let offset = start.wrapping_add(PORTS_TRIED.fetch_add(1, Ordering::Relaxed));
        let port = (12_000 + offset % 10_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Copies everything at a steady rate, and returns the number of bytes.
///
/// The pauses wait for nothing. The rate is the input of the test, so it is never made up for
/// after a delay.
pub fn copy_slowly(
    mut from: impl Read,
    mut to: impl Write,
    bytes_per_second: u64,
) -> io::Result<u64> {
    const PIECES_PER_SECOND: u32 = 10;
    let piece_size = bytes_per_second / u64::from(PIECES_PER_SECOND);
    let mut total = 0;
    loop {
        let mut piece = Vec::new();
        let size = from.by_ref().take(piece_size).read_to_end(&mut piece)? as u64;
        to.write_all(&piece)?;
        total += size;
        if size < piece_size {
            return Ok(total);
        }
        thread::sleep(Duration::from_secs(1) / PIECES_PER_SECOND);
    }
}

/// Forwards TCP to a server, as a proxy or a NAT does, and fails in their ways.
pub struct Relay {
    pub url: String,
    shared: Arc<Links>,
}

#[derive(Default)]
struct Links {
    target: Mutex<String>,
    /// Each client's socket, and whether its bytes are being dropped.
    open: Mutex<Vec<(TcpStream, Arc<AtomicBool>)>>,
    bytes: AtomicUsize,
    is_closed: AtomicBool,
}

impl Relay {
    /// `address` is one of loopback. It refuses connections until [`point_at`](Self::point_at).
    pub fn on(address: &str) -> Self {
        let listener = TcpListener::bind((address, 0)).expect("a port is free");
        let url = format!("https://{}", listener.local_addr().expect("it is bound"));
        let shared = Arc::new(Links::default());
        let links = Arc::clone(&shared);
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !links.is_closed.load(Ordering::Relaxed)) {
                let _ = links.join(client);
            }
        });
        Self { url, shared }
    }

    pub fn point_at(&self, url: &str) {
        *self.shared.target.lock().unwrap() = url.trim_start_matches("https://").to_owned();
    }

    /// The present connections stay open, and carry nothing more. New ones work.
    pub fn freeze(&self) {
        for (_, is_frozen) in self.shared.open.lock().unwrap().iter() {
            is_frozen.store(true, Ordering::Relaxed);
        }
    }

    /// Ends the present connections.
    pub fn cut(&self) {
        for (socket, _) in self.shared.open.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// How many connections were made since the last [`cut`](Self::cut).
    pub fn connections(&self) -> usize {
        self.shared.open.lock().unwrap().len()
    }

    /// How many bytes have passed, in both directions.
    pub fn bytes(&self) -> usize {
        self.shared.bytes.load(Ordering::Relaxed)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect(self.url.trim_start_matches("https://"));
        self.cut();
    }
}

impl Links {
    fn join(self: &Arc<Self>, client: TcpStream) -> io::Result<()> {
        let server = TcpStream::connect(&*self.target.lock().unwrap())?;
        let is_frozen = Arc::new(AtomicBool::new(false));
        let link = (client.try_clone()?, Arc::clone(&is_frozen));
        self.open.lock().unwrap().push(link);
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            let (links, is_frozen) = (Arc::clone(self), Arc::clone(&is_frozen));
            to.set_nodelay(true)?;
            thread::spawn(move || {
                let mut piece = [0; 16 << 10];
                while let Ok(size @ 1..) = from.read(&mut piece) {
                    if !is_frozen.load(Ordering::Relaxed) {
                        links.bytes.fetch_add(size, Ordering::Relaxed);
                        let _ = to.write_all(&piece[..size]);
                    }
                }
                let _ = to.shutdown(Shutdown::Both);
            });
        }
        Ok(())
    }
}
