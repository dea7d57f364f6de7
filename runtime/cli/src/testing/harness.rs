//! A system whose sources, sinks and clock a test controls.
//!
//! The harness takes an in-memory checkpoint after each step. As in a daemon, output becomes
//! visible only at a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use weir_core::state::{MemoryBackend, StoredBatch};
use weir_core::{
    CellError, ConfigError, Control, ErasedKey, Fields, Message, PartitionId, PartitionStatus,
    Records, Registry, Role, SourceOffsets, StateQuery, Workers,
};
use weir_engine::{Options, Progress, System, SystemBuilder};
use weir_spec::{CommandRules, Mode, Node, Plan, Secrets, Spec};

use super::error::TestError;

/// More timer ticks than this in one `advance` step indicate a mistake in the test.
const MAX_TICKS_PER_STEP: usize = 100_000;

/// The properties of a cell that the harness needs after the plan has been consumed.
struct CellInfo {
    name: String,
    /// The output fields or, for a sink, the input fields.
    fields: Fields,
    input_names: Vec<String>,
    is_source: bool,
    is_bounded_source: bool,
    is_table: bool,
    is_stateful: bool,
    is_queryable: bool,
    has_granularities: bool,
    /// Present if the cell accepts commands.
    command_rules: Option<CommandRules>,
}

impl CellInfo {
    fn from_node(node: &Node) -> Self {
        let is_sink = node.contract.sends.is_empty();
        Self {
            name: node.name.clone(),
            fields: if is_sink {
                node.input.clone()
            } else {
                node.built.fields.clone()
            },
            input_names: node.input_names.clone(),
            is_source: matches!(node.built.role, Role::Source(_)),
            is_bounded_source: node.built.role.is_bounded_source(),
            is_table: node.is_table,
            is_stateful: matches!(node.built.role, Role::Cell(_)),
            is_queryable: node.contract.is_aggregate(),
            has_granularities: !node.built.properties.granularities.is_empty(),
            command_rules: CommandRules::from_node(node),
        }
    }
}

#[derive(Default)]
struct MemoryCheckpoint {
    state: MemoryBackend,
    progress: Progress,
}

pub struct TestHarness<'a> {
    spec: Spec,
    registry: &'a Registry,
    system: System,
    clock: Arc<AtomicI64>,
    cells: Vec<CellInfo>,
    /// The indexes of the sources, in the order in which they are read.
    sources: Vec<usize>,
    ended_sources: BTreeSet<usize>,
    /// The sources that a `send` step names. Any other join table is read from its own files.
    fed_sources: BTreeSet<String>,
    checkpoint: MemoryCheckpoint,
    /// The unchecked output of each cell, by index.
    outputs: BTreeMap<usize, Vec<Records>>,
    rejected: Vec<Records>,
}

/// Starts `plan` from `checkpoint`, with its sources and sinks disabled.
fn launch_system(
    mut plan: Plan,
    clock: Arc<AtomicI64>,
    checkpoint: &MemoryCheckpoint,
) -> Result<System, TestError> {
    let cell_count = plan.nodes.len();
    for Node { built, .. } in &mut plan.nodes {
        if !matches!(built.role, Role::Cell(_) | Role::Timer(_) | Role::Stateless) {
            built.role = Role::Stateless;
            built.stage = None;
        }
    }
    // A serving system retains a rejected row that has no route, instead of failing.
    plan.is_serving = true;
    plan.secrets = Secrets::default();
    let options = Options {
        workers: 1,
        ..Options::default()
    };
    let system = SystemBuilder::new(plan, &options)
        .with_clock(Arc::new(move || clock.load(SeqCst)))
        .with_progress(checkpoint.progress.clone())
        .restore_state(&checkpoint.state, &BTreeSet::new())?
        .start()?;
    for index in 0..cell_count {
        system.set_output_capture(index, true);
    }
    system.start_timers();
    system.announce_status(PartitionStatus::Live)?;
    Ok(system)
}

impl<'a> TestHarness<'a> {
    pub fn start(
        spec: Spec,
        registry: &'a Registry,
        start_time: i64,
        fed_sources: BTreeSet<String>,
    ) -> Result<Self, TestError> {
        let plan = spec.load(registry)?;
        let mode = if plan.is_serving {
            Mode::Serve
        } else {
            Mode::Run
        };
        let cells = plan.nodes.iter().map(CellInfo::from_node).collect();
        let sources = plan.sources.clone();
        let clock = Arc::new(AtomicI64::new(start_time));
        let checkpoint = MemoryCheckpoint::default();
        Ok(Self {
            spec: spec.mode(mode),
            registry,
            system: launch_system(plan, clock.clone(), &checkpoint)?,
            clock,
            cells,
            sources,
            ended_sources: BTreeSet::new(),
            fed_sources,
            checkpoint,
            outputs: BTreeMap::new(),
            rejected: Vec::new(),
        })
    }

    pub fn get_time(&self) -> i64 {
        self.clock.load(SeqCst)
    }

    /// Returns the columns or JSON paths that the cell `source` reads, or none for any other cell.
    pub fn get_input_names(&self, source: &str) -> &[String] {
        let cell = self.cells.iter().find(|cell| cell.name == source);
        cell.map_or(&[], |cell| &cell.input_names)
    }

    /// Returns the index of the cell `name`, which must match `predicate`. `description` names such
    /// cells in the error.
    fn find_cell(
        &self,
        name: &str,
        description: &str,
        predicate: fn(&CellInfo) -> bool,
    ) -> Result<usize, ConfigError> {
        let index = self
            .cells
            .iter()
            .position(|cell| cell.name == name && predicate(cell));
        index.ok_or_else(|| {
            let candidates = self.cells.iter().filter(|cell| predicate(cell));
            ConfigError::unknown_name(description, name, candidates.map(|cell| cell.name.as_str()))
        })
    }

    fn take_checkpoint(&mut self) -> Result<(), TestError> {
        let stateful_cells = self.cells.iter().map(|cell| cell.is_stateful).collect();
        let checkpoint = self
            .system
            .take_checkpoint(stateful_cells, |checkpoint| checkpoint)?;
        for (index, changes) in checkpoint.states {
            self.checkpoint
                .state
                .save_cell(&self.cells[index].name, changes);
        }
        for (index, message) in checkpoint.pending_output {
            match message {
                Message::Records(rows) => self.outputs.entry(index).or_default().push(rows),
                Message::Rejected(rows) => self.rejected.push(rows),
                _ => {}
            }
        }
        self.checkpoint.progress = checkpoint.progress;
        Ok(())
    }

    /// Reads the source `name` as `spec` configures it, and sends its records as one partition.
    fn read_source(&self, spec: &Spec, name: &str) -> Result<(), TestError> {
        let plan = spec.load(self.registry)?;
        let role = plan
            .nodes
            .into_iter()
            .find(|node| node.name == name)
            .map(|node| node.built.role);
        let Some(Role::Source(source)) = role.filter(Role::is_bounded_source) else {
            return Ok(());
        };
        if let Some(files) = source.clone().into_chunked()
            && files.list_partitions()?.is_empty()
        {
            return Err(TestError::Invalid(format!(
                "no file matches the path for `{name}`"
            )));
        }
        let mut reader = source.open_reader(&SourceOffsets::new())?;
        loop {
            let mut batch = reader.fetch()?;
            for message in &mut batch.messages {
                if let Message::Records(records) = message {
                    records.origin.partition = PartitionId::for_results(name);
                }
            }
            self.system.send_messages(name, batch.messages)?;
            if batch.is_last {
                return Ok(());
            }
        }
    }

    fn end_source(&mut self, index: usize) -> Result<(), TestError> {
        if !self.ended_sources.insert(index) {
            return Ok(());
        }
        let cell = &self.cells[index];
        if cell.is_table && !self.fed_sources.contains(&cell.name) {
            self.read_source(&self.spec, &cell.name)?;
        }
        Ok(self.system.end_source(&cell.name)?)
    }

    /// Sends the file at `path` through the source `name`. As in a run or a daemon, bounded sources
    /// are read in order and before all others, so this ends the bounded sources that precede it.
    pub fn send_file(&mut self, name: &str, path: &Path) -> Result<(), TestError> {
        let target = self.find_cell(name, "source", |cell| cell.is_source)?;
        if self.ended_sources.contains(&target) {
            return Err(TestError::Invalid(format!(
                "`{name}` has ended; file sources are read in order, and before all other sources"
            )));
        }
        for index in self.sources.clone() {
            if self.cells[index].is_bounded_source {
                if index == target {
                    break;
                }
                self.end_source(index)?;
            }
        }
        self.read_source(&self.spec.clone().input(name, path.to_string_lossy()), name)?;
        self.take_checkpoint()
    }

    fn has_source_ended(&self, name: &str) -> bool {
        self.ended_sources
            .iter()
            .any(|&index| self.cells[index].name == name)
    }

    /// Moves the clock to `target_time`, and fires each timer at the time that it is due.
    pub fn advance_clock(&mut self, target_time: i64) -> Result<(), TestError> {
        for _ in 0..MAX_TICKS_PER_STEP {
            match self.system.next_timer() {
                Some((due_time, timer))
                    if due_time <= target_time && !self.has_source_ended(&timer) =>
                {
                    self.set_time(due_time)?;
                    self.system.fire_timer(&timer)?;
                }
                _ => {
                    self.set_time(target_time)?;
                    return self.take_checkpoint();
                }
            }
        }
        Err(TestError::Invalid(format!(
            "a timer would tick more than {MAX_TICKS_PER_STEP} times; advance by less"
        )))
    }

    fn set_time(&self, time: i64) -> Result<(), TestError> {
        self.clock.fetch_max(time, SeqCst);
        Ok(self.system.advance_time()?)
    }

    pub fn send_command(&mut self, name: &str, command: Control) -> Result<(), TestError> {
        let takes_commands = |cell: &CellInfo| cell.command_rules.is_some();
        let index = self.find_cell(name, "cell that takes commands", takes_commands)?;
        if let Some(rules) = &self.cells[index].command_rules {
            rules.validate_command(&command)?;
        }
        self.system.send_control(name, command)?;
        self.take_checkpoint()
    }

    pub fn erase_key(&mut self, key: &ErasedKey) -> Result<(), TestError> {
        let list_names = || self.cells.iter().flat_map(|cell| cell.fields.names());
        if list_names().all(|name| name != key.field) {
            let names: BTreeSet<_> = list_names().collect();
            return Err(ConfigError::unknown_name("field", &key.field, names).into());
        }
        self.system.erase_key(key)?;
        self.take_checkpoint()
    }

    /// Replaces the system with a new one that is restored from a checkpoint.
    pub fn restart_system(&mut self) -> Result<(), TestError> {
        if self.ended_sources.len() == self.sources.len() {
            return Err(TestError::Invalid(
                "all input has ended, so there is nothing to restart".into(),
            ));
        }
        self.take_checkpoint()?;
        let plan = self.spec.load(self.registry)?;
        self.system = launch_system(plan, self.clock.clone(), &self.checkpoint)?;
        for index in &self.sources {
            if self.ended_sources.contains(index) {
                self.system.end_source(&self.cells[*index].name)?;
            }
        }
        Ok(())
    }

    pub fn end_input(&mut self) -> Result<(), TestError> {
        for index in self.sources.clone() {
            self.end_source(index)?;
        }
        self.take_checkpoint()
    }

    /// Removes and returns the rows that the cell `name` has sent or, as a sink, received.
    pub fn take_output(&mut self, name: &str) -> Result<StoredBatch, TestError> {
        let index = self.find_cell(name, "cell", |cell| !cell.fields.is_empty())?;
        let batches = self.outputs.remove(&index).unwrap_or_default();
        Ok(StoredBatch::concat(
            &self.cells[index].fields,
            batches.iter(),
        )?)
    }

    /// Removes and returns the rejected rows that had no route.
    pub fn take_rejected(&mut self) -> Result<StoredBatch, TestError> {
        let batches = std::mem::take(&mut self.rejected);
        Ok(StoredBatch::concat(
            &weir_core::rejected_fields(),
            batches.iter(),
        )?)
    }

    /// Returns the current results of the cell `name`. `per` selects one granularity of a rollup.
    pub fn query_state(&self, name: &str, per: Option<String>) -> Result<StoredBatch, TestError> {
        let index = self.find_cell(name, "cell that keeps results", |cell| cell.is_queryable)?;
        let cell = &self.cells[index];
        if per.is_some() && !cell.has_granularities {
            return Err(TestError::Invalid(format!(
                "`{name}` is not a rollup, so it takes no `per`"
            )));
        }
        let query = StateQuery {
            per,
            ..StateQuery::default()
        };
        let mut next_page = self.system.query_state(name, query)??;
        let workers = Workers::new(1);
        let mut batches = Vec::new();
        loop {
            let messages = next_page(&workers)?;
            if messages.is_empty() {
                return Ok(StoredBatch::concat(&cell.fields, batches.iter())?);
            }
            for message in messages {
                match message {
                    Message::Records(rows) => batches.push(rows),
                    Message::Rejected(rows) => {
                        return Err(
                            CellError::Data(weir_core::describe_first_rejection(&rows)).into()
                        );
                    }
                    _ => {}
                }
            }
        }
    }
}
