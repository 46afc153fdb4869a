mod install;
mod secrets;

/// The resource of the scenario `file` and of its variations.
pub(crate) const IT: &str = "remotefs_file.it";
