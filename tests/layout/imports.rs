//! Follows each path in a crate to the module that defines what it names.

use std::fmt;
use std::path::Path;

use crate::modules::{self, Mention, ModulePath, Modules};
use crate::workspace;

/// One place where a module names something outside itself.
pub(crate) struct Import {
    pub(crate) from: ModulePath,
    pub(crate) target: Target,
    pub(crate) is_reexport: bool,
    /// The file and the line.
    location: String,
    /// The path as it is written.
    text: String,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Target {
    Module(ModulePath),
    /// An item that is defined in this module.
    Item(ModulePath),
    /// A name from outside the crate, such as another crate's.
    External(String),
}

pub(crate) fn of_crate(root: &Path) -> Vec<Import> {
    let modules = modules::read(root);
    let mut resolver = Resolver {
        modules: &modules,
        following: Vec::new(),
    };
    let mut imports = Vec::new();
    for (path, module) in &modules {
        let file = workspace::show(&module.file);
        for mention in &module.mentions {
            let Some(target) = resolver.target_of(path, mention) else {
                continue;
            };
            if target.module() == Some(path) {
                continue;
            }
            imports.push(Import {
                from: path.clone(),
                target,
                is_reexport: mention.is_reexport,
                location: format!("{file}:{}", mention.line),
                text: mention.segments.join("::"),
            });
        }
    }
    imports
}

impl Target {
    pub(crate) fn module(&self) -> Option<&ModulePath> {
        match self {
            Self::Module(path) | Self::Item(path) => Some(path),
            Self::External(_) => None,
        }
    }
}

impl fmt::Display for Import {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} names `{}`", self.location, self.text)?;
        match &self.target {
            Target::Item(path) if path.is_empty() => write!(formatter, " of the crate root"),
            Target::Item(path) => write!(formatter, " of `{}`", path.join("::")),
            _ => Ok(()),
        }
    }
}

/// A module and a function may share a name. Only the end of a path can mean the function.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    Prefix,
    End,
}

struct Resolver<'a> {
    modules: &'a Modules,
    /// The `use` lines that are being followed. `use time::time` must not lead to itself.
    following: Vec<&'a Mention>,
}

impl<'a> Resolver<'a> {
    fn target_of(&mut self, scope: &ModulePath, mention: &'a Mention) -> Option<Target> {
        let target = self.follow(scope, mention, Position::End)?;
        // A lone name in code is never a module or a crate. It is a variable of the same name.
        let is_lone_name = mention.binds.is_none() && mention.segments.len() == 1;
        if is_lone_name && !matches!(target, Target::Item(_)) {
            return None;
        }
        Some(target)
    }

    fn follow(&mut self, scope: &ModulePath, path: &'a Mention, end: Position) -> Option<Target> {
        if self.following.iter().any(|open| std::ptr::eq(*open, path)) {
            return None;
        }
        self.following.push(path);
        let target = self.resolve(scope, &path.segments, end);
        self.following.pop();
        target
    }

    fn resolve(&mut self, scope: &ModulePath, path: &[String], end: Position) -> Option<Target> {
        let mut module = scope.clone();
        for (index, name) in path.iter().enumerate() {
            let is_last = index + 1 == path.len();
            let position = if is_last { end } else { Position::Prefix };
            match name.as_str() {
                "" => return path.get(1).cloned().map(Target::External),
                "crate" => module.clear(),
                "self" => {}
                "super" => drop(module.pop()),
                _ => match self.look_up(&module, name, position) {
                    Some(Target::Module(inner)) => module = inner,
                    Some(target) => return Some(target),
                    None if index == 0 => return Some(Target::External(name.clone())),
                    // A macro defines the item, so the sources do not show it.
                    None => return Some(Target::Item(module)),
                },
            }
        }
        Some(Target::Module(module))
    }

    /// What a name means in a module.
    fn look_up(&mut self, scope: &ModulePath, name: &str, position: Position) -> Option<Target> {
        let module = &self.modules[scope];
        let child = [scope.as_slice(), &[name.to_owned()]].concat();
        let is_child = self.modules.contains_key(&child);
        if is_child && position == Position::Prefix {
            return Some(Target::Module(child));
        }
        // A lower-case item is a function or a macro, which cannot have anything after it.
        let can_be_item = position == Position::End || name.starts_with(char::is_uppercase);
        if can_be_item && module.items.contains(name) {
            return Some(Target::Item(scope.clone()));
        }
        let uses_binding = |name| {
            let mentions = module.mentions.iter();
            mentions.filter(move |mention| mention.binds.as_deref() == Some(name))
        };
        for mention in uses_binding(name) {
            match self.follow(scope, mention, position) {
                Some(Target::Item(_)) if !can_be_item => {}
                Some(target) => return Some(target),
                None => {}
            }
        }
        if is_child {
            return Some(Target::Module(child));
        }
        uses_binding("*").find_map(|glob| self.look_up_in_glob(scope, glob, name, position))
    }

    fn look_up_in_glob(
        &mut self,
        scope: &ModulePath,
        glob: &'a Mention,
        name: &str,
        position: Position,
    ) -> Option<Target> {
        let Target::Module(source) = self.follow(scope, glob, Position::Prefix)? else {
            return None;
        };
        self.following.push(glob);
        let target = self.look_up(&source, name, position);
        self.following.pop();
        target
    }
}

/// The imports of a made-up crate, whose modules are all written in one file.
pub(crate) fn of_source(source: &str) -> Vec<Import> {
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let root = folder.path().join("lib.rs");
    std::fs::write(&root, source).expect("the folder is ours");
    of_crate(&root)
}
