//! Tests the structure of the workspace: the imports between the files of a crate, and the dependencies between crates.
//!
//! A crate's owner is its directory in `crates/`, such as `shared` or `gate`. A binary is its own owner.

mod module_graph;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use module_graph::ModuleGraph;
use toml::{Table, Value};
use understudy_test_support::{read_text, resolve_project_path};

struct Package {
    owner: String,
    directory: PathBuf,
    manifest: Table,
}

fn read_toml(path: PathBuf) -> Table {
    read_text(path).parse().unwrap()
}

/// Returns the workspace's packages by name.
fn load_packages() -> BTreeMap<String, Package> {
    let list_directory = |path: &Path| fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path());
    let binaries = list_directory(&resolve_project_path(".")).map(|directory| (directory.clone(), directory));
    let libraries = list_directory(&resolve_project_path("crates")).flat_map(|owner_directory| {
        list_directory(&owner_directory).map(move |directory| (owner_directory.clone(), directory))
    });
    let mut packages = BTreeMap::new();
    for (owner_directory, directory) in
        binaries.chain(libraries).filter(|(_, directory)| directory.join("Cargo.toml").is_file())
    {
        let owner = owner_directory.file_name().unwrap().to_str().unwrap().into();
        let manifest = read_toml(directory.join("Cargo.toml"));
        packages
            .insert(manifest["package"]["name"].as_str().unwrap().to_owned(), Package { owner, directory, manifest });
    }
    // Workspace members are the only packages without a `source`.
    let lock_entries = read_lock_entries();
    let members = lock_entries.iter().filter(|entry| entry.get("source").is_none());
    let member_names: BTreeSet<_> = members.map(|entry| entry["name"].as_str().unwrap()).collect();
    assert_eq!(member_names, packages.keys().map(String::as_str).collect());
    packages
}

fn read_lock_entries() -> Vec<Value> {
    read_toml(resolve_project_path("Cargo.lock"))["package"].as_array().unwrap().clone()
}

/// Returns the transitive dependencies of `root`. This is a superset of what it links, because Cargo.lock includes
/// dev-dependencies and the features that other packages enable.
fn collect_dependencies<'a>(lock_entries: &'a [Value], root: &'a str) -> BTreeSet<&'a str> {
    let (mut visited, mut pending) = (BTreeSet::new(), vec![root]);
    while let Some(name) = pending.pop() {
        let entries = lock_entries.iter().filter(|entry| entry["name"].as_str() == Some(name));
        let dependencies = entries.filter_map(|entry| entry.get("dependencies")?.as_array()).flatten();
        let names = dependencies.filter_map(|dependency| dependency.as_str()?.split(' ').next());
        pending.extend(names.filter(|&name| visited.insert(name)));
    }
    visited
}

/// Returns the module graph of each library and binary, with its package name.
fn load_module_graphs() -> Vec<(String, ModuleGraph)> {
    let mut graphs = Vec::new();
    for (name, package) in load_packages() {
        let read_file = |path: &Path| fs::read_to_string(package.directory.join("src").join(path)).ok();
        let root_names = ["lib.rs", "main.rs"].into_iter().filter(|root_name| read_file(root_name.as_ref()).is_some());
        graphs.extend(root_names.map(|root_name| (name.clone(), ModuleGraph::load(root_name, read_file))));
    }
    graphs
}

#[track_caller]
fn assert_no_violations(violations: Vec<String>) {
    assert!(violations.is_empty(), "\n{}", violations.join("\n"));
}

#[test]
fn no_crate_has_import_cycle_or_split_impl() {
    let mut violations = Vec::new();
    for (name, graph) in load_module_graphs() {
        violations.extend(
            graph.find_cycles().iter().map(|modules| format!("{name}: import cycle between {}", modules.join(", "))),
        );
        violations
            .extend(graph.find_split_impls().iter().map(|block| format!("{name}: {block} is outside the type's file")));
    }
    assert_no_violations(violations);
}

#[test]
fn module_graph_detects_cycles_and_split_impls() {
    let root = "mod a; mod b; pub use a::A; pub use b::B; struct Root; fn compose(_: A) {}";
    let load_graph = |b_text: &str| {
        let files = [("lib.rs", root), ("a.rs", "use crate::B; pub struct A(B);"), ("b/mod.rs", b_text)];
        ModuleGraph::load("lib.rs", |path| Some(files.iter().find(|(name, _)| path == Path::new(name))?.1.into()))
    };
    for (b_text, expected_cycle) in [
        ("pub struct B; impl B {}", ""),
        ("#[cfg(test)] use crate::A;", ""),
        ("use crate::{A as Other};", "crate::a crate::b"),
        ("fn f() { vec![super::a::A::new()]; }", "crate::a crate::b"),
        ("use super::Root;", "crate crate::a crate::b"),
    ] {
        let graph = load_graph(b_text);
        assert_eq!(graph.find_cycles().into_iter().flatten().collect::<Vec<_>>().join(" "), expected_cycle, "{b_text}");
        assert!(graph.find_split_impls().is_empty(), "{b_text}");
    }
    assert_eq!(load_graph("impl crate::A {}").find_split_impls(), ["impl A in crate::b"]);
}

#[test]
fn crates_depend_only_on_own_owner_and_shared_crates() {
    let (packages, mut violations) = (load_packages(), Vec::new());
    for (name, package) in &packages {
        for section in ["dependencies", "build-dependencies", "dev-dependencies"] {
            let is_allowed = |owner: &str| {
                owner == package.owner || owner == "shared" || (owner == "dev" && section == "dev-dependencies")
            };
            let dependencies =
                package.manifest.get(section).and_then(Value::as_table).into_iter().flat_map(Table::keys);
            let forbidden =
                dependencies.filter(|&name| packages.get(name).is_some_and(|other| !is_allowed(&other.owner)));
            violations.extend(forbidden.map(|dependency| format!("{name} has {dependency} in [{section}]")));
        }
    }
    assert_no_violations(violations);
}

#[test]
fn scorer_does_not_link_http_server() {
    let lock_entries = read_lock_entries();
    for (name, expected) in [("understudy-runner", true), ("understudy-scorer", false)] {
        assert_eq!(collect_dependencies(&lock_entries, name).contains("actix-web"), expected, "{name}");
    }
}

#[test]
fn only_gate_links_gate_crates() {
    let (packages, lock_entries) = (load_packages(), read_lock_entries());
    let links_gate_crate = |name: &str| {
        let is_gate_crate = |name: &str| packages.get(name).is_some_and(|package| package.owner == "gate");
        collect_dependencies(&lock_entries, name).into_iter().any(is_gate_crate)
    };
    assert!(links_gate_crate("understudy-gate"));
    let offenders = packages.iter().filter(|(name, package)| package.owner != "gate" && links_gate_crate(name));
    assert_no_violations(offenders.map(|(name, _)| format!("{name} links a crate in crates/gate")).collect());
}

#[test]
fn gate_engine_does_not_link_kubernetes_client() {
    assert!(!collect_dependencies(&read_lock_entries(), "understudy-gate-engine").contains("kube"));
}
