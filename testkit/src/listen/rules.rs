//! The three rules: no ephemeral secret, no write-only value and no sensitive value is stored.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use walkdir::WalkDir;
use wildmatch::WildMatch;

use super::calls::{Heard, Write, Written};
use crate::error::{Result, Skipped};
use crate::leaks::{Leak, LeakKind, MIN_LENGTH, Report, Scan, Secret, texts_of_json};
use crate::module::{self, Module};
use crate::state::instances;

const EPHEMERAL: &str = "the ephemeral ";
const SENSITIVE: &str = "the sensitive ";

/// The secrets that a run has been heard to handle.
pub(crate) struct Secrets<'a>(pub(crate) parking_lot::MutexGuard<'a, Heard>);

impl Secrets<'_> {
    /// Takes every value that a command may give to a variable.
    pub(crate) fn note_variables(
        &mut self,
        work: &Path,
        arguments: &[String],
        env: impl Fn(&str) -> Option<OsString>,
    ) -> Result {
        let module = Module::read(work)?;
        let secret_below = module.secret_below(work, 0)?;
        let variables = module.variables;
        let mut files = module::files_in(work, &[".auto.tfvars", ".auto.tfvars.json"])?;
        files.extend(
            ["terraform.tfvars", "terraform.tfvars.json"]
                .map(|it| work.join(it))
                .into_iter()
                .filter(|it| it.exists()),
        );
        let mut values: Vec<(String, Value)> = Vec::new();
        for (before, word) in [&String::new()].into_iter().chain(arguments).zip(arguments) {
            let option = |name: &str| {
                word.strip_prefix(name)
                    .and_then(|rest| rest.strip_prefix('='))
                    .or((before == name).then_some(word))
            };
            files.extend(option("-var-file").map(|file| work.join(file)));
            let pair = option("-var").and_then(|pair| pair.split_once('='));
            values.extend(pair.map(|(name, text)| (name.to_owned(), module::read_value(text))));
        }
        for file in files {
            values.extend(module::read_values(&file)?);
        }
        for (name, variable) in &variables {
            let text = env(&format!("TF_VAR_{name}")).unwrap_or_default();
            values.push((name.clone(), module::read_value(&text.to_string_lossy())));
            values.push((name.clone(), variable.default.clone()));
        }
        for (name, value) in &values {
            let Some(variable) = variables.get(name) else {
                continue;
            };
            let kind = match (variable.is_ephemeral, variable.is_sensitive) {
                (true, _) => EPHEMERAL,
                (false, true) => SENSITIVE,
                (false, false) if secret_below.contains(name) => "a called module's secret, ",
                (false, false) => {
                    let texts = texts_of_json(value).into_iter();
                    self.0
                        .unmarked
                        .extend(texts.map(|text| (text.trim().to_owned(), name.clone())));
                    continue;
                }
            };
            self.note_value(format!("{kind}var.{name}"), value);
        }
        Ok(())
    }

    fn note_value(&mut self, source: String, value: &Value) {
        match value {
            Value::Object(fields) => fields
                .iter()
                .for_each(|(key, it)| self.note_value(format!("{source}.{key}"), it)),
            Value::Array(items) => items
                .iter()
                .for_each(|it| self.note_value(source.clone(), it)),
            Value::String(text) if (1..MIN_LENGTH).contains(&text.trim().len()) => {
                self.0.too_short.insert(source);
            }
            plain => self.0.secrets.extend(
                texts_of_json(plain)
                    .into_iter()
                    .map(|text| (text, source.clone())),
            ),
        }
    }

    /// What may be a leak, though no rule can tell.
    pub(crate) fn doubts(&self) -> BTreeSet<String> {
        let written = self.0.writes.iter().flat_map(|write| &write.values);
        let unmarked = written.filter_map(|value| {
            let name = self.0.unmarked.get(value.text.trim())?;
            Some(format!(
                "var.{name} goes into the write-only {}, but saved plans hold it. If it is a secret, make it ephemeral.",
                value.attribute
            ))
        });
        let too_short = self.0.too_short.iter().map(|source| {
            format!("{source} was not searched for, since it has fewer than {MIN_LENGTH} bytes.")
        });
        unmarked.chain(too_short).collect()
    }

    /// A text as it may be shown.
    pub(crate) fn redact(&self, text: &str) -> Result<String> {
        let written = self
            .0
            .writes
            .iter()
            .flat_map(|write| &write.values)
            .map(|it| &it.text);
        let all: BTreeSet<&String> = self.0.secrets.keys().chain(written).collect();
        Scan::new(all.into_iter().map(Secret::from)).redact(text)
    }

    /// Searches a bed's record, and the logs in its working folder. Each attribute is reported once,
    /// with the first place that has it.
    pub(crate) fn check(&self, bed: &Path, allowed: &[&str]) -> Result<Report> {
        let record = &bed.join("record");
        let is_harmless = |source: &str| {
            let name = source
                .strip_prefix(EPHEMERAL)
                .filter(|it| it.starts_with("var."));
            name.is_some_and(|name| {
                allowed
                    .iter()
                    .any(|pattern| WildMatch::new(pattern).matches(name))
            })
        };
        let secrets = self
            .0
            .secrets
            .iter()
            .filter(|(_, source)| !is_harmless(source));
        let secrets = secrets.map(|(text, source)| Secret::from(text).with_digests().named(source));
        let files = WalkDir::new(bed.join("work/")).into_iter().flatten();
        let logs = files.filter(|it| {
            it.file_type().is_file() && it.path().extension().is_some_and(|it| it == "log")
        });
        let places = logs
            .map(walkdir::DirEntry::into_path)
            .chain([record.clone()]);
        let mut report = Scan::new(secrets).sensitive_values().search(places)?;
        report.leaks.retain(|leak| !is_in_source(leak));
        let mut of_writes = Vec::new();
        self.check_writes(record, &mut of_writes, &mut report.unsearched)?;
        report.leaks.extend(of_writes);
        report.leaks.sort_by_key(|leak| {
            (
                !is_named(leak),
                leak.kind as u8,
                !leak.place.ends_with(".tfstate"),
            )
        });

        let prefix = format!("{}/", record.display());
        let mut seen = HashSet::new();
        let mut named_sources = HashSet::new();
        report.leaks.retain_mut(|leak| {
            leak.place = leak
                .place
                .replace(&prefix, "")
                .replace(&format!("{}/", bed.display()), "");
            leak.attribute = leak.attribute.as_deref().map(as_in_configuration);
            if is_named(leak) {
                named_sources.insert(leak.source.clone());
                return seen.insert((leak.attribute.clone(), None));
            }
            // A saved plan has in its own format what the JSON of it has named already.
            let kind_of_file = leak.place.rsplit('.').next().map(str::to_owned);
            !(leak.place.contains(".tfplan") && named_sources.contains(&leak.source))
                && seen.insert((leak.source.clone(), kind_of_file))
        });
        report
            .leaks
            .retain(|leak| !allowed.iter().any(|pattern| leak.is_at(pattern)));
        let failures = self.0.failures.iter();
        report.unsearched.extend(failures.map(|reason| Skipped {
            place: "the run".to_owned(),
            reason: reason.clone(),
        }));
        Ok(report)
    }

    /// Each resource is searched only for what it was given itself.
    fn check_writes(
        &self,
        record: &Path,
        leaks: &mut Vec<Leak>,
        unsearched: &mut Vec<Skipped>,
    ) -> Result {
        // By address: each different object that a state has held.
        let mut stored: BTreeMap<String, Vec<Value>> = BTreeMap::new();
        for file in module::files_in(record, &[".tfstate"])? {
            let state: Value = serde_json::from_slice(&fs::read(file)?).unwrap_or_default();
            for (address, instance) in instances(&state) {
                let versions = stored.entry(address).or_default();
                if !versions.contains(instance) {
                    versions.push(instance.clone());
                }
            }
        }
        let mut search = |place: &str, writes: &[&Write], objects: Vec<Value>| -> Result {
            let text = String::from_iter(objects.iter().map(Value::to_string));
            let report = Scan::new(writes.iter().flat_map(|it| secrets_of(it)))
                .search_bytes(place, text.as_bytes())?;
            leaks.extend(report.leaks.into_iter().map(|leak| Leak {
                kind: LeakKind::WriteOnly,
                ..leak
            }));
            unsearched.extend(report.unsearched);
            Ok(())
        };
        for (address, versions) in &stored {
            let writes: Vec<&Write> = self
                .0
                .writes
                .iter()
                .filter(|write| has_made(write, address, versions))
                .collect();
            if !writes.is_empty() {
                let object = |it: &Value| json!({ "mode": "managed", "address": address, "values": it["attributes"], "private": it["private"], "identity": it["identity"] });
                search(
                    "terraform.tfstate",
                    &writes,
                    versions.iter().map(object).collect(),
                )?;
            }
        }
        let mut searched = HashSet::new();
        for write in &self.0.writes {
            let texts: Vec<&String> = write.values.iter().map(|it| &it.text).collect();
            if let Written::Planned(private) = &write.outcome
                && !private.is_empty()
                && searched.insert((texts, private))
            {
                let object = json!({ "mode": "managed", "address": format!("{}.*", write.resource_type), "private": STANDARD.encode(private) });
                search("saved.tfplan", &[write], vec![object])?;
            }
        }
        Ok(())
    }
}

/// The calls to a provider do not name the resource. Its new state does.
fn has_made(write: &Write, address: &str, versions: &[Value]) -> bool {
    let Written::Applied(strings) = &write.outcome else {
        return false;
    };
    let is_result = |instance: &Value| {
        strings
            .iter()
            .all(|(key, text)| instance["attributes"][key] == **text)
    };
    let of_type = format!(".{}.", write.resource_type);
    let address = format!(".{address}");
    address.contains(&of_type)
        && !address.contains(&format!(".data{of_type}"))
        && versions.iter().any(is_result)
}

fn secrets_of(write: &Write) -> Vec<Secret> {
    let mut secrets = Vec::new();
    for value in &write.values {
        let decoded = STANDARD
            .decode(&value.text)
            .ok()
            .filter(|it| value.attribute.contains("base64") && it.trim_ascii().len() >= MIN_LENGTH);
        let forms = decoded
            .map(Secret::from)
            .into_iter()
            .chain([Secret::from(&value.text)]);
        secrets.extend(forms.map(|it| {
            it.with_digests()
                .named(format!("the write-only {}", value.attribute))
        }));
    }
    secrets
}

/// A plan holds a copy of the module, with the defaults of its variables. Its JSON also lists those
/// of ephemeral variables as values. What it really stores is in the saved plan.
fn is_in_source(leak: &Leak) -> bool {
    let attribute = leak.attribute.as_deref().unwrap_or_default();
    let is_of_json = leak.place.ends_with("-show.stdout")
        && ["configuration.", "variables.", "var."]
            .iter()
            .any(|it| attribute.starts_with(it));
    // The rule for sensitive values names the variable itself.
    let is_own_place = leak.place.ends_with("!tfplan")
        && leak
            .source
            .as_ref()
            .is_some_and(|it| it.starts_with(SENSITIVE));
    is_of_json || is_own_place || leak.place.contains("!tfconfig/")
}

/// Whether its attribute is an address, as opposed to a line or a bare key.
fn is_named(leak: &Leak) -> bool {
    let is_stored = [
        ".tfstate",
        ".tfplan",
        "!tfstate",
        "!tfstate-prev",
        "-show.stdout",
    ]
    .iter()
    .any(|end| leak.place.ends_with(end));
    is_stored
        && leak
            .attribute
            .as_ref()
            .is_some_and(|name| name.contains('.'))
}

fn as_in_configuration(name: &str) -> String {
    let prefixes = [
        "outputs.",
        "output_changes.",
        "planned_values.outputs.",
        "prior_state.values.outputs.",
    ];
    match prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)) {
        Some(rest) => format!("output.{}", rest.split('.').next().unwrap_or_default()),
        None => name.to_owned(),
    }
}
