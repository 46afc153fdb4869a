//! A workspace's configuration: several files and trees, and what they should put on the host.

use std::collections::BTreeMap;
use std::fmt::Write;

pub(super) type Text = &'static str;

/// The files `f0` and `f1` take one generated password, and `f2` takes another. `copy` reads `f2`.
pub(super) const FILES: usize = 3;
pub(super) const TREES: usize = 2;
/// What each local build holds. A file's content is the build's name and its own.
pub(super) const BUILDS: [(Text, &[Text]); 3] = [
    ("first", &["index", "docs/a"]),
    ("second", &["index", "key", "docs/a", "docs/b"]),
    ("manual", &["a", "b"]),
];
/// The value of the ephemeral variable that is in each tracked file.
pub(super) const SUPPLIED: Text = "the supplied secret";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Configuration {
    pub(super) files: [Option<File>; FILES],
    pub(super) trees: [Option<Tree>; TREES],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct File {
    pub(super) path: Text,
    pub(super) kind: Kind,
    /// The pin of a generated file, and part of the content of a tracked one.
    pub(super) version: u32,
    pub(super) is_sealed: bool,
    pub(super) creates_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Tracked,
    Versioned,
    Kept,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tree {
    pub(super) path: Text,
    pub(super) build: usize,
    pub(super) excludes_docs: bool,
    pub(super) creates_first: bool,
}

impl File {
    pub(super) fn is_pinned(&self) -> bool {
        self.kind != Kind::Tracked
    }

    /// `None` if it is generated.
    fn content(&self, index: usize) -> Option<String> {
        (!self.is_pinned()).then(|| format!("{SUPPLIED} {index} {}", self.version))
    }
}

impl Configuration {
    /// Each path that a resource has, with its content if that is known. A path may come twice.
    pub(super) fn claims(&self) -> Vec<(String, Option<String>)> {
        let mut claims = Vec::new();
        for (index, file) in self.each_file() {
            claims.push((file.path.to_owned(), file.content(index)));
        }
        for tree in self.trees.iter().flatten() {
            let (build, names) = BUILDS[tree.build];
            let is_excluded = |name: &&Text| tree.excludes_docs && name.starts_with("docs/");
            for name in names.iter().filter(|name| !is_excluded(name)) {
                let path = format!("{}/{name}", tree.path);
                claims.push((path, Some(format!("{build} {name}"))));
            }
        }
        if self.files[2].is_some() {
            claims.push(("/copy".to_owned(), None));
        }
        claims
    }

    pub(super) fn has_conflict(&self) -> bool {
        let claims = self.claims();
        let count = claims.len();
        count != BTreeMap::from_iter(claims).len()
    }

    pub(super) fn shares_a_password(&self) -> bool {
        let is_pinned = |file: &Option<File>| file.is_some_and(|file| file.is_pinned());
        self.files[..2].iter().all(is_pinned)
    }

    pub(super) fn each_file(&self) -> impl Iterator<Item = (usize, File)> {
        let files = self.files.into_iter().enumerate();
        files.filter_map(|(index, file)| Some((index, file?)))
    }

    /// Every resource comes after `terraform_data.before`, and before `terraform_data.after`.
    pub(super) fn to_hcl(&self, recipient: &str) -> String {
        let mut hcl = String::new();
        let mut addresses = Vec::new();
        let mut add = |kind: &str, name: String, body: String, creates_first: bool| {
            addresses.push(format!("{kind}.{name}"));
            let _ = writeln!(
                hcl,
                "resource \"{kind}\" \"{name}\" {{\n{body}depends_on = [terraform_data.before]\n\
                 lifecycle {{ create_before_destroy = {creates_first} }}\n}}"
            );
        };
        for (index, file) in self.each_file() {
            let File { path, version, .. } = file;
            let generated = [
                "${ephemeral.random_password.shared.result}",
                "PASSWORD=${ephemeral.random_password.shared.result}",
                "${ephemeral.random_password.own.result}",
            ][index];
            let (content, pin) = match file.kind {
                Kind::Tracked => (
                    format!("${{var.supplied}} {index} {version}"),
                    String::new(),
                ),
                Kind::Versioned => (generated.into(), format!("content_version = {version}")),
                Kind::Kept => (generated.into(), format!("keepers = {{ n = {version} }}")),
            };
            let mut body = format!("path = \"{path}\"\ninline_content = \"{content}\"\n{pin}\n");
            if file.is_sealed {
                body += &format!("recipients = [\"{recipient}\"]\n");
            }
            add(
                "remotefs_file",
                format!("f{index}"),
                body,
                file.creates_first,
            );
        }
        for (index, tree) in self.trees.iter().enumerate() {
            let Some(tree) = tree else { continue };
            let exclude = if tree.excludes_docs { "\"docs\"" } else { "" };
            let (path, build) = (tree.path, BUILDS[tree.build].0);
            let body =
                format!("path = \"{path}\"\nsource_dir = \"{build}\"\nexclude = [{exclude}]\n");
            add(
                "remotefs_tree",
                format!("t{index}"),
                body,
                tree.creates_first,
            );
        }
        if self.files[2].is_some() {
            let body = "path = \"/copy\"\n\
                        inline_content = \"COPY=${ephemeral.remotefs_file.f2.content}\"\n";
            add("remotefs_file", "copy".into(), body.into(), false);
            hcl += "ephemeral \"remotefs_file\" \"f2\" {\npath = remotefs_file.f2.path\n\
                    revision = remotefs_file.f2.revision\n}\n";
        }
        hcl + &format!(
            "resource \"terraform_data\" \"after\" {{\ntriggers_replace = var.after\n\
             depends_on = [{}]\n\
             provisioner \"local-exec\" {{ command = \"test ! -e fail-after\" }}\n}}\n",
            addresses.join(", ")
        )
    }
}
