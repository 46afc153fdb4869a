use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use davkeep_certs::acme::{Acme, Proofs};
use davkeep_disk::durable;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::links::Links;
use crate::locks::Locks;
use crate::net::accept as listener;
use crate::net::budget::Budget;
use crate::net::listeners::{ListenOptions, Listeners};
use crate::net::registry::Registry;
use crate::net::shared::Shared;
use crate::net::threads::Threads;
use crate::routes::ListenerKind;
use crate::routes::{Context, Status};
use crate::server::folders::Folders;
use crate::server::reload::{self, Files, Reloader};
use crate::state::State;
use crate::state::connection;
use crate::state::lock::{Running, StateLock};
use crate::store::{Store, StoreWriter};
use crate::{Builder, Connection, Error, Result};

/// How long the start waits for a crash's leftovers to be swept. On a huge tree, the rest goes on behind.
const SWEEP_WAIT: Duration = Duration::from_secs(1);

/// A running server. Dropping it stops it, and removes its temporary folders.
pub struct Server {
    connection: Connection,
    address: SocketAddr,
    boot_address: Option<SocketAddr>,
    root: PathBuf,
    state: State,
    ready_file: Option<PathBuf>,
    shared: Arc<Shared>,
    reloader: Arc<Mutex<Reloader>>,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
    _scratch: Option<TempDir>,
}

impl Server {
    /// Settings for a throwaway server: temporary folders, and a free port on loopback.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The WebDAV address, without a final slash.
    pub fn url(&self) -> &str {
        &self.connection.url
    }

    /// The address and `admin`'s credentials.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// The socket that the server listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The socket of the boot listener, if there is one.
    pub fn boot_addr(&self) -> Option<SocketAddr> {
        self.boot_address
    }

    /// The folder that is served.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The state folder.
    pub fn state(&self) -> &Path {
        self.state.folder()
    }

    /// Reads the configuration file again. After an error, the old configuration stays in force.
    pub fn reload(&self) -> Result<()> {
        self.reloader
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .reload(&self.shared)
    }

    pub(crate) fn launch(settings: Builder) -> Result<Self> {
        let Folders {
            root,
            state,
            scratch,
        } = Folders::prepare(&settings)?;
        let mut state_lock = StateLock::take(&state)?;
        if let Some(stale) = &settings.ready_file {
            durable::remove(stale)?;
        }
        let config = settings
            .config
            .as_ref()
            .map(|path| Config::load(path, Some(&root)))
            .transpose()?;
        let files = Files::load(config.unwrap_or_default())?;
        let budget = Budget::of_this_process(files.config.limits.threads)?;
        let options = ListenOptions {
            listen: settings.listen.clone(),
            url: settings.url.clone(),
            boot_listen: settings.boot_listen.clone(),
            boot_url: settings.boot_url.clone(),
        };
        let listeners = Listeners::open(&options, &files.config)?;
        let store = StoreWriter::open(&root, settings.fsync).map_err(Error::file("open", &root))?;
        let swept = sweep(Arc::clone(store.reader()))?;
        state.create_ca(settings.state.is_none())?;
        state.pki().sweep()?;

        let (address, (client_cert, client_key)) =
            (listeners.sockets[0].2, state.pki().admin_paths());
        let boot_address = listeners
            .sockets
            .iter()
            .find(|(kind, ..)| *kind == ListenerKind::Boot)
            .map(|(.., address)| *address);
        let boot_url = listeners.boot.as_ref().map(|boot| boot.url.clone());
        let connection = Connection {
            url: listeners.public.url.clone(),
            boot_url,
            ca: state.pki().ca_path(),
            client_cert,
            client_key,
        };
        // The public name may not resolve here, or may be served with another CA's certificate.
        let for_commands = Connection {
            url: listeners.local.url.clone(),
            ..connection.clone()
        };
        state_lock.describe(Running {
            connection: for_commands,
            fixed_at_start: Some(files.config.fixed_at_start()),
        });
        let proofs = Arc::<Proofs>::default();
        let acme = files
            .config
            .acme
            .clone()
            .map(|acme| Acme::new(acme, state.folder(), Arc::clone(&proofs)))
            .transpose()?;
        let mut reloader = Reloader::new(
            &settings,
            &listeners,
            state_lock,
            files,
            acme.as_ref().map(Acme::certificate),
            root.clone(),
        )?;
        let connections = Registry::default();
        let counted = connections.clone();
        let context = Arc::new(Context {
            files: Arc::new(crate::files::Files::new(store, Locks::load(&state)?)),
            state: state.clone(),
            links: Links::load(&state)?,
            boot_url: listeners.boot.map(|boot| boot.url),
            proofs,
            throttle: Default::default(),
            status: Status::new(move || counted.len()),
        });
        let shared = Arc::new(Shared {
            context,
            budget,
            connections,
            current: watch::Sender::new(reloader.settings()?),
        });
        reloader.begin(&shared)?;
        shared.context.check_disks();
        let _ = swept.recv_timeout(SWEEP_WAIT);
        shared.context.files.release_orphaned_locks();

        let (stop, reloader) = (CancellationToken::new(), Arc::new(Mutex::new(reloader)));
        let both = (Arc::clone(&shared), Arc::clone(&reloader));
        let thread = Threads::start(budget, stop.clone(), move |threads, stop| {
            let (shared, reloader) = both;
            for (kind, socket, address) in listeners.sockets {
                if kind == ListenerKind::Public {
                    tracing::info!("serving the public folders at http://{address}");
                }
                threads.spawn_here(listener::accept(
                    tokio::net::TcpListener::from_std(socket)?,
                    kind,
                    Arc::clone(&shared),
                    threads.clone(),
                    stop.clone(),
                ));
            }
            if let Some(acme) = acme {
                let shared = Arc::clone(&shared);
                tokio::spawn(
                    acme.run(move |outcome| shared.context.status.report("acme", &outcome)),
                );
            }
            tokio::spawn(reload::run(reloader, shared));
            Ok(())
        })?;
        let (ready_file, thread) = (settings.ready_file, Some(thread));
        let server = Self {
            connection,
            address,
            boot_address,
            root,
            state,
            ready_file,
            shared,
            reloader,
            stop,
            thread,
            _scratch: scratch,
        };
        if let Some(path) = &server.ready_file {
            connection::write_json(path, &server.connection)?;
        }
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(path) = &self.ready_file {
            let _ = fs::remove_file(path);
        }
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Server")
            .field("url", &self.url())
            .field("root", &self.root)
            .finish_non_exhaustive()
    }
}

/// Starts the sweep. The receiver is disconnected when it ends.
fn sweep(store: Arc<Store>) -> Result<mpsc::Receiver<()>> {
    let (running, ended) = mpsc::channel();
    let work = move || {
        if let Err(error) = store.sweep() {
            tracing::warn!("cannot clear up all that an earlier run left in the root: {error}");
        }
        drop(running);
    };
    thread::Builder::new().spawn(work).map_err(Error::Threads)?;
    Ok(ended)
}
