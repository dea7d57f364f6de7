//! Runs specs in a temporary directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tempfile::TempDir;
use weir::cell::state::{SegmentId, StateChange, StateFile, StateStorage, StateWriter};
use weir::cell::{Cell, CellError, CellState, Context, DynCell, ErasedBatch, Input, Role, Workers};
use weir::{Options, Plan, Registry, Report, Spec, System};

pub fn seeded_config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    }
}

/// Returns options with a clock that is fixed at the start of 2027.
pub fn test_options(workers: usize, batch_rows: usize) -> Options {
    Options {
        workers,
        batch_rows,
        clock: Arc::new(|| 1_798_761_600_000_000),
        ..Options::default()
    }
}

/// Formats the values of `rows`, without field names: `a 1 | b null`.
pub fn summarize_rows(rows: &[Value]) -> String {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let row = |row: &Value| {
        row.as_object()
            .unwrap()
            .values()
            .map(text)
            .collect::<Vec<_>>()
            .join(" ")
    };
    rows.iter().map(row).collect::<Vec<_>>().join(" | ")
}

#[track_caller]
pub fn assert_mentions(message: &str, expected_texts: &[&str]) {
    for text in expected_texts {
        assert!(message.contains(text), "`{text}` is not in:\n{message}");
    }
}

pub const OUT: &str = "\n[cells.out]\ntype = 'file_sink'\npath = 'out.jsonl'\n";
pub const REJECTS: &str = "\n[cells.rejects]\ntype = 'file_sink'\npath = 'rejects.jsonl'\n";

/// A source `in` that reads `file`, and routes its records to `to`.
pub fn file_source_spec(file: &str, fields: &str, to: &str) -> String {
    format!(
        "[cells.in]\ntype = 'file_source'\npath = '{file}'\nfields = {{ {fields} }}\nroute.Record = {to}\n"
    )
}

/// A spec with its files.
pub struct TestCase {
    pub directory: TempDir,
    pub spec: String,
    pub registry: fn() -> Registry,
    pub largest_checkpoint: Arc<AtomicUsize>,
}

impl TestCase {
    pub fn new(spec: impl Into<String>) -> Self {
        Self {
            directory: TempDir::new().unwrap(),
            spec: spec.into(),
            registry: weir::registry,
            largest_checkpoint: Arc::default(),
        }
    }

    /// Routes `in.csv` through one cell of type `kind` to `out.jsonl`.
    pub fn through_cell(fields: &str, csv: &str, kind: &str, keys: &str) -> Self {
        let is_aggregate = weir::registry()
            .get(kind)
            .map_or(true, |kind| kind.contract.is_aggregate());
        let message = if is_aggregate {
            "AggregationResult"
        } else {
            "Record"
        };
        let cell = format!("[cells.cell]\ntype = '{kind}'\nroute.{message} = 'out'\n{keys}\n");
        Self::new(file_source_spec("in.csv", fields, "'cell'") + &cell + OUT)
            .with_file("in.csv", csv)
    }

    /// Like `through_cell`, and routes the cell's rejected rows to `rejects.jsonl`.
    pub fn through_cell_with_rejects(fields: &str, csv: &str, kind: &str, keys: &str) -> Self {
        Self::through_cell(
            fields,
            csv,
            kind,
            &format!("route.Rejected = 'rejects'\n{keys}{REJECTS}"),
        )
    }

    /// Routes `file` directly to `out.jsonl`.
    pub fn from_file(file: &str, bytes: impl AsRef<[u8]>, fields: &str, keys: &str) -> Self {
        Self::new(file_source_spec(file, fields, "'out'") + keys + OUT).with_file(file, bytes)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn with_file(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn read_text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn read_rows(&self, name: &str) -> Vec<Value> {
        self.read_text(name)
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn load_plan(&self) -> Result<Plan, String> {
        Spec::from_text(self.path("spec.toml"), &self.spec)
            .load(&(self.registry)())
            .map_err(|error| error.to_string())
    }

    pub fn run_for_report(&self, options: &Options) -> Result<Report, String> {
        System::run(self.load_plan()?, options).map_err(|error| error.to_string())
    }

    pub fn run_for_rows(&self, options: &Options) -> Result<Vec<Value>, String> {
        self.run_for_report(options)
            .map(|_| self.read_rows("out.jsonl"))
    }

    /// Loads the plan, with the cell `cell` saved and restored after every epoch.
    pub fn load_restarting(&self) -> Plan {
        let (spec, registry) = (
            Spec::from_text(self.path("spec.toml"), &self.spec),
            self.registry,
        );
        let create_cell = move || {
            let node = spec
                .load(&registry())
                .unwrap()
                .nodes
                .into_iter()
                .find(|node| node.name == "cell");
            let Role::Cell(cell) = node.unwrap().built.role else {
                panic!("`cell` has no state")
            };
            cell
        };
        let mut plan = self.load_plan().unwrap();
        let (saved, max_checkpoint_bytes) = (BTreeMap::new(), self.largest_checkpoint.clone());
        let restarting = RestartingCell {
            cell: create_cell(),
            create_cell: Box::new(create_cell),
            saved,
            max_checkpoint_bytes,
            storage: StateStorage::default(),
            saved_files: Vec::new(),
            // The first cell has the engine's storage instead of `storage`.
            is_restart_due: true,
        };
        plan.nodes
            .iter_mut()
            .find(|node| node.name == "cell")
            .unwrap()
            .built
            .role = Role::Cell(Box::new(restarting));
        plan
    }

    pub fn run_restarting(&self, options: &Options) -> Vec<Value> {
        System::run(self.load_restarting(), options).unwrap();
        self.read_rows("out.jsonl")
    }

    /// The bytes of the largest checkpoint that a restarting run has made.
    pub fn largest_checkpoint(&self) -> usize {
        self.largest_checkpoint.load(SeqCst)
    }

    /// Returns the output rows, and asserts that they do not depend on workers or batch size.
    #[track_caller]
    pub fn collect_rows(&self) -> Vec<Value> {
        let rows = self
            .run_for_rows(&test_options(1, 16_384))
            .unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(self.run_for_rows(&test_options(3, 1)).unwrap(), rows);
        rows
    }

    #[track_caller]
    pub fn summarize_output(&self) -> String {
        summarize_rows(&self.collect_rows())
    }

    /// The reason and line of each rejected row of the last run.
    pub fn summarize_rejects(&self) -> String {
        let line = |row: &Value| {
            row["origin"]
                .as_str()
                .unwrap()
                .rsplit(' ')
                .next()
                .unwrap()
                .to_owned()
        };
        let rows = self.read_rows("rejects.jsonl");
        rows.iter()
            .map(|row| format!("{} {}", row["reason"].as_str().unwrap(), line(row)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Asserts that the run fails, with each of `expected_texts` in its message.
    #[track_caller]
    pub fn assert_fails(&self, expected_texts: &[&str]) {
        for options in [test_options(1, 16_384), test_options(3, 1)] {
            assert_mentions(
                &self
                    .run_for_report(&options)
                    .expect_err("the run should fail"),
                expected_texts,
            );
        }
    }

    /// The `weir` command, in the case's directory, which has the spec as `spec.toml`.
    pub fn weir_command(&self, args: &[&str]) -> Command {
        fs::write(self.path("spec.toml"), &self.spec).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
        command
            .args(args)
            .current_dir(self.directory.path())
            .stdin(Stdio::null());
        command
    }
}

/// The result of a command that has exited.
#[derive(Debug, PartialEq)]
pub struct CommandOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn run_command(command: &mut Command) -> CommandOutput {
    let output = command.output().unwrap();
    CommandOutput {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

struct RestartingCell {
    cell: Box<DynCell>,
    create_cell: Box<dyn Fn() -> Box<DynCell> + Send>,
    saved: BTreeMap<SegmentId, Vec<Vec<u8>>>,
    max_checkpoint_bytes: Arc<AtomicUsize>,
    storage: StateStorage,
    /// Keeps the files of the last checkpoint open.
    saved_files: Vec<Arc<StateFile>>,
    is_restart_due: bool,
}

impl RestartingCell {
    fn restart_if_due(&mut self, workers: &Workers) -> Result<&mut DynCell, CellError> {
        if std::mem::take(&mut self.is_restart_due) {
            let mut state = StateWriter::default();
            self.cell.state().save_state(&mut state, workers)?;
            self.saved_files = state.files;
            for change in state.changes {
                match change {
                    StateChange::Append(segment, entry) => {
                        self.saved.entry(segment).or_default().push(entry)
                    }
                    StateChange::Clear(segments) => {
                        self.saved.retain(|segment, _| !segments.contains(segment))
                    }
                }
            }
            self.max_checkpoint_bytes
                .fetch_max(self.saved.values().flatten().map(Vec::len).sum(), SeqCst);
            self.cell = (self.create_cell)();
            self.cell.state().attach_storage(self.storage.clone());
            for (&segment, entries) in &self.saved {
                entries
                    .iter()
                    .try_for_each(|entry| self.cell.state().restore_state(segment, entry))?;
            }
        }
        Ok(&mut *self.cell)
    }
}

impl Cell for RestartingCell {
    type Batch = ErasedBatch;

    fn handle_input(
        &mut self,
        input: Input<Self::Batch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        self.restart_if_due(context.workers)?
            .handle_input(input, context)
    }

    fn advance_time(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        self.restart_if_due(context.workers)?
            .advance_time(context)
            .map(|()| self.is_restart_due = true)
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        self.restart_if_due(context.workers)?.finish(context)
    }

    fn poll_output(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        self.cell.poll_output(context)
    }

    fn state(&mut self) -> &mut dyn CellState {
        self.cell.state()
    }
}
