//! The one way to launch a system.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_core::Role;
use weir_core::state::{HISTORY_SEGMENT, StateBackend, StateFiles, StateStorage, TemporaryFiles};
use weir_spec::Plan;

use crate::clock::Clock;
use crate::error::RunError;
use crate::monitor::{OutputCollector, Report};
use crate::progress::Progress;
use crate::system::System;
use crate::wiring::Options;

/// Launches a [`Plan`].
///
/// A run, a resumable run, a daemon, a group member, a spec test and a typed topology differ only
/// in the sources and sinks of their plan, and in the clock and state backend that they pass here.
pub struct SystemBuilder {
    plan: Plan,
    options: Options,
    progress: Option<Progress>,
    output_collector: Option<Arc<dyn OutputCollector>>,
    /// Whether the cells have the files of a state backend.
    has_backend: bool,
}

impl SystemBuilder {
    /// Prepares to launch `plan`, with empty state.
    pub fn new(plan: Plan, options: &Options) -> Self {
        Self {
            plan,
            options: options.clone(),
            progress: None,
            output_collector: None,
            has_backend: false,
        }
    }

    /// Replaces the clock of the options.
    pub fn with_clock(mut self, clock: Clock) -> Self {
        self.options.clock = clock;
        self
    }

    /// Enables checkpoints, and continues the sources, timers and counts from `progress`.
    ///
    /// The caller then controls time: it calls [`System::start_timers`] and
    /// [`System::announce_status`] once it has replayed its input. The rows of a sink that has
    /// [`Role::Stateless`] and no stage are returned by [`System::take_checkpoint`].
    pub fn with_progress(mut self, progress: Progress) -> Self {
        self.plan.is_resumable = true;
        self.progress = Some(progress);
        self
    }

    /// Passes pending output to `collector` as the cells send it.
    pub fn with_output_collector(mut self, collector: Arc<dyn OutputCollector>) -> Self {
        self.output_collector = Some(collector);
        self
    }

    /// Restores every stateful cell from `backend`. The cells in `discarded_cells` start empty, and
    /// keep only their count of releases.
    ///
    /// # Errors
    ///
    /// Fails if `backend` cannot be read, or has state that a cell cannot decode.
    pub fn restore_state<B: StateBackend>(
        mut self,
        backend: &B,
        discarded_cells: &BTreeSet<String>,
    ) -> Result<Self, B::Error> {
        self.has_backend = true;
        self.plan.is_resumable = true;
        self.attach_storage(|cell| backend.open_state_files(cell));
        for node in &mut self.plan.nodes {
            let Role::Cell(cell) = &mut node.built.role else {
                continue;
            };
            let state = cell.state();
            if self.plan.is_serving
                && let Some(store) = backend.open_bucket_store(&node.name)
            {
                state.attach_bucket_store(store);
            }
            let restores_history = node.built.properties.numbers_commands();
            let restores_state = !discarded_cells.contains(&node.name);
            backend.restore_cell(&node.name, &mut |segment, entry| {
                let is_restored = if segment == HISTORY_SEGMENT {
                    restores_history
                } else {
                    restores_state
                };
                if is_restored {
                    state.restore_state(segment, entry)
                } else {
                    Ok(())
                }
            })?;
        }
        Ok(self)
    }

    fn attach_storage(&mut self, open_files: impl Fn(&str) -> Arc<dyn StateFiles>) {
        // A daemon leaves the other cores to ingestion and queries.
        let thread_count = if self.plan.is_serving {
            self.options.workers.div_ceil(2)
        } else {
            self.options.workers
        };
        for node in &mut self.plan.nodes {
            if let Role::Cell(cell) = &mut node.built.role {
                cell.state().attach_storage(StateStorage {
                    memory: self.options.memory.clone(),
                    files: open_files(&node.name),
                    thread_count,
                });
            }
        }
    }

    /// Lists the sources' partitions, opens the sinks and starts the actors. No record is read yet.
    ///
    /// # Errors
    ///
    /// Fails if a source or sink cannot be opened, if an input has changed since `progress` was
    /// saved, or if a thread cannot be started.
    pub fn start(mut self) -> Result<System, RunError> {
        if !self.has_backend {
            self.attach_storage(|_| Arc::new(TemporaryFiles::default()));
        }
        System::launch(
            self.plan,
            &self.options,
            self.progress,
            self.output_collector,
        )
    }
}

impl System {
    /// Runs `plan` to the end of its input, and commits its output.
    ///
    /// # Errors
    ///
    /// Fails if a source, cell or sink fails, or if a record is rejected and has no route.
    pub fn run(plan: Plan, options: &Options) -> Result<Report, RunError> {
        Self::start(plan, options)?.finish()
    }

    /// Starts `plan` with empty state. No input is read before [`Self::finish`].
    ///
    /// # Errors
    ///
    /// Fails if a source or sink cannot be opened.
    pub fn start(plan: Plan, options: &Options) -> Result<Self, RunError> {
        SystemBuilder::new(plan, options).start()
    }
}
