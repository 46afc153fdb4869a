//! The recipes of docs/recovery.md, and the records on a disk that is really full.

use std::fs;

use davkeep_tests::{assert_contains, repository, run};

use super::machine::Machine;
use super::manual::{code_blocks, run_script};
use crate::server::allow;

const CONFIG: &str = "[history]\npaths = ['/']\n[audit]\npaths = ['/']\n";
const START: &str = r#"
terraform-provider-remotefs install; terraform init
start() { davkeep serve --config davkeep.toml --boot-listen 127.0.0.1:0; eval "$(davkeep env)"; }
stop() { kill $(cat serve.pid); wait; }
get() { curl -fsS --cacert $1/ca.crt --cert $1/$2 --key $1/$3 $REMOTEFS_BASE_URL/cluster/secret; }
start; terraform apply; first=$(cat files/cluster/secret)
"#;

/// Runs `script` on a server with one applied secret. `<N>` stands for the page's block N.
fn follow(before: &str, script: &str) -> String {
    let mut script = format!("{before}\n{START}{script}");
    for (index, block) in code_blocks("docs/recovery.md", "sh").iter().enumerate() {
        script = script.replace(&format!("<{index}>"), block);
    }
    let example = fs::read_to_string(repository().join("examples/shared-secret/main.tf"));
    let config = allow("cert:h01", "/", "read") + CONFIG;
    run_script(
        &[("main.tf", example.unwrap()), ("davkeep.toml", config)],
        &script,
    )
}

#[test]
#[ignore = "run by make interop"]
fn a_bad_apply_is_undone() {
    let script = r#"export TF_VAR_rotation=2; terraform apply; [ "$(cat files/cluster/secret)" != "$first" ]
        <0>sed -i 's/^  content_version = var.rotation/&\n  on_drift = "adopt"/' main.tf
        <1>terraform plan -detailed-exitcode >plan; if grep Warning plan; then exit 1; fi
        [ "$(cat files/cluster/secret)" = "$first" ]"#;
    follow("", script);
}

#[test]
#[ignore = "run by make interop"]
fn a_lost_state_folder_is_restored() {
    let script = r#"<3><4>davkeep cert issue h01 --out certs; stop; rm -r .local/state/davkeep
        <5>start; [ "$(get certs h01.crt h01.key)" = "$first" ]"#;
    follow("", script);
}

#[test]
#[ignore = "run by make interop"]
fn a_purge_frees_a_full_disk() {
    let disk = "mkdir -p .local/state; mount -t tmpfs -o size=1m none .local/state";
    let script = r#"head -c 300000 /dev/zero >files/cluster/secret; terraform apply -var rotation=2
        cat /dev/zero >.local/state/filler || true
        if terraform apply -var rotation=3; then exit 1; fi
        <10>terraform apply -var rotation=3"#;
    assert_contains(follow(disk, script), "507");
}

#[test]
#[ignore = "run by make interop"]
fn without_room_for_the_record_no_secret_is_sent_but_revocation_and_renewal_work() {
    let machine = Machine::with_small_disk("state");
    let config = allow("cert:h1", "/", "read") + "[audit]\npaths = ['/in']";
    fs::write(machine.path("davkeep.toml"), config).unwrap();
    machine.run("mkdir files/in; echo secret >files/in/a; echo other >files/b");
    let server = machine.serve(&["--config", "davkeep.toml", "--boot-listen", "127.0.0.1:0"]);
    server.write("h1.json", machine.davkeep("cert invite h1").stdout);
    let host = server.host("h1");
    run(&mut host.enroll(&server.path("h1.json")));
    let admin = server.admin();
    machine.fill("state", 0);

    let served = (0..100)
        .take_while(|_| admin.get("/in/a").status == 200)
        .count();
    admin.get("/in/a").is(503);
    admin.put("/in/a", "new").is(503);
    admin.get("/b").is(200);
    assert_contains(server.health(), "No space left on device");
    assert_contains(host.renew(&["--force"]), "Renewed");
    assert!(machine.davkeep("cert revoke h1").status.success());
    assert!(!host.client().is_admitted());

    machine.run("rm state/filler");
    assert_eq!(admin.get("/in/a").text(), "secret\n");
    assert!(!server.health().contains("audit"));
    let record = machine.davkeep("audit /in --json");
    assert!(record.stderr.is_empty());
    assert_eq!(
        String::from_utf8_lossy(&record.stdout)
            .matches("\"read\"")
            .count(),
        served + 1
    );
}
