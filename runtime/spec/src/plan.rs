//! The execution plan of a validated spec.

use std::collections::BTreeSet;

use weir_core::expr::Expr;
use weir_core::{
    BuiltCell, CellError, Contract, Fields, MessageType, Port, Records, RowError, RowErrors, Side,
    Sides, Type,
};

use crate::secrets::Secrets;

/// The built cells of a system and the routes between them.
#[derive(Default)]
pub struct Plan {
    /// The system's name.
    pub name: String,
    /// The cells, in topological order.
    pub nodes: Vec<Node>,
    /// The node indices of the sources and timers, in reading order.
    pub sources: Vec<usize>,
    /// The values to redact from messages about the system.
    pub secrets: Secrets,
    /// Whether the plan was built for a daemon.
    pub is_serving: bool,
    /// Whether the system takes checkpoints, from which it may resume with more input.
    pub is_resumable: bool,
    /// A hash of all settings and routes.
    pub fingerprint: u64,
}

/// One cell of a plan.
pub struct Node {
    /// The cell name.
    pub name: String,
    /// The value of its `type`.
    pub kind: String,
    /// The message types that it receives and sends.
    pub contract: Contract,
    /// The fields of the records that it receives.
    pub input: Fields,
    /// For a source with `fields`: the column or JSON path that each field is read from.
    pub input_names: Vec<String>,
    /// The input fields that it reads, or `None` if it may read any.
    pub read_fields: Option<BTreeSet<String>>,
    /// The cell implementation.
    pub built: BuiltCell,
    /// The outgoing routes, one for each receiver.
    pub routes: Vec<Route>,
    /// The index of the node whose task it shares.
    pub host: Option<usize>,
    /// Why a release without a reset is refused, if a downstream cell would count the totals twice.
    pub double_count_reason: Option<String>,
    /// Whether it only builds lookup tables, which a daemon rebuilds at each start.
    pub is_table: bool,
    /// A hash of its settings and routes.
    pub fingerprint: u64,
}

impl Node {
    /// Creates a node without routes.
    pub fn new(name: &str, kind: &str, contract: Contract, built: BuiltCell) -> Self {
        Self {
            name: name.to_owned(),
            kind: kind.to_owned(),
            contract,
            input: Fields::default(),
            input_names: Vec::new(),
            read_fields: None,
            built,
            routes: Vec::new(),
            host: None,
            double_count_reason: None,
            is_table: false,
            fingerprint: 0,
        }
    }
}

/// The message types that one cell sends to one receiver.
#[derive(Clone, Debug)]
pub struct Route {
    /// The receiver's node index.
    pub to: usize,
    /// The receiver's input port.
    pub port: Port,
    /// If the route carries records or results: the sender's column for each field of the receiver.
    pub data: Option<Vec<usize>>,
    /// If the route carries rejected rows: their column for each field of the receiver.
    pub rejected: Option<Vec<usize>>,
    /// Whether the route carries `AggregationRelease`.
    pub release: bool,
    /// Whether the route carries `AggregationReset`.
    pub reset: bool,
    /// The columns of `data` that the receiver takes with another type, to match its other inputs.
    pub casts: Vec<ColumnCast>,
    /// If the receiver joins two streams: the side that the route feeds.
    pub side_input: Option<SideInput>,
}

/// One side of the combined input of a cell that joins two streams.
#[derive(Clone, Debug)]
pub struct SideInput {
    /// The side.
    pub side: Side,
    /// The fields of both sides.
    pub fields: Sides<Fields>,
}

/// The conversion of one numeric column on a route.
#[derive(Clone, Copy, Debug)]
pub struct ColumnCast {
    /// The column's index among the receiver's fields.
    pub index: usize,
    /// The sender's type.
    pub from: Type,
    /// The receiver's type.
    pub to: Type,
}

impl ColumnCast {
    /// Converts the column in `records`. Fails if a value overflows the receiver's type.
    pub fn apply(self, records: &mut Records) -> Result<(), CellError> {
        let cast = Expr::column(self.index, self.from).cast(self.to);
        let mut row_errors = RowErrors::default();
        let converted = cast
            .map_err(|error| CellError::Internal(error.to_string()))?
            .evaluate_records(records, &mut row_errors)?;
        if let Some(RowError { message, .. }) = row_errors.into_rows().pop() {
            return Err(CellError::Data(format!(
                "{message}; `cast` the field to one type in all inputs of its receiver"
            )));
        }
        records.columns[self.index] = converted;
        Ok(())
    }
}

impl Route {
    /// Returns the message types on this route, given the contract of the `sender`.
    pub fn messages(&self, sender: &Contract) -> impl Iterator<Item = MessageType> {
        sender
            .sends
            .iter()
            .copied()
            .filter(|message| match message {
                MessageType::Record | MessageType::AggregationResult => self.data.is_some(),
                MessageType::Rejected => self.rejected.is_some(),
                MessageType::AggregationRelease => self.release,
                MessageType::AggregationReset => self.reset,
            })
    }

    /// Creates a route to `port` of the node `to` that carries no message type.
    pub fn new(to: usize, port: Port) -> Self {
        Self {
            to,
            port,
            data: None,
            rejected: None,
            release: false,
            reset: false,
            casts: Vec::new(),
            side_input: None,
        }
    }
}
