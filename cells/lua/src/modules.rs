//! Finds the files that a script consists of.

use std::collections::BTreeSet;
use std::path::PathBuf;

use weir_core::Fields;
use weir_core::state::ResultDefinition;

use crate::script::Script;

/// Returns the paths of the script and its modules.
pub fn find_source_files(script: &Script) -> Vec<PathBuf> {
    find_file_names(script)
        .iter()
        .map(|file| script.directory.join(file))
        .collect()
}

/// Returns a definition of each of `fields`, which changes with `arguments` and with the text of
/// any source file.
pub fn define_results(
    script: &Script,
    arguments: &[serde_json::Value],
    fields: &Fields,
) -> Vec<ResultDefinition> {
    let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
    let call = format!("{}({})", script.function_name, arguments.join(", "));
    let sources: Vec<_> = find_file_names(script)
        .iter()
        .filter_map(|file| script.read_source(file).ok())
        .collect();
    let define_result = |name| {
        let mut result = ResultDefinition::new(name, &call);
        for source in &sources {
            result.add_dependency(source);
        }
        result
    };
    fields.names().map(define_result).collect()
}

/// Returns the script and its modules: those that were loaded while the chain was built, and those
/// that any of them requires by a literal name, as a function may do when it first runs.
fn find_file_names(script: &Script) -> BTreeSet<String> {
    let mut pending: Vec<String> = script.sources.lock().keys().cloned().collect();
    let mut files = BTreeSet::from([script.file_name.clone()]);
    let mut visited = BTreeSet::new();
    while let Some(file) = pending.pop() {
        if !visited.insert(file.clone()) {
            continue;
        }
        // `require` reports a missing module, if it is ever called.
        let Ok(source) = script.read_source(&file) else {
            continue;
        };
        let source = String::from_utf8_lossy(&source);
        pending.extend(
            find_required_names(&source).filter_map(|name| script.resolve_module(name).ok()),
        );
        files.insert(file);
    }
    files
}

fn find_required_names(source: &str) -> impl Iterator<Item = &str> {
    let code_lines = source
        .lines()
        .filter(|line| !line.trim_start().starts_with("--"));
    code_lines
        .flat_map(|line| line.split("require").skip(1))
        .filter_map(|arguments| {
            let literal = arguments
                .trim_start_matches([' ', '\t', '(', ','])
                .strip_prefix(['"', '\''])?;
            literal.split(['"', '\'']).next()
        })
}
