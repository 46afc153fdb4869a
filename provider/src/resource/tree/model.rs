//! The attributes of a tree.

use crate::endpoint::{EndpointBlocks, LocationConfig};
use crate::framework::{Attr, Set, computed, flatten, model, optional, required};
use crate::resource::location;
use crate::resource::path::directory_path;

model! {
    pub(crate) struct TreeModel {
        path: Attr<String> = directory_path(),
        source_dir: Attr<String> = required("The local directory to copy."),
        exclude: Attr<Set<String>> =
            optional("Patterns of files and directories to leave out, such as `.git` or `*.{env,key}`."),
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
        url: Attr<String> = computed("Where the directory is."),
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
