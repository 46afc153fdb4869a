//! What watching hosts cost, against the limits that we set ourselves.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use anyhow::Result;
use davkeep_tests::{Daemon, Davkeep, eventually, poll_every};

use crate::processes::cpu_of_group;
use crate::report::Report;

const WATCHERS: usize = 1000;
/// An agent asks again each minute.
const IDLE_TIME: Duration = Duration::from_secs(65);

struct Fleet {
    agents: Vec<Daemon>,
    server: Davkeep,
}

pub(crate) fn measure(report: &mut Report) -> Result<()> {
    let fleet = LazyCell::new(Fleet::start);
    report.against_limit("A change reaches 1,000 watchers", "s", 5, 2.0, || {
        Ok(fleet.change())
    })?;
    let name = "Server CPU for 1,000 idle watchers";
    report.against_limit(name, "% of a core", 1, 1.0, || Ok(fleet.idle()))?;
    report.against_limit("Memory of a watcher", "MiB", 1, 15.0, || {
        Ok(fleet.agent_memory())
    })
}

impl Fleet {
    fn start() -> Self {
        let rule = "[[allow]]\nwho = 'cert:*'\npath = '/'\naccess = 'read'\n";
        let server =
            Davkeep::configured(rule, &["--boot-listen", "127.0.0.1:0", "--no-access-log"]);
        server.write("files/secret", "first");
        let start_agent = |number: usize| {
            server
                .enroll(&format!("h{number}"), &[])
                .watch(&["/secret", "secret"])
        };
        let agents = (0..WATCHERS).map(start_agent).collect();
        Self { agents, server }
    }

    fn wait_until_idle(&self) {
        let admin = self.server.admin();
        eventually("every agent is waiting", || {
            let metrics = admin.get("/.davkeep/metrics").text();
            metrics.contains(&format!("davkeep_held_requests {WATCHERS}\n"))
        });
    }

    fn change(&self) -> f64 {
        self.wait_until_idle();
        let admin = self.server.admin();
        let start = Instant::now();
        let content = format!("{start:?}");
        admin.put("/secret", content.clone()).is(204);
        for number in 0..WATCHERS {
            let host = self.server.host(&format!("h{number}"));
            poll_every(Duration::from_millis(5), "the change has come", || {
                host.read("secret") == content
            });
        }
        start.elapsed().as_secs_f64()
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
