//! The recipes of docs/est.md, run as they stand there.

use std::fs;
use std::path::Path;
use std::process::Command;

use davkeep_tests::{CACERTS, Client, Davkeep, assert_contains, certificate_in, read_json, run};

use super::manual::code_blocks;
use crate::server::allow;

/// One client's three blocks: their common start, the enrolment and the renewal.
struct Recipe {
    first_block: usize,
    certificate: &'static str,
    key: &'static str,
}

impl Recipe {
    /// strace records the arguments of every program that the script starts.
    fn script(&self, step: usize, folder: &Path) -> Command {
        let blocks = &code_blocks("docs/est.md", "sh")[self.first_block..];
        let mut command = Command::new("strace");
        command
            .args(["-f", "-s", "9999", "-e", "trace=execve", "-o", "trace"])
            .args(["sh", "-c", &format!("{}{}", blocks[0], blocks[step])])
            .current_dir(folder);
        command
    }

    fn enrols_and_renews_across_a_rotation(&self) {
        let server = Davkeep::for_hosts("");
        let invitation = server.invite("h1", &[]);
        for folder in ["host", "latecomer"] {
            let path = format!("{folder}/invitation.json");
            server.write(&path, fs::read(&invitation).unwrap());
        }
        let folder = server.path("host");
        let certificate = folder.join(self.certificate);
        let key = folder.join(self.key);
        let ca = folder.join("ca.crt");
        let client = || Client::new(&server.connection.url, &ca, Some((&certificate, &key)));

        run(&mut self.script(1, &folder));
        assert_eq!(certificate_in(&certificate).name.unwrap(), "h1");
        let trace = fs::read_to_string(folder.join("trace")).unwrap();
        assert_contains(&trace, "invitation.json");
        assert!(!trace.contains(read_json(&invitation)["token"].as_str().unwrap()));

        let refused = self.script(1, &server.path("latecomer")).output().unwrap();
        assert!(!refused.status.success());
        assert_contains(refused.stderr, "403");
        assert!(!server.path("latecomer").join(self.certificate).exists());

        let first = client();
        server.run(&["ca", "rotate"]);
        run(&mut self.script(2, &folder));
        client().get(CACERTS).is(200);
        first.get(CACERTS).is(403);

        server.run(&["ca", "retire"]);
        run(&mut self.script(2, &folder));
        client().get(CACERTS).is(200);
    }
}

#[test]
#[ignore = "run by make interop"]
fn curl_and_openssl_enrol_and_renew() {
    let recipe = Recipe {
        first_block: 0,
        certificate: "identity.pem",
        key: "identity.pem",
    };
    recipe.enrols_and_renews_across_a_rotation();
}

#[test]
#[ignore = "run by make interop"]
fn strongswan_enrols_and_renews() {
    let recipe = Recipe {
        first_block: 3,
        certificate: "host.crt",
        key: "host.key",
    };
    recipe.enrols_and_renews_across_a_rotation();
}

#[test]
#[ignore = "run by make interop"]
fn curl_reads_a_file_with_the_identity_that_davkeep_made() {
    let server = Davkeep::for_hosts(&allow("cert:h1", "/", "read"));
    server.write("files/motd", "hello");
    let host = server.enroll("h1", &[]);
    let printed = run(Command::new("curl")
        .args(["-fsS", "--cacert", "ca.crt", "--cert", "identity.pem"])
        .args(["--key", "identity.pem"])
        .arg(format!("{}/motd", server.connection.url))
        .current_dir(host.identity));
    assert_eq!(printed, "hello");
}
