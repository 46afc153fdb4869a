//! Reads the modules of a crate: what each defines, and which paths it mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, Meta, UseTree, Visibility};

/// The names that lead from the crate root to a module. The root's path is empty.
pub(crate) type ModulePath = Vec<String>;

/// Every module of a crate, except those under `#[cfg(test)]`.
pub(crate) type Modules = BTreeMap<ModulePath, Module>;

#[derive(Default)]
pub(crate) struct Module {
    pub(crate) file: PathBuf,
    /// The names of the items that it defines, without its child modules.
    pub(crate) items: BTreeSet<String>,
    pub(crate) mentions: Vec<Mention>,
}

/// A path as it is written in the source. If it starts with `::`, its first segment is empty.
pub(crate) struct Mention {
    pub(crate) segments: Vec<String>,
    pub(crate) line: usize,
    /// The name that a `use` brings into scope, or `*`. A path in code has none.
    pub(crate) binds: Option<String>,
    pub(crate) is_reexport: bool,
}

pub(crate) fn read(root: &Path) -> Modules {
    let mut modules = Modules::new();
    let folder = root.parent().expect("a file is in a folder");
    add(&mut modules, Vec::new(), root, folder, &parse(root));
    modules
}

fn parse(file: &Path) -> Vec<Item> {
    let mut text = fs::read_to_string(file)
        .unwrap_or_else(|error| panic!("cannot read {}: {error}", file.display()));
    // syn rejects a slice pattern such as `[8, ..32]`, which rustc accepts. Only paths matter
    // here, so such a range is given a start.
    for digit in 0..=9 {
        text = text.replace(&format!(", ..{digit}"), &format!(", 0..{digit}"));
    }
    match syn::parse_file(&text) {
        Ok(syntax) => syntax.items,
        Err(error) => panic!("cannot parse {}: {error}", file.display()),
    }
}

/// Adds a module and its descendants. The files of its children are in `folder`.
fn add(modules: &mut Modules, path: ModulePath, file: &Path, folder: &Path, items: &[Item]) {
    let mut module = Module {
        file: file.to_owned(),
        ..Module::default()
    };
    for item in items {
        let Item::Mod(child) = item else {
            module.items.extend(name_of(item).map(Ident::to_string));
            module.visit_item(item);
            continue;
        };
        if is_for_tests(&child.attrs) {
            continue;
        }
        let name = child.ident.to_string();
        let child_folder = folder.join(&name);
        let child_path = [path.as_slice(), &[name]].concat();
        if let Some((_, items)) = &child.content {
            add(modules, child_path, file, &child_folder, items);
            continue;
        }
        let mut child_file = child_folder.with_extension("rs");
        if !child_file.exists() {
            child_file = child_folder.join("mod.rs");
        }
        let items = parse(&child_file);
        add(modules, child_path, &child_file, &child_folder, &items);
    }
    modules.insert(path, module);
}

fn name_of(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) => list.path.is_ident("cfg") && list.tokens.to_string() == "test",
        _ => false,
    })
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, mut segments: Vec<String>, is_reexport: bool) {
        let (binds, span) = match tree {
            UseTree::Path(path) => {
                segments.push(path.ident.to_string());
                return self.add_use(&path.tree, segments, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(tree, segments.clone(), is_reexport);
                }
                return;
            }
            UseTree::Name(name) => {
                if name.ident != "self" {
                    segments.push(name.ident.to_string());
                }
                (segments.last().cloned(), name.ident.span())
            }
            UseTree::Rename(rename) => {
                segments.push(rename.ident.to_string());
                (Some(rename.rename.to_string()), rename.ident.span())
            }
            UseTree::Glob(glob) => (Some("*".to_owned()), glob.star_token.span),
        };
        self.mentions.push(Mention {
            segments,
            line: span.start().line,
            binds,
            is_reexport,
        });
    }

    fn add_path(&mut self, segments: Vec<String>, line: usize) {
        self.mentions.push(Mention {
            segments,
            line,
            binds: None,
            is_reexport: false,
        });
    }

    /// The arguments of a macro have no grammar, so any names joined by `::` count as a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        // The punctuation since the last name tells a path's next segment from a field or method.
        let mut punctuation = String::new();
        let mut is_in_path = false;
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if is_in_path && punctuation == "::" => {
                    let path = self.mentions.last_mut().expect("a path was begun");
                    path.segments.push(name.to_string());
                }
                TokenTree::Ident(_) if punctuation == "." || punctuation == "?." => {
                    is_in_path = false;
                }
                TokenTree::Ident(name) => {
                    self.add_path(vec![name.to_string()], name.span().start().line);
                    is_in_path = true;
                }
                TokenTree::Group(group) => {
                    self.add_tokens(group.stream());
                    is_in_path = false;
                }
                TokenTree::Literal(_) => is_in_path = false,
            }
            punctuation.clear();
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if is_for_tests(&item.attrs) {
            return;
        }
        let prefix = item.leading_colon.iter().map(|_| String::new()).collect();
        let is_reexport = !matches!(item.vis, Visibility::Inherited);
        self.add_use(&item.tree, prefix, is_reexport);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let mut segments: Vec<String> = path.leading_colon.iter().map(|_| String::new()).collect();
        let mut line = 0;
        for segment in &path.segments {
            segments.push(segment.ident.to_string());
            line = segment.ident.span().start().line;
        }
        self.add_path(segments, line);
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        self.add_tokens(attribute.tokens.clone());
    }

    /// `pub(in crate::store)` names a module without importing from it.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
