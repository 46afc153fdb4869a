//! examples/postgres, with real PostgreSQL and the real postgresql provider.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use davkeep_testkit::Result;
use davkeep_tests::{
    Daemon, Davkeep, Fails, Host, Peer, bed, free_port, point_at, repository, run, shell_in, tools,
};
use tempfile::TempDir;

use crate::testkit::module_runs::Module;

const ADMIN_PASSWORD: &str = "the admin's own password";

struct Postgres {
    _daemon: Daemon,
    port: u16,
    _folder: TempDir,
}

impl Postgres {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("password"), ADMIN_PASSWORD).unwrap();
        let command = |name: &str| {
            // It refuses to run as root.
            let mut command = Command::new("unshare");
            command.args(["--map-user=65534", "--map-group=65534"]);
            command
                .arg(program(name))
                .args(["-D", "data"])
                .current_dir(&folder);
            command
        };
        run(command("initdb").args([
            "-U",
            "postgres",
            "--auth=scram-sha-256",
            "--pwfile=password",
            "--no-sync",
        ]));
        let port = free_port();
        let mut postgres = command("postgres");
        postgres.args(["-F", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        let _daemon = Daemon::spawn(&mut postgres).until_logged("ready to accept connections");
        Self {
            _daemon,
            port,
            _folder: folder,
        }
    }

    /// The variables by which the provider logs in.
    fn env(&self) -> [(&str, String); 5] {
        [
            ("PGHOST", "127.0.0.1".to_owned()),
            ("PGPORT", self.port.to_string()),
            ("PGUSER", "postgres".to_owned()),
            ("PGPASSWORD", ADMIN_PASSWORD.to_owned()),
            ("PGSSLMODE", "disable".to_owned()),
        ]
    }
}

fn program(name: &str) -> PathBuf {
    let postgres = tools().join("bin/postgres").canonicalize();
    postgres
        .expect("`make interop` installs it")
        .with_file_name(name)
}

#[test]
#[ignore = "run by make interop"]
fn one_apply_rotates_a_role_then_a_canary_then_the_rest() -> Result {
    let database = Postgres::start();
    let server = Davkeep::for_hosts(&fs::read_to_string(
        repository().join("examples/fleet/davkeep.toml"),
    )?);
    let bed = bed(repository().join("examples/postgres").to_str().unwrap())?;
    point_at(&bed, &server);
    for (name, value) in database.env() {
        bed.set_env(name, value);
    }
    let log_in = format!(
        "set -a; . $(echo ./out/*/env); {:?} -h 127.0.0.1 -p {} -Atc 'select current_user' postgres",
        program("psql"),
        database.port
    );
    let hook = format!("test ! -e broken || exit 7; {log_in} >role");
    let role_of = |host: &Host| shell_in(&host.path(""), &log_in);
    let hosts = ["canary", "app", "app", "app", "app"].iter().zip(1..);
    let hosts: Vec<Host> = hosts
        .map(|(group, number)| server.enroll(&format!("h{number}"), &["--group", group]))
        .collect();
    let _agents: Vec<Daemon> = hosts
        .iter()
        .map(|host| host.watch(&["/shared/", "out", "--exec", &hook]))
        .collect();
    let roles = || String::from_iter(hosts.iter().map(|host| host.read("role")));
    let origin = |role: &str| fs::read_to_string(server.path("files/origin").join(role));

    bed.apply([])?;
    assert_eq!(roles(), "app_odd\n".repeat(5));
    let mut secrets = vec![origin("app_odd")?, origin("app_even")?];
    bed.apply([("rotation", "2")])?;
    assert_eq!(roles(), "app_even\n".repeat(5));

    hosts[0].write("broken", "");
    let failing = bed.step([("rotation", "3"), ("timeout", "4s")]);
    failing
        .apply_fails("h1 is failing")?
        .assert_error("exit status: 7");
    for host in &hosts[1..] {
        assert_eq!(role_of(host), "app_even\n");
    }
    let password = origin("app_odd")?;
    assert!(!secrets.contains(&password));

    fs::remove_file(hosts[0].path("broken"))?;
    bed.apply([("rotation", "3")])?;
    assert_eq!(
        (roles(), &origin("app_odd")?),
        ("app_odd\n".repeat(5), &password)
    );
    secrets.extend([password, origin("app_even")?]);
    for secret in secrets {
        bed.assert_nowhere_stored(&secret);
        assert!(!server.daemon.log().contains(&secret));
    }
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_rollout_on_another_server_fails_at_plan() -> Result {
    let peer = Peer::prepare().apache();
    let bed = bed("rollout")?;
    for (name, value) in peer.connection.env() {
        bed.set_env(name, value);
    }
    bed.step([]).plan_fails("rollouts need a davkeep server")?;
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn the_test_bed_passes_password_wo_and_fails_password() {
    let database = Postgres::start();
    let module = |password: &str| {
        Module::new(&format!(
            r#"
            terraform {{
              required_providers {{
                postgresql = {{ source = "cyrilgdn/postgresql" }}
              }}
            }}
            ephemeral "random_password" "it" {{ length = 20 }}
            resource "postgresql_role" "it" {{
              name  = "app"
              login = true
              {password}
            }}"#
        ))
    };
    let write_only = "password_wo = ephemeral.random_password.it.result\npassword_wo_version = 1";
    module(write_only).test(0, &database.env());
    let output = module("password = \"correct horse\"").test(1, &database.env());
    assert_eq!(
        output.matches("\npostgresql_role.it.password\n").count(),
        2,
        "{output}"
    );
}
