//! Distributes the messages of a cell to its routes.
//!
//! The thread that sends a batch also runs the receiver's stage, and so on downstream, while the
//! batch is in its cache. The nested results travel through the channels in order, and each actor
//! removes its own layer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use weir_core::{
    CellId, Control, DynStage, ErasedBatch, KeyValues, Message, NativeBatch, Output, Port,
    Prepared, RecordCounts, Records, Signal, Workers, describe_first_rejection,
};
use weir_spec::{Route, Secrets};

use crate::error::{RunError, call_cell};

/// Below this many rows, running the stages is faster than distributing them to other threads.
const MIN_PARALLEL_ROWS: usize = 4096;

/// One element of a channel.
pub(crate) enum Item {
    /// Records for a cell that must merge its inputs before its stage runs.
    Unstaged(Records),
    /// The result of the receiver's stage.
    Routed(Box<RoutedOutput>),
    Control(Control),
    Signal(Signal),
}

impl Item {
    pub fn memory_size(&self) -> usize {
        match self {
            Self::Unstaged(records) => records.memory_size(),
            Self::Routed(output) => output.byte_count,
            Self::Control(_) | Self::Signal(_) => 0,
        }
    }
}

/// The output of one call to a stage or a cell, after routing.
#[derive(Default)]
pub(crate) struct RoutedOutput {
    pub counts: RecordCounts,
    /// Each item, with the index of its route.
    pub outgoing: Vec<(usize, Item)>,
    /// The input for the stateful half of the same cell.
    pub batch: Option<ErasedBatch>,
    /// The messages for the next checkpoint.
    pub pending_output: Vec<Message>,
    byte_count: usize,
}

impl RoutedOutput {
    fn with_batch(mut self, prepared: Option<Prepared<ErasedBatch>>) -> Self {
        if let Some(prepared) = prepared {
            self.batch = Some(prepared.value);
            self.byte_count += prepared.byte_count;
        }
        self
    }
}

/// The properties of a cell that routing depends on.
pub(crate) struct CellRoutes {
    pub name: String,
    pub stage: Option<Arc<DynStage>>,
    pub routes: Vec<Route>,
    /// Whether several inputs descend from one source, so that their records must be reordered.
    pub merges_inputs: bool,
    /// Whether the cell sends results of its own instead of its input records.
    pub is_aggregate: bool,
    pub is_sink: bool,
    /// Whether it is a sink that can delete rows.
    pub accepts_deletions: bool,
    /// The output fields whose values it computes, rather than passes on.
    pub computed_fields: Vec<String>,
    /// Whether the rows that it sends are also kept for the next checkpoint.
    pub captures_output: AtomicBool,
    /// Whether the rows that it sends belong to a command, which are always kept.
    pub is_sending_release: AtomicBool,
}

impl CellRoutes {
    /// A deletion without `keys` is only for aggregates.
    fn ignores_deletion(&self, keys: &KeyValues) -> bool {
        self.is_sink && (!self.accepts_deletions || keys.row_count == 0)
    }

    /// A signal follows the rows that it describes. Input rows are passed on or rejected.
    fn forwards_signal(&self, route: &Route, signal: &Signal) -> bool {
        let origin = match signal {
            Signal::Retraction { release, .. } => release.cell,
            Signal::Deletion { cell, keys, .. } => {
                // The keys identify no row whose key fields have been changed.
                let is_computed = |name: &String| keys.fields.index_of(name).is_some();
                let preserves_keys = match self.is_aggregate {
                    true => *cell == CellId::from_name(&self.name),
                    false => !self.computed_fields.iter().any(is_computed),
                };
                return preserves_keys && route.port == Port::Main && route.data.is_some();
            }
            Signal::Partition(partition, _) => partition.cell,
            Signal::Watermark(watermark) => watermark.partition.cell,
        };
        let describes_results = self.is_aggregate && origin == CellId::from_name(&self.name);
        let follows_data = route.data.is_some() && describes_results == self.is_aggregate;
        let follows_rejected = route.rejected.is_some() && !describes_results;
        route.port == Port::Main && (follows_data || follows_rejected)
    }
}

pub(crate) struct Router {
    pub cells: Vec<CellRoutes>,
    pub batch_rows: usize,
    pub workers: Workers,
    /// Whether a source that has ended may have more records in a later run.
    pub is_resumable: bool,
    /// Whether a rejected row with no route is kept for the next checkpoint. Otherwise it stops the
    /// system.
    pub keeps_rejected_rows: bool,
    /// With `keeps_rejected_rows`, these are removed from the messages of rejected rows.
    pub secrets: Secrets,
}

/// A message for one route, before the receiver's stage has run.
enum Delivery {
    Records(Records),
    Native(NativeBatch),
    Other(Item),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Threading {
    CurrentThread,
    WorkerPool,
}

impl Router {
    /// Routes the `output` of `cell`, and runs the downstream stages on the current thread.
    pub fn route_output(&self, cell: usize, output: Output) -> Result<RoutedOutput, RunError> {
        self.route_messages(cell, output, Threading::CurrentThread)
    }

    /// Routes the `output` of `cell`. If it is large, the downstream stages run on all workers.
    pub fn route_output_in_parallel(
        &self,
        cell: usize,
        output: Output,
    ) -> Result<RoutedOutput, RunError> {
        self.route_messages(cell, output, Threading::WorkerPool)
    }

    /// Runs the stage of `cell` on `records`, and routes its output.
    pub fn run_stage(
        &self,
        cell: usize,
        port: Port,
        records: Records,
    ) -> Result<RoutedOutput, RunError> {
        let CellRoutes { name, stage, .. } = &self.cells[cell];
        let mut output = Output::default();
        output.counts.received = records.row_count as u64;
        let prepared = match stage {
            Some(stage) => call_cell(name, || stage.prepare(port, records, &mut output))?,
            None => {
                let byte_count = records.memory_size();
                Some(Prepared::new(ErasedBatch::new(records), byte_count))
            }
        };
        Ok(self.route_output(cell, output)?.with_batch(prepared))
    }

    fn route_messages(
        &self,
        cell: usize,
        output: Output,
        threading: Threading,
    ) -> Result<RoutedOutput, RunError> {
        let sender = &self.cells[cell];
        let mut deliveries = Vec::new();
        let mut pending_output = Vec::new();
        for mut message in output.messages {
            if let Message::Rejected(rows) | Message::RejectedResults(rows) = &mut message
                && self.keeps_rejected_rows
            {
                self.secrets.redact_rejected_rows(&mut rows.columns);
            }
            if self.is_kept_for_checkpoint(sender, &message)? {
                pending_output.push(message.clone());
            }
            for route_index in 0..sender.routes.len() {
                self.add_deliveries(sender, route_index, &message, &mut deliveries)?;
            }
        }

        let count_rows = |(_, delivery): &(usize, Delivery)| match delivery {
            Delivery::Records(records) => records.row_count,
            Delivery::Native(_) | Delivery::Other(_) => 0,
        };
        let is_parallel = threading == Threading::WorkerPool
            && deliveries.iter().map(count_rows).sum::<usize>() >= MIN_PARALLEL_ROWS;
        let deliver = |(route_index, delivery): (usize, Delivery)| {
            Ok((
                route_index,
                self.create_item(&sender.routes[route_index], delivery)?,
            ))
        };
        let outgoing: Result<Vec<(usize, Item)>, RunError> = if is_parallel {
            self.workers.map(deliveries, deliver).into_iter().collect()
        } else {
            deliveries.into_iter().map(deliver).collect()
        };
        let outgoing = outgoing?;
        let byte_count = outgoing.iter().map(|(_, item)| item.memory_size()).sum();
        Ok(RoutedOutput {
            counts: output.counts,
            outgoing,
            batch: None,
            pending_output,
            byte_count,
        })
    }

    /// Fails for rejected rows that can be neither routed nor kept.
    fn is_kept_for_checkpoint(
        &self,
        sender: &CellRoutes,
        message: &Message,
    ) -> Result<bool, RunError> {
        Ok(match message {
            Message::Rejected(_) if sender.routes.iter().any(|route| route.rejected.is_some()) => {
                false
            }
            Message::Rejected(rows) if !self.keeps_rejected_rows => {
                return Err(RunError::Rejected {
                    cell: sender.name.clone(),
                    record: describe_first_rejection(rows),
                });
            }
            Message::AppliedCommand(_) | Message::EndOfCommand => {
                let is_start = matches!(message, Message::AppliedCommand(_));
                sender.is_sending_release.store(is_start, Relaxed);
                true
            }
            Message::Rejected(_) | Message::Discarded(_) | Message::RejectedResults(_) => true,
            Message::Records(_) => {
                sender.captures_output.load(Relaxed) || sender.is_sending_release.load(Relaxed)
            }
            _ => false,
        })
    }

    /// Appends to `deliveries` the part of `message` that one route of `sender` carries.
    fn add_deliveries(
        &self,
        sender: &CellRoutes,
        route_index: usize,
        message: &Message,
        deliveries: &mut Vec<(usize, Delivery)>,
    ) -> Result<(), RunError> {
        let route = &sender.routes[route_index];
        let mut add = |delivery| deliveries.push((route_index, delivery));
        match (message, &route.data, &route.rejected) {
            (Message::Records(records), Some(columns), _)
            | (Message::Rejected(records), _, Some(columns)) => {
                let mut projected = records.with_columns(records.project_columns(columns));
                // A route that also carries rejected rows has their fields, and therefore no casts.
                for cast in &route.casts {
                    cast.apply(&mut projected)
                        .map_err(|error| RunError::from_cell(&sender.name, error))?;
                }
                if let Some(input) = &route.side_input {
                    input.fields.pad_records(input.side, &mut projected);
                }
                for start in (0..records.row_count).step_by(self.batch_rows) {
                    let row_count = self.batch_rows.min(records.row_count - start);
                    add(Delivery::Records(projected.slice(start, row_count)));
                }
            }
            (Message::Native(batch), Some(_), _) => add(Delivery::Native(batch.clone())),
            (Message::Signal(Signal::Deletion { keys, .. }), ..)
                if self.cells[route.to].ignores_deletion(keys) => {}
            (Message::Signal(signal), ..) if sender.forwards_signal(route, signal) => {
                add(Delivery::Other(Item::Signal(signal.clone())));
            }
            (Message::Control(control), ..) => {
                let release = control.release && route.release;
                let reset = control.reset && route.reset;
                if release || reset {
                    add(Delivery::Other(Item::Control(Control {
                        release,
                        reset,
                        ..control.clone()
                    })));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn create_item(&self, route: &Route, delivery: Delivery) -> Result<Item, RunError> {
        let output = match delivery {
            Delivery::Other(item) => return Ok(item),
            Delivery::Records(records) if self.cells[route.to].merges_inputs => {
                return Ok(Item::Unstaged(records));
            }
            Delivery::Records(records) => self.run_stage(route.to, route.port, records)?,
            Delivery::Native(batch) => RoutedOutput {
                counts: RecordCounts {
                    received: batch.row_count as u64,
                    ..RecordCounts::default()
                },
                byte_count: batch.byte_count,
                batch: Some(ErasedBatch::new(batch)),
                ..RoutedOutput::default()
            },
        };
        Ok(Item::Routed(Box::new(output)))
    }
}
