//! Extracts the modules, imports, paths and types of one Rust source file.

use std::collections::BTreeSet;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, Type, UseTree, Visibility};

/// One name that a `use` declaration brings into scope.
pub struct Import {
    /// The local name, or `*` for a glob import.
    pub name: String,
    pub path: Vec<String>,
    pub is_reexport: bool,
}

#[derive(Default)]
pub struct SourceFile {
    /// The modules that are declared here and defined in their own files.
    pub child_modules: Vec<String>,
    pub imports: Vec<Import>,
    /// The paths and identifiers outside of top-level `use` declarations, including those in macro arguments.
    pub paths: BTreeSet<Vec<String>>,
    pub defined_types: BTreeSet<String>,
    pub inherent_impl_types: BTreeSet<String>,
}

impl SourceFile {
    /// Parses `text`, skipping the items that are marked `#[cfg(test)]`.
    pub fn parse(text: &str) -> Self {
        let mut file = Self::default();
        for item in syn::parse_file(text).expect("the source file should be valid Rust").items {
            let tokens = item.to_token_stream();
            if is_test_only(tokens.clone()) {
                continue;
            }
            match item {
                Item::Mod(module) => {
                    file.child_modules.extend(module.content.is_none().then(|| module.ident.to_string()))
                }
                Item::Use(declaration) => {
                    file.add_imports(&declaration.tree, Vec::new(), !matches!(declaration.vis, Visibility::Inherited))
                }
                item => {
                    file.add_type_names(&item);
                    file.add_paths(tokens);
                }
            }
        }
        file
    }

    fn add_imports(&mut self, tree: &UseTree, mut path: Vec<String>, is_reexport: bool) {
        let name = match tree {
            UseTree::Path(parent) => {
                path.push(parent.ident.to_string());
                return self.add_imports(&parent.tree, path, is_reexport);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_imports(tree, path.clone(), is_reexport));
            }
            UseTree::Name(leaf) => {
                path.extend((leaf.ident != "self").then(|| leaf.ident.to_string()));
                path.last().cloned().unwrap_or_default()
            }
            UseTree::Rename(leaf) => {
                path.push(leaf.ident.to_string());
                leaf.rename.to_string()
            }
            UseTree::Glob(_) => "*".into(),
        };
        self.imports.push(Import { name, path, is_reexport });
    }

    fn add_type_names(&mut self, item: &Item) {
        match item {
            Item::Struct(definition) => drop(self.defined_types.insert(definition.ident.to_string())),
            Item::Enum(definition) => drop(self.defined_types.insert(definition.ident.to_string())),
            Item::Impl(block) if block.trait_.is_none() => {
                if let Type::Path(self_type) = &*block.self_ty {
                    self.inherent_impl_types.extend(self_type.path.segments.last().map(|last| last.ident.to_string()));
                }
            }
            _ => {}
        }
    }

    /// Scans tokens and not the syntax tree, because syn does not parse the arguments of macros.
    fn add_paths(&mut self, tokens: TokenStream) {
        let (mut path, mut preceding_punctuation) = (Vec::new(), String::new());
        for token in tokens {
            if let TokenTree::Punct(punctuation) = token {
                preceding_punctuation.push(punctuation.as_char());
                continue;
            }
            if preceding_punctuation != "::" && !path.is_empty() {
                self.paths.insert(std::mem::take(&mut path));
            }
            match token {
                TokenTree::Group(group) => self.add_paths(group.stream()),
                // An identifier after a dot is a field or a method.
                TokenTree::Ident(identifier) if !matches!(&*preceding_punctuation, "." | "?.") => {
                    path.push(identifier.to_string())
                }
                _ => {}
            }
            preceding_punctuation.clear();
        }
        self.paths.extend((!path.is_empty()).then_some(path));
    }
}

/// Returns whether the leading attributes in `item_tokens` include `#[cfg(test)]`.
fn is_test_only(item_tokens: TokenStream) -> bool {
    let mut attribute_tokens = item_tokens.into_iter().take_while(|token| !matches!(token, TokenTree::Ident(_)));
    attribute_tokens.any(|token| token.to_string().replace(' ', "") == "[cfg(test)]")
}
