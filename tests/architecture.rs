//! The rules of docs/architecture.md that the compiler does not enforce.

use std::{fs, path::Path};

/// Each source file of a module, without its tests.
fn sources(path: &Path) -> Vec<(String, String)> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let is_test = path.ends_with("tests.rs")
        || path.ends_with("fixtures.rs")
        || path.parent().unwrap().ends_with("tests");
    Vec::from_iter((!is_test).then(|| (path.display().to_string(), code(&text))))
}

/// Less its comments, and the test module that ends it. One that is only declared ends nothing.
fn code(text: &str) -> String {
    let (code, _tests) = text
        .split_once("#[cfg(test)]\nmod tests {")
        .unwrap_or((text, ""));
    let lines = code.lines().map(|it| {
        if it.trim_start().starts_with("//") {
            ""
        } else {
            it
        }
    });
    lines.map(|it| format!("{it}\n")).collect()
}

fn module(name: &str) -> Vec<(String, String)> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name);
    sources(&if path.is_dir() {
        path
    } else {
        path.with_extension("rs")
    })
}

/// The modules in the order of `lib.rs`.
fn layers() -> Vec<&'static str> {
    let declared = include_str!("../src/lib.rs")
        .lines()
        .filter(|line| line.trim_start_matches("pub ").starts_with("mod "));
    declared
        .map(|line| {
            line.trim_end_matches(';')
                .rsplit([' ', ':'])
                .next()
                .unwrap()
        })
        .collect()
}

/// The first segment of each path that starts at the crate's root.
fn imports(code: &str) -> Vec<String> {
    let word = |text: &str| {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect::<String>()
    };
    let mut found = Vec::new();
    for rest in code.split("crate::").skip(1) {
        found.push(word(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => found.push(word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

#[test]
fn code_after_the_declaration_of_a_test_module_is_checked_too() {
    let text = "#[cfg(test)]\nmod tests;\nuse crate::ctl::Error;\n#[cfg(test)]\nmod tests {\nuse crate::cli;\n}";
    assert_eq!(imports(&code(text)), ["ctl"]);
}

#[test]
fn a_module_imports_only_from_those_listed_after_it() {
    assert_eq!(
        imports("use crate::{a::{b, c}, d};\nuse crate::e::{f};"),
        ["a", "d", "e"]
    );
    let layers = layers();
    assert_eq!(
        (layers.first(), layers.last()),
        (Some(&"cli"), Some(&"model"))
    );
    for (position, layer) in layers.iter().enumerate() {
        for (path, code) in module(layer) {
            for import in imports(&code) {
                assert!(
                    layers[position..].contains(&import.as_str()),
                    "{path} imports {import}"
                );
            }
        }
    }
}

#[test]
fn decisions_do_no_io_and_read_no_clock() {
    let mut pure = ["model", "sidecar/plan", "sizing", "ctl/explain"]
        .map(module)
        .concat();
    pure.retain(|(path, _)| !path.contains("sizing/read/"));
    for (path, code) in pure {
        // Only for the sidecar's `View`, whose back-offs are empty here.
        let code = if path.ends_with("explain/judge.rs") {
            code.replace("Instant::now()", "")
        } else {
            code
        };
        for banned in [
            "tokio",
            "tonic",
            "kube::",
            "async ",
            "::now",
            ".elapsed()",
            "std::fs",
            "std::env",
            "fastrand",
        ] {
            assert!(!code.contains(banned), "{path} has {banned}");
        }
    }
}

#[test]
fn the_autoscaler_knows_nothing_of_the_sidecar_and_the_commands_nothing_of_it() {
    for (name, stranger) in [
        ("autoscaler", "sidecar"),
        ("sizing", "sidecar"),
        ("ctl", "autoscaler"),
    ] {
        for (path, code) in module(name) {
            assert!(!imports(&code).contains(&stranger.into()), "{path}");
        }
    }
}

#[test]
fn the_sidecar_alone_is_at_most_15_000_lines_and_knows_nothing_of_the_add_ons_subjects() {
    let mut all = ["main", "lib", "cli", "sidecar", "k8s", "telemetry", "model"]
        .map(module)
        .concat();
    all.retain(|(path, _)| !path.contains("cli/commands/") && !path.ends_with("cli/autoscaler.rs"));
    let lines: usize = all.iter().map(|(_, code)| code.lines().count()).sum();
    println!("{lines} lines");
    assert!(lines <= 15_000, "{lines}");
    for (path, code) in all
        .iter()
        .filter(|(path, _)| !path.ends_with("cli/flags.rs"))
    {
        for subject in [
            "StatefulSet",
            "VolumeStats",
            "stats/summary",
            "Flux",
            "Argo",
            "hard:",
        ] {
            assert!(!code.contains(subject), "{path} has {subject}");
        }
    }
}
