//! Pebble, a real ACME server, with validation on and a DNS server of its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use davkeep::Summary;
use davkeep_tests::{Client, Daemon, Davkeep, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(super) const NAME: &str = "files.example.test";

pub(super) struct Pebble {
    /// Where it looks for the answers to challenges.
    pub(super) tls_port: u16,
    pub(super) http_port: u16,
    api_port: u16,
    management_port: u16,
    dns_port: u16,
    dns_api_port: u16,
    folder: TempDir,
    daemons: Vec<Daemon>,
}

impl Pebble {
    /// Prepares Pebble without starting it. `settings` are added to its configuration.
    pub(super) fn new(settings: &Value) -> Self {
        let folder = TempDir::new().unwrap();
        drop(
            davkeep::Server::builder()
                .state(folder.path())
                .start()
                .unwrap(),
        );
        let pebble = Self {
            tls_port: free_port(),
            http_port: free_port(),
            api_port: free_port(),
            management_port: free_port(),
            dns_port: free_port(),
            dns_api_port: free_port(),
            folder,
            daemons: Vec::new(),
        };
        let api = loopback(pebble.api_port);
        let management = loopback(pebble.management_port);
        let dns_api = loopback(pebble.dns_api_port);
        let mut config = json!({
            "listenAddress": api,
            "managementListenAddress": management,
            "certificate": "server.crt",
            "privateKey": "server.key",
            "httpPort": pebble.http_port,
            "tlsPort": pebble.tls_port,
        });
        config
            .as_object_mut()
            .unwrap()
            .extend(settings.as_object().unwrap().clone());
        fs::write(
            pebble.path("pebble.json"),
            json!({ "pebble": config }).to_string(),
        )
        .unwrap();

        let hook = format!(
            "#!/bin/sh\necho \"$1 $2\" >>\"$0.log\"\n\
             [ \"$1\" = add ] && verb=set || verb=clear\n\
             exec curl -sf --noproxy '*' -d \"{{\\\"host\\\": \\\"$2.\\\", \\\"value\\\": \
             \\\"$3\\\"}}\" http://{dns_api}/$verb-txt\n"
        );
        fs::write(pebble.path("hook"), hook).unwrap();
        fs::set_permissions(pebble.path("hook"), fs::Permissions::from_mode(0o755)).unwrap();
        pebble
    }

    pub(super) fn start(mut self) -> Self {
        let dns = loopback(self.dns_port);
        let dns_api = loopback(self.dns_api_port);
        let mut dns_server = Command::new("pebble-challtestsrv");
        dns_server.args([
            "-defaultIPv4=127.0.0.1",
            "-defaultIPv6=",
            "-http01=",
            "-https01=",
            "-tlsalpn01=",
            "-dns01",
            &dns,
            "-management",
            &dns_api,
        ]);
        let mut pebble = Command::new("pebble");
        pebble
            .args(["-config", "pebble.json", "-dnsserver", &dns])
            .current_dir(self.folder.path());
        pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_AUTHZREUSE", "0")]);
        self.daemons = vec![
            Daemon::spawn(&mut dns_server).until_listening(self.dns_api_port),
            Daemon::spawn(&mut pebble)
                .until_listening(self.api_port)
                .until_listening(self.management_port),
        ];
        let root = Client::new(
            &format!("https://127.0.0.1:{}", self.management_port),
            &self.path("ca.crt"),
            None,
        )
        .get("/roots/0")
        .is(200);
        fs::write(self.root(), root.body).unwrap();
        self
    }

    pub(super) fn stop(&mut self) {
        self.daemons.clear();
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The root of the certificates that it issues.
    pub(super) fn root(&self) -> PathBuf {
        self.path("root.pem")
    }

    pub(super) fn orders(&self) -> usize {
        self.daemons[1].log().matches("Added order").count()
    }

    /// The `[acme]` section, with more lines.
    pub(super) fn section(&self, more: &str) -> String {
        let names = if more.contains("names") {
            String::new()
        } else {
            format!("names = [\"{NAME}\"]")
        };
        format!(
            "[acme]\ndirectory = \"https://127.0.0.1:{}/dir\"\ndirectory_ca = {:?}\n\
             agree_to_terms = true\n{names}\n{more}\n",
            self.api_port,
            self.path("ca.crt")
        )
    }

    /// The serial of the certificate that `server` shows for `name`, if this CA issued it.
    pub(super) fn serial(&self, server: &Davkeep, name: &str) -> Option<String> {
        Some(self.certificate(server, name)?.serial)
    }

    /// The certificate that `server` shows for `name`, if this CA issued it.
    pub(super) fn certificate(&self, server: &Davkeep, name: &str) -> Option<Summary> {
        let mut curl = Command::new("curl");
        curl.args([
            "-sf",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{certs}",
            "--cacert",
        ])
        .arg(self.root());
        curl.arg("--cert")
            .arg(&server.connection.client_cert)
            .arg("--key")
            .arg(&server.connection.client_key);
        let output = curl
            .args([
                "--connect-to",
                &server.connection.url.replace("https://", "::"),
                &format!("https://{name}/"),
            ])
            .output()
            .unwrap();
        if !output.status.success() {
            return None;
        }
        let certificates = davkeep_certs::pem::certificates(&output.stdout).ok()?;
        Some(Summary::of(&certificates[0]).unwrap())
    }

    pub(super) fn wait_for_certificate(&self, server: &Davkeep, name: &str) -> String {
        eventually("the server has its certificate", || {
            self.serial(server, name).is_some()
        });
        self.serial(server, name).unwrap()
    }
}

fn loopback(port: u16) -> String {
    format!("127.0.0.1:{port}")
}
