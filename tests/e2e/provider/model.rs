//! Random histories through the real CLI, beside a model that is written from the planning table
//! alone.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use davkeep_testkit::{Action, Bed, Cli, Fault, Result};
use davkeep_tests::{Sshd, builder, eventually, names};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::{IT, SALT};

type Text = &'static str;

/// Two directories, each of which stands for a host.
const ENDPOINTS: [Text; 2] = ["one", "two"];

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Webdav,
    Sftp,
}

#[derive(Clone, Debug)]
enum Event {
    /// Sets a variable of the scenario `file`, or unsets it.
    Configure(Text, Option<Text>),
    RemoteEdit(Text),
    RemoteDelete,
    /// A fault that a retry absorbs.
    TemporaryFault(Fault),
    /// Every upload of the next apply is refused.
    Outage,
    /// Points the provider at one of the [`ENDPOINTS`].
    Endpoint(Text),
    /// Ctrl-C, this many milliseconds after the plan. Another apply follows.
    Interrupt(u64),
}

#[derive(Default)]
struct Model {
    config: BTreeMap<Text, Text>,
    /// The configuration of the last apply that took effect, and the content that was last written.
    state: Option<(BTreeMap<Text, Text>, Text)>,
    endpoint: Text,
    /// The files of that endpoint, and those of the other one.
    host: BTreeMap<Text, Text>,
    other_host: BTreeMap<Text, Text>,
}

struct Expected {
    action: Option<Action>,
    writes: bool,
    warns_of_drift: bool,
}

impl Model {
    fn apply(&mut self, outage: bool) -> Expected {
        self.state
            .take_if(|(applied, _)| !self.host.contains_key(applied["path"]));
        let mut action = Some(Action::Create);
        let mut writes = true;
        let mut warns_of_drift = false;
        if let Some((applied, written)) = self.state.clone() {
            let changed = |name: &str| applied.get(name) != self.config.get(name);
            let drifted = self.host[applied["path"]] != written;
            let pinned = self.config.contains_key("round") || self.config.contains_key("edition");
            if changed("path") || changed("round") {
                action = Some(Action::Replace);
                self.state = None;
                if !drifted && applied.get("keep") != Some(&"true") {
                    self.host.remove(applied["path"]);
                }
            } else {
                writes = changed("edition")
                    || (!pinned && (drifted || self.config["content"] != written));
                action = (writes || changed("salt") || changed("keep")).then_some(Action::Update);
                warns_of_drift = drifted && !writes;
                if !writes {
                    self.state = Some((self.config.clone(), written));
                }
            }
        }
        if writes && !outage {
            self.host
                .insert(self.config["path"], self.config["content"]);
            self.state = Some((self.config.clone(), self.config["content"]));
        }
        Expected {
            action,
            writes,
            warns_of_drift,
        }
    }
}

fn events() -> impl Strategy<Value = Event> {
    let contents = || select(&["one", "two", ""][..]);
    let optional = |name: Text, values: &'static [Text]| {
        prop::option::of(select(values)).prop_map(move |value| Event::Configure(name, value))
    };
    let temporary_faults = vec![
        Fault::status(503),
        Fault::cut_mid_body(),
        Fault::lost_reply().on("PUT"),
        Fault::lost_reply().on("DELETE"),
        Fault::restart(),
    ];
    prop_oneof![
        3 => contents().prop_map(|content| Event::Configure("content", Some(content))),
        1 => select(&["/a", "/b"][..]).prop_map(|path| Event::Configure("path", Some(path))),
        1 => optional("round", &["1", "2"]),
        2 => optional("edition", &["1", "2"]),
        2 => optional("salt", &[SALT, "ffeeddccbbaa99887766554433221100"]),
        1 => optional("keep", &["true"]),
        3 => contents().prop_map(Event::RemoteEdit),
        1 => Just(Event::RemoteDelete),
        2 => select(temporary_faults).prop_map(Event::TemporaryFault),
        1 => Just(Event::Outage),
        2 => select(&ENDPOINTS[..]).prop_map(Event::Endpoint),
        3 => (0..200u64).prop_map(Event::Interrupt),
    ]
}

/// Presses Ctrl-C in an apply, some time after its plan.
fn interrupt(bed: &Bed, model: &Model, milliseconds: u64) -> Result {
    let running = bed.step(model.config.clone()).start_apply()?;
    let record = bed.path("../record");
    let output = record.join(
        names(&record)
            .iter()
            .rfind(|name| name.ends_with(".stdout"))
            .unwrap(),
    );
    eventually("the plan is made", || {
        fs::read_to_string(&output)
            .unwrap()
            .contains("change_summary")
    });
    // This waits for nothing. The seeded random delay picks the instant of the interrupt.
    std::thread::sleep(Duration::from_millis(milliseconds));
    running.interrupt().map(drop)
}

/// Each batch of events is followed by an apply.
fn replay(cli: Cli, protocol: Protocol, history: Vec<Vec<Event>>) -> Result {
    let bed = builder("file").cli(cli).intercept().start()?;
    let sshd = (protocol == Protocol::Sftp).then(Sshd::start);
    let root = sshd
        .as_ref()
        .map_or(bed.server().path("/"), |sshd| sshd.path("root"));
    for name in ENDPOINTS {
        fs::create_dir(root.join(name))?;
    }
    fs::remove_file(bed.path("provider.tf"))?;
    let config = [("path", "/a"), ("content", "one")].into();
    let mut model = Model {
        config,
        endpoint: ENDPOINTS[0],
        ..Model::default()
    };
    for batch in history {
        let path = model
            .state
            .as_ref()
            .map_or(model.config["path"], |(applied, _)| applied["path"]);
        let mut outage = false;
        let mut ctrl_c = None;
        for event in batch {
            let file = root.join(model.endpoint).join(&path[1..]);
            match event {
                Event::Configure(name, Some(value)) => {
                    model.config.insert(name, value);
                }
                Event::Configure(name, None) => {
                    model.config.remove(name);
                }
                Event::RemoteEdit(content) => {
                    fs::write(file, content)?;
                    model.host.insert(path, content);
                }
                Event::RemoteDelete => {
                    if model.host.remove(path).is_some() {
                        fs::remove_file(file)?;
                    }
                }
                Event::TemporaryFault(fault) if !outage => {
                    bed.wire().inject(fault);
                }
                Event::Outage if protocol == Protocol::Webdav => {
                    outage = true;
                    bed.wire().heal();
                    bed.wire().inject(Fault::status(403).on("PUT").always());
                }
                Event::Endpoint(name) if name != model.endpoint => {
                    model.endpoint = name;
                    std::mem::swap(&mut model.host, &mut model.other_host);
                }
                Event::Interrupt(milliseconds) => ctrl_c = Some(milliseconds),
                Event::TemporaryFault(_) | Event::Outage | Event::Endpoint(_) => {}
            }
        }
        let provider = match &sshd {
            Some(sshd) => sshd.provider(&json!({ "base_path": root.join(model.endpoint) })),
            None => {
                json!({
                    "webdav": { "base_url": format!("{}/{}", bed.server().url(), model.endpoint) },
                })
            }
        };
        bed.write(
            "provider.tf.json",
            json!({ "provider": { "remotefs": provider } }).to_string(),
        )?;

        let revision = || -> Result<_> {
            Ok(bed
                .state()?
                .resources
                .get(IT)
                .map(|resource| resource.attributes["revision"].clone()))
        };
        let before = if bed.path("terraform.tfstate").exists() {
            revision()?
        } else {
            None
        };
        let expected = model.apply(outage);
        let step = bed.step(model.config.clone());
        let outcome = match ctrl_c.filter(|_| !outage) {
            Some(milliseconds) => {
                interrupt(&bed, &model, milliseconds)?;
                step.apply()?
            }
            None => {
                let outcome = step.may_fail().without_empty_plan_check().apply()?;
                outcome.assert_action(IT, expected.action);
                let warns_of_drift = outcome
                    .diagnostics
                    .iter()
                    .any(|diagnostic| diagnostic.summary.contains("changed outside"));
                assert_eq!(warns_of_drift, expected.warns_of_drift, "{outcome}");
                outcome
            }
        };
        bed.wire().heal();

        assert_eq!(
            outcome.succeeded(),
            !(outage && expected.writes),
            "{outcome}"
        );
        if outcome.succeeded() && ctrl_c.is_none() {
            assert_eq!(revision()? != before, expected.writes, "{outcome}");
        }
        for endpoint in ENDPOINTS {
            let folder = root.join(endpoint);
            let read = |name: String| {
                (
                    format!("/{name}"),
                    fs::read_to_string(folder.join(name)).unwrap(),
                )
            };
            let files = if endpoint == model.endpoint {
                &model.host
            } else {
                &model.other_host
            };
            assert_eq!(
                names(&folder).into_iter().map(read).collect::<Vec<_>>(),
                files
                    .iter()
                    .map(|(path, content)| (path.to_string(), content.to_string()))
                    .collect::<Vec<_>>(),
                "{outcome}"
            );
        }
    }
    Ok(())
}

fn check_random_histories(cli: Cli, protocol: Protocol, offset: u64) {
    let setting = |name: &str, default: u64| {
        std::env::var(name).map_or(default, |text| text.parse().expect("it is a number"))
    };
    let cases = setting("DAVKEEP_CASES", 3) as u32;
    let rng_seed = RngSeed::Fixed(setting("DAVKEEP_SEED", 1) + offset);
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed,
        max_shrink_iters: 40,
        failure_persistence: None,
        ..Config::default()
    });
    let histories = prop::collection::vec(prop::collection::vec(events(), 0..4), 8..14);
    if let Err(failure) = runner.run(&histories, |history| {
        replay(cli.clone(), protocol, history)
            .map_err(|error| TestCaseError::fail(error.to_string()))
    }) {
        panic!("{failure}");
    }
}

#[test]
fn terraform_1_11_follows_the_model() {
    check_random_histories(Cli::Terraform1_11, Protocol::Webdav, 0);
}

#[test]
fn terraform_follows_the_model() {
    check_random_histories(Cli::Terraform, Protocol::Webdav, 1000);
}

#[test]
fn opentofu_follows_the_model() {
    check_random_histories(Cli::OpenTofu, Protocol::Webdav, 2000);
}

#[test]
#[ignore = "run by make interop"]
fn terraform_follows_the_model_over_sftp() {
    check_random_histories(Cli::Terraform, Protocol::Sftp, 3000);
}

#[test]
#[ignore = "run by make interop"]
fn opentofu_follows_the_model_over_sftp() {
    check_random_histories(Cli::OpenTofu, Protocol::Sftp, 4000);
}
