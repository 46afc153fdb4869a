//! What watching hosts cost, against the limits that we set ourselves.

use std::cell::LazyCell;
use std::fs;
use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use davkeep_seal::{HostKey, Recipients};
use davkeep_tests::{Daemon, Davkeep, Host, eventually, run};

use crate::load::timed;
use crate::processes::cpu_of_group;
use crate::report::Target::AtMost;
use crate::report::{Report, Row};

/// Each agent asks again twice in this time, and reports once.
const IDLE_TIME: Duration = Duration::from_secs(110);

struct Fleet {
    agents: Vec<Daemon>,
    server: Davkeep,
}

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    let row = |name, unit, most| Row {
        name,
        unit,
        target: AtMost(most),
        rounds: 5,
    };
    let large = LazyCell::new(|| Fleet::start(1000, "/secret", |_| {}));
    let small = LazyCell::new(|| Fleet::start(100, "/secret", |_| {}));
    report.against_limit(
        "Hosts: from a PUT until 1,000 are current",
        "s",
        5,
        3.0,
        || Ok(large.change("/secret")),
    )?;
    report.run(
        row("Hosts: growth from 100 to 1,000", "s", 12.0),
        vec![
            ("davkeep", Box::new(|| Ok(large.change("/secret")))),
            ("100 hosts", Box::new(|| Ok(small.change("/secret")))),
        ],
    )?;
    drop(small);
    report.against_limit(
        "Hosts: server CPU for 1,000 idle watchers",
        "% of a core",
        1,
        1.0,
        || Ok(large.idle()),
    )?;
    report.against_limit("Hosts: memory of a watcher", "MiB", 1, 15.0, || {
        Ok(large.agent_memory())
    })?;
    drop(large);

    let with_files = |separator: char| {
        Fleet::start(1, "/many/", |server| {
            for number in 0..4500 {
                server.write(&format!("files/many/{number}{separator}a"), "x");
            }
        })
    };
    let (nested, flat) = (
        LazyCell::new(|| with_files('/')),
        LazyCell::new(|| with_files('-')),
    );
    report.run(
        row(
            "Hosts: server CPU for one change among 4,500 subfolders",
            "ms",
            2.0,
        ),
        vec![
            (
                "davkeep",
                Box::new(|| Ok(nested.cpu_of_change("/many/7/a"))),
            ),
            (
                "flat files",
                Box::new(|| Ok(flat.cpu_of_change("/many/7-a"))),
            ),
        ],
    )?;

    let sealed = LazyCell::new(sealed_to_many);
    let open = |mut command: Command| timed(|| Ok(run(&mut command))).map(|time| 1000.0 * time);
    let pull = || {
        open(
            sealed
                .1
                .command(&["pull", "/sealed", "opened", "--decrypt-with", "last.key"]),
        )
    };
    let age = || {
        let mut age = Command::new("age");
        age.args(["-d", "-i"]).arg(sealed.1.path("last.key"));
        age.arg(sealed.0.path("files/sealed"));
        open(age)
    };
    report.run(
        row("Hosts: pull of a file with 4,000 recipients", "ms", 2.0),
        vec![("davkeep", Box::new(pull)), ("age -d", Box::new(age))],
    )
}

fn start_server() -> Davkeep {
    let rule = "[[allow]]\nwho = 'cert:*'\npath = '/'\naccess = 'read'\n";
    Davkeep::configured(rule, &["--boot-listen", "127.0.0.1:0", "--no-access-log"])
}

/// The host has the key of the last recipient, in `last.key`.
fn sealed_to_many() -> (Davkeep, Host) {
    let server = start_server();
    let host = server.enroll("h1", &[]);
    let mut keys: Vec<HostKey> = (0..4000).map(|_| HostKey::generate()).collect();
    keys.sort_by_key(HostKey::recipient);
    host.write("last.key", keys[3999].to_file());
    let recipients = keys
        .iter()
        .map(|key| key.recipient().parse().expect("it is a key"));
    let file = fs::File::create(server.path("files/sealed")).expect("the folder is ours");
    let mut writer = Recipients(recipients.collect())
        .seal(file)
        .expect("they are keys");
    writer
        .write_all(b"secret")
        .and_then(|()| writer.finish())
        .expect("the disk has room");
    (server, host)
}

impl Fleet {
    fn start(count: usize, remote: &str, fill: impl FnOnce(&Davkeep)) -> Self {
        let server = start_server();
        server.write("files/secret", "first");
        fill(&server);
        let start_agent = |number: usize| {
            server
                .enroll(&format!("h{number}"), &[])
                .watch(&[remote, "local", "--settle", "0s"])
        };
        let agents = (0..count).map(start_agent).collect();
        server.run(&["hosts", "--wait", "5m"]);
        Self { agents, server }
    }

    fn wait_until_idle(&self) {
        let admin = self.server.admin();
        eventually("every agent is waiting", || {
            let metrics = admin.get("/.davkeep/metrics").text();
            metrics.contains(&format!("davkeep_held_requests {}\n", self.agents.len()))
        });
    }

    fn change(&self, path: &str) -> f64 {
        self.wait_until_idle();
        let admin = self.server.admin();
        let start = Instant::now();
        admin.put(path, format!("{start:?}")).is(204);
        self.server.run(&["hosts", "--wait", "1m"]);
        start.elapsed().as_secs_f64()
    }

    fn cpu_of_change(&self, path: &str) -> f64 {
        self.wait_until_idle();
        let content = format!("{:?}", Instant::now());
        let before = cpu_of_group(self.server.daemon.id());
        self.server.put(path, &content);
        self.server
            .host("h0")
            .wait_for(&path.replace("/many", "local"), &content);
        1000.0 * (cpu_of_group(self.server.daemon.id()) - before)
    }

    fn idle(&self) -> f64 {
        self.wait_until_idle();
        let before = cpu_of_group(self.server.daemon.id());
        std::thread::sleep(IDLE_TIME);
        let used = cpu_of_group(self.server.daemon.id()) - before;
        100.0 * used / IDLE_TIME.as_secs_f64()
    }

    fn agent_memory(&self) -> f64 {
        let largest = self.agents.iter().map(Daemon::peak_memory).max();
        largest.unwrap_or_default() as f64 / f64::from(1 << 20)
    }
}
