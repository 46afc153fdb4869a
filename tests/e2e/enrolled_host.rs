//! An identity folder, and the commands that change it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use davkeep_certs::{Summary, est, pem};
use davkeep_client::routes::est as route;
use davkeep_tests::{Client, Davkeep, binary, names, run};
use serde_json::Value;

pub(crate) const FILES: [&str; 4] = ["age.key", "ca.crt", "identity.json", "identity.pem"];
pub(crate) const CACERTS: &str = "/.well-known/est/cacerts";

pub(crate) struct Host {
    pub(crate) folder: PathBuf,
    url: String,
}

impl Host {
    pub(crate) fn at(server: &Davkeep, folder: PathBuf) -> Self {
        let url = server.connection.url.clone();
        Self { folder, url }
    }

    pub(crate) fn new(server: &Davkeep, name: &str) -> Self {
        Self::at(server, server.path(name))
    }

    pub(crate) fn enrolled(server: &Davkeep, name: &str) -> Self {
        Self::at(server, server.enroll(name, &[]))
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary("davkeep"));
        command.args(arguments).arg("--identity").arg(&self.folder);
        command
    }

    pub(crate) fn enroll(&self, invitation: &Path) -> Command {
        self.command(&["enroll", "--invitation", invitation.to_str().unwrap()])
    }

    #[track_caller]
    pub(crate) fn renew(&self, flags: &[&str]) -> String {
        run(self.command(&["renew"]).args(flags))
    }

    pub(crate) fn certificate(&self) -> Summary {
        certificate_in(&self.folder.join("identity.pem"))
    }

    pub(crate) fn authority_count(&self) -> usize {
        let authorities = pem::read_certificates(&self.folder.join("ca.crt"));
        authorities.unwrap().len()
    }

    /// Every file's name and content.
    pub(crate) fn files(&self) -> BTreeMap<String, String> {
        let read = |name: String| {
            let content = fs::read_to_string(self.folder.join(&name)).unwrap();
            (name, content)
        };
        names(&self.folder).into_iter().map(read).collect()
    }

    /// A client that keeps the present certificate.
    pub(crate) fn client(&self) -> Client {
        let pair = self.folder.join("identity.pem");
        Client::new(&self.url, &self.folder.join("ca.crt"), Some((&pair, &pair)))
    }

    /// Asserts that the server accepts the certificate, and that the folder holds nothing else.
    #[track_caller]
    pub(crate) fn assert_works(&self) {
        self.client().get(CACERTS).is(200);
        assert_eq!(names(&self.folder), FILES);
    }
}

pub(crate) fn certificate_in(path: &Path) -> Summary {
    Summary::of(&pem::read_certificates(path).unwrap()[0]).unwrap()
}

/// Runs a command that must fail with code 1, and returns its error.
#[track_caller]
pub(crate) fn error_of(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

pub(crate) fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Asks for a certificate for the key in `key_file`, as the agent would. Returns its serial.
pub(crate) fn request_certificate(
    client: &Client,
    operation: &str,
    invitation: Option<&Value>,
    key_file: &Path,
) -> String {
    let key = rcgen::KeyPair::from_pem(&fs::read_to_string(key_file).unwrap()).unwrap();
    let path = format!("{}{operation}", route::BASE);
    let mut request = client.request("POST", &path, &[("content-type", route::REQUEST_TYPE)]);
    if let Some(invitation) = invitation {
        let name = invitation["name"].as_str().unwrap();
        request = request.basic_auth(name, invitation["token"].as_str());
    }
    let reply = request.body(est::encode_request("host", &key).unwrap());
    let reply = reply.send().unwrap().error_for_status().unwrap();
    let certificates = est::decode_certificates(&reply.bytes().unwrap()).unwrap();
    Summary::of(&certificates[0]).unwrap().serial
}

/// Stops the server, so that its log is complete, and asserts that it suspected no theft.
#[track_caller]
pub(crate) fn assert_no_alarm(mut server: Davkeep) {
    server.daemon.stop(rustix::process::Signal::TERM);
    let log = server.daemon.log();
    let mut alarms = log.lines().filter(|line| line.contains("theft"));
    assert_eq!(alarms.next(), None);
}
