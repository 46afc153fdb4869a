//! One file, beside a model that is written from the planning table alone.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use davkeep_testkit::{Action, Bed, Cli, Fault, Result};
use davkeep_tests::{Sshd, builder, eventually, names};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::{Protocol, check_histories};
use crate::provider::{IT, SALT};

type Text = &'static str;

/// Two addresses. The files of the one in use are in the directory `live`, and the other's in `away`.
const ENDPOINTS: [Text; 2] = ["127.0.0.1", "localhost"];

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
    /// A replacement has failed, and has left the old object in the state.
    is_tainted: bool,
    endpoint: Text,
    /// The files of that endpoint, and those of the other one.
    host: BTreeMap<Text, Text>,
    other_host: BTreeMap<Text, Text>,
}

struct Expected {
    action: Option<Action>,
    writes: bool,
    /// `None` where the table does not say.
    warns_of_drift: Option<bool>,
}

fn is_pinned(config: &BTreeMap<Text, Text>) -> bool {
    config.contains_key("round") || config.contains_key("edition")
}

impl Model {
    fn apply(&mut self, outage: bool) -> Expected {
        self.state
            .take_if(|(applied, _)| !self.host.contains_key(applied["path"]));
        let was_tainted = std::mem::take(&mut self.is_tainted) && self.state.is_some();
        let mut action = Some(Action::Create);
        let mut writes = true;
        let mut warns_of_drift = false;
        if let Some((applied, written)) = self.state.clone() {
            let changed = |name: &str| applied.get(name) != self.config.get(name);
            let drifted = self.host[applied["path"]] != written;
            let pinned = is_pinned(&self.config);
            warns_of_drift = drifted && !changed("path") && (pinned || is_pinned(&applied));
            if changed("path") {
                action = Some(Action::Replace);
                self.state = None;
                if !drifted && applied.get("keep") != Some(&"true") {
                    self.host.remove(applied["path"]);
                }
            } else if changed("round") || was_tainted {
                action = Some(Action::Replace);
                self.is_tainted = outage;
            } else {
                writes = changed("edition")
                    || (!pinned && (drifted || self.config["content"] != written));
                action = (writes || changed("salt") || changed("keep")).then_some(Action::Update);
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
            warns_of_drift: (!was_tainted).then_some(warns_of_drift),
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
    for name in ["live", "away"] {
        fs::create_dir(root.join(name))?;
    }
    fs::remove_file(bed.path("provider.tf"))?;
    // The other model checks what a create may overwrite.
    let config = [("path", "/a"), ("content", "one"), ("overwrite", "true")].into();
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
            let file = root.join("live").join(&path[1..]);
            match event {
                Event::Configure(name, Some(value)) => {
                    model.config.insert(name, value);
                }
                Event::Configure(name, None) => {
                    model.config.remove(name);
                }
                Event::RemoteEdit(content) => {
                    fs::write(&file, content)?;
                    // A secret is not written over a file that others may read.
                    fs::set_permissions(file, Permissions::from_mode(0o600))?;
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
                    for (from, to) in [("live", "spare"), ("away", "live"), ("spare", "away")] {
                        fs::rename(root.join(from), root.join(to))?;
                    }
                }
                Event::Interrupt(milliseconds) => ctrl_c = Some(milliseconds),
                Event::TemporaryFault(_) | Event::Outage | Event::Endpoint(_) => {}
            }
        }
        let provider = match &sshd {
            Some(sshd) => sshd.provider(&json!({
                "host": model.endpoint,
                "host_key": sshd.public_key("ed25519"),
                "base_path": root.join("live"),
            })),
            None => {
                let url = bed.server().url().replace(ENDPOINTS[0], model.endpoint);
                json!({ "webdav": { "base_url": format!("{url}/live") } })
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
                assert_ne!(Some(!warns_of_drift), expected.warns_of_drift, "{outcome}");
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
        for (folder, files) in [("live", &model.host), ("away", &model.other_host)] {
            let folder = root.join(folder);
            let read = |name: String| {
                (
                    format!("/{name}"),
                    fs::read_to_string(folder.join(name)).unwrap(),
                )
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
    let histories = prop::collection::vec(prop::collection::vec(events(), 0..4), 8..14);
    check_histories(histories, 2, offset, |history| {
        replay(cli.clone(), protocol, history)
    });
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
