use std::path::PathBuf;
use std::time::Duration;

use davkeep_certs::Lifetimes;
use davkeep_certs::acme::Acme;

use crate::config::Config;
use crate::net::budget::Budget;
use crate::server::reload::Files;
use crate::state::connection;
use crate::{Error, Result, Server};

/// The settings of a server that has not started yet. See [`Server::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) root: Option<PathBuf>,
    pub(crate) state: Option<PathBuf>,
    pub(crate) listen: String,
    pub(crate) url: Option<String>,
    pub(crate) boot_listen: Option<String>,
    pub(crate) boot_url: Option<String>,
    pub(crate) config: Option<PathBuf>,
    pub(crate) ready_file: Option<PathBuf>,
    pub(crate) fsync: bool,
    pub(crate) lifetimes: Lifetimes,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            root: None,
            state: None,
            listen: "127.0.0.1:0".to_owned(),
            url: None,
            boot_listen: None,
            boot_url: None,
            config: None,
            ready_file: None,
            fsync: true,
            lifetimes: Lifetimes::default(),
        }
    }

    /// The folder to serve, created if need be. The default is a temporary one.
    pub fn root(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            root: Some(folder.into()),
            ..self
        }
    }

    /// Where keys are kept, outside the root. The default is a temporary folder.
    pub fn state(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            state: Some(folder.into()),
            ..self
        }
    }

    /// The `host:port` to listen on. The default is a free port on `127.0.0.1`.
    pub fn listen(self, address: impl ToString) -> Self {
        Self {
            listen: address.to_string(),
            ..self
        }
    }

    /// The address that others reach the server by. Its host name goes into the certificate.
    pub fn url(self, url: impl Into<String>) -> Self {
        Self {
            url: Some(url.into()),
            ..self
        }
    }

    /// The `host:port` of the boot listener, which serves links and public folders. By default there is none.
    pub fn boot_listen(self, address: impl ToString) -> Self {
        Self {
            boot_listen: Some(address.to_string()),
            ..self
        }
    }

    /// The address that machines reach the boot listener by. It goes into the certificate and into links.
    pub fn boot_url(self, url: impl Into<String>) -> Self {
        Self {
            boot_url: Some(url.into()),
            ..self
        }
    }

    /// The TOML file of access rules, limits and other settings. Without one, only `admin` has access.
    pub fn config(self, path: impl Into<PathBuf>) -> Self {
        Self {
            config: Some(path.into()),
            ..self
        }
    }

    /// A file that holds the [`Connection`](crate::Connection) as JSON while connections are accepted.
    pub fn ready_file(self, path: impl Into<PathBuf>) -> Self {
        Self {
            ready_file: Some(path.into()),
            ..self
        }
    }

    /// Whether a write waits for the disk, as it does by default. It is atomic either way.
    pub fn fsync(self, fsync: bool) -> Self {
        Self { fsync, ..self }
    }

    /// How long the server's and `admin`'s certificates last. Each is renewed when a third is left.
    pub fn certificate_lifetime(self, lifetime: Duration) -> Self {
        Self {
            lifetimes: Lifetimes {
                server: lifetime,
                admin: lifetime,
            },
            ..self
        }
    }

    /// Starts the server on threads of its own. It accepts connections by the time this returns.
    pub fn start(self) -> Result<Server> {
        Server::launch(self)
    }

    /// Reads the configuration and the files that it names, as a start would. It changes nothing and opens no port.
    pub fn check(&self) -> Result<()> {
        self.checked_config().map(drop)
    }

    /// [`check`](Self::check), and that the server which runs on the state folder could reload that configuration.
    pub fn check_reload(&self) -> Result<()> {
        let config = self.checked_config()?;
        let state = self
            .state
            .as_ref()
            .ok_or_else(|| Error::Invalid("no state folder is set".to_owned()))?;
        let fixed = match connection::running_on(state) {
            // The server makes the same comparison when it reloads.
            Err(Error::Invalid(_))
                if std::fs::File::open(state).is_ok_and(davkeep_disk::durable::is_full) =>
            {
                None
            }
            running => running?.fixed_at_start,
        };
        fixed.map_or(Ok(()), |fixed| config.check_reloadable(&fixed))
    }

    fn checked_config(&self) -> Result<Config> {
        let root = self.root.as_ref().and_then(|root| root.canonicalize().ok());
        let config = self
            .config
            .as_ref()
            .map(|path| Config::load(path, root.as_deref()))
            .transpose()?;
        let config = Files::load(config.unwrap_or_default())?.config;
        config.acme.iter().try_for_each(Acme::check)?;
        Budget::of_this_process(config.limits.threads)?;
        Ok(config)
    }
}
