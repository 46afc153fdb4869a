//! Real agents and a real server, through random changes and failures, against a model.
//!
//! A history has rounds. Each takes some random steps, then mends all that it broke, and waits
//! until the hosts have converged. `DAVKEEP_STEPS` and `DAVKEEP_SEED` set the length and the seed.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use davkeep_tests::{Daemon, Davkeep, Host, Relay, Systemd, binary, eventually, setting};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use super::removals::rules;

const PATHS: [&str; 5] = ["all/a", "all/sub/b", "db/key", "db/crt", "db/sub/c"];
const STEPS_PER_ROUND: u64 = 16;
/// Each mostly waits, so several run at once.
const HISTORIES: u64 = 6;
/// It notes the folder that it finds, one line for each run, and whether another run is going on.
const HOOK: &str = r#"
ulimit -S -f unlimited
exec 9>lock; flock -w 0.3 9 || touch overlap
found=$(cd out && grep -r --exclude='.davkeep-pull*' '' . | tr '\n' ' ')
echo "$found" >>seen
while test -e hanging; do sleep 0.2; done
test ! -e broken && echo "$found" >loading && mv loading loaded
"#;

/// The content of each path.
type Files = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy)]
enum Step {
    Write,
    Move,
    Delete,
    WriteAndUndo,
    Regroup,
    WrongRule,
    EmptyRoot,
    Restore,
    FreezeConnections,
    CutConnections,
    FillDisk,
    BreakHook,
    HangHook,
    KillAgent,
    WipeHost,
    KillServer,
}

struct World {
    random: TestRng,
    /// `None` only during a restart.
    server: Option<Davkeep>,
    machines: Vec<Machine>,
    files: Files,
    /// The root's files, while an empty folder is in its place.
    unmounted: Option<Files>,
    backup: Files,
    is_rule_wrong: bool,
    steps: Vec<(Step, usize, &'static str)>,
}

struct Machine {
    name: String,
    agent: Daemon,
    systemd: Systemd,
    host: Host,
    relay: Relay,
    is_member: bool,
    /// All that the server has had for it in this round.
    views: Vec<Files>,
    /// The paths that someone has taken from it on purpose in this round.
    meant: BTreeSet<String>,
    /// The paths whose absence may not be known as meant.
    may_linger: BTreeSet<String>,
    /// What it must still have, unless that is in `meant`.
    had: BTreeSet<String>,
    checked_runs: usize,
    /// Only the agent's own retries mend this, and SIGHUP saves the wait for them.
    has_failed_here: bool,
    is_frozen: bool,
}

#[test]
fn hosts_converge_and_see_only_whole_states() {
    let rounds = setting("DAVKEEP_STEPS", 250).div_ceil(STEPS_PER_ROUND * HISTORIES);
    let seed = setting("DAVKEEP_SEED", 1);
    thread::scope(|scope| {
        for history in 0..HISTORIES {
            scope.spawn(move || {
                let mut world = World::start([seed, history, 0, 0]);
                (0..rounds).for_each(|_| world.round());
            });
        }
    });
    println!(
        "{} steps from seed {seed}",
        rounds * STEPS_PER_ROUND * HISTORIES
    );
}

impl World {
    fn start(seed: [u64; 4]) -> Self {
        let server = Davkeep::for_hosts(&rules("db"));
        let mut files = Files::new();
        for path in PATHS {
            server.put(&format!("/shared/{path}"), "0");
            files.insert(path.to_owned(), "0".to_owned());
        }
        let machines = ["h1", "h2"].map(|name| Machine::start(&server, name));
        server.shell("mkdir saved; cp -a files state saved");
        let seed = seed.map(u64::to_le_bytes);
        let mut world = Self {
            random: TestRng::from_seed(RngAlgorithm::ChaCha, seed.as_flattened()),
            server: Some(server),
            machines: machines.into(),
            backup: files.clone(),
            files,
            unmounted: None,
            is_rule_wrong: false,
            steps: Vec::new(),
        };
        world.note_views();
        world
    }

    fn round(&mut self) {
        use Step::*;
        let steps = [
            Write,
            Write,
            Write,
            Write,
            Write,
            Write,
            Move,
            Move,
            Move,
            Delete,
            Delete,
            WriteAndUndo,
            WriteAndUndo,
            Regroup,
            Regroup,
            WrongRule,
            EmptyRoot,
            Restore,
            FreezeConnections,
            CutConnections,
            FillDisk,
            BreakHook,
            HangHook,
            KillAgent,
            KillAgent,
            WipeHost,
            KillServer,
        ];
        for _ in 0..STEPS_PER_ROUND {
            let step = (self.pick(&steps), self.pick(&[0, 1]), self.pick(&PATHS));
            self.steps.push(step);
            self.take(step);
            self.note_views();
            // This waits for nothing. The delay picks how far the agents get before the next step.
            thread::sleep(Duration::from_millis(self.pick(&[0, 0, 5, 30, 150])));
            self.machines.iter_mut().for_each(Machine::check);
            self.check_delivery();
        }
        if self.unmounted.is_some() {
            self.toggle_root();
            self.note_views();
        }
        if self.is_rule_wrong {
            self.toggle_rule();
            self.note_views();
        }
        self.machines.iter_mut().for_each(Machine::mend);
        self.machines.iter_mut().for_each(Machine::converge);
        // A host may be right by chance, with an older state on its way. New content rules that out.
        self.steps.push((Step::Write, 0, PATHS[0]));
        self.take((Step::Write, 0, PATHS[0]));
        self.note_views();
        self.machines.iter_mut().for_each(Machine::converge);
        eventually("the server knows that all have it", || {
            self.check_delivery()
        });
        self.machines.iter_mut().for_each(Machine::begin_round);
    }

    /// Checks each `current` against the host's disk and hook. Returns whether all have reported
    /// that, or that only a removal waits.
    fn check_delivery(&self) -> bool {
        let hosts = self.server().admin().get("/.davkeep/hosts").json();
        let mut has_all = true;
        for (machine, host) in self.machines.iter().zip(hosts.as_array().unwrap()) {
            let view = machine.views.last().unwrap();
            if host["state"] == "current" {
                let loaded = parse(&machine.host.read("loaded"));
                assert_eq!(
                    [&machine.on_disk(), &loaded],
                    [view; 2],
                    "{} is not current",
                    machine.name
                );
            } else {
                has_all &=
                    machine.on_disk() != *view && host["error"].to_string().contains("it keeps");
            }
        }
        has_all
    }

    fn take(&mut self, (step, index, path): (Step, usize, &str)) {
        let url = format!("/shared/{path}");
        let exists = self.files.contains_key(path);
        let machine = &mut self.machines[index];
        match step {
            Step::Move if exists => {
                let other = self.pick(&PATHS);
                let destination = format!("/shared/{other}");
                let headers = [("destination", &*destination)];
                // It is refused onto itself, and into a folder that is missing.
                if self.server().admin().status("MOVE", &url, &headers) < 300 {
                    let content = self.remove(path);
                    self.files.insert(other.to_owned(), content);
                }
            }
            Step::Delete if exists => {
                self.server().delete(&url);
                self.remove(path);
            }
            Step::Write | Step::Move | Step::Delete => {
                let content = self.steps.len().to_string();
                self.server().put(&url, &content);
                self.files.insert(path.to_owned(), content);
            }
            Step::WriteAndUndo => {
                self.take((Step::Write, index, path));
                self.note_views();
                self.take((Step::Delete, index, path));
            }
            Step::Regroup => {
                machine.is_member ^= true;
                let groups = &["db"][..usize::from(machine.is_member)];
                machine.meant.extend(
                    PATHS
                        .iter()
                        .filter(|path| path.starts_with("db/"))
                        .map(|path| path.to_string()),
                );
                self.server.as_ref().unwrap().regroup(&machine.name, groups);
            }
            Step::WrongRule => self.toggle_rule(),
            Step::EmptyRoot => self.toggle_root(),
            Step::Restore => {
                self.restart("rm -rf files state away; cp -a saved/files saved/state .");
                (self.files, self.unmounted) = (self.backup.clone(), None);
                for machine in &mut self.machines {
                    machine.is_member = true;
                }
            }
            Step::KillServer => self.restart(""),
            Step::FreezeConnections => {
                machine.relay.freeze();
                machine.is_frozen = true;
            }
            Step::CutConnections => machine.relay.cut(),
            Step::FillDisk => machine.limit_file_size(Some(0)),
            Step::BreakHook => machine.break_hook("broken"),
            Step::HangHook => machine.break_hook("hanging"),
            Step::KillAgent => {
                machine.agent.stop(Signal::KILL);
                (machine.agent, machine.systemd) = Machine::start_agent(&machine.host);
            }
            Step::WipeHost => {
                machine.agent.stop(Signal::KILL);
                let server = self.server.as_ref().unwrap();
                eventually("the server has noticed", || {
                    server.delivery(&machine.name)["state"] != "current"
                });
                machine.wipe();
            }
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.next_u32() as usize % choices.len()]
    }

    fn server(&self) -> &Davkeep {
        self.server.as_ref().unwrap()
    }

    fn remove(&mut self, path: &str) -> String {
        for machine in &mut self.machines {
            machine.meant.insert(path.to_owned());
        }
        self.files.remove(path).unwrap()
    }

    fn restart(&mut self, script: &str) {
        self.allow_lingering();
        let server = self.server.take().unwrap();
        self.server = Some(server.restart_in_place(Signal::KILL, |it| drop(it.shell(script))));
    }

    fn toggle_rule(&mut self) {
        self.allow_lingering();
        self.is_rule_wrong ^= true;
        self.server()
            .reload(&rules(if self.is_rule_wrong { "bd" } else { "db" }));
    }

    /// The folders are exchanged in one step, as by a mount.
    fn toggle_root(&mut self) {
        self.allow_lingering();
        let server = self.server.as_ref().unwrap();
        if let Some(files) = self.unmounted.take() {
            self.files = files;
        } else {
            server.shell("rm -rf away; mkdir -p away/all away/db");
            self.unmounted = Some(std::mem::take(&mut self.files));
        }
        let (cwd, flags) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
        rustix::fs::renameat_with(
            cwd,
            server.path("away"),
            cwd,
            server.path("files/shared"),
            flags,
        )
        .unwrap();
    }

    fn allow_lingering(&mut self) {
        for machine in &mut self.machines {
            machine.may_linger.extend(PATHS.map(str::to_owned));
        }
    }

    fn note_views(&mut self) {
        for machine in &mut self.machines {
            let mut view = self.files.clone();
            view.retain(|path, _| {
                path.starts_with("all/") || (machine.is_member && !self.is_rule_wrong)
            });
            machine.views.push(view);
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if thread::panicking() {
            let first = self
                .steps
                .len()
                .saturating_sub(2 * STEPS_PER_ROUND as usize);
            eprintln!(
                "the steps from number {}: {:?}",
                first + 1,
                &self.steps[first..]
            );
        }
    }
}

impl Machine {
    fn start(server: &Davkeep, name: &str) -> Self {
        let host = server.enroll(name, &["--group", "db"]);
        let table = "[[file]]\nremote = '/shared/'\nlocal = 'out'\nsettle = '20ms'\ntimeout = '2s'";
        host.write(
            "pull.toml",
            host.config(&format!("{table}\nexec = '''{HOOK}'''")),
        );
        let relay = host.relay();
        let (agent, systemd) = Self::start_agent(&host);
        Self {
            name: name.to_owned(),
            agent,
            systemd,
            host,
            relay,
            is_member: true,
            views: Vec::new(),
            meant: BTreeSet::new(),
            may_linger: BTreeSet::new(),
            had: BTreeSet::new(),
            checked_runs: 0,
            has_failed_here: false,
            is_frozen: false,
        }
    }

    fn start_agent(host: &Host) -> (Daemon, Systemd) {
        let mut command = Command::new("sh");
        command.args([
            "-c",
            r#"trap '' XFSZ; exec "$0" pull --config pull.toml --watch"#,
        ]);
        let systemd = host.systemd(command.arg(binary("davkeep")).current_dir(host.path("")));
        let agent = Daemon::spawn(&mut command).until(|| systemd.has_heard("STATUS="));
        (agent, systemd)
    }

    /// Starts a killed agent again, with none of its files.
    fn wipe(&mut self) {
        // The hook may still be dying.
        let turn = fs::File::open(self.host.path("out/.davkeep-pull-turn"));
        drop(turn.map(|turn| turn.lock()));
        let _ = fs::remove_dir_all(self.host.path("out"));
        let _ = fs::remove_file(self.host.path("loaded"));
        self.had.clear();
        (self.agent, self.systemd) = Self::start_agent(&self.host);
    }

    /// With a limit of 0, each write fails as it does on a full disk.
    fn limit_file_size(&mut self, current: Option<u64>) {
        self.has_failed_here |= current.is_some();
        let limit = Rlimit {
            current,
            maximum: None,
        };
        prlimit(
            Pid::from_raw(self.agent.id().cast_signed()),
            Resource::Fsize,
            limit,
        )
        .unwrap();
    }

    fn break_hook(&mut self, how: &str) {
        self.has_failed_here = true;
        self.host.write(how, "");
    }

    fn mend(&mut self) {
        for name in ["broken", "hanging"] {
            let _ = fs::remove_file(self.host.path(name));
        }
        self.limit_file_size(None);
        if std::mem::take(&mut self.is_frozen) {
            self.relay.cut();
        }
        if std::mem::take(&mut self.has_failed_here) {
            self.agent.signal(Signal::HUP);
        }
    }

    fn on_disk(&self) -> Files {
        let read = |path: &str| {
            Some((
                path.to_owned(),
                fs::read_to_string(self.host.path("out").join(path)).ok()?,
            ))
        };
        PATHS.into_iter().filter_map(read).collect()
    }

    /// Whether `files` is `view`, but for files that linger, and those in `removed`.
    fn matches(&self, files: &Files, view: &Files, removed: &BTreeSet<String>) -> bool {
        PATHS
            .into_iter()
            .all(|path| match (files.get(path), view.get(path)) {
                (Some(_), None) => self.may_linger.contains(path),
                (None, Some(_)) => removed.contains(path),
                (here, there) => here == there,
            })
    }

    fn check(&mut self) {
        let name = &self.name;
        assert!(self.agent.is_running(), "{name}");
        assert!(
            !self.host.path("overlap").exists(),
            "two hooks of {name} ran at once"
        );
        let is_ready = self.systemd.is_ready();
        let files = self.on_disk();
        for path in PATHS
            .into_iter()
            .filter(|path| !files.contains_key(*path) && !self.meant.contains(*path))
        {
            assert!(
                !self.had.contains(path),
                "{name} has removed {path}, which nobody meant"
            );
            let was_always_there = self.views.iter().all(|view| view.contains_key(path));
            assert!(
                !(is_ready && was_always_there),
                "{name} is ready without {path}"
            );
        }
        self.had.extend(files.into_keys());

        let seen = self.host.read("seen");
        let lines = seen
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        for run in lines.skip(self.checked_runs).map(parse) {
            let is_known = self
                .views
                .iter()
                .any(|view| self.matches(&run, view, &self.meant));
            assert!(
                is_known,
                "the hook of {name} saw {run:?}, which is none of {:?}",
                self.views
            );
            self.checked_runs += 1;
        }
    }

    /// Whether the host has what the server has now, and its hook has loaded that.
    fn is_current(&self) -> bool {
        let files = self.on_disk();
        self.matches(&files, self.views.last().unwrap(), &BTreeSet::new())
            && parse(&self.host.read("loaded")) == files
    }

    fn converge(&mut self) {
        eventually(
            &format!("{} has {:?}", self.name, self.views.last()),
            || {
                self.check();
                self.is_current() && self.systemd.is_ready()
            },
        );
    }

    fn begin_round(&mut self) {
        self.check();
        let files = self.on_disk();
        let view = self.views.pop().unwrap();
        self.may_linger
            .retain(|path| files.contains_key(path) && !view.contains_key(path));
        self.meant.retain(|path| !view.contains_key(path));
        self.views = vec![view];
        self.had = files.into_keys().collect();
    }
}

/// Reads a line of [`HOOK`].
fn parse(line: &str) -> Files {
    let pairs = line
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("./")?.split_once(':'));
    pairs
        .map(|(path, content)| (path.to_owned(), content.to_owned()))
        .collect()
}
