//! examples/guest over a real vsock. All of it runs inside a guest, which is CID 1 to itself.

use std::fs;
use std::process::Command;

use davkeep_tests::{assert_contains, binary, repository, run, tools};

use crate::guest::Guest;

const SETUP: &str = r#"
modprobe vsock_loopback
mkdir -p /run/sshd /root/.ssh
useradd --system sshd
ssh-keygen -qN '' -t ed25519 -f /etc/ssh/ssh_host_ed25519_key
ssh-keygen -qN '' -t ed25519 -f /root/.ssh/id_ed25519
cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
echo 'Subsystem sftp internal-sftp' >/etc/ssh/sshd_config
printf '[Socket]\nListenStream=vsock::22\nAccept=yes\n' >/etc/systemd/system/vsock.socket
printf '[Service]\nExecStart=-/usr/sbin/sshd -i\nStandardInput=socket\n' >/etc/systemd/system/vsock@.service
systemctl daemon-reload
systemctl start vsock.socket
/mnt/terraform-provider-remotefs install
"#;

#[test]
fn the_example_reaches_sshd_over_vsock_on_both_clis() {
    let files = tempfile::tempdir().unwrap();
    fs::write(files.path().join("setup"), SETUP).unwrap();
    fs::copy(
        repository().join("examples/guest/main.tf"),
        files.path().join("main.tf"),
    )
    .unwrap();
    for cli in ["terraform", "tofu"] {
        fs::copy(tools().join("bin").join(cli), files.path().join(cli)).unwrap();
    }
    let provider = "terraform-provider-remotefs";
    run(Command::new("strip")
        .arg("-o")
        .arg(files.path().join(provider))
        .arg(binary(provider)));

    let mut guest = Guest::boot(
        r#"{"ignition": {"version": "3.3.0"}}"#,
        &[],
        Some(files.path()),
    );
    guest.run("mount /dev/vdb /mnt; HOME=/root sh -e /mnt/setup");
    for cli in ["terraform", "tofu"] {
        let output = guest.run(&format!(
            "export HOME=/root CHECKPOINT_DISABLE=1 TF_VAR_token={cli} TF_VAR_guest='{{host=\"vsock/1\"}}'; \
             mkdir /mnt/{cli}.d; cd /mnt/{cli}.d; cp ../main.tf .; \
             ../{cli} init; ../{cli} apply -auto-approve -no-color"
        ));
        assert_contains(output, "Apply complete");
        assert_eq!(guest.run("cat /run/app/token; rm /run/app/token"), cli);
    }
}
