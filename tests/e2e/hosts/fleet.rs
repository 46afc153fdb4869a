//! examples/fleet from the apply to the destroy, with folders in place of machines.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davkeep_testkit::{Bed, Result};
use davkeep_tests::{
    Client, Daemon, Davkeep, Host, Systemd, assert_contains, bed, binary, eventually, names,
    repository, run, tools,
};
use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};
use tempfile::TempDir;

pub(super) const PASSWORD: &str = "etc/shared/db/password";

/// The example after its first apply, as `deploy`. The host `h01` is in the group, and `h02` is not.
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
fn one_apply_gives_a_host_its_secret_and_rotations_need_no_step_on_it() -> Result {
    let fleet = Fleet::apply()?;
    let member = BootedMachine::boot(&fleet, "h01")?;
    let outsider = BootedMachine::boot(&fleet, "h02")?;
    member.wait_until_ready();
    outsider.wait_until_ready();
    let mut secrets = vec![fleet.password()?, member.key()?, outsider.key()?];
    assert_eq!(member.host.read(PASSWORD), fleet.password()?);
    member.wait_for_reload(1, &fleet.password()?);
    assert!(!outsider.host.path(PASSWORD).exists());
    for path in ["/shared/db/password", "/boot/h01.ign", "/boot/h02.ign"] {
        outsider.host.client().get(path).is(403);
    }
    fleet.bed.plan([])?.assert_empty().assert_no_warnings();

    fleet.bed.apply([("rotation", "2")])?;
    assert!(!secrets.contains(&fleet.password()?));
    member.wait_for_reload(2, &fleet.password()?);
    secrets.push(fleet.password()?);

    fleet.server.run(&["ca", "rotate"]);
    fleet.server.issue("deploy", &[]);
    eventually("no host depends on the old CA", || {
        fleet.server.command(&["ca", "retire"]).status.success()
    });
    assert!(!secrets.contains(&member.key()?));
    fleet.bed.set_var("rotation", "3");
    fleet.bed.apply([])?.assert_no_warnings();
    member.wait_for_reload(3, &fleet.password()?);
    secrets.extend([fleet.password()?, member.key()?, outsider.key()?]);
    assert!(!outsider.host.path(PASSWORD).exists());

    // The two hosts change places, and neither is set up again.
    fleet.bed.set_var("hosts", r#"{ h01 = [], h02 = ["db"] }"#);
    fleet.bed.apply([])?;
    let password = fleet.password()?;
    eventually("the password has moved", || {
        outsider.host.read(PASSWORD) == password && !member.host.path(PASSWORD).exists()
    });

    fleet.bed.destroy([])?;
    for machine in [&member, &outsider] {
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
fn the_example_is_at_most_70_formatted_lines_and_has_the_packaged_unit() -> Result {
    let mut lines = 0;
    for name in names(example()) {
        // A link would break in a copy of the folder.
        assert!(!example().join(&name).is_symlink());
        if name.contains(".tf") {
            lines += fs::read_to_string(example().join(name))?.lines().count();
        }
    }
    assert!((1..=70).contains(&lines), "it has {lines} lines");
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
        fleet.bed.apply([])?.assert_no_warnings();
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
            .set_var("hosts", r#"{ h01 = ["db"], h02 = [] }"#)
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
        let file = self.server.path("files/shared/db/password");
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

        // There is no systemd here. This notes each call, and runs the service's reload.
        let reload = unit_setting(&config, "app.service", "ExecReload");
        let systemctl = format!("#!/bin/sh\necho \"$@\" >>/run/app/calls\n{reload}\nexit 0\n");
        let systemctl = below(root.path(), &systemctl);
        install(root.path(), "/usr/local/bin/systemctl", 0o755, systemctl)?;
        fs::create_dir_all(root.path().join("run/app"))?;
        assert_eq!(
            unit_setting(&config, "app.service", "After"),
            "davkeep-pull.service"
        );

        let identity = root.path().join("var/lib/davkeep-pull");
        let host = Host::new(&fleet.server, root.path().to_owned(), identity);
        let start = unit_setting(&config, "davkeep-pull.service", "ExecStart");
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

    /// Waits until the service has loaded `password`, and checks how often the hook has run.
    #[track_caller]
    pub(super) fn wait_for_reload(&self, count: usize, password: &str) {
        let hash = hex::encode(Sha256::digest(password));
        eventually("the service has loaded the password", || {
            self.host.read("run/app/loaded").starts_with(&hash)
        });
        let calls = self.host.read("run/app/calls");
        assert_contains(&calls, "app.service");
        assert_eq!(calls.lines().count(), count);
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
