//! The attributes of a tree.

use crate::endpoint::{EndpointBlocks, Location};
use crate::framework::{Attr, Set, computed, flatten, model, optional, required};
use crate::resource::location;
use crate::resource::path::directory_path;

model! {
    pub(crate) struct TreeModel {
        path: Attr<String> = directory_path(),
        source_dir: Attr<String> = required("The local directory to copy."),
        exclude: Attr<Set<String>> =
            optional("Patterns of files and directories to leave out, such as `.git` or `*.map`."),
        changes: Attr<String> =
            computed("How many files the apply adds, changes and removes, and the first few names."),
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
    pub(super) fn location(&self) -> Location {
        location::new(&self.path, &self.endpoint)
    }
}
