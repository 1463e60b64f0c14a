//! Keeps core's imports running one way, and the client library behind the transport's adapter.

use std::path::{Path, PathBuf};

/// Each may import only those before it.
const LAYERS: [&str; 8] =
    ["types", "telemetry", "transport", "session", "client", "watch", "hold", "recipe"];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn imports_run_one_way_and_only_the_adapter_names_the_client_library() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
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
