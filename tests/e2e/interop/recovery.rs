//! The recipes of docs/recovery.md, and the records on a disk that is really full.

use std::fs;

use davkeep_tests::{assert_contains, names, repository, run};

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

/// A host is a folder. `has` and `lacks` wait for its agent, and look at the password that it has.
const SEALED_FLEET: &str = r#"
printf '[audit]\npaths = ["/"]\n' >>davkeep.toml
davkeep serve --config davkeep.toml --boot-listen 127.0.0.1:0; eval "$(davkeep env)"
davkeep cert issue deploy --out certs
export REMOTEFS_CERTIFICATE_PATH=$PWD/certs/deploy.crt REMOTEFS_PRIVATE_KEY_PATH=$PWD/certs/deploy.key

boot() {
  link=$(jq '.ignition.config.merge[0]' $1.ign)
  curl -fsS --cacert certs/ca.crt -H "Authorization: $(echo "$link" | jq -r '.httpHeaders[0].value')" \
    "$(echo "$link" | jq -r .source)" |
    jq -r '.storage.files[] | select(.path | endswith("invitation.json")).contents.source' |
    cut -d, -f2 | base64 -d | davkeep enroll --invitation - --identity $1
  env davkeep pull /shared/ $1-files --identity $1 --sealed-only --watch --settle 0s & agents="$agents $!"
  trap 'kill $(cat serve.pid) $agents' EXIT
}
open() { age -d -i $1 files/shared/app/env; }
pull() { davkeep pull /shared/ $1-files --identity $1 --sealed-only; }
has() { for host; do davkeep hosts $host --wait 30s; [ "$(cat $host-files/*/env)" = "$(open operator.key)" ]; done; }
lacks() { for host; do davkeep hosts $host --wait 30s; [ ! -e $host-files/app/env ]; cannot_open $host; done; }
fails_with() { cause=$1; shift; if "$@" 2>failure; then exit 1; fi; grep "$cause" failure; }
cannot_open() { fails_with 'no identity matched' open $1/age.key; }

age-keygen -o operator.key; echo a program >davkeep-static
cat >terraform.tfvars <<END
binary = "davkeep-static"
operator = "$(age-keygen -y operator.key)"
hosts = { h01 = ["app"], h02 = ["app"], h03 = [] }
rotation = "1"
END
terraform-provider-remotefs install; terraform init; terraform apply
for name in h01 h02 h03; do terraform output -json pointers | jq -r .$name >$name.ign; boot $name; done
terraform apply; first=$(open operator.key); has h01 h02
"#;

/// A change of groups, and then a rotation.
const REACH_THE_HOSTS: &str = r#"
terraform plan -detailed-exitcode >plan; [ "$(grep -c Warning plan)" = 0 ]
[ "$(open operator.key)" = "$first" ]; has h01 h02; lacks h03

sed -i 's/^hosts = .*/hosts = { h01 = ["app"], h02 = [], h03 = ["app"] }/' terraform.tfvars
terraform apply; has h01 h03; lacks h02

terraform apply -var rotation=2
[ "$(open operator.key)" != "$first" ]; has h01 h03; lacks h02
"#;

/// Runs `script` on a sealed fleet of three. `<N>` stands for the block N below `heading`.
fn follow_on_fleet(heading: &str, script: &str) -> String {
    let page = fs::read_to_string(repository().join("docs/recovery.md")).unwrap();
    let section = page.split("\n## ").find(|it| it.starts_with(heading));
    let mut script = format!("{SEALED_FLEET}{script}");
    for (index, block) in section.unwrap().split("```sh\n").skip(1).enumerate() {
        script = script.replace(&format!("<{index}>"), block.split("```").next().unwrap());
    }
    let mut files = Vec::new();
    for example in ["examples/fleet", "examples/fleet-sealed"] {
        let folder = repository().join(example);
        for name in names(&folder) {
            files.push((fs::read_to_string(folder.join(&name)).unwrap(), name));
        }
    }
    let files = files.iter().map(|(text, name)| (&**name, text.clone()));
    run_script(&files.collect::<Vec<_>>(), &script)
}

#[test]
#[ignore = "run by make interop"]
fn after_a_lost_state_groups_and_rotations_reach_the_right_hosts() {
    let script = format!("rm terraform.tfstate*\n<0>{REACH_THE_HOSTS}");
    follow_on_fleet("A lost Terraform state", &script);
}

#[test]
#[ignore = "run by make interop"]
fn the_import_command_recovers_a_lost_state_too() {
    let script = r#"rm terraform.tfstate*
        for name in h01 h02 h03; do terraform import "remotefs_identity.host[\"$name\"]" $name; done
        terraform import remotefs_file.password /origin/db
        terraform apply"#;
    follow_on_fleet(
        "A lost Terraform state",
        &(script.to_owned() + REACH_THE_HOSTS),
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_stolen_key_opens_no_later_secret() {
    let script = r#"cp -a h01 thief
        <0>fails_with 'it is revoked' pull thief
        <1>[ "$(open operator.key)" != "$first" ]; has h02; cannot_open thief
        [ -z "$(find .local -name '.davkeep-v1-*' -path '*/shared/*')" ]
        <2>boot h01
        <3>has h01 h02; cannot_open thief"#;
    assert_contains(
        follow_on_fleet("A stolen host key", script),
        r#"200 read           who="cert:h01" path="/shared/app/env""#,
    );
}
