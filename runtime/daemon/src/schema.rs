//! The static description of a system, which is available without a request to its cells.

use std::sync::Arc;

use weir_core::state::StateLayout;
use weir_core::text::JsonRowWriter;
use weir_core::{
    CellErrorKind, ConfigError, Fields, Message, Output, Records, RejectReason, RejectedBuilder,
    RequestDecoder, Role, Source, StateQuery, format_names,
};
use weir_engine::RunError;
use weir_spec::{CommandRules, Plan, Secrets};

use crate::error::RequestError;
use crate::field_lineage::FieldLineage;
use crate::retry::target::RetryTarget;
use crate::status::CellShape;

/// The cells of a system, as its spec defines them.
pub struct SystemSchema {
    /// The system's name.
    pub name: String,
    /// The cells, in topological order.
    pub cells: Vec<CellSchema>,
    /// The values that must be redacted from messages.
    pub secrets: Secrets,
    pub(crate) fingerprint: u64,
    pub(crate) lineage: FieldLineage,
}

/// The static description of one cell.
pub struct CellSchema {
    /// The cell's name.
    pub name: String,
    /// The cell's `type`.
    pub kind: String,
    /// The fields of the cell's output.
    pub fields: Fields,
    /// The fields with which the cell's retained records are listed, if it has any.
    pub(crate) retained_fields: Option<Fields>,
    pub(crate) sends_rows: bool,
    /// Present if the cell accepts records over HTTP.
    pub(crate) decoder: Option<Arc<dyn RequestDecoder>>,
    /// Present if the cell is an unbounded source that the daemon reads.
    pub(crate) source: Option<Arc<dyn Source>>,
    pub(crate) has_rejected_route: bool,
    /// The input fields, if the cell is a sink.
    pub(crate) sink_fields: Option<Fields>,
    pub(crate) is_aggregate: bool,
    pub(crate) is_releasable: bool,
    /// Whether the cell converts some of its input records to resets.
    pub(crate) resets_on_records: bool,
    pub(crate) shape: CellShape,
    pub(crate) follows_clock: bool,
    pub(crate) expires_keys: bool,
    /// Present if the cell accepts commands.
    pub(crate) command_rules: Option<CommandRules>,
    /// Whether its releases and resets have numbers, under which they are stored.
    pub(crate) numbers_commands: bool,
    /// Whether the cell's state is rebuilt from files at each start, and so cannot be lost.
    pub(crate) is_table: bool,
    /// The layout of the cell's state, if checkpoints store any.
    pub(crate) layout: Option<StateLayout>,
    pub(crate) retry_target: RetryTarget,
}

/// A feature that a request needs in a cell.
#[derive(Clone, Copy)]
pub(crate) enum Capability {
    Ingest,
    Query,
    ListRecords,
    Command,
    ReleaseHistory,
    Subscribe,
}

impl Capability {
    fn is_supported_by(self, cell: &CellSchema) -> bool {
        match self {
            Self::Ingest => cell.decoder.is_some(),
            Self::Query => cell.is_aggregate,
            Self::ListRecords => cell.retained_fields.is_some(),
            Self::Command => cell.command_rules.is_some(),
            Self::ReleaseHistory => cell.numbers_commands,
            Self::Subscribe => cell.sends_rows,
        }
    }

    fn describe_absence(self) -> &'static str {
        match self {
            Self::Ingest => "accepts no records over HTTP",
            Self::Query => "has no state to query",
            Self::ListRecords => "has no `id`, and so retains no records",
            Self::Command => "accepts no release or reset commands",
            Self::ReleaseHistory => "has no releases",
            Self::Subscribe => "sends no rows",
        }
    }
}

impl CellSchema {
    /// Describes the node `index` of `plan`.
    fn from_plan(plan: &Plan, index: usize) -> Self {
        let node = &plan.nodes[index];
        let role = &node.built.role;
        let properties = &node.built.properties;
        let mut layout = properties.layout.clone();
        let type_setting = StateLayout::default().with_setting("type", &node.kind);
        layout.shape = [type_setting.shape, layout.shape].concat();
        let decoder = role
            .as_source()
            .and_then(|source| source.clone().into_request_decoder());
        Self {
            name: node.name.clone(),
            kind: node.kind.clone(),
            fields: node.built.fields.clone(),
            retained_fields: properties.retained_fields.clone(),
            sends_rows: node.contract.sends.iter().any(|sent| sent.is_data()),
            source: role
                .as_source()
                .filter(|source| !source.is_bounded() && decoder.is_none())
                .cloned(),
            decoder,
            has_rejected_route: node.routes.iter().any(|route| route.rejected.is_some()),
            sink_fields: matches!(role, Role::Sink(_)).then(|| node.input.clone()),
            is_aggregate: node.contract.is_aggregate(),
            is_releasable: properties.is_releasable,
            resets_on_records: properties.sends_reset,
            shape: CellShape::from_node(node, plan),
            follows_clock: properties.follows_clock,
            expires_keys: properties.expires_keys,
            is_table: node.is_table,
            retry_target: RetryTarget::from_plan(plan, index),
            command_rules: CommandRules::from_node(node),
            numbers_commands: properties.numbers_commands(),
            layout: matches!(role, Role::Cell(_))
                .then(|| layout.redact(|text| plan.secrets.redact_for_storage(text))),
        }
    }

    pub(crate) fn is_sink(&self) -> bool {
        self.sink_fields.is_some()
    }
}

impl SystemSchema {
    pub(crate) fn from_plan(plan: &Plan) -> Self {
        Self {
            name: plan.name.clone(),
            cells: (0..plan.nodes.len())
                .map(|index| CellSchema::from_plan(plan, index))
                .collect(),
            secrets: plan.secrets.clone(),
            fingerprint: plan.fingerprint,
            lineage: FieldLineage::from_plan(plan),
        }
    }

    pub(crate) fn get_cell(&self, name: &str) -> Option<&CellSchema> {
        self.cells.iter().find(|cell| cell.name == name)
    }

    pub(crate) fn list_unbounded_sources(&self) -> impl Iterator<Item = &CellSchema> {
        self.cells.iter().filter(|cell| cell.source.is_some())
    }

    pub(crate) fn is_unbounded_source(&self, name: &str) -> bool {
        self.get_cell(name)
            .is_some_and(|cell| cell.source.is_some())
    }

    /// Returns, for each cell, whether checkpoints store its state.
    pub(crate) fn get_stateful_mask(&self) -> Vec<bool> {
        self.cells
            .iter()
            .map(|cell| cell.layout.is_some())
            .collect()
    }

    /// Returns the output fields of `cell`, which are empty if the cell does not exist.
    pub fn fields(&self, cell: &str) -> Fields {
        self.get_cell(cell)
            .map(|cell| cell.fields.clone())
            .unwrap_or_default()
    }

    /// Returns the fields of the rows that `query` reads from `cell`.
    ///
    /// # Errors
    /// Fails if `cell` does not exist, or has no such rows.
    pub fn find_queried_fields(
        &self,
        cell: &str,
        query: &StateQuery,
    ) -> Result<Fields, RequestError> {
        if query.lists_records {
            let cell = self.find_cell(cell, Capability::ListRecords)?;
            return Ok(cell.retained_fields.clone().unwrap_or_default());
        }
        Ok(self.find_cell(cell, Capability::Query)?.fields.clone())
    }

    /// Returns whether the source `name` exists and can replay records with `logged_fields`.
    pub(crate) fn can_replay(&self, name: &str, logged_fields: &Fields) -> bool {
        let Some(cell) = self.get_cell(name) else {
            return false;
        };
        let has_same_types = cell.fields.iter().all(|new| {
            logged_fields
                .iter()
                .all(|old| old.name != new.name || old == new)
        });
        let is_subset =
            |some: &Fields, all: &Fields| some.names().all(|name| all.index_of(name).is_some());
        // If one field was added and another removed, the field may have been renamed.
        let has_no_rename =
            is_subset(&cell.fields, logged_fields) || is_subset(logged_fields, &cell.fields);
        (cell.decoder.is_some() || cell.source.is_some()) && has_same_types && has_no_rename
    }

    /// Returns the cell `name` if it has `capability`. The error lists the cells that do have it.
    pub(crate) fn find_cell(
        &self,
        name: &str,
        capability: Capability,
    ) -> Result<&CellSchema, RequestError> {
        let list_candidates = || {
            self.cells
                .iter()
                .filter(move |cell| capability.is_supported_by(cell))
                .map(|cell| cell.name.as_str())
        };
        match self.get_cell(name) {
            Some(cell) if capability.is_supported_by(cell) => Ok(cell),
            Some(cell) => {
                let mut message = format!(
                    "`{name}`, of type `{}`, {}",
                    cell.kind,
                    capability.describe_absence()
                );
                if list_candidates().next().is_some() {
                    message += &format!("; try {}", format_names(list_candidates()));
                }
                Err(RequestError::Invalid(message))
            }
            None => {
                let error = ConfigError::unknown_name("cell", name, list_candidates());
                Err(RequestError::NotFound(error.to_string()))
            }
        }
    }

    /// Returns whether rejecting one record could avoid `error`. A window whose results fail would
    /// also fail without its last record.
    pub(crate) fn is_record_error(&self, error: &RunError) -> bool {
        match error {
            RunError::Panic { .. } => true,
            // A full disk or a corrupt state file is not the fault of the record that meets it.
            RunError::Cell { cell, source, .. } => {
                !matches!(source.kind(), CellErrorKind::Io | CellErrorKind::State)
                    && self.get_cell(cell).is_some_and(|cell| cell.is_releasable)
            }
            _ => false,
        }
    }

    /// Returns the messages with which the source `cell` rejects the single `record`.
    pub(crate) fn reject_record(&self, cell: &str, record: &Records, reason: &str) -> Vec<Message> {
        let mut json = Vec::new();
        let fields = self.fields(cell);
        JsonRowWriter::new(&fields, None).write(&mut json, &record.column_views(), 0);
        let mut rejected = RejectedBuilder::new(cell, &record.origin);
        let message = self.secrets.redact_for_display(reason);
        rejected.push(
            record.sequence_numbers.get(0),
            RejectReason::Expression,
            &message,
            &json,
        );
        let mut output = Output::default();
        rejected.send(&mut output);
        output.messages
    }
}
