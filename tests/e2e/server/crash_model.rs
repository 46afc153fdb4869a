//! kill -9 in the middle of every kind of change. `make soak` runs it for longer.

use std::collections::BTreeMap;
use std::process::Command;
use std::thread;
use std::time::Duration;

use davkeep_tests::{Client, Davkeep, run, setting};
use rustix::process::Signal;

use super::crashes::kill_delays;
use super::history::contents;

const WORKERS: usize = 3;
const NAMES: [&str; 3] = ["a", "b", "c"];
/// A folder that is only ever copied.
const TEMPLATE: Node = Node {
    content: 0,
    note: Some(0),
    is_folder: true,
};

/// A file, or a folder whose one file is called `member`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Node {
    content: u64,
    note: Option<u64>,
    is_folder: bool,
}

type Model = BTreeMap<&'static str, Node>;

/// One client in a folder of its own.
struct Worker {
    folder: String,
    random: u64,
    model: Model,
    /// The method that got no answer, and what it would have made.
    unanswered: (&'static str, Model),
    /// The files and contents that acknowledged changes have replaced since the last kill.
    replaced: Vec<(String, u64)>,
    served_reads: usize,
}

/// The content of one version of a file. The server stores some in one write, and some in several.
fn content(version: u64) -> Vec<u8> {
    version
        .to_le_bytes()
        .repeat([1, 500, 1, 500, 20_000, 1, 500, 140_000][version as usize % 8])
}

fn proppatch_body(value: Option<u64>) -> String {
    let change = match value {
        Some(value) => format!("<set><prop><x:note>{value}</x:note></prop></set>"),
        None => "<remove><prop><x:note/></prop></remove>".to_owned(),
    };
    format!(r#"<propertyupdate xmlns="DAV:" xmlns:x="urn:x">{change}</propertyupdate>"#)
}

impl Worker {
    fn random_below(&mut self, bound: u64) -> u64 {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.random >> 33) % bound
    }

    /// Makes changes until the server is gone.
    fn work(&mut self, client: &Client) {
        loop {
            let first = self.random_below(3) as usize;
            let name = NAMES[first];
            let other = NAMES[(first + 1 + self.random_below(2) as usize) % 3];
            let version = self.random_below(1 << 30);
            let choice = self.random_below(12);
            let mut next = self.model.clone();
            let mut path = format!("{}/{name}", self.folder);
            let mut body = Vec::new();
            let method = match (self.model.get(name).copied(), choice) {
                (_, 0) => {
                    path = "/seed".to_owned();
                    next.insert(other, TEMPLATE);
                    "COPY"
                }
                (old @ None, _)
                | (
                    old @ Some(Node {
                        is_folder: false, ..
                    }),
                    1..=2,
                ) => {
                    next.insert(
                        name,
                        Node {
                            content: version,
                            note: old.and_then(|node| node.note),
                            is_folder: false,
                        },
                    );
                    body = content(version);
                    "PUT"
                }
                (Some(old), 1..=5) => {
                    next.insert(
                        name,
                        Node {
                            note: (choice != 5).then_some(version),
                            ..old
                        },
                    );
                    body = proppatch_body(next[name].note).into();
                    "PROPPATCH"
                }
                (Some(old), 6..=7) => {
                    next.insert(other, old);
                    "COPY"
                }
                (Some(old), 8..=10) => {
                    next.remove(name);
                    next.insert(other, old);
                    "MOVE"
                }
                (Some(_), _) => {
                    next.remove(name);
                    "DELETE"
                }
            };
            let Ok(reply) = client.try_send(
                method,
                &path,
                &[("destination", &format!("{}/{other}", self.folder))],
                body,
            ) else {
                self.unanswered = (method, next);
                return;
            };
            assert!(reply.status < 300, "{method} {path}: {reply:?}");
            let target = match method {
                "PUT" | "DELETE" => name,
                "COPY" | "MOVE" => other,
                _ => "",
            };
            if let Some(old) = self.model.get(target) {
                let member = if old.is_folder { "/member" } else { "" };
                self.replaced
                    .push((format!("{}/{target}{member}", self.folder), old.content));
            }
            self.model = next;
            // A read counts once its reply has begun.
            let read = client.request("GET", "/seed/member", &[]).send();
            self.served_reads += usize::from(read.is_ok_and(|reply| reply.status() == 200));
        }
    }

    fn observe(&self, client: &Client) -> Model {
        let listing = client
            .send("PROPFIND", &self.folder, &[("depth", "1")], "")
            .is(207)
            .text();
        let node = |name: &'static str| {
            let line = listing
                .lines()
                .find(|line| line.contains(&format!(">{}/{name}", self.folder)))?;
            let is_folder = line.contains("<D:collection/>");
            let body = client
                .get(&format!(
                    "{}/{name}{}",
                    self.folder,
                    if is_folder { "/member" } else { "" }
                ))
                .is(200)
                .body;
            let version = u64::from_le_bytes(*body.first_chunk().unwrap());
            assert!(body == content(version), "{name} is not whole");
            let note = line
                .split_once("</x:note>")
                .map(|(before, _)| before.rsplit('>').next().unwrap().parse().unwrap());
            Some((
                name,
                Node {
                    content: version,
                    note,
                    is_folder,
                },
            ))
        };
        NAMES.into_iter().filter_map(node).collect()
    }
}

#[test]
fn kills_during_changes_lose_nothing_and_leave_nothing() {
    let kills = setting("DAVKEEP_KILLS", 150);
    let seed = setting("DAVKEEP_SEED", 1);
    let records = "[history]\npaths = ['/']\nkeep = 1000\n[audit]\npaths = ['/']";
    let mut server = Davkeep::configured(records, &[]);
    let mut client = server.admin();
    server.write("files/seed/member", content(TEMPLATE.content));
    client
        .send("PROPPATCH", "/seed", &[], proppatch_body(TEMPLATE.note))
        .is(207);
    let mut workers: [Worker; WORKERS] = std::array::from_fn(|index| {
        let folder = format!("/worker{index}");
        assert_eq!(client.status("MKCOL", &folder, &[]), 201);
        Worker {
            folder,
            random: seed * 1000 + index as u64,
            model: Model::new(),
            unanswered: ("", Model::new()),
            replaced: Vec::new(),
            served_reads: 0,
        }
    });

    let mut cut_short: BTreeMap<&str, u32> = BTreeMap::new();
    for (kill, delay) in kill_delays(Duration::from_millis(60))
        .take(kills as usize)
        .enumerate()
    {
        thread::scope(|scope| {
            for worker in &mut workers {
                scope.spawn(|| worker.work(&client));
            }
            // This waits for nothing. The delay picks the instant of the kill.
            thread::sleep(delay);
            server.daemon.stop(Signal::KILL);
        });
        server = Davkeep::start_in(server.folder, &["--config", "davkeep.toml"]);
        client = server.admin();

        for worker in &mut workers {
            let found = worker.observe(&client);
            let (method, next) = &worker.unanswered;
            assert!(
                found == worker.model || found == *next,
                "kill {kill} of seed {seed}, in {method}:\nfound  {found:?}\nbefore {:?}\n\
                 after  {next:?}",
                worker.model
            );
            *cut_short.entry(method).or_default() += 1;
            worker.model = found;
            for (path, version) in worker.replaced.drain(..) {
                let is_kept = contents(&server, &path).contains(&content(version));
                assert!(
                    is_kept,
                    "kill {kill} of seed {seed} lost a version of {path}"
                );
            }
        }
        let served: usize = workers
            .iter_mut()
            .map(|it| std::mem::take(&mut it.served_reads))
            .sum();
        let record = server.run(&["audit", "/seed/member", "--json"]);
        assert!(
            record.matches(r#""read""#).count() >= served,
            "kill {kill} of seed {seed}"
        );
        // So that each round is checked by itself, and a long run fits the disk.
        if server.run(&["history", "/", "--json"]).contains("version") {
            server.run(&["history", "/", "--purge"]);
        }
        std::fs::remove_file(server.path("state/audit/access-000001.jsonl")).unwrap_or_default();
        let leftovers = ["-name", ".davkeep-*", "!", "-name", ".davkeep-props"];
        assert_eq!(
            run(Command::new("find")
                .arg(server.path("files"))
                .args(leftovers)),
            ""
        );
    }
    println!("{kills} kills cut these short: {cut_short:?}");
    assert!(
        ["PUT", "COPY", "MOVE", "PROPPATCH"]
            .iter()
            .all(|method| cut_short.contains_key(method)),
        "{cut_short:?}"
    );
}
