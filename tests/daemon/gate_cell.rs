//! The cell type `gate`, with which a test blocks a system's commits or its input.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use weir::cell::state::{SegmentId, StateFile, StateStorage, StateWriter};
use weir::cell::{
    BuildContext, BuiltCell, Cell, CellError, CellKind, CellState, Context, Contract, Input, Kind,
    Records, Registry, Workers,
};

use super::wait_until;

/// All gates of the process, by id.
static GATES: Mutex<BTreeMap<usize, Arc<SharedGate>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocked {
    /// The cell lists an unfinished file in each checkpoint.
    Commits,
    /// The cell does not return from a batch of records.
    Input,
}

#[derive(Default)]
struct GateState {
    blocked: Option<Blocked>,
    is_reached: bool,
    input_delay: Duration,
    unfinished_files: Vec<Arc<StateFile>>,
}

#[derive(Default)]
struct SharedGate {
    state: Mutex<GateState>,
    opened: Condvar,
}

/// Controls the cells that have its id. It starts open.
pub struct Gate {
    id: usize,
    shared: Arc<SharedGate>,
}

/// Opens its gate when it is dropped, so that a failed test can stop its daemon.
pub struct ClosedGate<'a>(&'a SharedGate);

impl Gate {
    pub fn create() -> Self {
        let mut gates = GATES.lock().unwrap();
        let id = gates.len();
        let shared = gates.entry(id).or_default().clone();
        Self { id, shared }
    }

    /// Returns the spec of a cell named `gate`, which passes its records to `target`.
    pub fn format_spec(&self, target: &str) -> String {
        let id = self.id;
        format!("\n[cells.gate]\ntype = 'gate'\nid = {id}\nroute.Record = '{target}'\n")
    }

    /// Makes each batch of records take at least `delay`.
    pub fn set_input_delay(&self, delay: Duration) {
        self.shared.state.lock().unwrap().input_delay = delay;
    }

    pub fn close(&self, blocked: Blocked) -> ClosedGate<'_> {
        let mut state = self.shared.state.lock().unwrap();
        state.blocked = Some(blocked);
        state.is_reached = false;
        ClosedGate(&self.shared)
    }
}

impl ClosedGate<'_> {
    pub fn wait_until_reached(&self) {
        wait_until(|| self.0.state.lock().unwrap().is_reached);
    }

    /// Opens the gate, and makes the blocked commit fail.
    pub fn fail_commit(self) {
        let error = CellError::Data("the test fails this file".into());
        let mut state = self.0.state.lock().unwrap();
        state.blocked = None;
        for file in state.unfinished_files.drain(..) {
            file.finish_writing(Err(&error));
        }
    }
}

impl Drop for ClosedGate<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock().unwrap();
        state.blocked = None;
        for file in state.unfinished_files.drain(..) {
            file.finish_writing(Ok(0));
        }
        self.0.opened.notify_all();
    }
}

/// Passes its records on, unless its gate is closed.
#[derive(Deserialize, JsonSchema)]
struct GateConfig {
    /// The id of the gate.
    id: usize,
}

impl CellKind for GateConfig {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let cell = GateCell {
            gate: GATES.lock().unwrap()[&self.id].clone(),
            storage: StateStorage::default(),
        };
        Some(BuiltCell::stateful(context.input.clone(), cell))
    }
}

struct GateCell {
    gate: Arc<SharedGate>,
    storage: StateStorage,
}

impl Cell for GateCell {
    type Batch = Records;

    fn handle_input(
        &mut self,
        input: Input<Records>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        if let Input::Data(records) = input {
            let mut state = self.gate.state.lock().unwrap();
            while state.blocked == Some(Blocked::Input) {
                state.is_reached = true;
                state = self.gate.opened.wait(state).unwrap();
            }
            std::thread::sleep(state.input_delay);
            context.output.pass_records(records);
        }
        Ok(())
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

impl CellState for GateCell {
    fn save_state(&mut self, writer: &mut StateWriter, _: &Workers) -> Result<(), CellError> {
        writer.key_count = Some(0);
        let mut state = self.gate.state.lock().unwrap();
        if state.blocked == Some(Blocked::Commits) {
            let file = self.storage.files.create_file()?;
            writer.files.push(file.clone());
            state.unfinished_files.push(file);
            state.is_reached = true;
        }
        Ok(())
    }

    fn restore_state(&mut self, _: SegmentId, _: &[u8]) -> Result<(), CellError> {
        Ok(())
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        self.storage = storage;
    }
}

/// Returns the built-in cell types, and `gate`.
pub fn create_registry() -> Registry {
    let mut registry = weir::registry();
    registry.add("gate", Kind::of::<GateConfig>(Contract::TRANSFORM));
    registry
}
