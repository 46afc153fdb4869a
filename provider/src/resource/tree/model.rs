//! The attributes of a tree, and the patterns in its `exclude`.

use std::path::Path;

use glob::{MatchOptions, Pattern};
use icu_normalizer::ComposingNormalizer;

use crate::endpoint::{EndpointBlocks, LocationConfig};
use crate::framework::{
    Attr, Diagnostic, Model, Result, Set, computed, flatten, model, optional, required,
};
use crate::resource::location::{self, directory_path};

/// Each pair of braces multiplies the patterns that every file is held against.
const MAX_ALTERNATIVES: usize = 1000;

model! {
    pub(crate) struct TreeModel {
        path: Attr<String> = directory_path(),
        source_dir: Attr<String> = required("The local folder to copy."),
        exclude: Attr<Set<String>> =
            optional("Patterns of files and folders to leave out, such as `.git` or `*.{env,key}`."),
        content_version: Attr<String> = optional(
            "Pins the tree: the source is read only at apply, and only if this value has changed \
             or the host has drifted."
        ),
        changes: Attr<String> = computed(
            "How many files the apply adds, changes and removes. It names up to 100 removals, and \
             the first three of the others."
        ),
        digest: Attr<String> =
            computed("A SHA-256 of all names and contents. It changes when any of them does."),
        manifest: Attr<String> = computed(
            "The provider's record of what it wrote. It is sensitive only to keep plans short."
        )
        .sensitive(),
        url: Attr<String> = computed("Where the folder is."),
        endpoint: EndpointBlocks = flatten(),
    }
}

impl TreeModel {
    pub(super) fn location(&self) -> LocationConfig {
        location::new(&self.path, &self.endpoint)
    }

    /// Those that are known.
    pub(super) fn patterns(&self) -> impl Iterator<Item = &str> {
        let given = self.exclude.known().into_iter().flat_map(|set| &set.0);
        given.filter_map(|text| text.as_deref())
    }

    /// An unknown version counts, because the source may be as unfinished as it is.
    pub(super) fn is_pinned(&self) -> bool {
        !self.content_version.is_null()
    }
}

/// Each pattern matches a whole path in the tree.
pub(super) struct Exclude(Vec<Pattern>);

impl Exclude {
    /// Passes over the patterns that are still unknown.
    pub(super) fn parse(config: &TreeModel) -> Result<Self> {
        let mut patterns = Vec::new();
        for text in config.patterns() {
            patterns.extend(compile(text).map_err(|reason| {
                Diagnostic::error(format!("invalid pattern {text:?}"), reason)
                    .at(TreeModel::names().exclude)
            })?);
        }
        Ok(Self(patterns))
    }

    pub(super) fn matches(&self, path: &Path) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let path = path.to_string_lossy();
        // Terraform has composed the accents in the patterns.
        let path = ComposingNormalizer::new_nfc().normalize(&path);
        self.0
            .iter()
            .any(|pattern| pattern.matches_with(&path, options))
    }

    /// Whether it leaves out this file, or a directory above it.
    pub(super) fn covers(&self, file: &Path) -> bool {
        let mut paths = file.ancestors().filter(|it| !it.as_os_str().is_empty());
        paths.any(|path| self.matches(path))
    }
}

fn compile(text: &str) -> Result<Vec<Pattern>, &'static str> {
    if text.starts_with('!') {
        return Err("A pattern cannot be negated. Write \\! for that character.");
    }
    let mut patterns = Vec::new();
    let alternatives = alternatives(&mut text.chars(), false)?;
    for alternative in alternatives.iter().filter(|it| !it.is_empty()) {
        patterns.push(Pattern::new(&anchored(alternative)).map_err(|error| error.msg)?);
    }
    // Whoever excludes `{id}.js` may mean the file of that very name.
    if text.contains('{') {
        patterns.extend(Pattern::new(&anchored(text)));
    }
    Ok(patterns)
}

/// As in .gitignore, a pattern without a slash inside it matches at any depth.
fn anchored(pattern: &str) -> String {
    let trimmed = pattern.trim_end_matches('/');
    if !trimmed.contains('/') {
        return format!("**/{trimmed}");
    }
    let from_top = trimmed.trim_start_matches("./").trim_start_matches('/');
    from_top.to_owned()
}

/// Turns a pattern of `fileset()` into patterns of the `glob` crate, which has no `{a,b}`, `[^a]`
/// or `\`. Inside braces, it reads up to the closing one.
fn alternatives(
    rest: &mut std::str::Chars,
    is_in_braces: bool,
) -> Result<Vec<String>, &'static str> {
    let mut finished = Vec::new();
    let mut current = vec![String::new()];
    loop {
        let endings = match rest.next() {
            None if is_in_braces => return Err("A { is not closed. Write \\{ for that character."),
            None => break,
            Some('}') if is_in_braces => break,
            Some(',') if is_in_braces => {
                finished.append(&mut current);
                current.push(String::new());
                continue;
            }
            Some('{') => alternatives(rest, true)?,
            Some('[') => vec![class(rest)?],
            // On Windows it separates directories.
            Some('\\') if !cfg!(windows) => {
                vec![Pattern::escape(&rest.next().unwrap_or('\\').to_string())]
            }
            Some(other) => vec![other.to_string()],
        };
        if finished.len() + current.len() * endings.len() > MAX_ALTERNATIVES {
            return Err("Its braces give more than 1,000 alternatives. Use * for some of them.");
        }
        current = current
            .iter()
            .flat_map(|start| endings.iter().map(move |end| format!("{start}{end}")))
            .collect();
    }
    finished.append(&mut current);
    Ok(finished)
}

/// Reads the rest of a `[...]`, in which braces and commas stand for themselves.
fn class(rest: &mut std::str::Chars) -> Result<String, &'static str> {
    let text = rest.as_str();
    let (start, members) = match text.strip_prefix(['!', '^']) {
        Some(members) => ("[!", members),
        None => ("[", text),
    };
    // A `]` that comes first is a member.
    let mut positions = members.char_indices().skip(1);
    let end = positions.find(|(_, it)| *it == ']');
    let (end, _) = end.ok_or("A [ is not closed. Write \\[ for that character.")?;
    *rest = members[end + 1..].chars();
    Ok(format!("{start}{}]", &members[..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_means_what_it_does_in_fileset() {
        for (pattern, matched, unmatched) in [
            ("*.{env,key}", "a/b.key", "a/b.keys"),
            ("*.{pem,{p12,pfx}}", "a.pfx", "a.p"),
            ("{a,b}/{c,d}", "b/c/file", "x/b/c"),
            ("{/top,*.map}", "a/b.map", "a/top"),
            (".env{,.*}", ".env", ".envoy"),
            ("{,a}", "a", "b"),
            ("{[,}],b}", "}", "a"),
            ("{id}.js", "{id}.js", "a.js"),
            ("[^a].txt", "b.txt", "a.txt"),
            ("[]a]", "]", "b"),
            ("\\[id\\].js", "[id].js", "i.js"),
            ("\\*", "*", "a"),
        ] {
            let exclude = Exclude(compile(pattern).unwrap());
            assert!(exclude.covers(Path::new(matched)), "{pattern} {matched}");
            assert!(
                !exclude.covers(Path::new(unmatched)),
                "{pattern} {unmatched}"
            );
        }
    }

    #[test]
    fn a_pattern_that_cannot_be_read_says_why() {
        let many = "{a,b}".repeat(10);
        for (pattern, reason) in [("*.{env", "{ is not"), ("[a", "[ is not"), (&many, "1,000")] {
            assert!(compile(pattern).unwrap_err().contains(reason), "{pattern}");
        }
    }
}
