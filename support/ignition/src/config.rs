//! Checks a config's JSON against the spec that it names.

use ignition_config::{v3_0, v3_1, v3_2, v3_3, v3_4, v3_5, v3_6};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::decode::Document;
use super::findings::{Fault, Path, Unique};
use super::rules::{Rules, has_entries};

pub(super) const IS_BUTANE: &str = "it is Butane YAML; convert it first, with `butane --strict`";

/// What there is to know about a config that Ignition would accept.
#[derive(Default)]
pub struct Accepted {
    pub warnings: Vec<String>,
    /// Fedora CoreOS then reboots, and fetches the config a second time.
    pub has_kernel_arguments: bool,
}

/// The keys that tell what kind of config a file is.
#[derive(Deserialize)]
struct TopLevel {
    ignition: Metadata,
    /// Only a Butane config has this key.
    variant: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Metadata {
    version: String,
}

/// What every spec has. It is read only to check its types.
#[derive(Deserialize)]
#[expect(dead_code)]
struct Outline {
    storage: Section,
    systemd: Section,
    passwd: Section,
}

#[derive(Deserialize)]
#[expect(dead_code)]
struct Section {
    files: Vec<IgnoredAny>,
    directories: Vec<IgnoredAny>,
    links: Vec<IgnoredAny>,
    disks: Vec<IgnoredAny>,
    raid: Vec<IgnoredAny>,
    filesystems: Vec<IgnoredAny>,
    units: Vec<IgnoredAny>,
    users: Vec<IgnoredAny>,
    groups: Vec<IgnoredAny>,
}

enum Spec {
    /// With this minor version of spec 3.
    Known(u64),
    /// Spec 2, or one that is newer than this program.
    Other,
}

pub(super) fn check(json: &RawValue) -> Result<Accepted, Fault> {
    let document = Document::new(json);
    let top: TopLevel = document.read()?;
    if top.ignition.version.is_empty() {
        return Err(Fault::of_file(match top.variant {
            Some(_) => IS_BUTANE,
            None => "it is JSON, but has no ignition.version",
        }));
    }
    let minor = match spec(&top.ignition.version) {
        Some(Spec::Known(minor)) => minor,
        Some(Spec::Other) => return outline(&document),
        None => {
            let at = Path::root().key("ignition.version");
            return Err(at.fault("is not the version of a spec, such as \"3.4.0\""));
        }
    };
    match minor {
        0 => document.check::<v3_0::Config>(),
        1 => document.check::<v3_1::Config>(),
        2 => document.check::<v3_2::Config>(),
        3 => document.check::<v3_3::Config>(),
        4 => document.check::<v3_4::Config>(),
        5 => document.check::<v3_5::Config>(),
        _ => document.check::<v3_6::Config>(),
    }?;
    let config: v3_6::Config = document.read()?;
    let warnings = document.warnings.into_inner();
    let mut rules = Rules { minor, warnings };
    check_values(&mut rules, &config)?;
    Ok(Accepted {
        warnings: rules.warnings.0,
        has_kernel_arguments: config.kernel_arguments.iter().any(has_arguments),
    })
}

fn outline(document: &Document) -> Result<Accepted, Fault> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Arguments {
        kernel_arguments: v3_6::KernelArguments,
    }
    document.read::<Outline>()?;
    let arguments = document.read::<Arguments>();
    Ok(Accepted {
        warnings: Vec::new(),
        has_kernel_arguments: arguments.is_ok_and(|it| has_arguments(&it.kernel_arguments)),
    })
}

fn has_arguments(section: &v3_6::KernelArguments) -> bool {
    has_entries(&section.should_exist) || has_entries(&section.should_not_exist)
}

fn check_values(rules: &mut Rules, config: &v3_6::Config) -> Result<(), Fault> {
    let root = Path::root();
    rules.ignition(&root.key("ignition"), &config.ignition)?;
    let mut unit_files = Default::default();
    if let Some(systemd) = &config.systemd {
        unit_files = rules.units(&root.key("systemd"), systemd)?;
    }
    if let Some(storage) = &config.storage {
        rules.nodes(&root.key("storage"), storage, &unit_files)?;
        rules.devices(&root.key("storage"), storage)?;
    }
    let mut seen = Unique::new();
    if let Some(passwd) = &config.passwd {
        for (at, user) in root.each("passwd.users", &passwd.users) {
            seen.add(&at, ("user", &user.name))?;
            at.no_repeats("groups", &user.groups)?;
            at.no_repeats("sshAuthorizedKeys", &user.ssh_authorized_keys)?;
        }
        for (at, group) in root.each("passwd.groups", &passwd.groups) {
            seen.add(&at, ("group", &group.name))?;
        }
    }
    if let Some(section) = &config.kernel_arguments {
        let wanted = root.each("kernelArguments.shouldExist", &section.should_exist);
        let unwanted = root.each("kernelArguments.shouldNotExist", &section.should_not_exist);
        for (at, argument) in wanted.chain(unwanted) {
            seen.add(&at, ("argument", argument))?;
        }
    }
    Ok(())
}

/// Ignition knows each spec by its exact version, so `3.4.1` is none. It drops the experimental
/// form of a spec when that spec is released.
fn spec(version: &str) -> Option<Spec> {
    let version = version.strip_suffix('+').unwrap_or(version);
    let (numbers, suffix) = version.split_once('-').unwrap_or((version, ""));
    let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
    let numbers: Vec<u64> = numbers.split('.').map(number).collect::<Option<_>>()?;
    match (&numbers[..], suffix) {
        (&[3, minor @ 0..=6, 0], "") => Some(Spec::Known(minor)),
        ([3, (7..), 0] | [2, 0..=4, 0], "" | "experimental") => Some(Spec::Other),
        _ => None,
    }
}
