//! Creates a [`Pipeline`] from the last checkpoint.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use actix::Actor;
use weir_engine::SystemBuilder;
use weir_spec::{Plan, Spec};
use weir_store::LeaderEpoch;

use super::Pipeline;
use super::clock::ProcessingClock;
use super::streams::StreamTracker;
use crate::checkpoint::{CheckpointCommitter, CheckpointCoordinator, GatedBackend};
use crate::context::SystemContext;
use crate::error::SystemError;
use crate::ingest_log::{IngestLog, WriteQueue};
use crate::launch::{self, DetachedSink};
use crate::request_counts::RequestCounters;
use crate::schema::SystemSchema;
use crate::stored::{CheckpointMetadata, SavedSettings, format_1_state};
use crate::tables;

/// Where the join tables are loaded from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TableSource {
    Files,
    /// The checkpoint, if it has complete tables that match the plan, and otherwise the files.
    Checkpoint,
}

/// The options of [`restore_pipeline`].
pub(crate) struct RestoreOptions {
    pub leader_epoch: Option<LeaderEpoch>,
    /// The cells that start with empty state.
    pub dropped_cells: BTreeSet<String>,
    pub table_source: TableSource,
    pub writes: Rc<WriteQueue>,
}

/// Restores the cells of `plan`, and starts them at the time of their checkpoint. Returns the
/// plan's sinks too, which are not open yet.
pub(crate) fn restore_pipeline(
    context: &Arc<SystemContext>,
    spec: &Spec,
    mut plan: Plan,
    options: RestoreOptions,
) -> Result<(Pipeline, Vec<DetachedSink>), SystemError> {
    let RestoreOptions {
        leader_epoch,
        mut dropped_cells,
        table_source,
        writes,
    } = options;
    let settings = context.settings();
    format_1_state::convert_keys(&context.store, &plan, &dropped_cells)?;
    let schema = Arc::new(SystemSchema::from_plan(&plan));
    let has_input_files = plan
        .nodes
        .iter()
        .any(|node| !node.is_table && !node.built.properties.input_paths.is_empty());
    let mut metadata = match CheckpointMetadata::read(&context.store)? {
        Some(metadata) => metadata,
        None => {
            context.store.remove_log_files()?;
            CheckpointMetadata {
                time: settings.read_clock(),
                ..CheckpointMetadata::default()
            }
        }
    };
    let saved_settings = SavedSettings::new(spec, &plan, &settings.state)?;

    let is_same_plan = metadata.fingerprint == plan.fingerprint;
    let has_same_tables = is_same_plan
        || metadata
            .settings
            .as_ref()
            .is_some_and(|saved| saved.table_fingerprint == saved_settings.table_fingerprint);
    let table_cells: BTreeSet<_> = schema
        .cells
        .iter()
        .filter(|cell| cell.is_table)
        .map(|cell| cell.name.clone())
        .collect();
    if table_source == TableSource::Checkpoint
        && metadata.table_files_fingerprint.is_some()
        && has_same_tables
        && dropped_cells.is_disjoint(&table_cells)
    {
        tables::skip_table_files(&mut plan);
    } else {
        dropped_cells.extend(table_cells);
        tables::rewind_counts(&plan, &mut metadata);
        metadata.table_files_fingerprint = None;
    }

    let drops_source = metadata
        .streams
        .keys()
        .any(|cell| dropped_cells.contains(cell));
    metadata.spec = Some(spec.clone().with_params(Vec::new()));
    metadata.settings = Some(saved_settings);
    metadata.fingerprint = plan.fingerprint;
    metadata
        .cells
        .retain(|cell, _| !dropped_cells.contains(cell));
    metadata
        .progress
        .sources
        .retain(|cell, _| !dropped_cells.contains(cell));

    let sinks = launch::detach_sinks(&mut plan);
    let clock = ProcessingClock::restore(&metadata);
    let committer = CheckpointCommitter::new(
        context.clone(),
        schema.clone(),
        metadata.clone(),
        leader_epoch,
        dropped_cells.clone(),
    );
    let backend = GatedBackend {
        store: &context.store,
        gate: &committer.gate,
    };
    let engine = SystemBuilder::new(plan, &settings.options)
        .with_clock(clock.to_engine_clock())
        .with_progress(metadata.progress.clone())
        .with_output_collector(committer.output_buffer.clone())
        .restore_state(&backend, &dropped_cells)?
        .start()?;
    engine.set_inactive_time(metadata.inactive_time);
    let mut streams = StreamTracker {
        progress: std::mem::take(&mut metadata.streams),
    };
    if !is_same_plan || drops_source {
        streams.reset_partitions(&engine, &schema, &dropped_cells)?;
    }

    let log = IngestLog::spawn(context.clone(), schema.clone(), metadata.log_sequence);
    let pipeline = Pipeline {
        pending_commit: None,
        engine: Arc::new(engine),
        schema,
        writes,
        log: log.clone(),
        leader_epoch,
        is_paused: metadata.is_paused,
        table_files_fingerprint: metadata.table_files_fingerprint,
        context: context.clone(),
        clock,
        streams,
        row_counts: metadata
            .progress
            .counts
            .iter()
            .map(|(cell, counts)| (cell.clone(), counts.received))
            .collect(),
        request_counters: RequestCounters::default(),
        has_input_files,
        has_checkpointed: false,
        is_live: false,
        disconnected_sources: BTreeSet::new(),
        watchdog_time: 0,
        store_failure_count: 0,
        coordinator: CheckpointCoordinator::new(context.clone(), log, committer).start(),
    };
    Ok((pipeline, sinks))
}
