//! The settings of a server, and checking them without a start.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use davkeep_certs::Lifetimes;
use davkeep_certs::acme::Acme;
use davkeep_disk::durable;

use super::reload::ConfigFiles;
use super::running::Server;
use super::start;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::intercept::Interceptor;
use crate::net::{Budget, ListenOptions};
use crate::state::{LocalLogin, RunningServer};

/// The settings of a server that has not started yet. See [`Server::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    options: Options,
}

impl Server {
    /// Settings for a throwaway server: temporary folders, and a free port on loopback.
    pub fn builder() -> Builder {
        Builder {
            options: Options::default(),
        }
    }
}

impl Builder {
    /// The folder to serve, which is created if need be. The default is a temporary one.
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.root = Some(folder.into());
        self
    }

    /// Where keys are kept. It must be outside the root. The default is a temporary folder.
    pub fn state(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.state = Some(folder.into());
        self
    }

    /// The `host:port` to listen on. The default is a free port on `127.0.0.1`.
    pub fn listen(mut self, address: impl ToString) -> Self {
        self.options.addresses.listen = address.to_string();
        self
    }

    /// The address that others reach the server by. Its host name goes into the certificate.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.options.addresses.url = Some(url.into());
        self
    }

    /// The `host:port` of the boot listener, which serves links and public folders. By default
    /// there is none.
    pub fn boot_listen(mut self, address: impl ToString) -> Self {
        self.options.addresses.boot_listen = Some(address.to_string());
        self
    }

    /// The address that machines reach the boot listener by. It goes into the certificate and into
    /// links.
    pub fn boot_url(mut self, url: impl Into<String>) -> Self {
        self.options.addresses.boot_url = Some(url.into());
        self
    }

    /// The `host:port` of a listener for plain HTTP, which must be on loopback. It needs the login
    /// that [`Server::connection`] has. By default there is none.
    pub fn local_listen(mut self, address: impl ToString) -> Self {
        self.options.addresses.local_listen = Some(address.to_string());
        self
    }

    /// Sets the local listener's login, in test mode only. By default a password is drawn.
    pub fn login(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.options.login = Some(LocalLogin {
            name: name.into(),
            password: password.into(),
        });
        self
    }

    /// The TOML file of access rules, limits and other settings. Without one, only `admin` has
    /// access.
    pub fn config(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.config = Some(path.into());
        self
    }

    /// A file that holds the [`Connection`](crate::Connection) as JSON while the server accepts
    /// connections.
    pub fn ready_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.ready_file = Some(path.into());
        self
    }

    /// Whether a write waits for the disk, as it does by default. It is atomic either way.
    pub fn fsync(mut self, fsync: bool) -> Self {
        self.options.fsync = fsync;
        self
    }

    /// How long the server's and `admin`'s certificates last. Each is renewed when a third is left.
    pub fn certificate_lifetime(mut self, lifetime: Duration) -> Self {
        self.options.lifetimes = Lifetimes {
            server: lifetime,
            admin: lifetime,
        };
        self
    }

    /// Turns on test mode, with its routes under `/.davkeep/test`. The start then refuses a root,
    /// a state folder, and any address but loopback.
    pub fn test_mode(mut self) -> Self {
        self.options.is_test = true;
        self
    }

    /// Records requests in `interceptor`, and gives them its faults. This needs no test mode.
    pub fn intercept(mut self, interceptor: Interceptor) -> Self {
        self.options.interceptor = Some(interceptor);
        self
    }

    /// Keeps a private copy of every uploaded version in this folder, below its own path.
    pub fn keep_uploads(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.keep_uploads = Some(folder.into());
        self
    }

    /// Starts the server on threads of its own. It accepts connections by the time this returns.
    pub fn start(self) -> Result<Server> {
        start::start(self.options)
    }

    /// Reads the configuration and the files that it names, as a start would. This changes nothing
    /// and opens no port.
    pub fn check(&self) -> Result<()> {
        check_start(&self.options)?;
        Ok(())
    }

    /// Does what [`check`](Self::check) does. It also checks that the server which runs on the
    /// state folder could reload that configuration.
    pub fn check_reload(&self) -> Result<()> {
        check_reload(&self.options)
    }
}

/// The methods of `Builder` describe the fields.
#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) root: Option<PathBuf>,
    pub(super) state: Option<PathBuf>,
    pub(super) addresses: ListenOptions,
    pub(super) config: Option<PathBuf>,
    pub(super) ready_file: Option<PathBuf>,
    pub(super) fsync: bool,
    pub(super) lifetimes: Lifetimes,
    pub(super) is_test: bool,
    pub(super) login: Option<LocalLogin>,
    pub(super) interceptor: Option<Interceptor>,
    pub(super) keep_uploads: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            root: None,
            state: None,
            addresses: ListenOptions {
                listen: "127.0.0.1:0".to_owned(),
                url: None,
                boot_listen: None,
                boot_url: None,
                local_listen: None,
            },
            config: None,
            ready_file: None,
            fsync: true,
            lifetimes: Lifetimes::default(),
            is_test: false,
            login: None,
            interceptor: None,
            keep_uploads: None,
        }
    }
}

/// Returns the configuration if a server could start with it.
pub(super) fn check_start(options: &Options) -> Result<Config> {
    // A root that does not exist yet cannot hold any file of the configuration.
    let root = match &options.root {
        Some(root) => root.canonicalize().ok(),
        None => None,
    };
    let config = Config::load_or_default(options.config.as_deref(), root.as_deref())?;
    let config = ConfigFiles::load(config)?.config;
    if let Some(acme) = &config.acme {
        Acme::check(acme)?;
    }
    Budget::of_this_process(config.limits.threads)?;
    Ok(config)
}

pub(super) fn check_reload(options: &Options) -> Result<()> {
    let config = check_start(options)?;
    let Some(state) = &options.state else {
        return Err(Error::Invalid("no state folder is set".to_owned()));
    };
    let server = match RunningServer::find(state) {
        Ok(server) => server,
        // On a full disk the server could not describe itself. It makes the same comparison when
        // it reloads, so it is safe to skip here.
        Err(Error::Invalid(_)) if File::open(state).is_ok_and(durable::is_full) => return Ok(()),
        Err(error) => return Err(error),
    };
    config.check_reloadable(&server.fixed_at_start)
}
