//! Checks the layout of the sources: modules form no import cycle, and layers stay in order.
//!
//! `DAVKEEP_SOURCES` names another checkout to check instead of this one.

mod cycles;
mod imports;
mod layers;
mod modules;
mod workspace;

use layers::Layer;

/// The server's folders, from the top down. Each may import from the lines below its own.
/// Folders on one line may also import each other, as long as they form no cycle.
const SERVER_LINES: &[&[&str]] = &[
    &["server"],
    &["net"],
    &["routes"],
    &["intercept"],
    &["http"],
    &["files"],
    &["locks", "links", "enrolments", "history", "audit"],
    &["access"],
    &["config", "state", "store"],
    &["error"],
];

/// The crates that no layer below the server's `http` folder may name.
const HTTP_CRATES: &[&str] = &["http", "hyper", "headers", "dav_server"];

#[test]
fn no_crate_has_an_import_cycle() {
    let mut problems = Vec::new();
    for root in workspace::crate_roots() {
        problems.extend(cycles::find(&imports::of_crate(&root)));
    }
    assert_none(&problems);
}

#[test]
fn the_server_keeps_its_code_in_the_folders_of_its_layers() {
    let sources = workspace::root().join("server/src");
    let mut problems = layers::unknown_folders(&sources, &Layer::stack(SERVER_LINES));
    for file in workspace::entries(&sources) {
        if file.is_file() && !file.ends_with("lib.rs") && !file.ends_with("error.rs") {
            problems.push(format!("{} belongs in a folder", workspace::show(&file)));
        }
    }
    assert_none(&problems);
}

#[test]
fn the_layers_of_the_server_import_only_from_below() {
    let imports = imports::of_crate(&workspace::root().join("server/src/lib.rs"));
    let layers = Layer::stack(SERVER_LINES);
    assert_none(&layers::forbidden_imports(&imports, &layers));
}

#[test]
fn nothing_below_the_http_layer_names_an_http_crate() {
    let imports = imports::of_crate(&workspace::root().join("server/src/lib.rs"));
    let lower_layers: Vec<&str> = SERVER_LINES
        .iter()
        .skip_while(|line| !line.contains(&"http"))
        .skip(1)
        .flat_map(|line| line.iter().copied())
        .collect();
    let problems = layers::forbidden_crates(&imports, &lower_layers, HTTP_CRATES);
    assert_none(&problems);
}

#[test]
fn the_layers_of_the_provider_import_only_from_below() {
    let layers = [
        Layer::new("plugin", &["framework"]),
        Layer::new("resource", &["framework", "endpoint", "remote"]),
        Layer::new("endpoint", &["framework", "remote"]),
        Layer::new("framework", &[]),
        Layer::new("remote", &[]),
    ];
    let sources = workspace::root().join("provider/src");
    let imports = imports::of_crate(&sources.join("lib.rs"));
    let mut problems = layers::unknown_folders(&sources, &layers);
    problems.extend(layers::forbidden_imports(&imports, &layers));
    assert_none(&problems);
}

#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "\n{}\n", problems.join("\n"));
}
