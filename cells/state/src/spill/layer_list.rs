//! The layers of a spilled state, and the background threads that write and compact them.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::{Condvar, Mutex, MutexGuard};
use weir_core::CellError;
use weir_core::state::{StateFile, StateStorage};

use super::filter::FilterSize;
use super::format::RunFormat;
use super::jobs::{Compaction, RunJob};
use super::layer::{FrozenShard, Layer, LayerContent};
use super::merge::Tombstones;
use super::run::Run;
use crate::columns::MergeableColumns;
use crate::erasure::KeyMatcher;

/// Runs are merged once their total size is this many times that of the largest. A row is therefore
/// rewritten a logarithmic number of times, and the number of runs is logarithmic too.
const EAGER_FAN_IN: u64 = 6;
/// The fan-in for a state that is usually read only once, at the end of its input.
const LAZY_FAN_IN: u64 = 96;
/// A new table waits for compactions while there are this many more layers than the fan-in.
const MAX_EXCESS_LAYERS: usize = 40;

struct ListState<C> {
    /// From oldest to newest.
    layers: Vec<Layer<C>>,
    fan_in: u64,
    /// The number of background threads that have not finished.
    job_count: usize,
}

impl<C> ListState<C> {
    fn find_layer(&self, file: &Arc<StateFile>) -> Option<usize> {
        let has_file = |layer: &Layer<C>| Arc::ptr_eq(&layer.file, file);
        self.layers.iter().position(has_file)
    }
}

pub(crate) struct LayerList<C> {
    pub format: Arc<RunFormat<C>>,
    pub storage: StateStorage,
    state: Mutex<ListState<C>>,
    job_finished: Condvar,
}

/// Converts a panic to an error, because a checkpoint may be waiting for the result.
fn catch_panic(write: impl FnOnce() -> Result<Run, CellError>) -> Result<Run, CellError> {
    catch_unwind(AssertUnwindSafe(write))
        .unwrap_or_else(|_| Err(CellError::Internal("writing a run panicked".into())))
}

/// Returns whether more than half of the time range of a run has been removed.
fn is_mostly_removed(run: &Run, removed_before: i64) -> bool {
    let get_midpoint = |times: &std::ops::RangeInclusive<i64>| times.start().midpoint(*times.end());
    run.times
        .as_ref()
        .map(get_midpoint)
        .is_some_and(|midpoint| midpoint < removed_before)
}

/// Returns the consecutive runs that should be merged next, if any.
fn select_compaction<C: MergeableColumns>(
    layers: &[Layer<C>],
    fan_in: u64,
) -> Option<Range<usize>> {
    for start in 0..layers.len() {
        let idle_runs = layers[start..]
            .iter()
            .map_while(|layer| layer.as_run().filter(|_| !layer.is_compacting));
        let runs: Vec<_> = idle_runs.collect();
        let sizes = runs.iter().map(|run| run.byte_count);
        let Some(max_size) = sizes.clone().max() else {
            continue;
        };
        // The tolerance lets `fan_in` runs of slightly different sizes qualify.
        if sizes.sum::<u64>() + max_size / 2 >= fan_in * max_size {
            return Some(start..start + runs.len());
        }
        if fan_in == EAGER_FAN_IN && is_mostly_removed(runs[0], layers[start].removed_before) {
            return Some(start..start + 1);
        }
    }
    None
}

impl<C: MergeableColumns> LayerList<C> {
    pub fn new(format: Arc<RunFormat<C>>, storage: StateStorage) -> Arc<Self> {
        let fan_in = if format.has_lookups() {
            EAGER_FAN_IN
        } else {
            LAZY_FAN_IN
        };
        Arc::new(Self {
            format,
            storage,
            state: Mutex::new(ListState {
                layers: Vec::new(),
                fan_in,
                job_count: 0,
            }),
            job_finished: Condvar::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().layers.is_empty()
    }

    pub fn copy_layers(&self) -> Vec<Layer<C>> {
        self.state.lock().layers.clone()
    }

    /// Keeps the number of runs low from now on, because the state is long-lived.
    pub fn enable_eager_compaction(&self) {
        self.state.lock().fan_in = EAGER_FAN_IN;
    }

    /// Adds an existing `layer` as the newest.
    pub fn push_layer(&self, layer: Layer<C>) {
        self.state.lock().layers.push(layer);
    }

    fn create_job(&self) -> Result<RunJob<C>, CellError> {
        Ok(RunJob {
            format: self.format.clone(),
            file: self.storage.files.create_file()?,
            filter_size: if self.storage.memory.has_spare_cache() {
                FilterSize::Precise
            } else {
                FilterSize::Compact
            },
            thread_count: self.storage.thread_count,
        })
    }

    /// Runs `job` on a new thread. It returns whether more compactions may be due.
    fn spawn_job(
        self: &Arc<Self>,
        state: &mut ListState<C>,
        job: impl FnOnce(&Self) -> bool + Send + 'static,
    ) -> Result<(), CellError> {
        let list = self.clone();
        let run_job = move || {
            let is_successful = job(&list);
            let mut state = list.state.lock();
            if is_successful {
                list.start_compactions(&mut state);
            }
            state.job_count -= 1;
            list.job_finished.notify_all();
        };
        let thread = std::thread::Builder::new().name("weir-spill".into());
        thread
            .spawn(run_job)
            .map_err(CellError::io("start", "a thread"))?;
        state.job_count += 1;
        Ok(())
    }

    /// Blocks until the previous table has been written and compactions have caught up.
    fn wait_for_capacity(&self) -> Result<MutexGuard<'_, ListState<C>>, CellError> {
        let newest_file = self
            .state
            .lock()
            .layers
            .last()
            .map(|layer| layer.file.clone());
        if let Some(file) = newest_file {
            file.wait_until_written()?;
        }
        let mut state = self.state.lock();
        self.job_finished.wait_while(&mut state, |state| {
            state.job_count > 0 && state.layers.len() > state.fan_in as usize + MAX_EXCESS_LAYERS
        });
        Ok(state)
    }

    /// Adds `table` as the newest layer, and starts to write its run.
    pub fn push_table(self: &Arc<Self>, table: Arc<[FrozenShard<C>]>) -> Result<(), CellError> {
        let job = self.create_job()?;
        let layer = Layer::new(job.file.clone(), LayerContent::Table(table.clone()));
        let mut state = self.wait_for_capacity()?;
        self.spawn_job(&mut state, move |list| {
            let run = match catch_panic(|| job.write_table(&table)) {
                Ok(run) => run,
                Err(error) => {
                    job.file.finish_writing(Err(&error));
                    return false;
                }
            };
            let byte_count = run.byte_count;
            let mut state = list.state.lock();
            if let Some(index) = state.find_layer(&job.file) {
                state.layers[index].content = LayerContent::Run(Arc::new(run));
            }
            drop(state);
            // The memory is freed before the next table may be frozen.
            drop(table);
            job.file.finish_writing(Ok(byte_count));
            true
        })?;
        state.layers.push(layer);
        Ok(())
    }

    fn start_compactions(self: &Arc<Self>, state: &mut ListState<C>) {
        while let Some(range) = select_compaction(&state.layers, state.fan_in) {
            let inputs = state.layers[range.clone()].to_vec();
            let tombstones = match range.start {
                0 => Tombstones::Discard,
                _ => Tombstones::Keep,
            };
            let compact = move |list: &Self| {
                let result = list.compact(&inputs, tombstones, None);
                if let Err(error) = &result {
                    tracing::warn!("cannot compact state files, and will retry: {error}");
                }
                result.is_ok()
            };
            if self.spawn_job(state, compact).is_err() {
                return;
            }
            for layer in &mut state.layers[range] {
                layer.is_compacting = true;
            }
        }
    }

    /// Replaces the consecutive layers `inputs` with their merge, unless they are deleted
    /// meanwhile. Returns the number of `erased_keys` that it left out.
    fn compact(
        &self,
        inputs: &[Layer<C>],
        tombstones: Tombstones,
        erased_keys: Option<&KeyMatcher>,
    ) -> Result<u64, CellError> {
        let first_file = &inputs[0].file;
        let compaction = Compaction {
            layers: inputs,
            tombstones,
            erased_keys,
            erased_count: AtomicU64::new(0),
            is_cancelled: &|| self.state.lock().find_layer(first_file).is_none(),
        };
        let result = self.create_job().and_then(|job| {
            let run = catch_panic(|| job.merge_layers(&compaction))?;
            job.file.finish_writing(Ok(run.byte_count));
            Ok(Layer::new(job.file, LayerContent::Run(Arc::new(run))))
        });

        let mut state = self.state.lock();
        let Some(start) = state.find_layer(first_file) else {
            return Ok(0);
        };
        let range = start..start + inputs.len();
        for layer in &mut state.layers[range.clone()] {
            layer.is_compacting = false;
        }
        let mut merged = result?;
        // A removal during the compaction has applied to every input.
        let removal_times = state.layers[range.clone()]
            .iter()
            .map(|layer| layer.removed_before);
        merged.removed_before = removal_times.min().unwrap_or(i64::MIN);
        let has_rows = merged.as_run().is_some_and(|run| run.times.is_some());
        state.layers.splice(range, has_rows.then_some(merged));
        Ok(compaction.erased_count.into_inner())
    }

    /// Rewrites all layers as one run without the `erased_keys`, and returns their number.
    pub fn erase_keys(&self, erased_keys: &KeyMatcher) -> Result<u64, CellError> {
        self.wait_until_idle();
        let layers = self.copy_layers();
        if layers.is_empty() {
            return Ok(0);
        }
        self.compact(&layers, Tombstones::Discard, Some(erased_keys))
    }

    /// Blocks until no background thread is running.
    pub fn wait_until_idle(&self) {
        let mut state = self.state.lock();
        self.job_finished
            .wait_while(&mut state, |state| state.job_count > 0);
    }

    /// Deletes the rows with a time before `time` from the current layers.
    pub fn remove_before(self: &Arc<Self>, time: i64) {
        let mut state = self.state.lock();
        state.layers.retain_mut(|layer| {
            layer.removed_before = layer.removed_before.max(time);
            let times = layer.as_run().and_then(|run| run.times.as_ref());
            layer.is_compacting || times.is_none_or(|times| *times.end() >= layer.removed_before)
        });
        if state.job_count == 0 {
            self.start_compactions(&mut state);
        }
    }
}

impl<C> LayerList<C> {
    /// Deletes all layers, which cancels their compactions.
    pub fn clear(&self) {
        let layers = std::mem::take(&mut self.state.lock().layers);
        drop(layers);
    }
}
