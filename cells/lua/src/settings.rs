//! The settings of the `lua` cell.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytesize::ByteSize;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_aggregate::{AggregateCell, ReleaseOptions};
use weir_core::state::StateLayout;
use weir_core::time::{Duration, SECOND};
use weir_core::{
    BuildContext, BuiltCell, CellKind, CellProperties, ConfigError, Field, Fields, MergeSupport,
    Type,
};

use crate::cell::{LuaState, Udf, UdfStage};
use crate::interpreter::Interpreter;
use crate::modules::{define_results, find_source_files};
use crate::owned_value::OwnedValue;
use crate::results::{ResultLayout, ResultSchema};
use crate::script::Script;

const MIN_MEMORY_LIMIT: usize = 1 << 20;
const DEFAULT_MEMORY_LIMIT: usize = 1 << 30;
/// The state layout key of the first stateful operator. It is stored, and must not change.
const FOLD_LAYOUT_KEY: &str = "the first fold";

/// Runs an Aerospike-style stream UDF in Lua 5.4: a chain of the operators `filter`, `map`,
/// `aggregate`, `reduce` and `groupby`.
///
/// Each result becomes a row with the group's keys and a `json` column `value`. A release emits the
/// results and retains the accumulators, and a reset discards the accumulators. If the script fails
/// on a record, the record is rejected and has no effect on the results.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LuaSettings {
    /// The path of the Lua file. `require` finds modules in the directory of this file.
    script: String,
    /// The name of the global function that receives the stream as its first argument, and returns
    /// the stream.
    function: String,
    /// The remaining arguments of `function`. An array becomes a `list`, and a table becomes a
    /// `map`.
    #[serde(default)]
    args: Vec<serde_json::Value>,
    /// The fields to group by. Each group has a separate chain.
    #[serde(default)]
    group_by: Vec<String>,
    /// The names and types of result columns that replace `value`. Each column has the result's
    /// entry of the same name. A result that is not a map can fill only a single column.
    #[serde(default)]
    fields: IndexMap<String, String>,
    /// Runs the chain up to its first `reduce` on all workers, with new accumulators for each
    /// batch. The initial value of an `aggregate` in that part must be an identity element of the
    /// `reduce`, such as 0 for a sum.
    #[serde(default)]
    parallel: bool,
    /// Emits a final release when all input has ended.
    #[serde(default)]
    release_on_end_data: bool,
    /// The memory limit of each interpreter. The default is `1GiB`.
    memory: Option<String>,
    /// The time limit for one record. The default is `1s`. In a release, the limit for each group
    /// is 30 times this value.
    timeout: Option<String>,
}

fn parse_memory_limit(text: &str) -> Result<usize, ConfigError> {
    if let Ok(ByteSize(byte_count)) = text.parse()
        && let Ok(byte_count) = usize::try_from(byte_count)
        && byte_count >= MIN_MEMORY_LIMIT
    {
        return Ok(byte_count);
    }
    let error = ConfigError::new(format!("`{text}` is not a size of at least 1 MiB"));
    Err(error.with_hint("use a size such as `256MiB`"))
}

/// Loads `script`, and returns the names of its operators up to and including the first `reduce`.
fn list_operators(script: &Arc<Script>) -> Result<Vec<String>, ConfigError> {
    Interpreter::new(script)
        .and_then(|interpreter| interpreter.list_operators())
        .map_err(|error| ConfigError::new(error.message))
}

impl LuaSettings {
    fn build_script(&self, context: &mut BuildContext<'_>) -> Script {
        let memory_limit = match &self.memory {
            Some(memory) => context.ok_or_report(&["memory"], parse_memory_limit(memory)),
            None => None,
        };
        let timeout = match &self.timeout {
            Some(timeout) => context.ok_or_report(&["timeout"], Duration::parse_length(timeout)),
            None => None,
        };
        let path = context.base_directory("script").join(&self.script);
        let file_name = path.file_name().unwrap_or_default();
        Script {
            cell_name: context.name.to_owned(),
            directory: path.parent().unwrap_or(&path).to_owned(),
            file_name: file_name.to_string_lossy().into_owned(),
            function_name: self.function.clone(),
            arguments: self.args.iter().map(OwnedValue::from_json).collect(),
            input_fields: context.input.clone(),
            memory_limit: memory_limit.unwrap_or(DEFAULT_MEMORY_LIMIT),
            timeout: std::time::Duration::from_micros(timeout.unwrap_or(SECOND) as u64),
            sources: Default::default(),
            compiled_files: Default::default(),
        }
    }

    fn build_result_schema(&self, context: &mut BuildContext<'_>) -> ResultSchema {
        let mut fields = Vec::new();
        for (name, type_name) in &self.fields {
            let ty = context.ok_or_report(&["fields", name], type_name.parse());
            fields.push(Field::new(name, ty.unwrap_or(Type::Null)));
        }
        let mut layout = ResultLayout::NamedEntries;
        if fields.is_empty() {
            fields.push(Field::new("value", Type::Json));
            layout = ResultLayout::SingleValue;
        }
        let fields: Fields = fields.into_iter().collect();
        let is_key = |name: &&str| self.group_by.iter().any(|key| key == name);
        if let Some(name) = fields.names().find(is_key) {
            let message = format!("the results would have two columns called `{name}`");
            let hint = "rename one column; the results already include the `group_by` fields";
            context.report_error(&["fields", name], ConfigError::new(message).with_hint(hint));
        }
        ResultSchema { fields, layout }
    }
}

impl CellKind for LuaSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let script = Arc::new(self.build_script(context));
        let result_schema = self.build_result_schema(context);
        let operators = context
            .ok_or_report(&["script"], list_operators(&script))
            .unwrap_or_default();
        let key_columns = context.resolve_columns("group_by", &self.group_by)?;
        let key_fields = context.input.project(&key_columns);
        let output_fields = key_fields
            .iter()
            .chain(result_schema.fields.iter())
            .cloned()
            .collect();

        // Without a `reduce`, the partial results of the workers could not be merged.
        let is_parallel = self.parallel && operators.last().is_some_and(|name| name == "reduce");
        let first_fold = operators
            .iter()
            .map(String::as_str)
            .find(|name| !["filter", "map"].contains(name));
        let mut layout = StateLayout::default()
            .with_setting("group_by", &key_fields)
            .with_setting("function", &self.function)
            .with_setting("parallel", is_parallel)
            .with_setting(FOLD_LAYOUT_KEY, first_fold.unwrap_or(""));
        layout.results = define_results(&script, &self.args, &result_schema.fields);
        let properties = CellProperties {
            needs_release: !self.release_on_end_data,
            is_releasable: true,
            group_by: self.group_by.clone(),
            key_fields: Some(key_fields.clone()),
            merge_support: if is_parallel {
                MergeSupport::Mergeable
            } else {
                MergeSupport::Unsupported("merging requires `parallel = true` and a final `reduce`")
            },
            layout,
            input_paths: find_source_files(&script),
            ..CellProperties::default()
        };

        let udf = Arc::new(Udf {
            script,
            key_types: context.input.types(&key_columns).into(),
            key_columns,
            key_fields,
            result_schema,
            rejecter: context.create_rejecter(),
            is_parallel,
            tolerates_rejections: context.tolerates_rejections,
            has_variables: AtomicBool::new(false),
        });
        let state = LuaState::new(udf.clone());
        let options = ReleaseOptions {
            releases_at_end: self.release_on_end_data,
            archives_resets: context.is_serving,
        };
        let cell = AggregateCell::new(context.name, state, options);
        let stage = Arc::new(UdfStage::new(udf));
        Some(BuiltCell::staged(output_fields, cell, stage).with_properties(properties))
    }
}
