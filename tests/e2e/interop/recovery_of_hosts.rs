//! The recipes of docs/recovery.md that are about hosts, on examples/fleet-sealed.

use std::fs;

use davkeep_tests::{assert_contains, names, repository};

use super::manual::run_script;

/// A host is a folder. `has` and `lacks` pull as that host, and look at the password that it gets.
const SEALED_FLEET: &str = r#"
printf '[history]\npaths = ["/"]\n[audit]\npaths = ["/"]\n' >>davkeep.toml
davkeep serve --config davkeep.toml --boot-listen 127.0.0.1:0; eval "$(davkeep env)"
davkeep cert issue deploy --out certs
export REMOTEFS_CERTIFICATE_PATH=$PWD/certs/deploy.crt REMOTEFS_PRIVATE_KEY_PATH=$PWD/certs/deploy.key

boot() {
  link=$(jq '.ignition.config.merge[0]' $1.ign)
  curl -fsS --cacert certs/ca.crt -H "Authorization: $(echo "$link" | jq -r '.httpHeaders[0].value')" \
    "$(echo "$link" | jq -r .source)" |
    jq -r '.storage.files[] | select(.path | endswith("invitation.json")).contents.source' |
    cut -d, -f2 | base64 -d | davkeep enroll --invitation - --identity $1
}
open() { age -d -i $1 files/shared/db/password; }
pull() { davkeep pull /shared/ $1-files --identity $1 --sealed-only; }
has() { for host; do pull $host; [ "$(cat $host-files/db/password)" = "$(open operator.key)" ]; done; }
lacks() { for host; do pull $host; [ ! -e $host-files/db/password ]; cannot open $host/age.key; done; }
cannot() { if "$@"; then exit 1; fi; }

age-keygen -o operator.key; echo a program >davkeep-static
cat >terraform.tfvars <<END
binary = "davkeep-static"
operator = "$(age-keygen -y operator.key)"
hosts = { h01 = ["db"], h02 = ["db"], h03 = [] }
rotation = "1"
END
terraform-provider-remotefs install; terraform init; terraform apply
for name in h01 h02 h03; do terraform output -json pointers | jq -r .$name >$name.ign; boot $name; done
terraform apply; first=$(open operator.key); has h01 h02
"#;

/// A change of groups, and then a rotation.
const REACH_THE_HOSTS: &str = r#"
terraform plan -detailed-exitcode >plan; cannot grep Warning plan
[ "$(open operator.key)" = "$first" ]; has h01 h02; lacks h03

sed -i 's/^hosts = .*/hosts = { h01 = ["db"], h02 = [], h03 = ["db"] }/' terraform.tfvars
terraform apply; has h01 h03; lacks h02

terraform apply -var rotation=2
[ "$(open operator.key)" != "$first" ]; has h01 h03; lacks h02
"#;

/// Runs `script` on a sealed fleet of three. `<N>` stands for the block N below `heading`.
fn follow(heading: &str, script: &str) -> String {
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
    follow("A lost Terraform state", &script);
}

#[test]
#[ignore = "run by make interop"]
fn the_import_command_recovers_a_lost_state_too() {
    let script = r#"rm terraform.tfstate*
        for name in h01 h02 h03; do terraform import "remotefs_identity.host[\"$name\"]" $name; done
        terraform import remotefs_file.password /shared/db/password
        terraform apply"#;
    follow(
        "A lost Terraform state",
        &(script.to_owned() + REACH_THE_HOSTS),
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_stolen_key_opens_no_later_secret() {
    let script = r#"cp -a h01 thief
        <0>cannot pull thief
        <1>[ "$(open operator.key)" != "$first" ]; has h02; cannot open thief/age.key
        [ -z "$(find .local -name '.davkeep-v1-*' -path '*/shared/*')" ]
        <2>boot h01
        <3>has h01 h02; cannot open thief/age.key"#;
    assert_contains(
        follow("A stolen host key", script),
        r#"200 read           who="cert:h01" path="/shared/db/password""#,
    );
}
