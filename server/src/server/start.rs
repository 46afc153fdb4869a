//! The steps of a start, in their order.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use davkeep_certs::acme::{Acme, Proofs};
use davkeep_disk::durable;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::builder::Options;
use super::folders::Folders;
use super::reload::{self, ConfigFiles, Reloader};
use super::running::Server;
use super::{housekeeping, test_mode};
use crate::access::{FormerGroups, Throttle};
use crate::audit::Audit;
use crate::config::Config;
use crate::enrolments::Enrolments;
use crate::error::{Error, Result};
use crate::files::{Files, KeptUploads};
use crate::history::History;
use crate::links::Links;
use crate::locks::Locks;
use crate::net::{self, Budget, Listener, Listeners, Registry, Shared, Threads};
use crate::reports::Reports;
use crate::routes::{Context, GoodConfigs, ListenerKind, Status};
use crate::state::{Connection, DigestKeys, LocalLogin, RunningServer, State, StateLock};
use crate::store::{Store, StoreWriter};

/// How long a start waits for the sweep of the root. On a huge tree, the sweep then goes on in the
/// background.
const SWEEP_WAIT: Duration = Duration::from_secs(1);

/// The work that goes on until the server stops.
struct Tasks {
    listeners: Vec<Listener>,
    acme: Option<Acme>,
    shared: Arc<Shared>,
    reloader: Arc<Mutex<Reloader>>,
}

pub(super) fn start(mut options: Options) -> Result<Server> {
    if options.is_test {
        test_mode::prepare(&mut options)?;
    }

    if options.login.is_some() && (!options.is_test || options.addresses.local_listen.is_none()) {
        return Err(Error::Invalid("--login needs --test and --local-listen; without --test a password is drawn, and `davkeep env` prints it".to_owned()));
    }

    // Take the folders.
    let folders = Folders::prepare(options.root.as_deref(), options.state.as_deref())?;
    let root = &folders.root;
    let state = &folders.state;
    let uploads = options
        .keep_uploads
        .as_deref()
        .map(|it| folders.for_uploads(it));
    let kept_uploads = uploads.transpose()?.map(|folder| KeptUploads { folder });
    let mut state_lock = StateLock::acquire(state)?;
    if let Some(stale_ready_file) = &options.ready_file {
        durable::remove(stale_ready_file)?;
    }

    // Read the configuration, and open the ports.
    let mut config = Config::load_or_default(options.config.as_deref(), Some(root))?;
    if options.is_test {
        test_mode::configure(&mut config)?;
    }
    let config_files = ConfigFiles::load(config)?;
    let config = &config_files.config;
    let budget = Budget::of_this_process(config.limits.threads)?;
    let listeners = Listeners::open(&options.addresses, config)?;

    // Open the store and the CA, and clean up after any crash.
    let store =
        StoreWriter::open(&folders.served, options.fsync).map_err(Error::file("open", root))?;
    store.reader().keep_out(state.folder());
    let sweep_ended = start_sweep(Arc::clone(store.reader()))?;
    state.create_ca(options.state.is_none())?;
    state.pki().sweep()?;
    let history = History::of(state);
    history.sweep()?;

    // Build what the connections share.
    let local_login = match (options.login.clone(), &options.addresses.local_listen) {
        (Some(given), _) => Some(given.checked()?),
        (None, Some(_)) => Some(LocalLogin::of(state)?),
        (None, None) => None,
    };
    let connection = admin_connection(&listeners, &folders, local_login.clone());
    let config_path = options
        .config
        .as_deref()
        .and_then(|path| std::path::absolute(path).ok());
    state_lock.set_running_server(RunningServer {
        // The public name may not resolve on this machine, or may have another CA's certificate.
        connection: Connection {
            url: listeners.local.url.clone(),
            ..connection.clone()
        },
        fixed_at_start: config.fixed_at_start(),
        config: config_path.map(|path| path.display().to_string()),
    });
    let proofs = Arc::<Proofs>::default();
    let acme = prepare_acme(config, state, &proofs)?;
    let mut reloader = Reloader::new(
        &options,
        &listeners,
        state_lock,
        config_files,
        acme.as_ref().map(Acme::certificate),
        root.clone(),
    )?;
    let connections = Registry::default();
    let snapshot = reloader.build_snapshot()?;
    let counted = connections.clone();
    let stop = CancellationToken::new();
    let context = Context {
        files: Arc::new(Files::new(
            store,
            Locks::load(state)?,
            history,
            kept_uploads,
        )),
        state: state.clone(),
        digest_keys: DigestKeys::default(),
        links: Links::load(state)?,
        audit: Arc::new(Audit::new(state)),
        good_configs: GoodConfigs::default(),
        enrolments: Enrolments::load(state)?,
        reports: Reports::default(),
        url: listeners.public.url.clone(),
        boot_url: listeners.boot_url(),
        local_login,
        former_groups: FormerGroups::default(),
        regrouped: Arc::default(),
        proofs,
        throttle: Throttle::default(),
        status: Status::new(move || counted.len()),
        latest: watch::Sender::new(Arc::clone(&snapshot.settings)),
        interceptor: options.interceptor.clone(),
        stop: stop.clone(),
    };
    let shared = Arc::new(Shared {
        context: Arc::new(context),
        budget,
        connections,
        current: watch::Sender::new(snapshot),
    });
    reloader.publish_at_start(&shared.context.status)?;
    shared.context.check_disks();
    shared.context.check_audit();
    let _ = sweep_ended.recv_timeout(SWEEP_WAIT);
    shared.context.files.release_orphaned_locks();

    // Begin to serve.
    let address = listeners.dav_socket_address();
    let boot_address = listeners.socket_address(ListenerKind::Boot);
    let reloader = Arc::new(Mutex::new(reloader));
    let tasks = Tasks {
        listeners: listeners.all,
        acme,
        shared: Arc::clone(&shared),
        reloader: Arc::clone(&reloader),
    };
    let thread = Threads::start(budget, stop.clone(), |threads, stop| {
        tasks.spawn(threads, stop)
    })?;
    let server = Server {
        connection,
        address,
        boot_address,
        ready_file: options.ready_file,
        shared,
        reloader,
        stop,
        thread: Some(thread),
        folders,
    };
    // If this fails, dropping `server` stops the threads again.
    if let Some(path) = &server.ready_file {
        server.connection.write_ready_file(path)?;
    }
    Ok(server)
}

impl Tasks {
    fn spawn(self, threads: &Threads, stop: CancellationToken) -> io::Result<()> {
        for listener in self.listeners {
            if listener.kind == ListenerKind::Public {
                tracing::info!("serving the public folders at http://{}", listener.address);
            }
            threads.spawn_here(net::accept(
                TcpListener::from_std(listener.socket)?,
                listener.kind,
                Arc::clone(&self.shared),
                threads.clone(),
                stop.clone(),
            ));
        }
        if let Some(acme) = self.acme {
            let context = Arc::clone(&self.shared.context);
            tokio::spawn(acme.run(move |outcome| context.status.report("acme", &outcome)));
        }
        tokio::spawn(housekeeping::run(Arc::clone(&self.shared.context)));
        tokio::spawn(reload::run(self.reloader, self.shared));
        Ok(())
    }
}

/// Sweeps the root on a thread of its own. The receiver is disconnected when that has ended.
fn start_sweep(store: Arc<Store>) -> Result<mpsc::Receiver<()>> {
    let (sender, receiver) = mpsc::channel();
    let sweep = move || {
        if let Err(error) = store.sweep() {
            tracing::warn!("cannot clear up all that an earlier run left in the root: {error}");
        }
        drop(sender);
    };
    thread::Builder::new()
        .spawn(sweep)
        .map_err(Error::Threads)?;
    Ok(receiver)
}

fn admin_connection(
    listeners: &Listeners,
    folders: &Folders,
    login: Option<LocalLogin>,
) -> Connection {
    let pki = folders.state.pki();
    let (local_user, local_password) = login.map(|login| (login.name, login.password)).unzip();
    let local_address = listeners.socket_address(ListenerKind::Local);
    let (client_cert, client_key) = pki.admin_paths();
    Connection {
        url: listeners.public.url.clone(),
        boot_url: listeners.boot_url(),
        ca: pki.ca_path(),
        client_cert,
        client_key,
        root: folders.served.clone(),
        local_url: local_address.map(|address| format!("http://{address}")),
        local_user,
        local_password,
    }
}

fn prepare_acme(config: &Config, state: &State, proofs: &Arc<Proofs>) -> Result<Option<Acme>> {
    let Some(acme_config) = config.acme.clone() else {
        return Ok(None);
    };
    let acme = Acme::new(acme_config, state.folder(), Arc::clone(proofs))?;
    Ok(Some(acme))
}
