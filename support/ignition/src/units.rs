//! The rules for systemd's units.

use std::collections::{HashMap, HashSet};

use ignition_config::v3_6::Systemd;

use super::findings::{Fault, Path, Unique};
use super::rules::{Rules, text};
use super::unit_syntax;

const UNIT_TYPES: [&str; 12] = [
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "snapshot",
    "slice",
    "scope",
];
const FOLDER: &str = "/etc/systemd/system";

impl Rules {
    /// Returns the paths of the files that the units make.
    pub(super) fn units(&mut self, at: &Path, section: &Systemd) -> Result<HashSet<String>, Fault> {
        let mut files = HashSet::new();
        let mut names = Unique::new();
        let mut can_install = HashMap::new();
        for (at, unit) in at.each("units", &section.units) {
            let name = &unit.name;
            let has_type = name
                .rsplit_once('.')
                .is_some_and(|(_, end)| UNIT_TYPES.contains(&end));
            at.key("name")
                .require(has_type, "must end in a unit's type, such as .service")?;
            names.add(&at, name)?;
            if let Some(has_install) = read(&at, &unit.contents)? {
                can_install.insert(name.clone(), has_install);
                files.insert(format!("{FOLDER}/{name}"));
            }
            let mut dropins = Unique::new();
            for (at, dropin) in at.each("dropins", &unit.dropins) {
                at.key("name")
                    .require(dropin.name.ends_with(".conf"), "must end in .conf")?;
                dropins.add(&at, &dropin.name)?;
                if read(&at, &dropin.contents)?.is_some() {
                    files.insert(format!("{FOLDER}/{name}.d/{}", dropin.name));
                }
            }
        }
        for (at, unit) in at.each("units", &section.units) {
            let template = unit
                .name
                .split_once('@')
                .map(|(stem, _)| format!("{stem}@.service"));
            let mut sources = template.iter().chain([&unit.name]);
            let lacks_install = sources.any(|name| can_install.get(name) == Some(&false));
            let reason = "is enabled, but has no [Install] section, so that does nothing";
            self.advise(&at, unit.enabled != Some(true) || !lacks_install, reason);
        }
        Ok(files)
    }
}

/// Whether the text has a setting under `[Install]`. `None` if it is empty.
fn read(at: &Path, contents: &Option<String>) -> Result<Option<bool>, Fault> {
    match text(contents) {
        "" => Ok(None),
        contents => unit_syntax::check(contents)
            .map(Some)
            .map_err(|reason| at.key("contents").fault(&reason)),
    }
}
