//! Creates the actors and channels of a plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::state::MemoryPool;
use weir_core::{Port, RecordCounts, Role, Schedule, Workers};
use weir_spec::{Node, Plan};

use crate::channel::Channel;
use crate::clock::{Clock, FilteredClock};
use crate::driver::{Driver, SourceChannel};
use crate::error::{RunError, call_cell};
use crate::executor::{Executor, ScheduledTask};
use crate::merge::{Destination, SequenceAssigner};
use crate::monitor::{Completion, CompletionGuard, Monitor};
use crate::reading::BoundedInput;
use crate::routing::{CellRoutes, Router};
use crate::task::{CellSlot, ChannelReceiver, Operator, SharedSink, Task};

const MAX_BATCH_ROWS: usize = 1 << 20;

/// The execution settings of a system. Only the clock can affect its results.
#[derive(Clone)]
pub struct Options {
    /// The number of worker threads. The default is the number of cores.
    pub workers: usize,
    /// The maximum number of records in a batch.
    pub batch_rows: usize,
    /// The default is the machine's clock, as a [`FilteredClock`].
    pub clock: Clock,
    /// The memory budget, above which state moves to files. The default has no limit.
    pub memory: Arc<MemoryPool>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            workers: std::thread::available_parallelism().map_or(1, usize::from),
            batch_rows: 16_384,
            clock: Arc::new(|| FilteredClock::get_global().read().time),
            memory: Arc::default(),
        }
    }
}

pub(crate) struct Timer {
    pub cell: usize,
    pub schedule: Arc<dyn Schedule>,
}

pub(crate) struct OpenSink {
    pub cell: usize,
    pub sink: SharedSink,
}

/// The sources, timers and sinks of a system.
#[derive(Default)]
pub(crate) struct Endpoints {
    /// The sources that the engine reads, in reading order.
    pub bounded_inputs: Vec<BoundedInput>,
    /// The cells without inputs whose messages the caller sends, timers included.
    pub external_sources: Vec<usize>,
    /// The external sources whose partitions the caller announces one by one.
    pub partitioned_sources: Vec<usize>,
    pub timers: Vec<Timer>,
    pub sinks: Vec<OpenSink>,
}

/// A system whose actors have started.
pub(crate) struct Wiring {
    pub driver: Driver,
    pub endpoints: Endpoints,
    /// Complete when every task has processed the end of its input.
    pub end_of_data: Completion,
}

/// One route, by its sending cell and its index among that cell's routes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct RouteId {
    sender: usize,
    index: usize,
}

/// The position of one task in the graph.
#[derive(Clone, Default)]
struct TaskLayout {
    incoming_routes: Vec<RouteId>,
    upstream_sources: BTreeSet<usize>,
    merges_inputs: bool,
    /// Whether this task, or one downstream, aligns the epochs of several channels.
    aligns_epochs: bool,
}

/// The assignment of cells to tasks. A task has the index of its first cell.
struct TaskGraph {
    task_of_cell: Vec<usize>,
    layouts: Vec<TaskLayout>,
}

impl TaskGraph {
    fn new(nodes: &[Node]) -> Self {
        let task_of_cell: Vec<usize> = nodes
            .iter()
            .enumerate()
            .map(|(cell, node)| node.host.unwrap_or(cell))
            .collect();
        let mut layouts = vec![TaskLayout::default(); nodes.len()];
        for (cell, node) in nodes.iter().enumerate() {
            let layout = &mut layouts[task_of_cell[cell]];
            if layout.incoming_routes.is_empty() {
                layout.upstream_sources.insert(cell);
            }
            let sources = layout.upstream_sources.clone();
            for (index, route) in node.routes.iter().enumerate() {
                let receiver = &mut layouts[task_of_cell[route.to]];
                receiver.merges_inputs |= !receiver.upstream_sources.is_disjoint(&sources);
                receiver.upstream_sources.extend(&sources);
                receiver.incoming_routes.push(RouteId {
                    sender: cell,
                    index,
                });
            }
        }
        for (cell, node) in nodes.iter().enumerate().rev() {
            let is_aligned_downstream = node
                .routes
                .iter()
                .any(|route| layouts[task_of_cell[route.to]].aligns_epochs);
            let layout = &mut layouts[task_of_cell[cell]];
            layout.aligns_epochs |= is_aligned_downstream || layout.incoming_routes.len() > 1;
        }
        Self {
            task_of_cell,
            layouts,
        }
    }

    fn get_layout(&self, cell: usize) -> &TaskLayout {
        &self.layouts[self.task_of_cell[cell]]
    }

    fn needs_own_thread(&self, slot: &CellSlot) -> bool {
        matches!(slot.operator, Operator::Cell(_) | Operator::Sink(_))
            || self.layouts[slot.cell].merges_inputs
    }
}

/// Lists the partitions of the plan's sources, opens its sinks, and starts its actors.
pub(crate) fn start_actors(plan: Plan, options: &Options) -> Result<Wiring, RunError> {
    let monitor = Monitor::new(&plan);
    let graph = TaskGraph::new(&plan.nodes);
    let router = Arc::new(create_router(&plan, &graph, options));

    let mut endpoints = Endpoints::default();
    let slots = create_slots(plan.nodes, &router, &mut endpoints)?;
    for OpenSink { cell, sink } in &endpoints.sinks {
        call_cell(&router.cells[*cell].name, || {
            sink.lock().as_mut().map_or(Ok(()), |sink| sink.open())
        })?;
    }
    endpoints
        .bounded_inputs
        .sort_by_key(|input| plan.sources.iter().position(|&cell| cell == input.cell));
    for &cell in &plan.sources {
        if endpoints
            .bounded_inputs
            .iter()
            .all(|input| input.cell != cell)
        {
            endpoints.external_sources.push(cell);
        }
    }

    let (running_guard, end_of_data) = monitor.track_completion();
    let factory = TaskFactory {
        graph: &graph,
        router: &router,
        monitor: &monitor,
        running_guard,
    };
    let executor = Executor::new(factory.create_tasks(slots), plan.is_serving);

    let sources = plan.sources.iter().map(|&cell| SourceChannel {
        cell,
        channel: factory.create_channel(cell, 0),
    });
    let driver = Driver::new(
        router.clone(),
        monitor.clone(),
        options.clock.clone(),
        sources.collect(),
        executor,
    )?;
    Ok(Wiring {
        driver,
        endpoints,
        end_of_data,
    })
}

fn create_router(plan: &Plan, graph: &TaskGraph, options: &Options) -> Router {
    let cells = plan
        .nodes
        .iter()
        .enumerate()
        .map(|(cell, node)| CellRoutes {
            name: node.name.clone(),
            stage: node.built.stage.clone(),
            routes: node.routes.clone(),
            merges_inputs: graph.get_layout(cell).merges_inputs,
            is_aggregate: node.contract.is_aggregate(),
            is_sink: node.contract.sends.is_empty(),
            accepts_deletions: node.built.properties.accepts_deletions,
            computed_fields: (node.built.properties.layout.results.iter())
                .filter(|result| result.expression.trim() != result.name)
                .map(|result| result.name.clone())
                .collect(),
            captures_output: (plan.is_serving && node.built.properties.is_releasable).into(),
            is_sending_release: false.into(),
        });
    Router {
        cells: cells.collect(),
        batch_rows: options.batch_rows.clamp(1, MAX_BATCH_ROWS),
        workers: Workers::new(options.workers),
        is_resumable: plan.is_resumable,
        keeps_rejected_rows: plan.is_serving,
        secrets: plan.secrets.clone(),
    }
}

/// Returns a slot for each node, and adds the sources, timers and sinks to `endpoints`.
fn create_slots(
    nodes: Vec<Node>,
    router: &Router,
    endpoints: &mut Endpoints,
) -> Result<Vec<CellSlot>, RunError> {
    // A sink needs sequence numbers only to merge several routes.
    let needs_sequence_numbers: Vec<bool> = nodes
        .iter()
        .zip(&router.cells)
        .map(|(node, routes)| !node.contract.sends.is_empty() || routes.merges_inputs)
        .collect();
    let mut slots = Vec::new();
    for (cell, node) in nodes.into_iter().enumerate() {
        let operator = match node.built.role {
            Role::Stateless if node.contract.sends.is_empty() => Operator::Outbox,
            Role::Stateless => Operator::Stateless,
            Role::Source(source) => {
                if source.is_bounded() {
                    endpoints
                        .bounded_inputs
                        .push(call_cell(&node.name, || BoundedInput::new(cell, source))?);
                } else if source.into_request_decoder().is_none() {
                    endpoints.partitioned_sources.push(cell);
                }
                Operator::Stateless
            }
            Role::Timer(schedule) => {
                endpoints.timers.push(Timer { cell, schedule });
                Operator::Stateless
            }
            Role::Cell(operator) => Operator::Cell(operator),
            Role::Sink(sink) => {
                let sink = Arc::new(Mutex::new(Some(sink)));
                endpoints.sinks.push(OpenSink {
                    cell,
                    sink: sink.clone(),
                });
                Operator::Sink(sink)
            }
        };
        let derives_rows = node.contract.is_aggregate()
            || node.host.is_some()
            || node.built.properties.derives_rows;
        let assigns_numbers = derives_rows
            && node
                .routes
                .iter()
                .any(|route| needs_sequence_numbers[route.to]);
        slots.push(CellSlot {
            cell,
            operator,
            channels: Vec::new(),
            sequence_assigner: assigns_numbers.then(SequenceAssigner::default),
            counts: RecordCounts::default(),
        });
    }
    Ok(slots)
}

struct TaskFactory<'a> {
    graph: &'a TaskGraph,
    router: &'a Arc<Router>,
    monitor: &'a Monitor,
    running_guard: Arc<CompletionGuard>,
}

impl TaskFactory<'_> {
    /// Returns the tasks in reverse order, since a sender needs the addresses of its receivers.
    fn create_tasks(&self, mut slots: Vec<CellSlot>) -> Vec<ScheduledTask<Box<Task>>> {
        let mut tasks = Vec::new();
        let mut unassigned: Vec<CellSlot> = Vec::new();
        while let Some(slot) = slots.pop() {
            let index = slot.cell;
            let needs_own_thread = self.graph.needs_own_thread(&slot);
            unassigned.insert(0, slot);
            if self.graph.task_of_cell[index] == index {
                let task_slots = unassigned
                    .extract_if(.., |slot| self.graph.task_of_cell[slot.cell] == index)
                    .collect();
                tasks.push(ScheduledTask {
                    index,
                    needs_own_thread,
                    task: Box::new(self.create_task(index, task_slots)),
                });
            }
        }
        tasks
    }

    fn create_task(&self, task_index: usize, mut slots: Vec<CellSlot>) -> Task {
        for slot in &mut slots {
            for (index, route) in self.router.cells[slot.cell].routes.iter().enumerate() {
                let id = RouteId {
                    sender: slot.cell,
                    index,
                };
                let incoming_routes = &self.graph.get_layout(route.to).incoming_routes;
                let receiver_index = incoming_routes
                    .iter()
                    .position(|&other| other == id)
                    .unwrap_or_default();
                slot.channels
                    .push(self.create_channel(self.graph.task_of_cell[route.to], receiver_index));
            }
        }

        let mut receivers = Vec::new();
        for id in &self.graph.layouts[task_index].incoming_routes {
            let route = &self.router.cells[id.sender].routes[id.index];
            let slot = slots
                .iter()
                .position(|slot| slot.cell == route.to)
                .unwrap_or_default();
            let mut receiver = ChannelReceiver::new(Destination {
                slot,
                port: route.port,
            });
            if !self.router.is_resumable {
                receiver.open_side = route.side_input.as_ref().map(|input| input.side);
            }
            receivers.push(receiver);
        }
        if receivers.is_empty() {
            // The driver is the only input of a source.
            receivers.push(ChannelReceiver::new(Destination {
                slot: 0,
                port: Port::Main,
            }));
        }

        Task {
            slots,
            receivers,
            router: self.router.clone(),
            monitor: self.monitor.clone(),
            has_started: false,
            running_guard: Some(self.running_guard.clone()),
        }
    }

    fn create_channel(&self, task: usize, receiver_index: usize) -> Channel {
        Channel::new(
            task,
            receiver_index,
            self.monitor.create_credits(task),
            self.graph.layouts[task].aligns_epochs,
        )
    }
}
