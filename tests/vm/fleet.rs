//! The operator's side: a server with the rules of examples/fleet, and Terraform as `deploy`.

use std::fs;

use davkeep_testkit::{Bed, Result};
use davkeep_tests::{Davkeep, bed, free_port, repository};

use crate::guest::SERVER_NAME;

pub(crate) struct Fleet {
    pub(crate) bed: Bed,
    pub(crate) server: Davkeep,
    /// The loopback ports of the mTLS listener and the boot listener.
    pub(crate) ports: [u16; 2],
}

impl Fleet {
    /// The fleet has one host, which is in the group `canary` and fetches `binary`.
    pub(crate) fn start(binary: &str) -> Result<Self> {
        let example = repository().join("examples/fleet");
        let port = free_port();
        let boot_port = free_port();
        let flags = [
            ["--listen", &format!("127.0.0.1:{port}")],
            ["--url", &format!("https://{SERVER_NAME}:{port}")],
            ["--boot-listen", &format!("127.0.0.1:{boot_port}")],
            ["--boot-url", &format!("https://{SERVER_NAME}:{boot_port}")],
        ];
        let rules = fs::read_to_string(example.join("davkeep.toml"))?;
        let server = Davkeep::configured(&rules, flags.as_flattened());

        // Only the guest knows the server's name, so Terraform uses loopback.
        let bed = bed(example.to_str().unwrap())?;
        bed.set_env("REMOTEFS_BASE_URL", format!("https://127.0.0.1:{port}"))
            .set_env("REMOTEFS_CA_FILE_PATH", server.path("certs/ca.crt"))
            .set_env("REMOTEFS_CERTIFICATE_PATH", server.path("certs/deploy.crt"))
            .set_env("REMOTEFS_PRIVATE_KEY_PATH", server.path("certs/deploy.key"))
            .set_var("hosts", r#"{ h01 = ["canary"] }"#)
            .set_var("binary", binary);
        let fleet = Self {
            bed,
            server,
            ports: [port, boot_port],
        };
        fleet.issue_deploy();
        Ok(fleet)
    }

    /// Gives Terraform a certificate from the newest CA.
    pub(crate) fn issue_deploy(&self) {
        self.server
            .run(&["cert", "issue", "deploy", "--out", "certs"]);
    }

    /// Applies the example, and returns the password that the server then has.
    pub(crate) fn apply_rotation(&self, rotation: &str) -> Result<String> {
        self.bed.set_var("rotation", rotation);
        self.bed.apply([])?;
        let file = self.server.path("files/origin/db");
        Ok(fs::read_to_string(file)?)
    }

    /// The host's user data.
    pub(crate) fn pointer(&self) -> Result<String> {
        let state = self.bed.state()?;
        let pointer = state.outputs["pointers"]["h01"].as_str();
        Ok(pointer.expect("the host has a pointer").to_owned())
    }
}
