//! WebDAV servers, ours and other people's, on loopback behind mutual TLS.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use davkeep::{Connection, Server};
use serde_json::json;
use tempfile::TempDir;

use crate::checks::eventually;
use crate::client::Client;
use crate::daemon::Daemon;
use crate::network::free_port;
use crate::programs::{binary, repository, system};

/// A running server with an empty root.
pub struct Peer {
    pub connection: Connection,
    pub daemons: Vec<Daemon>,
    port: u16,
    state: PathBuf,
    folder: TempDir,
}

impl Peer {
    /// Makes certificates and picks a port. One of the methods below then starts a server.
    pub fn prepare() -> Self {
        let folder = TempDir::new().expect("a temporary folder can be made");
        let state = folder.path().join("state");
        let port = free_port();
        let mut connection = Server::builder()
            .state(&state)
            .start()
            .expect("davkeep makes certificates")
            .connection()
            .clone();
        connection.url = format!("https://127.0.0.1:{port}");
        let peer = Self {
            connection,
            daemons: Vec::new(),
            port,
            state,
            folder,
        };
        fs::create_dir(peer.root()).expect("the folder is ours");
        // Started by root, Apache and nginx work as nobody.
        for path in [peer.folder.path(), &peer.root()] {
            fs::set_permissions(path, Permissions::from_mode(0o777)).expect("the folder is ours");
        }
        peer
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("root")
    }

    pub fn client(&self) -> Client {
        Client::admin(&self.connection)
    }

    /// The provider block that reaches it.
    pub fn provider(&self) -> serde_json::Value {
        let Connection {
            url,
            ca,
            client_cert,
            client_key,
            ..
        } = &self.connection;
        json!({
            "webdav": {
                "base_url": url,
                "ca_file_path": ca,
                "certificate_path": client_cert,
                "private_key_path": client_key,
            },
        })
    }

    pub fn davkeep(self, flags: &[&str]) -> Self {
        let command = self.davkeep_command(flags);
        self.spawn(command)
    }

    pub fn davkeep_command(&self, flags: &[&str]) -> Command {
        let mut command = Command::new(binary("davkeep"));
        command
            .args([
                "serve",
                "--root",
                "root",
                "--state",
                "state",
                "--listen",
                &self.address(),
            ])
            .args(flags)
            .current_dir(self.folder.path());
        command
    }

    pub fn apache(self) -> Self {
        self.apache_with(&[])
    }

    /// Each change replaces a piece of `tests/peers/apache.conf`.
    pub fn apache_with(self, changes: &[(&str, &str)]) -> Self {
        let mut command = system("apache2");
        command
            .args(["-DFOREGROUND", "-f"])
            .arg(self.configure("apache.conf", changes));
        self.spawn(command)
    }

    pub fn nginx(self, dav_ext: bool) -> Self {
        let command = self.nginx_command(dav_ext);
        self.spawn(command)
    }

    pub fn nginx_command(&self, dav_ext: bool) -> Command {
        let module = format!(
            "load_module {}/.tools/debian/usr/lib/nginx/modules/ngx_http_dav_ext_module.so;",
            repository().display()
        );
        let modules = if dav_ext { &module } else { "" };
        let methods = if dav_ext {
            "dav_ext_methods PROPFIND OPTIONS;"
        } else {
            ""
        };
        let mut command = system("nginx");
        command.args(["-e", "stderr", "-p"]).arg(self.folder.path());
        command.arg("-c").arg(self.configure(
            "nginx.conf",
            &[("{modules}", modules), ("{methods}", methods)],
        ));
        command
    }

    pub fn rclone(self) -> Self {
        let mut command = system("rclone");
        command.args([
            "serve",
            "webdav",
            "root",
            "--config=",
            "--cache-dir=cache",
            "--addr",
            &self.address(),
        ]);
        command.args([
            "--cert=state/server.crt",
            "--key=state/server.key",
            "--client-ca=state/ca.crt",
        ]);
        self.spawn(command)
    }

    /// Its files are not under [`root`](Self::root).
    pub fn seaweedfs_behind_caddy(mut self) -> Self {
        let mut weed = system("weed");
        let gateway = free_port();
        weed.args([
            "-logtostderr",
            "server",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.peers=none",
            "-master.telemetry=false",
        ]);
        weed.args([
            "-dir=root",
            "-master.volumeSizeLimitMB=64",
            "-volume.minFreeSpace=0",
            "-filer",
            "-filer.localSocket=filer.sock",
        ]);
        weed.args([
            "-webdav",
            "-webdav.cacheDir=.",
            &format!("-webdav.port={gateway}"),
        ]);
        for part in ["master", "volume", "filer"] {
            weed.args([
                format!("-{part}.port={}", free_port()),
                format!("-{part}.port.grpc={}", free_port()),
            ]);
        }
        self.daemons.push(
            Daemon::spawn(
                weed.current_dir(self.folder.path())
                    .env("HOME", self.folder.path()),
            )
            .until_listening(gateway),
        );

        let mut caddy = system("caddy");
        caddy
            .args(["run", "--config"])
            .arg(repository().join("examples/seaweedfs/Caddyfile"))
            .env("HOME", self.folder.path());
        caddy.env("CERTIFICATES", &self.state).envs([
            ("PORT", self.port.to_string()),
            ("GATEWAY_PORT", gateway.to_string()),
        ]);
        let peer = self.spawn(caddy);
        let client = peer.client();
        eventually("SeaweedFS has a volume", || {
            client.put("/ready", "x").status == 201
        });
        client.status("DELETE", "/ready", &[]);
        peer
    }

    fn spawn(mut self, mut command: Command) -> Self {
        self.daemons.push(
            Daemon::spawn(command.current_dir(self.folder.path())).until_listening(self.port),
        );
        self
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Fills in a template of `tests/peers`.
    fn configure(&self, name: &str, more: &[(&str, &str)]) -> PathBuf {
        let text = |path: &Path| path.display().to_string();
        let folder = text(self.folder.path());
        let root = text(&self.root());
        let state = text(&self.state);
        let port = self.port.to_string();
        let values = [
            ("{folder}", &*folder),
            ("{root}", &*root),
            ("{state}", &*state),
            ("{port}", &*port),
        ];
        let template = fs::read_to_string(repository().join("tests/peers").join(name))
            .expect("the template is there");
        let path = self.folder.path().join(name);
        let filled = values
            .iter()
            .chain(more)
            .fold(template, |text, (name, value)| text.replace(name, value));
        fs::write(&path, filled).expect("the folder is ours");
        path
    }
}
