//! A list of paths, each with all that is below it.

use serde::Deserialize;

use crate::store::StorePath;

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Paths(Vec<Listed>);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Listed(StorePath);

impl Paths {
    pub(crate) fn all() -> Self {
        Self(vec![Listed(StorePath::default())])
    }

    pub(crate) fn cover(&self, path: &StorePath) -> bool {
        self.0.iter().any(|listed| listed.0.contains(path))
    }

    /// Whether they cover `path`, or anything below it.
    pub(crate) fn overlap(&self, path: &StorePath) -> bool {
        self.0.iter().any(|listed| listed.0.overlaps(path))
    }
}

impl TryFrom<String> for Listed {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // An empty string, as from a template that went wrong, would cover everything.
        if !text.starts_with('/') || text.contains(['*', '{']) {
            return Err(format!(
                "{text:?} must start with a slash, and takes no patterns"
            ));
        }
        StorePath::from_text(&text)
            .map(Self)
            .map_err(|error| error.to_string())
    }
}
