//! Systems that process Rust values, with routes that the compiler checks.

use std::marker::PhantomData;
use std::sync::{Arc, mpsc};

use weir_aggregate::{Aggregate, AggregateConfig, AggregationResult};
use weir_core::{
    BuiltCell, CellError, Contract, Control, DynSink, Fields, KeyCondition, Message, NativeBatch,
    Port, Role, Sink,
};
use weir_engine::{Options, Report, RunError, System, SystemBuilder};
use weir_spec::{Node, Plan, Route};

/// The message that carries records of type `T`.
pub struct Record<T>(PhantomData<T>);

/// The command that makes an aggregate send its results.
#[derive(Clone, Copy, Debug, Default)]
pub struct AggregationRelease {
    /// Also discards the results, atomically, so that each record is in exactly one release.
    pub reset: bool,
}

/// The command that makes an aggregate discard its results.
#[derive(Clone, Copy, Debug, Default)]
pub struct AggregationReset;

/// The command that makes an aggregate send the results of some keys.
#[derive(Clone, Debug)]
pub struct KeyedRelease<K> {
    /// The keys. One that has no group is ignored.
    pub keys: Vec<K>,
    /// Also discards those results, atomically. The other groups are unchanged.
    pub reset: bool,
}

/// The command that makes an aggregate discard the results of some keys.
#[derive(Clone, Debug)]
pub struct KeyedReset<K> {
    /// The keys. One that has no group is ignored.
    pub keys: Vec<K>,
}

/// A cell that sends messages of type `M`.
#[diagnostic::on_unimplemented(message = "`{Self}` does not send `{M}`")]
pub trait Sends<M> {}

/// A cell that receives messages of type `M`.
#[diagnostic::on_unimplemented(message = "`{Self}` does not receive `{M}`")]
pub trait Receives<M> {}

/// A cell through which the program sends records of type `T`.
pub struct Input<T>(PhantomData<T>);

/// A cell that passes an aggregate's releases to the program.
pub struct Output<K, R>(PhantomData<(K, R)>);

impl<T> Sends<Record<T>> for Input<T> {}
impl<C: AggregateConfig> Receives<Record<C::Data>> for Aggregate<C> {}
impl<C: AggregateConfig> Receives<AggregationRelease> for Aggregate<C> {}
impl<C: AggregateConfig> Receives<AggregationReset> for Aggregate<C> {}
impl<C: AggregateConfig> Receives<KeyedRelease<C::Key>> for Aggregate<C> {}
impl<C: AggregateConfig> Receives<KeyedReset<C::Key>> for Aggregate<C> {}
impl<C: AggregateConfig> Sends<AggregationResult<C::Key, C::Result>> for Aggregate<C> {}
impl<K, R> Receives<AggregationResult<K, R>> for Output<K, R> {}

/// A reference to a cell of type `C` in a [`Topology`].
pub struct Handle<C> {
    name: String,
    cell: PhantomData<fn() -> C>,
}

/// A builder for a system of typed cells.
///
/// ```
/// # use weir::*;
/// struct Letters;
///
/// impl AggregateConfig for Letters {
///     type Data = String;
///     type Key = usize;
///     type Result = u64;
///     fn group_by(&self, word: &String) -> usize { word.len() }
///     fn initial_value(&self) -> u64 { 0 }
///     fn aggregate_op(&self, count: &mut u64, _: &String) { *count += 1 }
/// }
///
/// let mut topology = Topology::default();
/// let words = topology.input::<String>("words");
/// let counts = topology.add("counts", Aggregate::new(Letters));
/// let (out, results) = topology.output::<usize, u64>("out");
/// topology.connect(&words, &counts);
/// topology.connect(&counts, &out);
///
/// let system = topology.start(&Options::default())?;
/// system.send(&words, vec!["to".into(), "be".into(), "not".into()])?;
/// system.release(&counts, AggregationRelease { reset: true })?;
/// assert_eq!(results.recv()?.rows, [(2, 2), (3, 1)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A message that a cell does not receive is a compile error: records of another type,
///
/// ```compile_fail,E0277
/// # use weir::*;
/// fn connect_cells<C: AggregateConfig<Data = String>>(
///     topology: &mut Topology,
///     from: &Handle<Input<u32>>,
///     to: &Handle<Aggregate<C>>,
/// ) {
///     topology.connect::<Record<u32>>(from, to);
/// }
/// ```
///
/// records where results are expected,
///
/// ```compile_fail,E0277
/// # use weir::*;
/// fn connect_cells(
///     topology: &mut Topology,
///     from: &Handle<Input<u32>>,
///     to: &Handle<Output<u32, u32>>,
/// ) {
///     topology.connect::<Record<u32>>(from, to);
/// }
/// ```
///
/// or a release for a cell that is not an aggregate.
///
/// ```compile_fail,E0277
/// # use weir::*;
/// fn send_release(system: &Running, input: &Handle<Input<u32>>) {
///     let _ = system.release(input, AggregationRelease::default());
/// }
/// ```
///
/// With the right types, the same code compiles:
///
/// ```
/// # use weir::*;
/// fn connect_cells<C: AggregateConfig<Data = u32>>(
///     topology: &mut Topology,
///     from: &Handle<Input<u32>>,
///     to: &Handle<Aggregate<C>>,
/// ) {
///     topology.connect::<Record<u32>>(from, to);
/// }
/// fn send_release<C: AggregateConfig>(system: &Running, aggregate: &Handle<Aggregate<C>>) {
///     let _ = system.release(aggregate, AggregationRelease::default());
/// }
/// ```
#[derive(Default)]
pub struct Topology {
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

#[derive(PartialEq)]
struct Edge {
    from: String,
    to: String,
}

impl Topology {
    fn add_node<C>(
        &mut self,
        name: &str,
        kind: &str,
        contract: Contract,
        built: BuiltCell,
    ) -> Handle<C> {
        self.nodes.push(Node::new(name, kind, contract, built));
        Handle {
            name: name.to_owned(),
            cell: PhantomData,
        }
    }

    /// Adds a cell through which the program sends records with [`Running::send`].
    pub fn input<T>(&mut self, name: &str) -> Handle<Input<T>> {
        let built = BuiltCell::new(Fields::default(), Role::Stateless);
        self.add_node(name, "input", Contract::SOURCE, built)
    }

    /// Adds an aggregate.
    pub fn add<C: AggregateConfig>(
        &mut self,
        name: &str,
        aggregate: Aggregate<C>,
    ) -> Handle<Aggregate<C>> {
        self.add_node(
            name,
            "aggregate",
            Contract::AGGREGATE,
            aggregate.build(name),
        )
    }

    /// Adds a cell that forwards each release to the returned channel. The system fails if a
    /// release arrives after the receiver has been dropped.
    #[allow(clippy::type_complexity)]
    pub fn output<K, R>(
        &mut self,
        name: &str,
    ) -> (
        Handle<Output<K, R>>,
        mpsc::Receiver<AggregationResult<K, R>>,
    )
    where
        AggregationResult<K, R>: Clone + Send + Sync + 'static,
    {
        let (sender, receiver) = mpsc::channel();
        let sink = DynSink::new(ChannelSink { sender });
        let built = BuiltCell::new(Fields::default(), Role::Sink(sink));
        (
            self.add_node(name, "output", Contract::SINK, built),
            receiver,
        )
    }

    /// Routes the messages of type `M` from the cell `from` to the cell `to`.
    pub fn connect<M>(&mut self, from: &Handle<impl Sends<M>>, to: &Handle<impl Receives<M>>) {
        let edge = Edge {
            from: from.name.clone(),
            to: to.name.clone(),
        };
        if !self.edges.contains(&edge) {
            self.edges.push(edge);
        }
    }

    /// Starts an actor for each cell.
    ///
    /// # Errors
    ///
    /// Fails if two cells have the same name, if a cell is not connected, if a handle belongs to
    /// another topology, or if a thread cannot be started.
    pub fn start(self, options: &Options) -> Result<Running, RunError> {
        let system = SystemBuilder::new(self.into_plan()?, options).start()?;
        Ok(Running { system })
    }

    fn into_plan(mut self) -> Result<Plan, RunError> {
        // The types allow only routes from inputs to aggregates and from aggregates to outputs, so
        // this order is topological.
        self.nodes
            .sort_by_key(|node| (is_output(node), !is_input(node)));
        for edge in &self.edges {
            let from = self.find_node(&edge.from)?;
            let to = self.find_node(&edge.to)?;
            self.nodes[from].routes.push(Route {
                data: Some(Vec::new()),
                ..Route::new(to, Port::Main)
            });
        }
        let mut sources = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            self.validate_node(node)?;
            if is_input(node) {
                sources.push(index);
            }
        }
        Ok(Plan {
            name: "topology".into(),
            nodes: self.nodes,
            sources,
            ..Plan::default()
        })
    }

    fn find_node(&self, name: &str) -> Result<usize, RunError> {
        let index = self.nodes.iter().position(|node| node.name == name);
        index.ok_or_else(|| create_wiring_error(name, "the handle belongs to another topology"))
    }

    fn validate_node(&self, node: &Node) -> Result<(), RunError> {
        let same_name_count = self
            .nodes
            .iter()
            .filter(|other| other.name == node.name)
            .count();
        let message = if same_name_count > 1 {
            "another cell has the same name; give each cell a unique name"
        } else if !is_output(node) && node.routes.is_empty() {
            "nothing receives its output; `connect` it"
        } else if !is_input(node) && self.edges.iter().all(|edge| edge.to != node.name) {
            "nothing is sent to it; `connect` it"
        } else {
            return Ok(());
        };
        Err(create_wiring_error(&node.name, message))
    }
}

fn is_input(node: &Node) -> bool {
    node.contract.receives.is_empty()
}

fn is_output(node: &Node) -> bool {
    node.contract.sends.is_empty()
}

fn create_wiring_error(cell: &str, message: &str) -> RunError {
    RunError::Cell {
        cell: cell.to_owned(),
        source: CellError::Data(message.to_owned()).into(),
    }
}

struct ChannelSink<M> {
    sender: mpsc::Sender<M>,
}

impl<M: Clone + Send + Sync + 'static> Sink for ChannelSink<M> {
    type Batch = NativeBatch;

    fn write(&mut self, batch: NativeBatch) -> Result<(), CellError> {
        let message = batch.payload.downcast::<M>().map_err(|_| {
            CellError::Internal("the output received values of another type".into())
        })?;
        self.sender
            .send(Arc::unwrap_or_clone(message))
            .map_err(|_| {
                CellError::Data("its receiver was dropped, so a release would be lost".into())
            })
    }
}

/// A started [`Topology`], which has an example. The methods block under backpressure. Dropping
/// the value stops the actors.
pub struct Running {
    system: System,
}

impl Running {
    /// Sends `records` as one batch. Larger batches have higher throughput.
    ///
    /// # Errors
    ///
    /// Fails if a cell has failed, or if this topology has no cell with the name of `input`.
    pub fn send<T: Send + Sync + 'static>(
        &self,
        input: &Handle<Input<T>>,
        records: Vec<T>,
    ) -> Result<(), RunError> {
        let batch = NativeBatch {
            row_count: records.len(),
            byte_count: size_of_val(records.as_slice()),
            payload: Arc::new(records),
        };
        self.system
            .send_message(&input.name, Message::Native(batch))
    }

    /// Releases the results of all records sent so far. When this method returns, the results are
    /// in the channels of the outputs.
    ///
    /// # Errors
    ///
    /// Fails if a cell has failed, or if the receiver of an output has been dropped.
    pub fn release(
        &self,
        cell: &Handle<impl Receives<AggregationRelease>>,
        release: AggregationRelease,
    ) -> Result<(), RunError> {
        self.system.send_command(&cell.name, true, release.reset)
    }

    /// Discards the results of all records sent so far.
    ///
    /// # Errors
    ///
    /// Fails if a cell has failed.
    pub fn reset(
        &self,
        cell: &Handle<impl Receives<AggregationReset>>,
        _: AggregationReset,
    ) -> Result<(), RunError> {
        self.system.send_command(&cell.name, false, true)
    }

    /// Like [`Self::release`], for some keys. The cost is proportional to their number.
    ///
    /// # Errors
    ///
    /// Fails if a cell has failed, or if the receiver of an output has been dropped.
    pub fn release_keys<K: Send + Sync + 'static>(
        &self,
        cell: &Handle<impl Receives<KeyedRelease<K>>>,
        release: KeyedRelease<K>,
    ) -> Result<(), RunError> {
        let condition = KeyCondition::Native(Arc::new(release.keys));
        let command = Control::new(true, release.reset).with_condition(Some(condition));
        self.system.send_control(&cell.name, command)
    }

    /// Like [`Self::reset`], for some keys.
    ///
    /// # Errors
    ///
    /// Fails if a cell has failed.
    pub fn reset_keys<K: Send + Sync + 'static>(
        &self,
        cell: &Handle<impl Receives<KeyedReset<K>>>,
        reset: KeyedReset<K>,
    ) -> Result<(), RunError> {
        let condition = KeyCondition::Native(Arc::new(reset.keys));
        let command = Control::new(false, true).with_condition(Some(condition));
        self.system.send_control(&cell.name, command)
    }

    /// Ends all input, waits for the cells to finish, and returns their record counts.
    ///
    /// # Errors
    ///
    /// Fails if a cell has failed.
    pub fn finish(self) -> Result<Report, RunError> {
        self.system.finish()
    }
}
