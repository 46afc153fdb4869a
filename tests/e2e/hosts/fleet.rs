//! examples/fleet from the apply to the destroy, with folders in place of machines.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davkeep_testkit::{Bed, Result};
use davkeep_tests::{
    Client, Daemon, Davkeep, Host, Systemd, assert_contains, bed, binary, eventually, names,
    repository, run, shell_in, tools,
};
use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};
use tempfile::TempDir;

pub(super) const ENV: &str = "etc/shared/canary/env";

/// The example after its first apply, as `deploy`. The host `h01` is the canary.
pub(crate) struct Fleet {
    pub(super) bed: Bed,
    pub(super) server: Davkeep,
}

/// A machine's files, and the agent that its unit starts.
pub(super) struct BootedMachine {
    pub(super) host: Host,
    pub(super) agent: Daemon,
    systemd: Systemd,
    _root: TempDir,
}

#[test]
fn one_apply_gives_hosts_their_secret_and_a_rotation_ends_when_they_have_loaded_it() -> Result {
    let fleet = Fleet::apply()?;
    let canary = BootedMachine::boot(&fleet, "h01")?;
    let other = BootedMachine::boot_with_cloud_init(&fleet, "h02")?;
    let assert_loaded = |count| {
        for machine in [&canary, &other] {
            machine.assert_loaded(count, &fleet.password().unwrap());
        }
    };
    canary.wait_until_ready();
    other.wait_until_ready();
    fleet.server.run(&["hosts", "--wait", "1m"]);
    assert_loaded(1);
    let mut secrets = vec![fleet.password()?, canary.key()?, other.key()?];
    for path in [
        "/origin/db",
        "/shared/canary/env",
        "/boot/h01.ign",
        "/boot/h02.ign",
    ] {
        other.host.client().get(path).is(403);
    }
    fleet.bed.plan([])?.assert_empty().assert_no_warnings();

    fleet.bed.apply([("rotation", "2")])?;
    assert!(!secrets.contains(&fleet.password()?));
    assert_loaded(2);
    secrets.push(fleet.password()?);

    fleet.server.run(&["ca", "rotate"]);
    fleet.server.issue("deploy", &[]);
    eventually("no host depends on the old CA", || {
        fleet.server.command(&["ca", "retire"]).status.success()
    });
    assert!(!secrets.contains(&canary.key()?));
    fleet.bed.set_var("rotation", "3").apply([])?;
    assert_loaded(3);
    secrets.extend([fleet.password()?, canary.key()?, other.key()?]);

    // The canary's place goes to the other host, and neither is set up again.
    fleet
        .bed
        .set_var("hosts", r#"{ h01 = [], h02 = ["canary"] }"#);
    fleet.bed.apply([])?;
    fleet.server.run(&["hosts", "--wait", "1m"]);
    assert!(other.host.path(ENV).exists() && !canary.host.path(ENV).exists());

    fleet.bed.destroy([])?;
    for machine in [&canary, &other] {
        assert!(!machine.host.client().is_admitted());
        assert!(
            !secrets
                .iter()
                .any(|text| machine.agent.log().contains(text))
        );
    }
    for secret in secrets {
        fleet.bed.assert_nowhere_stored(secret);
    }
    Ok(())
}

#[test]
fn the_example_is_formatted_and_has_the_packaged_unit() -> Result {
    for name in names(example()) {
        // A link would break in a copy of the folder.
        assert!(!example().join(&name).is_symlink());
    }
    let mut terraform = Command::new(tools().join("bin/terraform"));
    terraform.env("CHECKPOINT_DISABLE", "1");
    run(terraform.args(["fmt", "-check"]).arg(example()));

    assert_eq!(
        fs::read_to_string(example().join("davkeep-pull.service"))?,
        fs::read_to_string(repository().join("packaging/davkeep-pull.service"))?
    );
    Ok(())
}

impl Fleet {
    pub(crate) fn apply() -> Result<Self> {
        let fleet = Self::prepare("")?;
        fleet
            .bed
            .apply([])?
            .assert_warning("the group canary has no enrolled member");
        Ok(fleet)
    }

    pub(super) fn prepare(more_config: &str) -> Result<Self> {
        let config = fs::read_to_string(example().join("davkeep.toml"))?;
        let server = Davkeep::for_hosts(&(config + more_config));
        server.issue("deploy", &[]);
        // The real one is large in a debug build, and each plan hashes it several times.
        let small_binary = server.path("davkeep");
        fs::write(
            &small_binary,
            format!("#!/bin/sh\nexec {:?} \"$@\"\n", binary("davkeep")),
        )?;
        let bed = bed(example().to_str().unwrap())?;
        bed.set_env("REMOTEFS_BASE_URL", &server.connection.url)
            .set_env("REMOTEFS_CA_FILE_PATH", server.path("certs/ca.crt"))
            .set_env("REMOTEFS_CERTIFICATE_PATH", server.path("certs/deploy.crt"))
            .set_env("REMOTEFS_PRIVATE_KEY_PATH", server.path("certs/deploy.key"))
            .set_var("hosts", r#"{ h01 = ["canary"], h02 = ["app"] }"#)
            .set_var("binary", small_binary);
        Ok(Self { bed, server })
    }

    pub(crate) fn pointer(&self, name: &str) -> Result<String> {
        let state = self.bed.state()?;
        Ok(text(&state.outputs["pointers"][name]).to_owned())
    }

    pub(crate) fn config_file(&self, name: &str) -> PathBuf {
        self.server.path(&format!("files/boot/{name}.ign"))
    }

    fn password(&self) -> Result<String> {
        let file = self.server.path("files/origin/db");
        Ok(fs::read_to_string(file)?)
    }
}

impl BootedMachine {
    /// Does what Ignition and systemd would.
    pub(super) fn boot(fleet: &Fleet, name: &str) -> Result<Self> {
        let root = TempDir::new()?;
        let pointer: Value = serde_json::from_str(&fleet.pointer(name)?)?;
        let config = fetch(&pointer, &pointer["ignition"]["config"]["merge"][0])?;
        let config: Value = serde_json::from_slice(&config)?;
        for file in config["storage"]["files"].as_array().unwrap() {
            let content = fetch(&pointer, &file["contents"])?;
            let mode = file["mode"].as_u64().unwrap();
            install(root.path(), text(&file["path"]), mode, content)?;
        }
        let pull_config = root.path().join("etc/davkeep/pull.toml");
        let moved = below(root.path(), &fs::read_to_string(&pull_config)?);
        fs::write(pull_config, moved)?;

        Self::start(fleet, root, &config)
    }

    /// Does what cloud-init would.
    fn boot_with_cloud_init(fleet: &Fleet, name: &str) -> Result<Self> {
        let root = TempDir::new()?;
        let state = fleet.bed.state()?;
        let json = text(&state.outputs["cloud_init"][name]).strip_prefix("#cloud-config\n");
        let config: Value = serde_json::from_str(&below(root.path(), json.unwrap()))?;
        for file in config["write_files"].as_array().unwrap() {
            let path = text(&file["path"]).strip_prefix(root.path().to_str().unwrap());
            let mode = u64::from_str_radix(text(&file["permissions"]), 8).unwrap();
            install(root.path(), path.unwrap(), mode, text(&file["content"]))?;
        }
        let commands = config["runcmd"].as_array().unwrap().iter().map(text);
        let script = Vec::from_iter(commands).join("\n");
        let start = "mkdir -p usr/local/bin; export NO_PROXY='*'; systemctl() { echo \"$@\"; }";
        let printed = shell_in(root.path(), &format!("{start}\n{script}"));
        assert_contains(
            printed,
            "enable --now --no-block app.service davkeep-pull.service",
        );

        let config = serde_json::from_slice(&fs::read(fleet.config_file(name))?)?;
        Self::start(fleet, root, &config)
    }

    /// Starts the agent, by the units of an Ignition config.
    fn start(fleet: &Fleet, root: TempDir, config: &Value) -> Result<Self> {
        // There is no systemd here. This notes each call, and runs the service's reload.
        let reload = unit_setting(config, "app.service", "ExecReload");
        let systemctl =
            format!("#!/bin/sh\necho \"$@\" >>/run/app/calls\n[ $1 = stop ] || {reload}\n");
        let systemctl = below(root.path(), &systemctl);
        install(root.path(), "/usr/local/bin/systemctl", 0o755, systemctl)?;
        fs::create_dir_all(root.path().join("run/app"))?;
        assert_eq!(
            unit_setting(config, "app.service", "After"),
            "davkeep-pull.service"
        );

        let identity = root.path().join("var/lib/davkeep-pull");
        let host = Host::new(&fleet.server, root.path().to_owned(), identity);
        let start = unit_setting(config, "davkeep-pull.service", "ExecStart");
        let mut command = Command::new("env");
        command
            .args(start.split(' ').map(|word| below(root.path(), word)))
            .env_clear()
            .env("PATH", below(root.path(), "/usr/local/bin:/usr/bin:/bin"));
        let systemd = host.systemd(&mut command);
        let agent = Daemon::spawn(&mut command);
        Ok(Self {
            host,
            agent,
            systemd,
            _root: root,
        })
    }

    pub(super) fn wait_until_ready(&self) {
        eventually("the agent is ready", || self.systemd.is_ready());
    }

    /// The private key's base64 lines.
    fn key(&self) -> Result<String> {
        let pem = fs::read_to_string(self.host.identity.join("identity.pem"))?;
        let key = pem.split("PRIVATE KEY-----").nth(1).unwrap();
        Ok(key.split("-----").next().unwrap().trim().to_owned())
    }

    /// Asserts that the service has loaded `password`, and how often the hook has run.
    #[track_caller]
    pub(super) fn assert_loaded(&self, count: usize, password: &str) {
        let hash = hex::encode(Sha256::digest(format!(
            "LOG=info\nDB_PASSWORD={password}\n"
        )));
        assert_contains(self.host.read("run/app/loaded"), &hash);
        assert_eq!(
            self.host.read("run/app/calls"),
            "reload-or-restart app.service\n".repeat(count)
        );
    }
}

fn example() -> PathBuf {
    repository().join("examples/fleet")
}

fn text(value: &Value) -> &str {
    value.as_str().expect("it is text")
}

/// Gets a resource of an Ignition config. It trusts only the CA which that config names.
fn fetch(config: &Value, resource: &Value) -> Result<Vec<u8>> {
    let source = text(&resource["source"]);
    if source.starts_with("data:") {
        let (_, encoded) = source.split_once(";base64,").unwrap();
        return Ok(STANDARD.decode(encoded).unwrap());
    }
    let ca = tempfile::NamedTempFile::new()?;
    let authorities = &config["ignition"]["security"]["tls"]["certificateAuthorities"];
    fs::write(&ca, fetch(config, &authorities[0])?)?;
    let mut headers = Vec::new();
    for header in resource["httpHeaders"].as_array().into_iter().flatten() {
        headers.push((text(&header["name"]), text(&header["value"])));
    }
    let reply = Client::new(source, ca.path(), None).send("GET", "", &headers, "");
    let body = reply.is(200).body;
    // What needs no token is the binary, and that must have a hash.
    if headers.is_empty() {
        let hash = format!("sha512-{}", hex::encode(Sha512::digest(&body)));
        assert_eq!(resource["verification"]["hash"], hash);
    }
    Ok(body)
}

/// Another process makes the file. If we did, a fork on another thread could keep it open for
/// writing, and it could then not be run.
fn install(root: &Path, path: &str, mode: u64, content: impl AsRef<[u8]>) -> Result {
    let download = root.join("download");
    let target = root.join(path.trim_start_matches('/'));
    fs::write(&download, content)?;
    fs::create_dir_all(target.parent().unwrap())?;
    let mut install = Command::new("install");
    install.args(["-m", &format!("{mode:o}")]);
    run(install.arg(&download).arg(target));
    Ok(fs::remove_file(download)?)
}

/// Moves the machine's paths in `text` below `root`.
fn below(root: &Path, text: &str) -> String {
    // The mark keeps a root such as /var/lib/tmp from being moved in turn.
    let mut moved = text.to_owned();
    for folder in ["/etc/", "/var/lib/", "/usr/local/", "/run/"] {
        moved = moved.replace(folder, &format!("\0{folder}"));
    }
    moved.replace('\0', root.to_str().unwrap())
}

/// The value of a setting in one of the config's enabled units.
fn unit_setting<'a>(config: &'a Value, unit: &str, key: &str) -> &'a str {
    let units = config["systemd"]["units"].as_array().unwrap();
    let unit = units.iter().find(|found| found["name"] == unit).unwrap();
    assert_eq!(unit["enabled"], true);
    let mut lines = text(&unit["contents"]).lines();
    let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    value.expect("the unit has that setting")
}
