//! Pre-aggregates this daemon's partitions of a topic, and appends the results to the group's log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message};
use weir_core::{
    Backoff, CellError, OffsetUpdate, SkippedCounts, Source, SourceOffsets, SourceReader, state,
};
use weir_engine::RunError;
use weir_spec::Spec;
use weir_store::{Commit, StoreError};

use super::first_phase::FirstPhase;
use crate::checkpoint::MAX_PENDING_OUTPUT_BYTES;
use crate::context::SystemContext;
use crate::error::{SystemError, catch_panic};
use crate::metrics::SourceMetrics;
use crate::source::StopSource;
use crate::stored::{LogEnd, LogEntry, SourceUpdate, StoredPartialState};

/// While records keep arriving, a partial state accumulates them for at least this long.
const MIN_ACCUMULATION_TIME: Duration = Duration::from_millis(250);
/// How often a member that has nothing to append, or may not append, reads the group's state.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The parameters of a [`GroupMember`].
pub(crate) struct MemberConfig {
    pub context: Arc<SystemContext>,
    pub spec: Spec,
    /// The name of the source cell.
    pub cell: String,
    pub source: Arc<dyn Source>,
    pub metrics: Arc<SourceMetrics>,
}

#[derive(Debug, thiserror::Error)]
enum MemberError {
    #[error("{0}")]
    Source(#[from] CellError),
    #[error("{0}")]
    Cells(#[from] RunError),
    #[error("{0}")]
    Store(#[from] StoreError),
    #[error("{0}")]
    System(#[from] SystemError),
}

/// The next step, which the actor sends to itself so that [`StopSource`] can precede it.
enum Step {
    /// Opens a reader at the offsets of the group's log. Records that are in no stored partial
    /// state are then fetched again.
    Connect,
    /// Fetches one batch into the current partial state.
    Fetch,
    /// Ends the current partial state.
    Flush,
    Append(PendingEntry),
    /// Keeps the connection alive while the log accepts no entries.
    Pause(PendingEntry),
}

impl Message for Step {
    type Result = ();
}

/// An encoded log entry, with the offsets that it advances.
struct PendingEntry {
    bytes: Vec<u8>,
    offsets: SourceOffsets,
}

#[derive(Debug, PartialEq, Eq)]
enum AppendOutcome {
    Appended,
    /// The system is paused or over a budget.
    Deferred,
    /// Another member has counted some of the entry's records, or the spec has changed.
    Stale,
}

/// The input of the partial state that is being accumulated.
struct Accumulation {
    start_time: Instant,
    offsets: SourceOffsets,
    skipped: SkippedCounts,
}

impl Accumulation {
    fn new() -> Self {
        Self {
            start_time: Instant::now(),
            offsets: SourceOffsets::new(),
            skipped: SkippedCounts::default(),
        }
    }
}

/// A reader for one partition assignment.
struct Session {
    reader: Box<dyn SourceReader>,
    /// The stored offsets that the next entry continues from.
    base_offsets: SourceOffsets,
    /// The offsets that this session has committed.
    committed_offsets: SourceOffsets,
    accumulation: Accumulation,
    accumulation_time: Duration,
}

/// The actor that replaces the source actor in a group. It writes to the store directly, and sends
/// nothing to the supervisor.
pub(crate) struct GroupMember {
    config: MemberConfig,
    /// Keeps the actor alive until [`StopSource`].
    address: Addr<Self>,
    session: Option<Session>,
    /// Dropping this source leaves the consumer group.
    membership: Option<Arc<dyn Source>>,
    /// The cells outlive connection errors, and so keep their tables.
    cells: Option<FirstPhase>,
    backoff: Backoff,
}

impl Actor for GroupMember {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.address.do_send(Step::Connect);
    }
}

impl GroupMember {
    pub fn new(config: MemberConfig, address: Addr<Self>) -> Self {
        Self {
            config,
            address,
            session: None,
            membership: None,
            cells: None,
            backoff: Backoff::default(),
        }
    }

    fn open_session(&mut self) -> Result<(), MemberError> {
        self.session = None;
        let MemberConfig {
            context,
            spec,
            cell,
            source,
            ..
        } = &self.config;
        let cells = match &mut self.cells {
            Some(cells) => cells,
            empty => empty.insert(FirstPhase::start(context, spec, cell)?),
        };
        cells.discard_partial_state()?;
        let log_end = read_log_end(context, cells.schema.fingerprint)?;
        let membership = match &mut self.membership {
            Some(membership) => membership,
            empty => empty.insert(
                source
                    .clone()
                    .join_group(&create_group_tag(context, log_end.group_id))?,
            ),
        };
        self.session = Some(Session {
            reader: membership.clone().open_reader(&log_end.offsets)?,
            base_offsets: log_end.offsets,
            committed_offsets: SourceOffsets::new(),
            accumulation: Accumulation::new(),
            accumulation_time: MIN_ACCUMULATION_TIME,
        });
        Ok(())
    }

    fn run_step(&mut self, step: Step) -> Result<Step, MemberError> {
        let config = &self.config;
        match (step, &mut self.session, &mut self.cells) {
            (Step::Fetch, Some(session), Some(cells)) => session.fetch_batch(config, cells),
            (Step::Flush, Some(session), Some(cells)) => session.flush_partial_state(config, cells),
            (Step::Append(entry), Some(session), Some(cells)) => {
                let context = &config.context;
                let fingerprint = cells.schema.fingerprint;
                let outcome = context.store.commit(|commit| {
                    append_entry(commit, context, fingerprint, &session.base_offsets, &entry)
                })?;
                match outcome {
                    AppendOutcome::Appended => {
                        self.backoff = Backoff::default();
                        session.committed_offsets.extend(entry.offsets.clone());
                        session.base_offsets.extend(entry.offsets);
                        session.acknowledge_input()
                    }
                    AppendOutcome::Deferred => Ok(Step::Pause(entry)),
                    AppendOutcome::Stale => Ok(Step::Connect),
                }
            }
            (Step::Pause(entry), Some(session), _) => {
                config
                    .metrics
                    .report_health(Some(session.reader.pause()?), None);
                Ok(Step::Append(entry))
            }
            _ => self.open_session().map(|()| Step::Fetch),
        }
    }
}

impl Session {
    fn fetch_batch(
        &mut self,
        config: &MemberConfig,
        cells: &mut FirstPhase,
    ) -> Result<Step, MemberError> {
        let batch = self.reader.fetch()?;
        if batch.is_reassigned {
            return Ok(Step::Connect);
        }
        let is_caught_up = batch.messages.is_empty();
        let has_failed = cells.send_messages(batch.messages).is_err();
        let accumulation = &mut self.accumulation;
        accumulation.skipped.filtered += batch.skipped.filtered;
        accumulation.skipped.duplicates += batch.skipped.duplicates;
        for update in &batch.offsets {
            update.apply_to(&mut accumulation.offsets);
        }
        config
            .metrics
            .report_health(Some(batch.lag), batch.error.as_deref());
        let elapsed = accumulation.start_time.elapsed();
        let is_due = if accumulation.offsets.is_empty() {
            elapsed > POLL_INTERVAL
        } else {
            is_caught_up
                || elapsed > self.accumulation_time
                || cells.get_pending_output_bytes() > MAX_PENDING_OUTPUT_BYTES
        };
        Ok(if is_due || has_failed {
            Step::Flush
        } else {
            Step::Fetch
        })
    }

    fn flush_partial_state(
        &mut self,
        config: &MemberConfig,
        cells: &mut FirstPhase,
    ) -> Result<Step, MemberError> {
        let offsets = std::mem::take(&mut self.accumulation.offsets);
        if offsets.is_empty() {
            cells.check_health()?;
            // After a failover, the store may lack entries that this member has committed.
            let stored_offsets = read_log_end(&config.context, cells.schema.fingerprint)?.offsets;
            if self
                .committed_offsets
                .iter()
                .any(|(partition, offset)| stored_offsets.get(partition) != Some(offset))
            {
                return Ok(Step::Connect);
            }
            return self.acknowledge_input();
        }
        let start_time = Instant::now();
        let partial_state = cells.take_partial_state()?;
        let update = SourceUpdate {
            cell: config.cell.clone(),
            offsets: offsets
                .iter()
                .map(|(&partition, offset)| OffsetUpdate::new(partition, offset.clone()))
                .collect(),
            partitions: Vec::new(),
            skipped: self.accumulation.skipped,
        };
        let bytes = state::encode(&LogEntry {
            partial_state: Some(StoredPartialState::encode(partial_state, &cells.schema)?),
            source_update: Some(update),
            ..LogEntry::default()
        })?;
        // With many keys, a longer accumulation yields fewer groups for each record.
        self.accumulation_time = MIN_ACCUMULATION_TIME.max(4 * start_time.elapsed());
        Ok(Step::Append(PendingEntry { bytes, offsets }))
    }

    /// Acknowledges all fetched batches, and starts the next accumulation.
    fn acknowledge_input(&mut self) -> Result<Step, MemberError> {
        self.reader.acknowledge()?;
        self.accumulation = Accumulation::new();
        Ok(Step::Fetch)
    }
}

/// Returns the consumer group's tag. A copy of the store has the same `group_id`, so the tag also
/// depends on the store's address.
fn create_group_tag(context: &SystemContext, group_id: u64) -> String {
    let address = context
        .settings()
        .store
        .as_ref()
        .map_or("", |server| server.name());
    format!(
        "{:08x}",
        xxhash_rust::xxh3::xxh3_64_with_seed(address.as_bytes(), group_id) as u32
    )
}

/// Reads the group's log end, and fails unless its plan has `fingerprint`.
fn read_log_end(context: &SystemContext, fingerprint: u64) -> Result<LogEnd, SystemError> {
    match LogEnd::read(&context.store)? {
        Some(log_end) if log_end.fingerprint == fingerprint => Ok(log_end),
        _ => Err(SystemError::GroupSpecChanged),
    }
}

/// Returns whether `entry`, which was computed from `base_offsets` by the plan with `fingerprint`,
/// continues the log exactly at `log_end`.
fn continues_log(
    log_end: &LogEnd,
    fingerprint: u64,
    base_offsets: &SourceOffsets,
    entry: &PendingEntry,
) -> bool {
    log_end.fingerprint == fingerprint
        && entry
            .offsets
            .keys()
            .all(|partition| log_end.offsets.get(partition) == base_offsets.get(partition))
}

fn append_entry(
    commit: &Commit<'_>,
    context: &SystemContext,
    fingerprint: u64,
    base_offsets: &SourceOffsets,
    entry: &PendingEntry,
) -> Result<AppendOutcome, StoreError> {
    let mut log_end = match LogEnd::from_group_state(&commit.lock_group_state()?)? {
        Some(log_end) if continues_log(&log_end, fingerprint, base_offsets, entry) => log_end,
        _ => return Ok(AppendOutcome::Stale),
    };
    if log_end.is_paused
        || log_end.log_bytes > context.settings().budgets.log
        || context.find_exceeded_budget().is_some()
    {
        return Ok(AppendOutcome::Deferred);
    }
    log_end.log_sequence += 1;
    log_end.log_bytes += entry.bytes.len() as u64;
    log_end.offsets.extend(entry.offsets.clone());
    commit.append_log_entry(log_end.log_sequence, entry.bytes.clone())?;
    log_end.write(commit)?;
    Ok(AppendOutcome::Appended)
}

impl Handler<Step> for GroupMember {
    type Result = ();

    fn handle(&mut self, step: Step, context: &mut Context<Self>) {
        let _span =
            tracing::debug_span!("member_step", system = self.config.context.name).entered();
        let was_paused = matches!(step, Step::Pause(_));
        let message = match catch_panic(|| Ok(self.run_step(step))) {
            Ok(Ok(next)) if was_paused => {
                context.notify_later(next, POLL_INTERVAL);
                return;
            }
            Ok(Ok(next)) => return self.address.do_send(next),
            Ok(Err(error)) => match self.cells.as_ref().map(FirstPhase::check_health) {
                Some(Err(cell_error)) => {
                    self.cells = None;
                    cell_error.to_string()
                }
                _ => error.to_string(),
            },
            Err(panic) => {
                self.cells = None;
                panic.to_string()
            }
        };
        self.session = None;
        self.membership = None;
        self.config.metrics.report_health(None, Some(&message));
        context.notify_later(Step::Connect, self.backoff.next_delay());
    }
}

impl Handler<StopSource> for GroupMember {
    type Result = ();

    fn handle(&mut self, _: StopSource, context: &mut Context<Self>) {
        context.stop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actor_thread::{ActorThread, create_mailbox};
    use crate::test_support::{TIMEOUT, TestSystem, wait_until};

    const FINGERPRINT: u64 = 7;

    fn create_offsets(offsets: &[(u32, u8)]) -> SourceOffsets {
        offsets
            .iter()
            .map(|&(partition, offset)| (partition, vec![offset].into()))
            .collect()
    }

    /// Tests an entry that advances partition 0 from offset 10, against a log at `stored_offsets`.
    fn is_entry_accepted(stored_offsets: &[(u32, u8)], fingerprint: u64) -> bool {
        let log_end = LogEnd {
            fingerprint: FINGERPRINT,
            offsets: create_offsets(stored_offsets),
            ..LogEnd::default()
        };
        let entry = PendingEntry {
            bytes: Vec::new(),
            offsets: create_offsets(&[(0, 20)]),
        };
        continues_log(
            &log_end,
            fingerprint,
            &create_offsets(&[(0, 10), (1, 10)]),
            &entry,
        )
    }

    #[test]
    fn entry_is_accepted_after_progress_in_other_partitions() {
        assert!(is_entry_accepted(&[(0, 10), (1, 15)], FINGERPRINT));
    }

    #[test]
    fn entry_is_stale_after_progress_in_its_partition() {
        assert!(!is_entry_accepted(&[(0, 15), (1, 10)], FINGERPRINT));
    }

    #[test]
    fn entry_of_another_plan_is_stale() {
        assert!(!is_entry_accepted(&[(0, 10), (1, 10)], FINGERPRINT + 1));
    }

    #[test]
    fn member_reports_a_start_error_and_can_be_stopped() {
        let system = TestSystem::new();
        let schema = system.context.get_schema();
        let metrics = Arc::new(SourceMetrics::new(&schema, "in"));
        let config = MemberConfig {
            context: system.context.clone(),
            spec: system.spec.clone(),
            cell: "in".into(),
            source: system.load_plan().nodes[0]
                .built
                .role
                .as_source()
                .unwrap()
                .clone(),
            metrics: metrics.clone(),
        };
        let (address, mailbox) = create_mailbox();
        let own_address = address.clone();
        let thread =
            ActorThread::spawn("member", mailbox, || GroupMember::new(config, own_address))
                .unwrap();

        wait_until(|| {
            metrics
                .get_health()
                .error
                .is_some_and(|error| error.contains("cannot be `--shared`"))
        });
        address.do_send(StopSource);
        assert!(thread.wait_for_exit(TIMEOUT));
    }
}
