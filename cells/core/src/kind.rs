//! Cell types. The loader, the JSON Schema and the reference all derive from one declaration.

use std::any::Any;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use toml::de::{Error, ValueDeserializer};

use crate::expr::Sql;
use crate::state::{StateLayout, StoredBatch};
use crate::{
    BuildContext, Cell, Contract, DynCell, DynSink, DynStage, Fields, NativeBatch, Records,
    Schedule, Sides, Sink, Source, Stage, erase_cell, erase_stage,
};

/// The settings of one cell. The implementing type's doc comments are its reference page.
pub trait CellKind: 'static {
    /// Returns the cells that the settings reference, and the input fields that they read.
    fn dependencies(&self) -> CellDependencies {
        CellDependencies::default()
    }

    /// Type-checks the settings against the input fields, and creates the cell.
    ///
    /// Reports each error to `context` and continues, so that the user sees all of them. Returns `None` only if the
    /// output fields are unknown.
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell>;
}

/// The dependencies of a cell, which the loader needs before it builds the cell.
#[derive(Clone, Debug, Default)]
pub struct CellDependencies {
    /// The input of [`Port::Table`](crate::Port::Table), from the key `table`. Unless it is unbounded, it ends before any
    /// other starts.
    pub table: Option<String>,
    /// A source that must end before this one starts, from the key `after`.
    pub after: Option<String>,
    /// A cell whose state this one reads, and whose task it therefore shares, from the key `rollup`.
    pub host: Option<String>,
    /// The two cells whose rows it joins, from the keys `left` and `right`. It then receives
    /// [one combined input](Sides::combine_fields), and forwards none of its fields.
    pub sides: Option<Sides<String>>,
    /// Whether it is a source that is unbounded in a daemon.
    pub is_unbounded: bool,
    /// The names of all input fields that the cell reads, so that a source can skip other columns.
    /// `None` means that the cell may read any field.
    pub input_fields: Option<BTreeSet<String>>,
}

impl CellDependencies {
    /// The dependencies of a cell that reads only the fields in `names` and in `expressions`.
    pub fn reading<'a>(
        names: impl IntoIterator<Item = &'a String>,
        expressions: impl IntoIterator<Item = &'a Sql>,
    ) -> Self {
        let mut input_fields: BTreeSet<String> = names.into_iter().cloned().collect();
        input_fields.extend(expressions.into_iter().flat_map(Sql::list_identifiers));
        Self {
            input_fields: Some(input_fields),
            ..Self::default()
        }
    }
}

/// A cell that is ready to run.
pub struct BuiltCell {
    /// The output fields.
    pub fields: Fields,
    /// The stateless stage, which processes batches in parallel.
    pub stage: Option<Arc<DynStage>>,
    /// The part that processes messages in order.
    pub role: Role,
    /// The properties that the loader and the engine depend on.
    pub properties: CellProperties,
}

/// The part of a cell that processes messages in order.
pub enum Role {
    /// None: the cell consists of its stage, or the host program supplies its input.
    Stateless,
    /// It reads records, or receives them in requests.
    Source(Arc<dyn Source>),
    /// It sends commands as time passes.
    Timer(Arc<dyn Schedule>),
    /// It keeps state.
    Cell(Box<DynCell>),
    /// It writes records.
    Sink(DynSink),
}

impl Role {
    /// Returns the source, if the cell is one.
    pub fn as_source(&self) -> Option<&Arc<dyn Source>> {
        match self {
            Self::Source(source) => Some(source),
            _ => None,
        }
    }

    /// Returns whether the cell is a source that the engine reads to its end.
    pub fn is_bounded_source(&self) -> bool {
        self.as_source().is_some_and(|source| source.is_bounded())
    }

    /// Returns whether the cell is a source whose records a daemon writes to its ingest log.
    pub fn is_unbounded_source(&self) -> bool {
        self.as_source().is_some_and(|source| !source.is_bounded())
    }
}

/// The properties of a cell that determine whether a topology is correct.
#[derive(Clone, Default)]
pub struct CellProperties {
    /// It sends nothing unless a release is routed to it.
    pub needs_release: bool,
    /// A release without reset makes it send totals that a later release repeats.
    pub is_releasable: bool,
    /// A release without reset contains only the changed groups.
    pub sends_changes: bool,
    /// It may send a row again with new values.
    pub revises_rows: bool,
    /// It accepts cumulative releases, because it replaces the previous rows or retains none.
    pub accepts_cumulative: bool,
    /// It sends releases.
    pub sends_release: bool,
    /// It sends resets.
    pub sends_reset: bool,
    /// Each release that it sends comes with a reset.
    pub always_resets: bool,
    /// It may send rows when the clock advances, without input.
    pub follows_clock: bool,
    /// It forgets keys when the clock advances, and sends no rows for that.
    pub expires_keys: bool,
    /// Its cell may send several records for one input record.
    pub derives_rows: bool,
    /// How far the event times of its records may be out of order, in microseconds, in addition to
    /// the disorder of its input. See [`BuildContext::input_delay`].
    pub output_delay: i64,
    /// The fields that its results are grouped by.
    pub group_by: Vec<String>,
    /// The fields that the [`KeyCondition`](crate::KeyCondition) of a command may name. With `None`, it receives no
    /// command that has a condition.
    pub key_fields: Option<Fields>,
    /// If it retains its input records, the fields with which a query lists them.
    pub retained_fields: Option<Fields>,
    /// It is a sink that implements [`Sink::delete_rows`].
    pub accepts_deletions: bool,
    /// The fields that the conditions of its own commands name. Empty if they have no condition.
    pub command_key_fields: Fields,
    /// It accepts no command but a release with reset.
    pub requires_release_with_reset: bool,
    /// The granularities of its buckets. If there are any, a query may use `within` and `per`.
    pub granularities: Vec<&'static str>,
    /// The interval at which a daemon checks the table's files for changes, in microseconds.
    pub refresh_interval: Option<i64>,
    /// Whether its input can be partitioned across runs.
    pub merge_support: MergeSupport,
    /// The schema of its saved state.
    pub layout: StateLayout,
    /// The files that it reads; `-` is standard input.
    pub input_paths: Vec<PathBuf>,
    /// The file that it replaces.
    pub output_path: Option<PathBuf>,
    /// Whether it writes to a database on its own machine.
    pub has_local_database: bool,
    /// The format of its output, if it writes to standard output.
    pub stdout_format: Option<StdoutFormat>,
    /// The value that it shares with cells whose host it is.
    pub shared: Option<Arc<dyn Any + Send + Sync>>,
}

impl CellProperties {
    /// Returns whether the cell numbers its releases and resets, so that a daemon can store them.
    pub fn numbers_commands(&self) -> bool {
        self.is_releasable || self.requires_release_with_reset
    }
}

/// Whether the input of a stateful cell can be partitioned across runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MergeSupport {
    /// It cannot, for the given reason.
    Unsupported(&'static str),
    /// It can, because each record is processed independently.
    PerRecord,
    /// It can, through [`MergeableState`](crate::MergeableState).
    Mergeable,
}

impl Default for MergeSupport {
    fn default() -> Self {
        Self::Unsupported("it must process all records in one process")
    }
}

/// The framing of a sink's standard output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StdoutFormat {
    /// Independent lines, which may interleave with those of another sink.
    Lines,
    /// A single document, such as a table.
    Document,
}

impl BuiltCell {
    /// Creates a cell that consists of `stage` alone.
    pub fn stateless(fields: Fields, stage: impl Stage<Output = Infallible> + 'static) -> Self {
        Self::new(fields, Role::Stateless).with_stage(Arc::new(stage))
    }

    /// Creates a stateful cell that receives its records unprocessed.
    pub fn stateful(fields: Fields, cell: impl Cell<Batch = Records> + 'static) -> Self {
        Self::new(fields, Role::Cell(erase_cell(cell)))
    }

    /// Creates a stateful cell that receives the output of `stage`.
    pub fn staged<S: Stage + 'static>(
        fields: Fields,
        cell: impl Cell<Batch = S::Output> + 'static,
        stage: Arc<S>,
    ) -> Self {
        Self::new(fields, Role::Cell(erase_cell(cell))).with_stage(stage)
    }

    /// Creates a stateful cell of a typed topology, which receives Rust values.
    pub fn native(cell: impl Cell<Batch = NativeBatch> + 'static) -> Self {
        Self::new(Fields::default(), Role::Cell(erase_cell(cell)))
    }

    /// Creates a source of records with `fields`.
    pub fn source(fields: Fields, source: impl Source + 'static) -> Self {
        Self::new(fields, Role::Source(Arc::new(source)))
    }

    /// Creates a sink of rows with `input_fields`. Each batch carries its own fields, which differ
    /// from `input_fields` if a daemon queued the batch before a reload.
    pub fn sink(input_fields: Fields, sink: impl Sink<Batch = StoredBatch> + 'static) -> Self {
        let sink = DynSink::from_row_sink(input_fields, sink);
        Self::new(Fields::default(), Role::Sink(sink))
    }

    /// Creates a sink that receives the output of `stage`. To work in a daemon, `sink` must
    /// implement [`PositionedSink`](crate::PositionedSink).
    pub fn staged_sink<S: Stage + 'static>(
        sink: impl Sink<Batch = S::Output> + 'static,
        stage: Arc<S>,
    ) -> Self {
        Self::new(Fields::default(), Role::Sink(DynSink::new(sink))).with_stage(stage)
    }

    /// Creates a cell without a stage.
    pub fn new(fields: Fields, role: Role) -> Self {
        Self {
            fields,
            stage: None,
            role,
            properties: CellProperties::default(),
        }
    }

    /// Sets the stage.
    pub fn with_stage<S: Stage + 'static>(self, stage: Arc<S>) -> Self {
        Self {
            stage: Some(erase_stage(stage)),
            ..self
        }
    }

    /// Sets the properties.
    pub fn with_properties(self, properties: CellProperties) -> Self {
        Self { properties, ..self }
    }
}

type Parse = dyn Fn(ValueDeserializer<'_>) -> Result<Box<dyn CellKind>, Error> + Send + Sync;

/// A cell type, which a spec selects with `type`.
#[derive(Clone)]
pub struct Kind {
    /// The message types that it receives and sends.
    pub contract: Contract,
    schema: fn() -> Schema,
    parse: Arc<Parse>,
}

impl Kind {
    /// Creates the cell type whose settings are `C`.
    pub fn of<C: CellKind + DeserializeOwned + JsonSchema>(contract: Contract) -> Self {
        Self::with(contract, |settings: C| settings)
    }

    /// Creates a cell type whose settings `C` are converted by `complete`, which can add dependencies.
    pub fn with<C: DeserializeOwned + JsonSchema, K: CellKind>(
        contract: Contract,
        complete: impl Fn(C) -> K + Send + Sync + 'static,
    ) -> Self {
        let schema = || {
            let settings = schemars::generate::SchemaSettings::default()
                .with(|settings| settings.inline_subschemas = true);
            settings.into_generator().into_root_schema_for::<C>()
        };
        Self {
            contract,
            schema,
            parse: Arc::new(move |table| Ok(Box::new(complete(C::deserialize(table)?)))),
        }
    }

    /// Returns the JSON Schema of the settings, with their docs and defaults.
    pub fn schema(&self) -> Schema {
        (self.schema)()
    }

    /// Deserializes the settings of one cell.
    ///
    /// # Errors
    /// Fails if a key is unknown or missing, or has a value of the wrong type.
    pub fn parse(&self, table: ValueDeserializer<'_>) -> Result<Box<dyn CellKind>, Error> {
        (self.parse)(table)
    }
}

/// The cell types that are available to specs, in the order of the reference.
#[derive(Clone, Default)]
pub struct Registry {
    kinds: IndexMap<String, Kind>,
    extensions: crate::Extensions,
}

impl Registry {
    /// Returns the values that each cell gets as [`BuildContext::extensions`].
    pub fn extensions(&self) -> &crate::Extensions {
        &self.extensions
    }

    /// Returns those values for modification.
    pub fn extensions_mut(&mut self) -> &mut crate::Extensions {
        &mut self.extensions
    }

    /// Registers `kind` as the cell type `name`, replacing any previous one.
    pub fn add(&mut self, name: &str, kind: Kind) -> &mut Self {
        self.kinds.insert(name.to_owned(), kind);
        self
    }

    /// Returns the cell type `name`.
    ///
    /// # Errors
    /// Fails if no such type is registered. The hint suggests the closest name.
    pub fn get(&self, name: &str) -> Result<&Kind, crate::ConfigError> {
        self.kinds.get(name).ok_or_else(|| {
            crate::ConfigError::unknown_name(
                "cell type",
                name,
                self.kinds.keys().map(String::as_str),
            )
        })
    }

    /// Iterates over the cell types and their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Kind)> {
        self.kinds.iter().map(|(name, kind)| (name.as_str(), kind))
    }
}
