//! Keeps imports running one way, and the client library behind the transport's adapter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Core's folders. Each may import only those before it.
const LAYERS: [&str; 9] =
    ["types", "telemetry", "transport", "session", "client", "watch", "hold", "folder", "recipe"];

/// The folders among whose files no import may lead back to where it began.
const WITHOUT_CIRCLES: &[&str] = &["core/src/session", "lock/src", "queue/src", "cli/src"];

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("crates")
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn imports_run_one_way_and_only_the_adapter_names_the_client_library() {
    let root = crates().join("core/src");
    let mut imports = 0;
    for file in sources(&root) {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let text = std::fs::read_to_string(&file).unwrap();
        assert!(
            name.starts_with("transport/adapter") || !text.contains("zookeeper_client"),
            "{name}"
        );
        if name == "lib.rs" {
            continue;
        }
        let own = LAYERS.iter().position(|layer| name.starts_with(layer)).expect(name);
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            for import in line.split("crate::").skip(1) {
                let is_allowed = LAYERS[..=own].iter().any(|layer| import.starts_with(layer));
                assert!(is_allowed, "{name}: {line}");
                imports += 1;
            }
        }
    }
    assert!(imports > 50, "it found only {imports} imports");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut circles = Vec::new();
    for folder in WITHOUT_CIRCLES {
        let mut graph = BTreeMap::new();
        for file in sources(&crates().join(folder)) {
            let mut imports: Vec<_> =
                paths(&file).iter().filter_map(|path| resolve(&file, path)).collect();
            imports.retain(|to| *to != file);
            graph.insert(file, imports);
        }
        assert!(graph.values().flatten().count() > graph.len(), "too few imports in {folder}");
        while let Some(file) = graph.keys().next().cloned() {
            visit(&file, &mut graph, &mut Vec::new(), &mut circles);
        }
    }
    circles.dedup();
    assert!(circles.is_empty(), "\n{}", circles.join("\n"));
}

/// Searches depth first, and takes each file out of `graph` as it gets there.
fn visit(
    file: &Path,
    graph: &mut BTreeMap<PathBuf, Vec<PathBuf>>,
    trail: &mut Vec<String>,
    circles: &mut Vec<String>,
) {
    let name = file.strip_prefix(crates()).unwrap().display().to_string();
    if let Some(start) = trail.iter().position(|earlier| *earlier == name) {
        return circles.push(format!("{} -> {name}", trail[start..].join(" -> ")));
    }
    trail.push(name);
    for import in graph.remove(file).unwrap_or_default() {
        visit(&import, graph, trail, circles);
    }
    trail.pop();
}

/// Every path with a `::` in a file's code, with braces multiplied out. Its unit tests are left out.
fn paths(file: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(file).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
    let (mut paths, mut prefixes, mut path) = (Vec::new(), Vec::<String>::new(), String::new());
    for letter in code.chars() {
        if letter.is_alphanumeric() || "_:".contains(letter) {
            path.push(letter);
            continue;
        }
        let whole = prefixes.concat() + path.as_str();
        if letter == '{' && path.ends_with("::") {
            prefixes.push(path.clone());
        } else if !path.is_empty() && whole.contains("::") {
            paths.push(whole);
        }
        if letter == '}' {
            prefixes.pop();
        }
        path.clear();
    }
    paths
}

/// The file that defines what `path` means in `file`, or `None` if another crate does.
fn resolve(file: &Path, path: &str) -> Option<PathBuf> {
    let file_of = |module: &Path| {
        let inside = ["mod.rs", "lib.rs", "main.rs"].map(|name| module.join(name));
        inside.into_iter().chain([module.with_extension("rs")]).find(|file| file.is_file())
    };
    let folder = file.parent()?;
    let mut module =
        if file_of(folder)? == file { folder.to_owned() } else { file.with_extension("") };
    for (place, name) in path.split("::").enumerate() {
        match name {
            "crate" => module = module.ancestors().find(|it| it.ends_with("src"))?.to_owned(),
            "super" => _ = module.pop(),
            "self" => {}
            // Names of modules are in lower case, which matters where those of files ignore case.
            _ if name.starts_with(char::is_lowercase) && file_of(&module.join(name)).is_some() => {
                module.push(name)
            }
            _ if place == 0 => return None,
            _ => {
                let owner = file_of(&module)?;
                let is_its_import = |other: &String| other.ends_with(&format!("::{name}"));
                let is_index = owner != file && owner.parent() == Some(&module);
                let import = paths(&owner).into_iter().find(is_its_import).filter(|_| is_index);
                return import.map_or(Some(owner.clone()), |import| resolve(&owner, &import));
            }
        }
    }
    file_of(&module)
}
