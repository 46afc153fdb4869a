//! Checks which top-level modules of a crate import from which.

use std::path::Path;

use crate::imports::{Import, Target};
use crate::workspace;

/// A top-level module, and the other layers that it may import from.
pub(crate) struct Layer {
    name: &'static str,
    may_import: Vec<&'static str>,
}

impl Layer {
    pub(crate) fn new(name: &'static str, may_import: &[&'static str]) -> Self {
        Self {
            name,
            may_import: may_import.to_vec(),
        }
    }

    /// Layers that may each import from their own line and from the lines after it.
    pub(crate) fn stack(lines: &[&[&'static str]]) -> Vec<Self> {
        let mut layers = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            let may_import = lines[index..].concat();
            layers.extend(line.iter().map(|name| Self::new(name, &may_import)));
        }
        layers
    }
}

/// Describes each folder in `sources` that is neither a layer nor `bin`.
pub(crate) fn unknown_folders(sources: &Path, layers: &[Layer]) -> Vec<String> {
    let mut problems = Vec::new();
    for entry in workspace::entries(sources) {
        let is_layer = layers.iter().any(|layer| entry.ends_with(layer.name));
        if entry.is_dir() && !is_layer && !entry.ends_with("bin") {
            problems.push(format!(
                "{} is not a known layer. Give it a place in tests/layout/main.rs",
                workspace::show(&entry)
            ));
        }
    }
    problems
}

/// Describes each import by one layer from another that it may not import from.
pub(crate) fn forbidden_imports(imports: &[Import], layers: &[Layer]) -> Vec<String> {
    let layer_of = |module: &[String]| {
        let name = module.first()?;
        layers.iter().find(|layer| layer.name == name)
    };
    let mut problems = Vec::new();
    for import in imports {
        let Some(from) = layer_of(&import.from) else {
            continue;
        };
        let Some(to) = import.target.module().and_then(|module| layer_of(module)) else {
            continue;
        };
        if from.name != to.name && !from.may_import.contains(&to.name) {
            problems.push(format!(
                "`{}` may not import `{}`: {import}",
                from.name, to.name
            ));
        }
    }
    problems
}

/// Describes each place where one of `layers` names one of `crates`.
pub(crate) fn forbidden_crates(
    imports: &[Import],
    layers: &[&str],
    crates: &[&str],
) -> Vec<String> {
    let mut problems = Vec::new();
    for import in imports {
        if let Some(layer) = import.from.first()
            && let Target::External(name) = &import.target
            && layers.contains(&layer.as_str())
            && crates.contains(&name.as_str())
        {
            problems.push(format!(
                "`{layer}` may not name the crate `{name}`: {import}"
            ));
        }
    }
    problems
}

mod tests {
    use super::*;
    use crate::imports;

    #[test]
    fn only_an_import_from_a_higher_line_is_forbidden() {
        let imports = imports::of_source(
            "mod top { use crate::left::L; }
            mod left { use crate::right::R; }
            mod right { mod inner { use crate::top::T; } }",
        );
        let layers = Layer::stack(&[&["top"], &["left", "right"]]);
        let problems = forbidden_imports(&imports, &layers);
        assert_eq!(problems.len(), 1, "{problems:?}");
        assert!(problems[0].starts_with("`right` may not import `top`"));
    }

    #[test]
    fn a_crate_is_told_from_a_module_a_function_or_a_variable_of_its_name() {
        let count = |code: &str| {
            let imports = imports::of_source(&format!("mod http {{}} mod store {{ {code} }}"));
            forbidden_crates(&imports, &["store"], &["http"]).len()
        };
        assert_eq!(count("use http::StatusCode;"), 1);
        assert_eq!(count("fn f(_: ::http::Uri) {}"), 1);
        assert_eq!(count("fn http(_: http::Uri) {}"), 1);
        assert_eq!(count("use crate::http; fn f(_: http::Reply) {}"), 0);
        assert_eq!(count("fn f(http: u8) -> u8 { http }"), 0);
    }

    #[test]
    fn a_folder_that_is_no_layer_is_reported() {
        let sources = tempfile::tempdir().unwrap();
        for folder in ["bin", "store", "utils"] {
            std::fs::create_dir(sources.path().join(folder)).unwrap();
        }
        let problems = unknown_folders(sources.path(), &[Layer::new("store", &[])]);
        assert_eq!(problems.len(), 1, "{problems:?}");
        assert!(problems[0].contains("utils is not a known layer"));
    }
}
