//! Finds import cycles among the children of each module.
//!
//! A child stands for its whole subtree. The parent's own code takes part as one more node.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::imports::{Import, Target};

/// The path of a child, or of the parent itself.
type Node<'a> = &'a [String];

/// For each node, the nodes that it imports from, each with the imports that do so.
type Graph<'a> = BTreeMap<Node<'a>, BTreeMap<Node<'a>, Vec<&'a Import>>>;

/// Describes the shortest cycle through each module that is on one.
pub(crate) fn find(imports: &[Import]) -> Vec<String> {
    let mut problems = Vec::new();
    for graph in graphs_by_parent(imports).values() {
        let mut reported = BTreeSet::new();
        for start in graph.keys() {
            let Some(cycle) = shortest_cycle(graph, start) else {
                continue;
            };
            if reported.insert(BTreeSet::from_iter(cycle.clone())) {
                problems.push(describe(graph, &cycle));
            }
        }
    }
    problems
}

fn graphs_by_parent(imports: &[Import]) -> BTreeMap<Node<'_>, Graph<'_>> {
    let mut graphs = BTreeMap::<Node, Graph>::new();
    for import in imports {
        let from = &import.from;
        let Some(to) = import.target.module() else {
            continue;
        };
        // A parent that passes on its child's item does not use it.
        if import.is_reexport && to.starts_with(from) {
            continue;
        }
        // Naming an ancestor imports nothing yet. The paths that go through that name do.
        if matches!(import.target, Target::Module(_)) && from.starts_with(to) {
            continue;
        }
        let depth = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        let from_node = from.get(..=depth).unwrap_or(from);
        let to_node = to.get(..=depth).unwrap_or(to);
        let graph = graphs.entry(&from[..depth]).or_default();
        let edges = graph.entry(from_node).or_default();
        edges.entry(to_node).or_default().push(import);
    }
    graphs
}

/// The nodes of the shortest cycle through `start`, which is both the first and the last.
fn shortest_cycle<'a>(graph: &Graph<'a>, start: Node<'a>) -> Option<Vec<Node<'a>>> {
    let mut seen = BTreeSet::new();
    let mut routes = VecDeque::from([vec![start]]);
    while let Some(route) = routes.pop_front() {
        let Some(edges) = graph.get(route.last()?) else {
            continue;
        };
        for &next in edges.keys() {
            let longer = [route.as_slice(), &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}

fn describe(graph: &Graph, cycle: &[Node]) -> String {
    const IMPORTS_SHOWN_PER_STEP: usize = 3;
    let name = |node: &Node| match node {
        [] => "crate".to_owned(),
        path => path.join("::"),
    };
    let names: Vec<String> = cycle.iter().map(name).collect();
    let mut text = format!("import cycle: {}", names.join(" -> "));
    for step in cycle.windows(2) {
        for import in graph[step[0]][step[1]].iter().take(IMPORTS_SHOWN_PER_STEP) {
            text += &format!("\n    {import}");
        }
    }
    text
}

mod tests {
    use crate::imports;

    #[track_caller]
    fn assert_cycles(source: &str, expected: &[&str]) {
        let problems = super::find(&imports::of_source(source));
        let cycles: Vec<&str> = problems
            .iter()
            .filter_map(|problem| problem.lines().next()?.strip_prefix("import cycle: "))
            .collect();
        assert_eq!(cycles, expected, "{}", problems.join("\n"));
    }

    #[test]
    fn a_cycle_is_found_through_use_lines_code_and_macros() {
        let source = "
            mod a { use crate::{b::{self, B}}; pub fn f() {} }
            mod b { pub struct B(Vec<super::c::C>); }
            mod c { pub struct C; fn g() { assert!(matches!(crate::a::f(), ())); } }";
        assert_cycles(source, &["a -> b -> c -> a"]);
    }

    #[test]
    fn a_cycle_is_shown_with_its_files_and_lines() {
        let source = "mod a { use crate::b::B; }\nmod b { use crate::a::A; }";
        let problem = super::find(&imports::of_source(source)).concat();
        assert!(problem.contains("lib.rs:1 names `crate::b::B` of `b`"));
        assert!(problem.contains("lib.rs:2 names `crate::a::A` of `a`"));
    }

    #[test]
    fn a_child_stands_for_its_subtree() {
        let source = "mod top {
            mod a { mod x { use crate::top::b::y::Y; } pub struct A; }
            mod b { pub mod y { pub struct Y; } mod z { use super::super::a::A; } }
        }";
        assert_cycles(source, &["top::a -> top::b -> top::a"]);
    }

    #[test]
    fn a_child_may_import_from_a_parent_that_only_reexports_it() {
        let source = "pub struct P; pub use a::A; mod a { pub struct A(super::P); }";
        assert_cycles(source, &[]);
        for using in ["fn f(_: A) {}", "fn f(_: a::A) {}", "use self::a::A as B;"] {
            assert_cycles(&format!("{source} {using}"), &["crate -> a -> crate"]);
        }
    }

    #[test]
    fn an_import_through_a_reexport_is_one_of_the_defining_module() {
        for reexport in ["pub use b::B;", "pub use b::*;", "pub use b::C as B;"] {
            let source = format!(
                "{reexport}
                mod a {{ pub struct A(crate::B); }}
                mod b {{ pub struct B(crate::a::A); pub struct C; }}"
            );
            assert_cycles(&source, &["a -> b -> a"]);
        }
    }

    #[test]
    fn test_modules_are_exempt() {
        let source = "
            mod a { use crate::b::B; }
            mod b { #[cfg(test)] mod tests { use crate::a::A; } }";
        assert_cycles(source, &[]);
    }

    #[test]
    fn a_variable_is_not_taken_for_the_module_of_its_name() {
        let source = "
            pub struct P;
            fn f(a: u8) { drop(a); dbg!(a); }
            mod a { use super::P; }";
        assert_cycles(source, &[]);
    }
}
