//! Several files and trees in one workspace. The model predicts no plan. It checks after each step:
//!
//! - No secret in use was absent, or changed unasked.
//! - An apply fails only for a reason. One that succeeds is true, and the next plan is empty.
//! - State has no quick digest of inline content.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use davkeep_seal::HostKey;
use davkeep_testkit::{Bed, Cli, Fault, Outcome, Result, Secret, Step};
use davkeep_tests::{Sshd, builder};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use sha2::{Digest, Sha256, Sha512};

use super::configuration::{BUILDS, Configuration, FILES, File, Kind, SUPPLIED, TREES, Text, Tree};
use super::{Protocol, check_histories};
use crate::provider::sealed::open;

#[derive(Clone, Debug)]
enum Event {
    SetFile(usize, Option<File>),
    SetTree(usize, Option<Tree>),
    /// Raises the version of these files.
    Rotate(&'static [usize]),
    ToggleSealing(usize),
    /// `-replace`, for a file or a tree.
    Replace(Text),
    /// The host refuses this many writes, and then all. Over SFTP, it refuses each from the first.
    FailWrites(usize),
    /// A resource fails that stands before ours, or after them.
    Fail(Text),
    LoseState,
    /// Another workspace applies the same configuration, and is destroyed.
    SecondWorkspace,
}

struct World {
    bed: Bed,
    sshd: Option<Sshd>,
    root: PathBuf,
    key: HostKey,
    config: Configuration,
    /// Whether the last apply has succeeded with `config`.
    is_settled: bool,
    /// By resource: the pinned files that have kept their path since the last success.
    live: BTreeMap<usize, LiveSecret>,
    contents: BTreeSet<String>,
    nonce: u32,
}

struct LiveSecret {
    file: File,
    content: String,
    may_change: bool,
}

fn events() -> impl Strategy<Value = Event> {
    let paths = select(&["/a", "/b", "/c", "/d", "/e", "/www/key"][..]);
    let kinds = select(&[Kind::Tracked, Kind::Versioned, Kind::Kept, Kind::Kept][..]);
    let files = (paths, kinds, any::<[bool; 2]>()).prop_map(|(path, kind, flags)| File {
        path,
        kind,
        version: 1,
        is_sealed: flags[0],
        creates_first: flags[1],
    });
    let paths = select(&["/www", "/www/docs", "/other"][..]);
    let trees =
        (paths, 0..BUILDS.len(), any::<[bool; 2]>()).prop_map(|(path, build, flags)| Tree {
            path,
            build,
            excludes_docs: flags[0],
            creates_first: flags[1],
        });
    let rotations: [&'static [usize]; 6] = [&[0], &[1], &[2], &[2], &[0, 1], &[0, 1, 2]];
    let rotations = select(rotations.to_vec());
    let addresses = [
        "remotefs_file.f0",
        "remotefs_file.f2",
        "remotefs_tree.t0",
        "remotefs_tree.t1",
    ];
    prop_oneof![
        4 => (0..FILES, prop::option::weighted(0.85, files))
            .prop_map(|(index, file)| Event::SetFile(index, file)),
        4 => (0..TREES, prop::option::weighted(0.85, trees))
            .prop_map(|(index, tree)| Event::SetTree(index, tree)),
        5 => rotations.prop_map(Event::Rotate),
        1 => (0..FILES).prop_map(Event::ToggleSealing),
        3 => select(addresses.to_vec()).prop_map(Event::Replace),
        2 => (0..3usize).prop_map(Event::FailWrites),
        3 => select(&["before", "after"][..]).prop_map(Event::Fail),
        1 => Just(Event::LoseState),
        1 => Just(Event::SecondWorkspace),
    ]
}

impl World {
    fn start(cli: Cli, protocol: Protocol) -> Result<Self> {
        let bed = builder("workspace").cli(cli).intercept().start()?;
        let sshd = (protocol == Protocol::Sftp).then(Sshd::start);
        let root = sshd
            .as_ref()
            .map_or(bed.server().path("/"), |sshd| sshd.path("root"));
        for (build, names) in BUILDS {
            for name in names {
                fs::create_dir_all(bed.path(build).join(name).parent().unwrap())?;
                bed.write(format!("{build}/{name}"), format!("{build} {name}"))?;
            }
        }
        let key = HostKey::generate();
        bed.set_var("supplied", SUPPLIED)
            .set_var("identity", key.to_file());
        let file = |path, kind| File {
            path,
            kind,
            version: 1,
            is_sealed: false,
            creates_first: false,
        };
        let tree = Tree {
            path: "/www",
            build: 0,
            excludes_docs: false,
            creates_first: true,
        };
        let config = Configuration {
            files: [
                ("/a", Kind::Kept),
                ("/b", Kind::Versioned),
                ("/c", Kind::Kept),
            ]
            .map(|(path, kind)| Some(file(path, kind))),
            trees: [Some(tree), None],
        };
        Ok(Self {
            bed,
            sshd,
            root,
            key,
            config,
            is_settled: false,
            live: BTreeMap::new(),
            contents: BTreeSet::new(),
            nonce: 0,
        })
    }

    /// Each batch of events is followed by an apply.
    fn play(&mut self, batch: Vec<Event>) -> Result {
        for event in &batch {
            match event {
                Event::LoseState if self.is_settled => self.lose_state()?,
                Event::SecondWorkspace if self.is_settled => self.use_second_workspace()?,
                _ => {}
            }
        }
        let previous = self.config.clone();
        let mut replaced = BTreeSet::new();
        let mut refused_after = None;
        let mut has_fault = false;
        for event in batch {
            let files = &mut self.config.files;
            match event {
                Event::SetFile(index, file) => files[index] = file,
                Event::SetTree(index, tree) => self.config.trees[index] = tree,
                Event::Rotate(indices) => {
                    for &index in indices {
                        files[index].iter_mut().for_each(|it| it.version += 1);
                    }
                }
                Event::ToggleSealing(index) => {
                    files[index].iter_mut().for_each(|it| it.is_sealed ^= true);
                }
                Event::Replace(address) => drop(replaced.insert(address)),
                Event::FailWrites(after) => refused_after = Some(after),
                Event::Fail(side) => {
                    self.nonce += 1;
                    self.bed.set_var(side, self.nonce.to_string());
                    self.bed.write(format!("fail-{side}"), "")?;
                    has_fault = true;
                }
                Event::LoseState | Event::SecondWorkspace => {}
            }
        }
        if !self.config.has_conflict() {
            self.note_what_is_asked(&replaced);
        }
        self.write_configuration(refused_after)?;

        let before = self.files();
        let mut step = self.bed.step([]).may_fail();
        for address in replaced {
            step = step.arg(format!("-replace={address}"));
        }
        let outcome = self.watch(step, Step::apply)?;
        self.bed.wire().heal();
        for side in ["before", "after"] {
            let _ = fs::remove_file(self.bed.path(format!("fail-{side}")));
        }

        self.is_settled = outcome.succeeded();
        if outcome.succeeded() {
            self.check_success(&before, &outcome);
        } else {
            let has_fault = has_fault || refused_after.is_some();
            if self.check_failure(&outcome, has_fault, &before) {
                self.config = previous;
            }
        }
        self.check_state()
    }

    /// Applies without the state, and then follows the recipe.
    fn lose_state(&mut self) -> Result {
        fs::remove_file(self.bed.path("terraform.tfstate"))?;
        let outcome = self.watch(self.bed.step([]).may_fail(), Step::apply)?;
        assert_eq!(outcome.succeeded(), self.live.is_empty(), "{outcome}");

        let import = |(index, live): (&usize, &LiveSecret)| {
            let path = live.file.path;
            format!("import {{\nto = remotefs_file.f{index}\nid = \"{path}\"\n}}\n")
        };
        let imports: String = self.live.iter().map(import).collect();
        self.bed.write("imports.tf", imports)?;
        let before = self.files();
        let outcome = self.watch(self.bed.step([]), Step::apply)?;
        self.check_success(&before, &outcome);
        self.bed.write("imports.tf", "")
    }

    /// Tracked files are shared on purpose, so the destroy takes them, and an apply follows.
    fn use_second_workspace(&mut self) -> Result {
        let staging = || self.bed.step([]).env("TF_WORKSPACE", "staging");
        let outcome = self.watch(staging().may_fail(), Step::apply)?;
        assert_eq!(outcome.succeeded(), self.live.is_empty(), "{outcome}");
        self.watch(staging().arg("-refresh=false"), Step::destroy)?;

        let before = self.files();
        let outcome = self.watch(self.bed.step([]), Step::apply)?;
        self.check_success(&before, &outcome);
        Ok(())
    }

    fn note_what_is_asked(&mut self, replaced: &BTreeSet<Text>) {
        self.live.retain(|&index, live| {
            let Some(file) = self.config.files[index] else {
                return false;
            };
            live.may_change |= (file.kind, file.version) != (live.file.kind, live.file.version)
                || replaced.contains(&*format!("remotefs_file.f{index}"));
            file.path == live.file.path && file.is_pinned()
        });
    }

    fn write_configuration(&self, refused_after: Option<usize>) -> Result {
        let mut provider = json!({});
        if let Some(sshd) = &self.sshd {
            let mut block = json!({ "base_path": self.root });
            if refused_after.is_some() {
                block["sftp_command"] = json!("/usr/lib/openssh/sftp-server -P write");
            }
            provider = sshd.provider(&block);
        } else if let Some(after) = refused_after {
            let fault = Fault::status(413).on("PUT").after(after).always();
            self.bed.wire().inject(fault);
        }
        provider["age_identity"] = json!("${var.identity}");
        let provider = json!({ "provider": { "remotefs": provider } });
        self.bed.write("provider.tf.json", provider.to_string())?;
        let hcl = self.config.to_hcl(&self.key.recipient());
        self.bed.write("resources.tf", hcl)
    }

    /// Runs a command, during which each secret in use must stay.
    fn watch<'a>(
        &self,
        step: Step<'a>,
        command: fn(Step<'a>) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let paths: Vec<Text> = self.live.values().map(|live| live.file.path).collect();
        let has_ended = AtomicBool::new(false);
        let root = &self.root;
        let (outcome, absent) = std::thread::scope(|scope| {
            // Over WebDAV, the record of requests shows even the shortest absence.
            let watcher = scope.spawn(|| {
                let mut absent = BTreeSet::new();
                while !has_ended.load(Relaxed) {
                    absent.extend(paths.iter().filter(|it| !root.join(&it[1..]).exists()));
                    std::thread::sleep(Duration::from_millis(2));
                }
                absent
            });
            let outcome = command(step);
            has_ended.store(true, Relaxed);
            (outcome, watcher.join().unwrap())
        });
        let outcome = outcome?;
        let absent: BTreeSet<&Text> = absent;
        assert!(absent.is_empty(), "{absent:?} was absent\n{outcome}");
        for request in outcome.requests() {
            let is_lost = request.method == "DELETE" && paths.contains(&&*request.path);
            assert!(!is_lost, "{} was deleted\n{outcome}", request.path);
        }
        let files = self.files();
        for live in self.live.values() {
            let path = live.file.path;
            let found = files.get(path).expect(path);
            let is_kept = live.may_change || *found == live.content;
            assert!(is_kept, "{path} changed unasked\n{outcome}");
        }
        Ok(outcome)
    }

    fn check_success(&mut self, before: &BTreeMap<String, String>, outcome: &Outcome) {
        assert!(!self.config.has_conflict(), "{outcome}");
        let files = self.files();
        for (path, content) in self.config.claims() {
            let found = files.get(&path);
            let is_true = found.is_some_and(|found| content.is_none_or(|it| it == *found));
            assert!(is_true, "{path} holds {found:?}\n{outcome}");
        }
        let content = |index: usize| &files[self.config.files[index].unwrap().path];
        let is_new = |index: usize| {
            before.get(self.config.files[index].unwrap().path) != Some(content(index))
        };
        if self.config.files[2].is_some() {
            assert_eq!(files["/copy"], format!("COPY={}", content(2)), "{outcome}");
        }
        if self.config.shares_a_password() && (is_new(0) || is_new(1)) {
            assert_eq!(*content(1), format!("PASSWORD={}", content(0)), "{outcome}");
        }
        for (index, file) in self.config.each_file() {
            let bytes = fs::read(self.root.join(&file.path[1..])).unwrap();
            assert_eq!(davkeep_seal::is_sealed(&bytes), file.is_sealed, "{outcome}");
            if let Some(live) = self.live.get(&index)
                && (live.file.kind, live.file.version) != (file.kind, file.version)
            {
                assert_ne!(*content(index), live.content, "f{index} is old\n{outcome}");
            }
        }
        let pinned = self.config.each_file().filter(|(_, file)| file.is_pinned());
        let live = pinned.map(|(index, file)| {
            let live = LiveSecret {
                file,
                content: content(index).clone(),
                may_change: false,
            };
            (index, live)
        });
        self.live = live.collect();
    }

    /// Returns whether the configuration was refused, so that its user would take the change back.
    fn check_failure(
        &self,
        outcome: &Outcome,
        has_fault: bool,
        before: &BTreeMap<String, String>,
    ) -> bool {
        let mut is_refused = false;
        for error in outcome
            .diagnostics
            .iter()
            .filter(|it| it.severity == "error")
        {
            let says = |text: &str| error.summary.contains(text);
            let is_newcomer = |(index, file): (usize, File)| {
                says(&format!("{}: a file is already there", file.path))
                    && before.contains_key(file.path)
                    && !self.live.contains_key(&index)
            };
            // The CLI itself cannot order some mixes of `create_before_destroy`.
            let refuses = says("Cycle: ")
                || (says("two resources write") && self.config.has_conflict())
                || (says("keeps its old one") && self.config.shares_a_password())
                || self.config.each_file().any(is_newcomer);
            let is_injected = has_fault && (says("local-exec") || says("413") || says("denied"));
            assert!(refuses || is_injected, "it failed for no reason\n{outcome}");
            is_refused |= refuses;
        }
        is_refused
    }

    fn check_state(&mut self) -> Result {
        let inline = self.files().into_values();
        let is_of_a_tree = |text: &String| BUILDS.iter().any(|(name, _)| text.starts_with(name));
        self.contents.extend(inline.filter(|it| !is_of_a_tree(it)));
        if !self.bed.path("terraform.tfstate").exists() {
            return Ok(());
        }
        for (address, resource) in self.bed.state()?.resources {
            let private = String::from_utf8_lossy(&resource.private);
            let stored = format!("{}{private}", resource.attributes);
            for content in &self.contents {
                let sha256 = hex::encode(Sha256::digest(content));
                let sha512 = hex::encode(Sha512::digest(content));
                let leaks = stored.contains(&sha256) || stored.contains(&sha512);
                assert!(!leaks, "{address} has a digest of {content}");
            }
        }
        Ok(())
    }

    /// What the host has, by path. Sealed files are opened.
    fn files(&self) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        let mut folders = vec![self.root.clone()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                if path.is_dir() {
                    folders.push(path);
                    continue;
                }
                let bytes = fs::read(&path).unwrap();
                let text = open(&self.key, &bytes).or_else(|| String::from_utf8(bytes).ok());
                let name = Path::new("/").join(path.strip_prefix(&self.root).unwrap());
                files.insert(name.to_str().unwrap().to_owned(), text.unwrap());
            }
        }
        files
    }
}

fn check_random_histories(cli: Cli, protocol: Protocol, offset: u64) {
    let histories = prop::collection::vec(prop::collection::vec(events(), 0..4), 7..11);
    check_histories(histories, 2, offset, |history| {
        let mut world = World::start(cli.clone(), protocol)?;
        world.play(Vec::new())?;
        for batch in history {
            world.play(batch)?;
        }
        let secret = world.contents.pop_first().expect("there was a secret");
        world
            .bed
            .assert_nowhere_stored(Secret::from(secret).with_digests());
        Ok(())
    });
}

#[test]
fn terraform_keeps_the_promises() {
    check_random_histories(Cli::Terraform, Protocol::Webdav, 5000);
}

#[test]
fn opentofu_keeps_the_promises() {
    check_random_histories(Cli::OpenTofu, Protocol::Webdav, 6000);
}

#[test]
#[ignore = "run by make interop"]
fn terraform_keeps_the_promises_over_sftp() {
    check_random_histories(Cli::Terraform, Protocol::Sftp, 7000);
}
