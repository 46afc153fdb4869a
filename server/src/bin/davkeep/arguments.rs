//! The command line.
//!
//! The doc comments of the clap types are the text of `--help`. The generator of man pages includes
//! this file through a symbolic link, so it may import only `examples` from this binary.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::examples;

/// `env` and `run` set it, so that other commands find their server.
pub(crate) const STATE_VARIABLE: &str = "DAVKEEP_STATE";

/// A WebDAV server behind mutual TLS that makes its own certificates.
#[derive(Parser)]
#[command(name = "davkeep", version, args_override_self = true, after_help = examples::MAIN)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Serve a folder until SIGTERM or Ctrl-C
    #[command(after_help = examples::SERVE)]
    Serve {
        #[command(flatten)]
        flags: ServeFlags,
        #[command(flatten)]
        test: TestFlag,
        /// Stop when standard input closes, as it does when the test runner ends or is killed
        #[arg(long)]
        exit_with_stdin: bool,
    },
    /// Run a command against a throwaway server, and exit with its status
    ///
    /// The command gets the REMOTEFS_* and DAVKEEP_* variables. Unless flags say otherwise, the
    /// server's folders are temporary and its port is a free one. On Linux, no process that the
    /// command has started outlives this one.
    #[command(after_help = examples::RUN)]
    #[command(mut_arg("root", |arg| arg.help("The folder to serve [default: a temporary one]")))]
    #[command(mut_arg("state", |arg| arg.help("The folder of keys, locks and links [default: a temporary one]")))]
    #[command(mut_arg("listen", |arg| arg.help("Where to listen [default: a free port on 127.0.0.1, which stays the same for one --root]")))]
    #[command(mut_arg("no_access_log", |arg| arg.hide(true)))]
    #[command(mut_arg("config", |arg| arg.help("A TOML file of access rules and limits")))]
    Run(RunFlags),
    /// A step of `run`, which keeps the command from outliving it
    #[command(hide = true)]
    Supervise(SuperviseFlags),
    /// Check a configuration file and the files that it names; exit 1 with the reason if a server
    /// could not use them
    ///
    /// It takes the flags of `serve`, so that a service can check with its own command line. It
    /// starts nothing.
    #[command(after_help = "Example:\n  davkeep check --config davkeep.toml")]
    Check {
        #[command(flatten)]
        flags: ServeFlags,
        /// Also refuse a change that the running server cannot take without a restart
        #[arg(long)]
        for_reload: bool,
    },
    /// Print the REMOTEFS_* and DAVKEEP_* exports for a running server
    #[command(after_help = "Example:\n  eval \"$(davkeep env)\"")]
    Env(StateFlag),
    /// Print a running server's health as JSON; exit 1 if it does not answer
    #[command(after_help = "Example:\n  davkeep health")]
    Health(StateFlag),
    /// Show which enrolled hosts have what the server has, and why the others do not
    ///
    /// Without --state, it asks the server that the REMOTEFS_* variables name, if they do.
    #[command(after_help = "Examples:\n  davkeep hosts\n  davkeep hosts group:app --wait 2m")]
    Hosts(HostsFlags),
    /// Invite hosts; issue, list and revoke client certificates
    #[command(after_help = examples::CERT)]
    Cert {
        #[command(flatten)]
        state: StateFlag,
        #[command(subcommand)]
        command: CertCommand,
    },
    /// Replace the CA, in two steps that lock nobody out
    #[command(after_help = examples::CA)]
    Ca {
        #[command(flatten)]
        state: StateFlag,
        #[command(subcommand)]
        command: CaCommand,
    },
    /// Make a link by which a machine without a certificate fetches one file from the boot listener
    #[command(after_help = examples::LINK)]
    Link(LinkFlags),
    /// List, rearm and revoke links
    #[command(after_help = examples::LINKS)]
    Links {
        #[command(flatten)]
        state: StateFlag,
        #[command(subcommand)]
        command: LinksCommand,
    },
    /// List the old versions of a file, or of all files below a folder
    #[command(after_help = "Example:\n  davkeep history /shared/db/password")]
    History(HistoryFlags),
    /// Make an old version a file's content again; it needs a running server
    #[command(after_help = "Example:\n  davkeep restore /shared/db/password 3")]
    Restore {
        /// The file, below the root
        path: String,
        /// Its number, as `davkeep history` shows it
        version: u64,
        #[command(flatten)]
        state: StateFlag,
    },
    /// Show who has read and changed what
    #[command(after_help = "Example:\n  davkeep audit /shared/db --since 7d")]
    Audit(AuditFlags),
    /// On a host: make a key, and get a certificate for it with an invitation
    #[command(after_help = examples::ENROLL)]
    Enroll {
        /// The invitation, as `davkeep cert invite` prints it; - is standard input
        #[arg(long, value_name = "FILE")]
        invitation: PathBuf,
        /// The folder for the key and the certificates
        #[arg(long, value_name = "DIR")]
        identity: PathBuf,
    },
    /// On a host: get a new key and certificate, if that is due or the CA has changed
    #[command(after_help = "Example:\n  davkeep renew --identity /var/lib/davkeep-pull")]
    Renew {
        /// The folder that `davkeep enroll` made
        #[arg(long, value_name = "DIR")]
        identity: PathBuf,
        /// Renew even if it is not due
        #[arg(long)]
        force: bool,
    },
    /// On a host: copy a file or a folder from the server, and run a command when it has changed
    #[command(after_help = examples::PULL)]
    Pull(PullFlags),
}

#[derive(Args)]
pub(crate) struct HostsFlags {
    /// Only these hosts; group:NAME means the members of a group
    #[arg(value_name = "NAME")]
    pub(crate) names: Vec<String>,
    #[command(flatten)]
    pub(crate) state: StateFlag,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Wait until all are current; exit 1 if they are not after this long, such as 2m
    #[arg(long, value_name = "TIME", value_parser = davkeep_client::duration)]
    pub(crate) wait: Option<Duration>,
}

#[derive(Args)]
pub(crate) struct HistoryFlags {
    /// A file or folder, below the root
    pub(crate) path: String,
    #[command(flatten)]
    pub(crate) state: StateFlag,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Remove those versions for good
    #[arg(long)]
    pub(crate) purge: bool,
}

#[derive(Args)]
pub(crate) struct AuditFlags {
    /// Only this file or folder, and all below it
    pub(crate) path: Option<String>,
    #[command(flatten)]
    pub(crate) state: StateFlag,
    /// Only this long back, such as 7d
    #[arg(long, value_name = "AGE", value_parser = davkeep_client::duration)]
    pub(crate) since: Option<Duration>,
    /// Only this caller, such as cert:web1
    #[arg(long, value_name = "CALLER")]
    pub(crate) who: Option<String>,
    /// Print a line of JSON for each event
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct TestFlag {
    /// Be a test fixture: temporary folders, a free port on loopback, and the routes under
    /// /.davkeep/test. Any certificate may write, unless --config has rules
    #[arg(long = "test")]
    pub(crate) is_test: bool,
    /// With --test, the login of --local-listen [default: a password is drawn]
    #[arg(long, value_name = "NAME:PASSWORD")]
    pub(crate) login: Option<String>,
}

#[derive(Args)]
pub(crate) struct RunFlags {
    #[command(flatten)]
    pub(crate) serve: ServeFlags,
    #[command(flatten)]
    pub(crate) test: TestFlag,
    /// Log each request
    #[arg(long)]
    pub(crate) access_log: bool,
    /// Keep a private copy of every uploaded version here, for `davkeep-leaks --secrets-in`
    #[arg(long, value_name = "DIR")]
    pub(crate) keep_uploads: Option<PathBuf>,
    /// The command and its arguments
    #[arg(trailing_var_arg = true, required = true)]
    pub(crate) command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct SuperviseFlags {
    #[arg(long)]
    pub(crate) parent: i32,
    /// The process group for the command. Without it, this process becomes the command
    #[arg(long)]
    pub(crate) group: Option<i32>,
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct PullFlags {
    /// The file on the server, or a folder if it ends in /
    #[arg(required_unless_present = "config")]
    pub(crate) remote: Option<String>,
    /// Where to put it
    #[arg(required_unless_present = "config")]
    pub(crate) local: Option<PathBuf>,
    /// The folder that `davkeep enroll` made [default: the REMOTEFS_* variables]
    #[arg(long, value_name = "DIR")]
    pub(crate) identity: Option<PathBuf>,
    /// An agent starts a new program with this, before it installs that over itself
    #[arg(long, hide = true)]
    pub(crate) prove: bool,
    /// The files' permissions, in octal [default: 0600]
    #[arg(long)]
    pub(crate) mode: Option<String>,
    /// The files' owner
    #[arg(long, value_name = "USER[:GROUP]")]
    pub(crate) owner: Option<String>,
    /// Run this through `sh -c` after a change, and again until it succeeds
    #[arg(long, value_name = "COMMAND")]
    pub(crate) exec: Option<String>,
    /// Run this through `sh -c` on the new file or folder at $DAVKEEP_STAGED; if it fails, the last
    /// good copy stays
    #[arg(long, value_name = "COMMAND")]
    pub(crate) validate: Option<String>,
    /// How long --validate and --exec may take [default: 5m]
    #[arg(long, value_name = "TIME")]
    pub(crate) timeout: Option<String>,
    /// Under --watch, wait until the server has been quiet for this long [default: 1s]
    #[arg(long, value_name = "TIME")]
    pub(crate) settle: Option<String>,
    /// How long a file stays that has left the folder without a DELETE, a MOVE or a change of groups
    /// [default: 24h]
    #[arg(long, value_name = "TIME")]
    pub(crate) remove_after: Option<String>,
    /// Copy a sealed file as it is
    #[arg(long)]
    pub(crate) no_decrypt: bool,
    /// Open sealed files with this age or SSH private key too, beside the identity's own
    #[arg(long, value_name = "FILE")]
    pub(crate) decrypt_with: Option<PathBuf>,
    /// Refuse a file that is not sealed
    #[arg(long)]
    pub(crate) sealed_only: bool,
    /// A TOML file that lists several files, and may name an invitation; --watch follows its changes
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["remote", "local", "identity", "mode", "owner", "exec", "validate", "timeout", "settle", "remove_after", "no_decrypt", "decrypt_with", "sealed_only"]
    )]
    pub(crate) config: Option<PathBuf>,
    /// Keep running: pull each change at once, and renew the certificate
    #[arg(long)]
    pub(crate) watch: bool,
    /// How often --watch asks a server that cannot tell it of a change
    #[arg(long, default_value = "5s", value_parser = davkeep_client::duration)]
    pub(crate) interval: Duration,
}

#[derive(Args)]
pub(crate) struct InviteFlags {
    /// Lower-case letters, digits and . _ @ -
    pub(crate) name: String,
    /// How long the invitation is good for [default: 1h]
    #[arg(long, value_parser = davkeep_client::duration)]
    pub(crate) ttl: Option<Duration>,
    /// Put the host into this group; repeat it for several
    #[arg(long = "group", value_name = "GROUP")]
    pub(crate) groups: Vec<String>,
}

#[derive(Args)]
pub(crate) struct LinkFlags {
    /// The file, below the root; it need not exist yet
    pub(crate) path: String,
    #[command(flatten)]
    pub(crate) state: StateFlag,
    /// How long the link is good for [default: 1h]
    #[arg(long, value_parser = davkeep_client::duration)]
    pub(crate) ttl: Option<Duration>,
    /// How often the file can be fetched
    #[arg(long, default_value_t = 1)]
    pub(crate) uses: u32,
    /// Put the token in the URL, for clients that cannot send headers; they may log it
    #[arg(long)]
    pub(crate) in_url: bool,
    /// Print an Ignition config that fetches the file, for user data or an ISO
    #[arg(long)]
    pub(crate) pointer: bool,
    /// Serve the pointer to the machine with this MAC, at /.davkeep/boot/MAC.ign on http_listen
    #[arg(long, requires = "from")]
    pub(crate) mac: Option<davkeep_client::network::Mac>,
    /// Only these addresses may use the link, such as 192.0.2.0/24
    #[arg(long, value_name = "CIDR")]
    pub(crate) from: Option<davkeep_client::network::Network>,
}

#[derive(Subcommand)]
pub(crate) enum LinksCommand {
    /// Show every link that has not expired or has a MAC, as JSON
    List,
    /// Open a link again, for a reinstall; all its earlier tokens end
    Rearm {
        /// The link's id, which ends its URL
        id: String,
    },
    /// End a link now
    Revoke {
        /// The link's id, which ends its URL
        id: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum CertCommand {
    /// Write NAME.crt, NAME.key and ca.crt, and print a rule that lets NAME in
    #[command(after_help = examples::ISSUE)]
    Issue(IssueFlags),
    /// Print an invitation, with which one host can enrol once; it needs a running server
    #[command(after_help = "Example:\n  davkeep cert invite web1 --group db > invitation.json")]
    Invite(InviteFlags),
    /// Show every certificate that was issued, and the open invitations
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Revoke all that was issued to a name until now, or one certificate; it returns when a
    /// running server knows
    Revoke {
        /// The name, as `cert list` shows it
        #[arg(required_unless_present = "serial")]
        name: Option<String>,
        /// The serial of one certificate, in place of a name
        #[arg(long, value_name = "HEX", conflicts_with = "name")]
        serial: Option<String>,
    },
}

#[derive(Args)]
pub(crate) struct IssueFlags {
    /// Lower-case letters, digits and . _ @ -
    pub(crate) name: String,
    /// The folder to write to
    #[arg(long, value_name = "DIR")]
    pub(crate) out: PathBuf,
    /// How long it is good for
    #[arg(long, default_value = "365d", value_parser = davkeep_client::duration)]
    pub(crate) ttl: Duration,
    /// Also write NAME.p12, for browsers; its password is empty unless you give one
    #[arg(long, conflicts_with = "csr")]
    pub(crate) p12: bool,
    /// Also write NAME.p12, with the password on the first line of this file; macOS needs one
    #[arg(long, value_name = "FILE", conflicts_with = "csr")]
    pub(crate) p12_password_file: Option<PathBuf>,
    /// Sign the public key of this PEM request, so that the private key never leaves its host
    #[arg(long, value_name = "FILE")]
    pub(crate) csr: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum CaCommand {
    /// Make a new CA beside the old one
    Rotate,
    /// Drop the old CA, and with it every certificate that it signed
    Retire {
        /// Also if that locks out an enrolled host, or ends an open invitation
        #[arg(long)]
        force: bool,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub(crate) struct ServeFlags {
    /// The folder to serve [default: ./files]
    #[arg(long, value_name = "DIR")]
    pub(crate) root: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) state: StateFlag,
    /// Where to listen; port 0 picks a free one [default: 127.0.0.1:8443]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// The address that others reach this server by; its host name goes into the certificate
    #[arg(long)]
    pub(crate) url: Option<String>,
    /// Also serve links and public folders here, over HTTPS without client certificates
    #[arg(long, value_name = "ADDR")]
    pub(crate) boot_listen: Option<String>,
    /// The address that machines reach the boot listener by; it goes into the certificate and into
    /// links
    #[arg(long, value_name = "URL")]
    pub(crate) boot_url: Option<String>,
    /// Also serve the files here over plain HTTP, for browsers and file managers; loopback only,
    /// with the login that `davkeep env` prints
    #[arg(long, value_name = "ADDR")]
    pub(crate) local_listen: Option<String>,
    /// A TOML file of access rules and limits, which SIGHUP reloads; without one, only admin has
    /// access
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Write the URL and the paths of admin's credentials here, as JSON, once connections are
    /// accepted
    #[arg(long, value_name = "FILE")]
    pub(crate) ready_file: Option<PathBuf>,
    /// Do not wait for the disk: writes stay atomic, but a power cut can lose them
    #[arg(long)]
    pub(crate) no_fsync: bool,
    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
    /// Do not log each request
    #[arg(long)]
    pub(crate) no_access_log: bool,
}

#[derive(Args)]
pub(crate) struct StateFlag {
    /// The folder of keys, locks and links [default: $DAVKEEP_STATE, or else
    /// ~/.local/state/davkeep]
    #[arg(long, value_name = "DIR", global = true)]
    pub(crate) state: Option<PathBuf>,
}

impl StateFlag {
    /// The folder that the environment names. This is `None` if the flag is given.
    pub(crate) fn inherited(&self) -> Option<PathBuf> {
        if self.state.is_some() {
            return None;
        }
        let value = std::env::var_os(STATE_VARIABLE)?;
        if value.is_empty() {
            return None;
        }
        Some(value.into())
    }

    /// The folder that the flag names, or else the environment, or else the default.
    pub(crate) fn folder(&self) -> Result<PathBuf> {
        if let Some(folder) = &self.state {
            return Ok(folder.clone());
        }
        if let Some(folder) = self.inherited() {
            return Ok(folder);
        }
        let state_home = state_home().context("this user has no home folder; give --state")?;
        Ok(state_home.join("davkeep"))
    }
}

/// The user's folder for the state of programs, by the XDG rules.
fn state_home() -> Option<PathBuf> {
    if let Some(folder) = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from)
        && folder.is_absolute()
    {
        return Some(folder);
    }
    Some(std::env::home_dir()?.join(".local/state"))
}
