//! The rules for disks, RAID, file systems and LUKS.

use std::collections::HashMap;

use ignition_config::v3_6::{Clevis, Disk, Filesystem, Luks, Partition, Raid, Storage};
use serde::de::IgnoredAny;

use super::findings::{Fault, Path, Unique};
use super::rules::{Rules, check_absolute, has_entries, text};
use super::urls;

/// Each partition is compared with each other.
const MAX_PARTITIONS: usize = 1000;

impl Rules {
    pub(super) fn devices(&mut self, at: &Path, storage: &Storage) -> Result<(), Fault> {
        let mut disks = HashMap::new();
        let mut seen = Unique::new();
        for (at, disk) in at.each("disks", &storage.disks) {
            self.disk(&at, disk)?;
            seen.add(&at, ("disk", &disk.device))?;
            disks.insert(&disk.device, disk);
        }
        for (at, raid) in at.each("raid", &storage.raid) {
            check_raid(&at, raid)?;
            seen.add(&at, ("raid", &raid.name))?;
        }
        for (at, luks) in at.each("luks", &storage.luks) {
            self.luks(&at, luks)?;
            seen.add(&at, ("luks", &luks.name))?;
        }
        for (at, filesystem) in at.each("filesystems", &storage.filesystems) {
            self.filesystem(&at, filesystem)?;
            seen.add(&at, ("filesystem", &filesystem.device))?;
            if let Some(disk) = disks.get(&filesystem.device) {
                let reason = "overwrites the partitions of its disk";
                self.advise(&at, !has_entries(&disk.partitions), reason);
                let is_wiped_unasked =
                    disk.wipe_table == Some(true) && filesystem.wipe_filesystem != Some(true);
                self.advise(
                    &at,
                    !is_wiped_unasked,
                    "is wiped by the wipeTable of its disk",
                );
            }
        }
        Ok(())
    }

    fn disk(&mut self, at: &Path, disk: &Disk) -> Result<(), Fault> {
        check_absolute(&at.key("device"), &disk.device)?;
        let partitions = disk.partitions.as_deref().unwrap_or_default();
        let list = at.key("partitions");
        list.require(
            partitions.len() <= MAX_PARTITIONS,
            "has more than 1,000 entries",
        )?;
        let mut numbers = Unique::new();
        let mut labels = Unique::new();
        let mut extents: Vec<(i64, i64)> = Vec::new();
        for (at, partition) in at.each("partitions", &disk.partitions) {
            check_partition(&at, partition)?;
            if has_number(partition) {
                numbers.add(&at.key("number"), partition.number)?;
            }
            if let Some(label) = &partition.label {
                labels.add(&at.key("label"), label)?;
            }
            if let Some(own) = extent(partition) {
                let overlaps = |other: &(i64, i64)| reaches(own, *other) || reaches(*other, own);
                at.require(
                    !extents.iter().any(overlaps),
                    "overlaps an earlier partition",
                )?;
                extents.push(own);
            }
        }
        let deletes = partitions.iter().any(|it| it.should_exist == Some(false));
        let is_clear = !deletes || partitions.iter().all(has_number);
        let reason = "must all have a number if one has shouldExist false";
        // Releases before 2.27 refuse this in every spec.
        list.require(is_clear, reason)
    }

    fn filesystem(&self, at: &Path, filesystem: &Filesystem) -> Result<(), Fault> {
        check_absolute(&at.key("device"), &filesystem.device)?;
        if !text(&filesystem.path).is_empty() {
            check_absolute(&at.key("path"), text(&filesystem.path))?;
        }
        let longest_label = match text(&filesystem.format) {
            "" => {
                let texts = [&filesystem.path, &filesystem.label, &filesystem.uuid];
                let has_settings = texts.iter().any(|value| !text(value).is_empty())
                    || filesystem.wipe_filesystem == Some(true)
                    || has_entries(&filesystem.options)
                    || has_entries(&filesystem.mount_options);
                return at.key("format").require(!has_settings, "is missing");
            }
            "ext4" => 16,
            "btrfs" => 256,
            "xfs" => 12,
            "swap" => 15,
            "vfat" => 11,
            "none" if self.minor >= 3 => usize::MAX,
            _ => {
                let reason = "must be ext4, btrfs, xfs, swap or vfat, or from spec 3.3 on none";
                return Err(at.key("format").fault(reason));
            }
        };
        check_label(at, &filesystem.label, longest_label)
    }

    fn luks(&self, at: &Path, luks: &Luks) -> Result<(), Fault> {
        at.key("name")
            .require(!luks.name.contains('/'), "may hold no slash")?;
        check_label(at, &luks.label, 47)?;
        check_absolute(&at.key("device"), text(&luks.device))?;
        at.no_repeats("openOptions", &luks.open_options)?;
        let mut has_other_key = false;
        if let Some(key_file) = &luks.key_file {
            self.resource(&at.key("keyFile"), key_file)?;
            has_other_key = !text(&key_file.source).is_empty();
        }
        if let Some(clevis) = &luks.clevis {
            has_other_key |= self.clevis(&at.key("clevis"), clevis)?;
        }
        let uses_cex = luks.cex.iter().any(|cex| cex.enabled == Some(true));
        at.key("cex").require(
            !(uses_cex && has_other_key),
            "cannot go with clevis or a keyFile",
        )
    }

    /// Returns whether it has any pin.
    fn clevis(&self, at: &Path, clevis: &Clevis) -> Result<bool, Fault> {
        let mut servers = Unique::new();
        for (at, tang) in at.each("tang", &clevis.tang) {
            at.key("url").require(
                urls::is_http(text(&tang.url)),
                "must be an http: or https: URL",
            )?;
            at.key("thumbprint")
                .require(!text(&tang.thumbprint).is_empty(), "is missing")?;
            let advertisement = text(&tang.advertisement);
            let is_json = serde_json::from_str::<IgnoredAny>(advertisement).is_ok();
            at.key("advertisement")
                .require(is_json || advertisement.is_empty(), "must be JSON")?;
            servers.add(&at, &tang.url)?;
        }
        let has_usual_pins = has_entries(&clevis.tang)
            || clevis.tpm2 == Some(true)
            || clevis.threshold.unwrap_or_default() != 0;
        let Some(custom) = &clevis.custom else {
            return Ok(has_usual_pins);
        };
        let at = at.key("custom");
        let pin = text(&custom.pin);
        let config = text(&custom.config);
        let is_spec_3_2 = self.minor == 2;
        let is_set = !pin.is_empty()
            || !config.is_empty()
            || (custom.needs_network == Some(true) && !is_spec_3_2);
        if is_set {
            at.key("pin").require(!pin.is_empty(), "is missing")?;
            let is_known = matches!(pin, "tpm2" | "tang" | "sss") || self.minor >= 6;
            at.key("pin")
                .require(is_known, "must be tpm2, tang or sss")?;
            at.key("config").require(!config.is_empty(), "is missing")?;
        }
        let is_mixed = has_usual_pins && (is_set || is_spec_3_2);
        at.require(!is_mixed, "cannot go with tang, tpm2 or threshold")?;
        Ok(has_usual_pins || is_set)
    }
}

fn check_partition(at: &Path, partition: &Partition) -> Result<(), Fault> {
    let mut has_settings =
        partition.label.is_some() || partition.start_mib.is_some() || partition.size_mib.is_some();
    for (key, guid) in [
        ("guid", &partition.guid),
        ("typeGuid", &partition.type_guid),
    ] {
        let guid = text(guid);
        has_settings |= !guid.is_empty();
        let is_guid = guid.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && guid.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
        at.key(key)
            .require(is_guid || guid.is_empty(), "must be a GUID")?;
    }
    at.require(
        partition.should_exist != Some(false) || !has_settings,
        "has shouldExist false, so it may have only a number",
    )?;
    at.require(
        has_number(partition) || partition.label.is_some(),
        "needs a number or a label",
    )?;
    at.key("label")
        .require(!text(&partition.label).contains(':'), "may hold no colon")?;
    check_label(at, &partition.label, 36)
}

fn has_number(partition: &Partition) -> bool {
    partition.number.unwrap_or_default() != 0
}

/// Its first and last MiB, if the config sets them.
fn extent(partition: &Partition) -> Option<(i64, i64)> {
    let start = partition.start_mib.filter(|start| *start != 0)?;
    match partition.size_mib? {
        0 => Some((start, start)),
        size => Some((start, start.wrapping_add(size).wrapping_sub(1))),
    }
}

/// Whether the first extent starts or ends in the second, or surrounds it.
fn reaches((start, end): (i64, i64), (first, last): (i64, i64)) -> bool {
    let other = first..=last;
    other.contains(&start) || other.contains(&end) || (start < first && end > last)
}

fn check_raid(at: &Path, raid: &Raid) -> Result<(), Fault> {
    match text(&raid.level) {
        "linear" | "raid0" | "0" | "stripe" => at.key("spares").require(
            raid.spares.unwrap_or_default() == 0,
            "must be 0 for this level",
        )?,
        "raid1" | "1" | "mirror" | "raid4" | "4" | "raid5" | "5" | "raid6" | "6" | "raid10"
        | "10" => {}
        _ => return Err(at.key("level").fault("must be a RAID level, such as raid1")),
    }
    at.key("devices")
        .require(has_entries(&raid.devices), "is missing")?;
    at.no_repeats("devices", &raid.devices)?;
    let mut devices = at.each("devices", &raid.devices);
    devices.try_for_each(|(at, device)| check_absolute(&at, device))
}

fn check_label(at: &Path, label: &Option<String>, longest: usize) -> Result<(), Fault> {
    let reason = format!("is longer than {longest} bytes");
    at.key("label")
        .require(text(label).len() <= longest, &reason)
}
