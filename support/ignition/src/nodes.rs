//! The rules for files, directories and links.

use std::collections::HashSet;

use ignition_config::v3_6::{File, Link, NodeGroup, NodeUser, Storage};

use super::findings::{Fault, Path, Unique};
use super::rules::{Rules, check_absolute, simplified, text};

/// What files, directories and links have in common.
struct Node<'a> {
    at: Path,
    path: &'a str,
    user: &'a Option<NodeUser>,
    group: &'a Option<NodeGroup>,
    mode: Option<i64>,
}

impl Rules {
    /// `unit_files` are the paths that the `systemd` section writes.
    pub(super) fn nodes(
        &mut self,
        at: &Path,
        storage: &Storage,
        unit_files: &HashSet<String>,
    ) -> Result<(), Fault> {
        let mut nodes = Vec::new();
        let mut add = |at, path, user, group, mode| {
            nodes.push(Node {
                at,
                path,
                user,
                group,
                mode,
            });
        };
        let mut directories = HashSet::new();
        let mut links = HashSet::new();
        for (at, it) in at.each("directories", &storage.directories) {
            directories.insert(it.path.as_str());
            add(at, &it.path, &it.user, &it.group, it.mode);
        }
        for (at, it) in at.each("files", &storage.files) {
            self.file(&at, it)?;
            add(at, &it.path, &it.user, &it.group, it.mode);
        }
        for (at, it) in at.each("links", &storage.links) {
            self.link(&at, it, &directories)?;
            links.insert(it.path.as_str());
            add(at, &it.path, &it.user, &it.group, None);
        }

        let link_lengths: HashSet<usize> = links.iter().map(|link| link.len()).collect();
        let mut paths = Unique::new();
        for node in &nodes {
            self.node(node)?;
            let at = node.at.key("path");
            paths.add(&at, node.path)?;
            let is_link =
                |end: usize| link_lengths.contains(&end) && links.contains(&node.path[..end]);
            let is_below_link = node
                .path
                .match_indices('/')
                .skip(1)
                .any(|(end, _)| is_link(end));
            at.require(!is_below_link, "leads through a link of this config")?;
            let is_free = !unit_files.contains(node.path);
            let reason = "must differ from the files of $.systemd.units";
            // Releases from 2.15 on refuse this in every spec.
            at.require(is_free, reason)?;
        }
        Ok(())
    }

    fn node(&mut self, node: &Node) -> Result<(), Fault> {
        check_absolute(&node.at.key("path"), node.path)?;
        let user = node.user.as_ref().map(|user| (user.id, &user.name));
        let group = node.group.as_ref().map(|group| (group.id, &group.name));
        for (key, owner) in [("user", user), ("group", group)] {
            let has_both = owner.is_some_and(|(id, name)| id.is_some() && !text(name).is_empty());
            node.at
                .key(key)
                .require(!has_both, "may have an id or a name, but not both")?;
        }
        let at = node.at.key("mode");
        let mode = node.mode.unwrap_or_default();
        at.require(
            (0..=0o7777).contains(&mode),
            "must be from 0 to 4095; it is decimal, so 0644 is 420",
        )?;
        let reason = "has setuid, setgid or sticky bits, which this spec ignores; it is decimal, so 0644 is 420";
        self.advise(&at, mode <= 0o777 || self.minor >= 6, reason);
        Ok(())
    }

    fn file(&self, at: &Path, file: &File) -> Result<(), Fault> {
        let has_source = file.contents.iter().any(|it| it.source.is_some());
        at.key("overwrite").require(
            has_source || file.overwrite != Some(true),
            "needs contents.source",
        )?;
        if let Some(contents) = &file.contents {
            self.resource(&at.key("contents"), contents)?;
        }
        let mut appended = at.each("append", &file.append);
        appended.try_for_each(|(at, resource)| self.resource(&at, resource))
    }

    fn link(&mut self, at: &Path, link: &Link, directories: &HashSet<&str>) -> Result<(), Fault> {
        let target = text(&link.target);
        at.key("target")
            .require(self.minor < 3 || !target.is_empty(), "is missing")?;
        if link.hard != Some(true) {
            return Ok(());
        }
        let start = if target.starts_with('/') {
            ""
        } else {
            &link.path
        };
        let target = simplified(&format!("{start}/{target}"));
        at.require(
            !directories.contains(target.as_str()),
            "is a hard link to a directory",
        )?;
        let has_owner = link
            .user
            .iter()
            .any(|it| it.id.is_some() || it.name.is_some())
            || link
                .group
                .iter()
                .any(|it| it.id.is_some() || it.name.is_some());
        self.advise(at, !has_owner, "is a hard link, so its owner is ignored");
        Ok(())
    }
}
