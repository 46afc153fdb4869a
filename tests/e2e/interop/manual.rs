//! The commands and configurations of the README and the guides, run as a reader would type them.

use std::fs;
use std::process::Command;

use davkeep_tests::{
    Daemon, Davkeep, assert_contains, binary, eventually, free_port, repository, tools,
};

/// Blocks with these commands are skipped. `.ci/run`, `make release-check` and other tests run
/// them.
const TESTED_ELSEWHERE: [&str; 3] = ["cargo ", "make ", "weed "];

/// Puts `davkeep serve` in the background, as if the reader had typed it into another shell.
const PRELUDE: &str = r#"
davkeep() {
  [ "$1" = serve ] || { command davkeep "$@"; return; }
  case "$*" in *--listen*) ;; *) set -- "$@" --listen 127.0.0.1:0 ;; esac
  sh -c 'echo $$ >serve.pid; exec davkeep "$@"' sh "$@" --ready-file ready.json &
  trap 'kill $(cat serve.pid)' EXIT
  until [ -e ready.json ]; do sleep 0.05; done
}
mkdir -p .terraform.d .ssh; cp -R "$TOOLS/plugins" .terraform.d/
echo ssh-ed25519 AAAA >.ssh/id_ed25519.pub
"#;

/// Gives the page its own `/etc`, `/var` and `/usr/local/bin`.
///
/// There is no systemd in a container, so `systemctl` runs the unit's command as the unit's user.
/// `disable` also deletes the server's folders, so that the restore has to bring everything back.
const MACHINE: &str = r#"
cp -a /etc etc; mount --bind etc /etc; mkdir -p /etc/systemd/system
ln -s "$(which davkeep)" davkeep
mount -t tmpfs -o mode=755 none /var; mkdir /var/lib; mount -t tmpfs -o mode=755 none /usr/local/bin
PATH=$PATH:/usr/sbin USER=root
sudo() { if [ "$1" = -u ]; then user=$2; shift 2; runuser -u "$user" -- "$@"; else "$@"; fi; }
systemctl() {
  DAVKEEP_FLAGS=$(sed -n 's/^DAVKEEP_FLAGS=//p' /etc/davkeep/flags)
  if [ "$1" = reload ]; then
    sed -n 's/^ExecReload=//p' /etc/systemd/system/davkeep.service >reload.sh
    MAINPID=$service DAVKEEP_FLAGS=$DAVKEEP_FLAGS \
      setpriv --reuid davkeep --regid davkeep --clear-groups sh -e <reload.sh
    return
  fi
  if [ "$1" = disable ]; then
    kill $service; wait $service; rm -r /etc/davkeep /var/lib/davkeep; return
  fi
  install -do davkeep -m 700 /var/lib/davkeep
  start=$(sed -n 's/^ExecStart=//p' /etc/systemd/system/davkeep.service)
  eval "setpriv --reuid davkeep --regid davkeep --clear-groups $start" '>serve.out &'
  service=$!; trap 'kill $service' EXIT
  until [ -s serve.out ]; do sleep 0.05; done; rm serve.out
}
"#;

pub(crate) fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(str::to_owned)
        .collect()
}

/// Runs a page's shell blocks in order, after `setup`, in a new home folder that has `files`.
/// Returns all output.
fn run_page(page: &str, files: &[(&str, String)], setup: &str) -> String {
    let mut commands: String = code_blocks(page, "sh")
        .into_iter()
        .filter(|block| !TESTED_ELSEWHERE.iter().any(|word| block.contains(word)))
        .collect();
    let ports = [free_port().to_string(), free_port().to_string()];
    for (theirs, ours) in [
        ("0.0.0.0", "127.0.0.1"),
        ("boot.example.test", "localhost"),
        ("8443", &ports[0]),
        ("8444", &ports[1]),
        ("/run/secrets/", ""),
    ] {
        commands = commands.replace(theirs, ours);
    }
    // This page gives one command in its prose.
    let commands = commands.replace(
        "export REMOTEFS_BASE_URL",
        "davkeep cert issue deploy --out certs; export REMOTEFS_BASE_URL",
    );

    run_script(files, &format!("{setup}\n{commands}"))
}

/// Runs a script in a new home folder that has `files`, and returns all output.
pub(super) fn run_script(files: &[(&str, String)], script: &str) -> String {
    let home = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(home.path().join(name), content).unwrap();
    }
    let path = format!(
        "{}:{}:/usr/bin:/bin",
        binary("davkeep").parent().unwrap().display(),
        tools().join("bin").display()
    );
    let mut shell = Command::new("unshare");
    shell
        .args([
            "-m",
            "sh",
            "-exc",
            &format!("{PRELUDE}{script}\necho the page is done"),
        ])
        .current_dir(&home)
        .env_clear()
        .env("PATH", path);
    shell.env("HOME", home.path()).env("TOOLS", tools()).envs([
        ("TF_CLI_ARGS_apply", "-auto-approve"),
        ("CHECKPOINT_DISABLE", "1"),
    ]);
    let mut shell = Daemon::spawn(&mut shell);
    eventually("the commands have ended", || !shell.is_running());
    // The shell writes a line of its trace in pieces, and a server's log can come between them.
    assert!(shell.log().contains("the page is done"), "{script}");
    shell.log()
}

#[test]
#[ignore = "run by make interop"]
fn the_commands_of_each_page_work() {
    let read = |name: &str| fs::read_to_string(repository().join(name)).unwrap();
    let install = "terraform-provider-remotefs install";
    assert_contains(
        run_page(
            "README.md",
            &[("main.tf", code_blocks("README.md", "terraform").remove(0))],
            "",
        ),
        "+ cat files/app/token\nopen-sesame",
    );
    assert_contains(
        run_page(
            "docs/server.md",
            &[("main.tf", read("examples/secrets/main.tf"))],
            &format!("{install}; terraform init"),
        ),
        "1 added",
    );
    assert_contains(
        run_page(
            "docs/certificates.md",
            &[],
            "davkeep serve --boot-listen 127.0.0.1:0",
        ),
        "Revoked web1",
    );
    run_page(
        "docs/testkit.md",
        &[("db-password", "not in this folder".into())],
        "",
    );

    let files = [
        ("main.tf", read("examples/ignition/main.tf")),
        (
            "davkeep.toml",
            code_blocks("docs/ignition.md", "toml").remove(0),
        ),
    ];
    assert_contains(run_page("docs/ignition.md", &files, install), "2 added");

    let files = [
        (
            "main.tf",
            read("tests/scenarios/migration/main.tf") + &read("tests/scenarios/remotefs.tf"),
        ),
        (
            "terraform.tfstate",
            read("tests/scenarios/migration/go-provider-0.0.3.json"),
        ),
    ];
    let setup = "mkdir -p files/conf
        for name in plain salted kept; do echo hello >files/conf/$name.txt; done
        davkeep serve; eval \"$(davkeep env)\"
        export TF_CLI_ARGS_state_replace_provider=-auto-approve";
    assert_contains(
        run_page(
            "docs/guides/migration.md",
            &files,
            &format!("{install}; {setup}"),
        ),
        "0 added, 0 changed",
    );
}

#[test]
#[ignore = "run by make interop"]
fn an_operator_installs_backs_up_and_restores() {
    let unit = fs::read_to_string(repository().join("packaging/davkeep.service")).unwrap();
    let setup = format!("{MACHINE}ln -s {:?} .", repository().join("examples"));
    let printed = run_page("docs/service.md", &[("davkeep.service", unit)], &setup);
    assert_contains(&printed, "Renewed. The certificate lasts");
    assert_contains(&printed, "the configuration was reloaded");
}

#[test]
#[ignore = "run by make interop"]
fn the_server_accepts_every_configuration_in_the_manual() {
    let server = Davkeep::configured("", &[]);
    for (name, source) in [
        ("corp-ca.pem", "ca.crt"),
        ("fullchain.pem", "server.crt"),
        ("privkey.pem", "server.key"),
    ] {
        server.write(name, fs::read(server.path("state").join(source)).unwrap());
    }
    server.write("users", "");
    for config in [
        "docs/server.md",
        "docs/certificates.md",
        "docs/ignition.md",
        "docs/records.md",
    ]
    .iter()
    .flat_map(|page| code_blocks(page, "toml"))
    {
        // A reload checks these too, but does not act on them, so no CA is asked and no port is
        // opened.
        let expected = if config.contains("[acme]") || config.contains("http_listen") {
            "needs a restart"
        } else {
            "was reloaded"
        };
        server.reload("");
        server.reload(&config);
        assert_contains(server.daemon.log().lines().last().unwrap(), expected);
    }
}
