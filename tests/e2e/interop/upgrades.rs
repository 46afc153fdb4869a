//! A Terraform state that release 0.1 wrote over SFTP.

use std::fs;

use davkeep_testkit::{Cli, Result};
use davkeep_tests::{Sshd, builder};
use serde_json::json;

use crate::upgrades::thaw;

const FROZEN_HOST_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIE3ysfHfK51KPvzhVuXdSKdT7Z1mOCkMP5sBAAtvEnee";

#[test]
#[ignore = "run by make interop"]
fn sftp_blocks_of_release_0_1_plan_nothing() -> Result {
    for cli in [Cli::Terraform1_11, Cli::Terraform, Cli::OpenTofu] {
        let sshd = Sshd::start();
        let bed = builder("upgrade-sftp").cli(cli).start()?;
        let root = sshd.path("root");
        let moves = [
            ("1:40615", &*format!("1:{}", sshd.port)),
            ("\"port\": 40615", &format!("\"port\": {}", sshd.port)),
            ("\"root\"", &format!("{:?}", sshd.user)),
            ("/tmp/frozen-sftp", root.to_str().unwrap()),
            (FROZEN_HOST_KEY, &sshd.public_key("ed25519")),
        ];
        thaw(&bed, "sftp", &root, &moves)?;
        sshd.shell("chmod 600 root/conf/pinned");
        fs::copy(sshd.path("client"), bed.path("client"))?;

        let block = sshd.block(&json!({ "private_key_path": "client", "max_retries": null }));
        bed.apply([("sftp", &*block.to_string())])?
            .assert_empty()
            .assert_no_warnings();
    }
    Ok(())
}
