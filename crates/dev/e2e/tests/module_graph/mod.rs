//! Builds the graph of imports between the source files of one crate. Test-only code is excluded.
//!
//! An import is attributed to the file that defines the item, through any re-exports. A `mod` declaration is not an
//! import, and neither is the re-export of a named item that the file does not otherwise use.

mod source_file;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use source_file::SourceFile;

/// The segments of a path relative to the crate root.
type ItemPath = Vec<String>;

/// Limits the resolution of re-exports, which can be circular if a function and a module have the same name.
const MAX_REEXPORT_DEPTH: usize = 9;

pub struct ModuleGraph {
    files: BTreeMap<ItemPath, SourceFile>,
}

impl ModuleGraph {
    /// Loads the crate whose root file is `root_name` in the source directory that `read_file` reads from.
    pub fn load(root_name: &str, read_file: impl Fn(&Path) -> Option<String>) -> Self {
        let (mut files, mut pending_modules) = (BTreeMap::new(), vec![ItemPath::new()]);
        while let Some(module) = pending_modules.pop() {
            let stem = module.join("/");
            let names = if module.is_empty() {
                vec![root_name.into()]
            } else {
                vec![format!("{stem}.rs"), format!("{stem}/mod.rs")]
            };
            let text = names.iter().find_map(|name| read_file(name.as_ref()));
            let file = SourceFile::parse(&text.unwrap_or_else(|| panic!("none of {names:?} exists")));
            pending_modules.extend(file.child_modules.iter().map(|child| append_segment(&module, child)));
            files.insert(module, file);
        }
        Self { files }
    }

    /// Returns each set of modules that import one another, directly or transitively.
    pub fn find_cycles(&self) -> BTreeSet<Vec<String>> {
        let imports: BTreeMap<_, _> = self.files.keys().map(|module| (module, self.list_imports(module))).collect();
        let collect_reachable = |start| {
            let (mut visited, mut pending) = (BTreeSet::new(), vec![start]);
            while let Some(module) = pending.pop() {
                pending.extend(imports[module].iter().filter(|&imported| visited.insert(imported)));
            }
            visited
        };
        let reachable: BTreeMap<_, _> = self.files.keys().map(|module| (module, collect_reachable(module))).collect();
        let list_cycle_members = |module: &ItemPath| -> Vec<String> {
            reachable[module]
                .iter()
                .filter(|&&other| reachable[other].contains(module))
                .map(|other| format_module(other))
                .collect()
        };
        self.files.keys().map(list_cycle_members).filter(|members| !members.is_empty()).collect()
    }

    /// Describes each inherent `impl` block that is not in the file that defines its type.
    pub fn find_split_impls(&self) -> Vec<String> {
        let mut descriptions = Vec::new();
        for (module, file) in &self.files {
            let foreign_types = file.inherent_impl_types.difference(&file.defined_types);
            descriptions.extend(foreign_types.map(|name| format!("impl {name} in {}", format_module(module))));
        }
        descriptions
    }

    /// Returns the other modules that define the items which `module` uses.
    fn list_imports(&self, module: &ItemPath) -> BTreeSet<ItemPath> {
        let file = &self.files[module];
        let is_mentioned = |name: &String| file.paths.iter().any(|path| path[0] == *name);
        let used_imports = file
            .imports
            .iter()
            .filter(|import| !import.is_reexport || import.name == "*" || is_mentioned(&import.name));
        let paths = used_imports.map(|import| &import.path).chain(file.paths.iter().filter(|path| path.len() > 1));
        let absolute_paths = paths.filter_map(|path| self.make_absolute(module, path));
        absolute_paths.map(|path| self.find_defining_module(path)).filter(|imported| imported != module).collect()
    }

    /// Resolves `path` as it is written in `module`. Returns `None` if it starts with neither a keyword nor a child
    /// module.
    fn make_absolute(&self, module: &ItemPath, path: &[String]) -> Option<ItemPath> {
        if !matches!(&*path[0], "crate" | "self" | "super") && !self.files[module].child_modules.contains(&path[0]) {
            return None;
        }
        let mut absolute_path = module.clone();
        for segment in path {
            match segment.as_str() {
                "crate" => absolute_path.clear(),
                "super" => drop(absolute_path.pop()),
                "self" => {}
                _ => absolute_path.push(segment.clone()),
            }
        }
        Some(absolute_path)
    }

    fn find_defining_module(&self, mut path: ItemPath) -> ItemPath {
        let mut module = ItemPath::new();
        for _ in 0..MAX_REEXPORT_DEPTH {
            let module_length = (1..=path.len()).rfind(|&length| self.files.contains_key(&path[..length])).unwrap_or(0);
            module = path[..module_length].to_vec();
            let import = self.files[&module]
                .imports
                .iter()
                .find(|import| import.name != "*" && Some(&import.name) == path.get(module_length));
            match import.and_then(|import| self.make_absolute(&module, &import.path)) {
                Some(original_path) => path = original_path,
                None => break,
            }
        }
        module
    }
}

fn append_segment(path: &[String], segment: &str) -> ItemPath {
    path.iter().cloned().chain([segment.into()]).collect()
}

fn format_module(module: &[String]) -> String {
    module.iter().fold("crate".into(), |text, segment| format!("{text}::{segment}"))
}
