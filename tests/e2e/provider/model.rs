//! Random histories through the real CLI, beside a model that is written from the planning table alone.

use std::collections::BTreeMap;

use davkeep_testkit::{Action, Cli, Fault, Result};
use davkeep_tests::{builder, names};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{IT, SALT};

type Text = &'static str;

#[derive(Clone, Debug)]
enum Event {
    /// Sets a variable of the scenario `file`, or unsets it.
    Configure(Text, Option<Text>),
    RemoteEdit(Text),
    RemoteDelete,
    /// A fault that a retry absorbs.
    Hiccup(Fault),
    /// Every upload of the next apply is refused.
    Outage,
}

#[derive(Default)]
struct Model {
    config: BTreeMap<Text, Text>,
    /// The configuration of the last apply that took effect, and the content that was last written.
    state: Option<(BTreeMap<Text, Text>, Text)>,
    host: BTreeMap<Text, Text>,
}

struct Expected {
    action: Option<Action>,
    writes: bool,
    warns_of_drift: bool,
}

impl Model {
    fn apply(&mut self, outage: bool) -> Expected {
        self.state.take_if(|(applied, _)| !self.host.contains_key(applied["path"]));
        let (mut action, mut writes, mut warns_of_drift) = (Some(Action::Create), true, false);
        if let Some((applied, written)) = self.state.clone() {
            let changed = |name: &str| applied.get(name) != self.config.get(name);
            let (drifted, pinned) = (
                self.host[applied["path"]] != written,
                self.config.contains_key("round") || self.config.contains_key("edition"),
            );
            if changed("path") || changed("round") {
                action = Some(Action::Replace);
                self.state = None;
                if !drifted && applied.get("keep") != Some(&"true") {
                    self.host.remove(applied["path"]);
                }
            } else {
                writes = changed("edition") || (!pinned && (drifted || self.config["content"] != written));
                action = (writes || changed("salt") || changed("keep")).then_some(Action::Update);
                warns_of_drift = drifted && !writes;
                if !writes {
                    self.state = Some((self.config.clone(), written));
                }
            }
        }
        if writes && !outage {
            self.host.insert(self.config["path"], self.config["content"]);
            self.state = Some((self.config.clone(), self.config["content"]));
        }
        Expected { action, writes, warns_of_drift }
    }
}

fn events() -> impl Strategy<Value = Event> {
    let contents = || select(&["one", "two", ""][..]);
    let optional = |name: Text, values: &'static [Text]| {
        prop::option::of(select(values)).prop_map(move |value| Event::Configure(name, value))
    };
    let hiccups = vec![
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
        2 => select(hiccups).prop_map(Event::Hiccup),
        1 => Just(Event::Outage),
    ]
}

/// Each batch of events is followed by an apply.
fn replay(cli: Cli, history: Vec<Vec<Event>>) -> Result {
    let bed = builder("file").cli(cli).intercept().start()?;
    let mut model = Model { config: [("path", "/a"), ("content", "one")].into(), ..Model::default() };
    for batch in history {
        let (mut outage, path) =
            (false, model.state.as_ref().map_or(model.config["path"], |(applied, _)| applied["path"]));
        for event in batch {
            match event {
                Event::Configure(name, Some(value)) => drop(model.config.insert(name, value)),
                Event::Configure(name, None) => drop(model.config.remove(name)),
                Event::RemoteEdit(content) => {
                    bed.server().write(path, content)?;
                    model.host.insert(path, content);
                }
                Event::RemoteDelete => model.host.remove(path).map_or(Ok(()), |_| bed.server().remove(path))?,
                Event::Hiccup(fault) if !outage => drop(bed.wire().inject(fault)),
                Event::Hiccup(_) => {}
                Event::Outage => {
                    outage = true;
                    bed.wire().heal();
                    bed.wire().inject(Fault::status(403).on("PUT").always());
                }
            }
        }
        let revision = || {
            Ok::<_, davkeep_testkit::Error>(bed.state()?.resources.get(IT).map(|it| it.attributes["revision"].clone()))
        };
        let before = if bed.path("terraform.tfstate").exists() { revision()? } else { None };
        let expected = model.apply(outage);
        let outcome = bed.step(model.config.clone()).may_fail().without_empty_plan_check().apply()?;
        bed.wire().heal();

        outcome.assert_action(IT, expected.action);
        assert_eq!(outcome.succeeded(), !(outage && expected.writes), "{outcome}");
        assert_eq!(
            outcome.diagnostics.iter().any(|it| it.summary.contains("changed outside")),
            expected.warns_of_drift,
            "{outcome}"
        );
        if outcome.succeeded() {
            assert_eq!(revision()? != before, expected.writes, "{outcome}");
        }
        let host: Result<Vec<_>> = names(bed.server().path("/"))
            .iter()
            .map(|name| Ok((format!("/{name}"), bed.server().read_text(name)?)))
            .collect();
        assert_eq!(
            host?,
            model.host.iter().map(|(path, content)| (path.to_string(), content.to_string())).collect::<Vec<_>>(),
            "{outcome}"
        );
    }
    Ok(())
}

fn explore(cli: Cli, offset: u64) {
    let setting =
        |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().expect("it is a number"));
    let (cases, rng_seed) = (setting("DAVKEEP_CASES", 3) as u32, RngSeed::Fixed(setting("DAVKEEP_SEED", 1) + offset));
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed,
        max_shrink_iters: 40,
        failure_persistence: None,
        ..Config::default()
    });
    let histories = prop::collection::vec(prop::collection::vec(events(), 0..4), 8..14);
    if let Err(failure) = runner
        .run(&histories, |history| replay(cli.clone(), history).map_err(|error| TestCaseError::fail(error.to_string())))
    {
        panic!("{failure}");
    }
}

#[test]
fn terraform_1_11_follows_the_model() {
    explore(Cli::Terraform1_11, 0);
}

#[test]
fn terraform_follows_the_model() {
    explore(Cli::Terraform, 1000);
}

#[test]
fn opentofu_follows_the_model() {
    explore(Cli::OpenTofu, 2000);
}
