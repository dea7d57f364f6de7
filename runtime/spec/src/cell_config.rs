//! The parsed configuration of one cell.

use toml::Spanned;
use toml::de::DeValue;
use weir_core::{CellDependencies, CellKind, ConfigError, Contract, MessageType};

use crate::diagnostics::{Diagnostics, Span};

/// Returns whether `name` is a valid cell name or system name.
pub(crate) fn is_valid_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-".contains(c))
}

/// One entry of a cell's `route` table.
pub(crate) struct RouteConfig {
    pub message: MessageType,
    pub receiver: Spanned<String>,
}

/// One `[cells.NAME]` table. Where a field is `None`, a diagnostic has been reported.
pub(crate) struct CellConfig<'i> {
    pub name: String,
    /// The span of the name.
    pub span: Span,
    /// The table before parameter substitution, for locating errors.
    source_table: DeValue<'i>,
    /// The value of `type`.
    pub kind: String,
    pub contract: Option<Contract>,
    pub settings: Option<Box<dyn CellKind>>,
    pub dependencies: CellDependencies,
    pub routes: Vec<RouteConfig>,
    /// Whether invalid routes were omitted from `routes`.
    pub has_invalid_routes: bool,
    /// The keys whose value starts with a command-line parameter or an environment variable.
    pub command_line_keys: Vec<String>,
    /// Whether an input override replaces another type of source with a `file_source`.
    pub is_input_override: bool,
    /// The type, routes and settings after substitution, independent of comments and layout.
    pub canonical_text: String,
    /// For a source with `fields`: the column or JSON path that each field is read from.
    pub input_names: Vec<String>,
}

impl<'i> CellConfig<'i> {
    pub fn new(name: String, span: Span, source_table: DeValue<'i>) -> Self {
        Self {
            name,
            span,
            source_table,
            kind: String::new(),
            contract: None,
            settings: None,
            dependencies: CellDependencies::default(),
            routes: Vec::new(),
            has_invalid_routes: false,
            command_line_keys: Vec::new(),
            is_input_override: false,
            canonical_text: String::new(),
            input_names: Vec::new(),
        }
    }

    /// Returns the span of the value at `key_path`, or at its longest prefix that exists.
    pub fn find_span(&self, key_path: &[impl AsRef<str>]) -> Span {
        let mut value = &self.source_table;
        let mut span = self.span.clone();
        for key in key_path.iter().map(AsRef::as_ref) {
            let get_element = || value.get(key.parse::<usize>().ok()?);
            let Some(child) = value.get(key).or_else(get_element) else {
                break;
            };
            value = child.get_ref();
            span = child.span();
        }
        span
    }

    /// Reports `error` at the value of `key_path`.
    pub fn report(&self, key_path: &[&str], error: ConfigError, diagnostics: &mut Diagnostics) {
        diagnostics.add_for_cell(&self.name, self.find_span(key_path), error);
    }

    pub fn has_route(&self, message: MessageType) -> bool {
        self.routes.iter().any(|route| route.message == message)
    }

    pub fn is_source(&self) -> bool {
        self.contract
            .is_some_and(|contract| contract.receives.is_empty())
    }

    pub fn is_timer(&self) -> bool {
        let sends_only_control =
            |contract: Contract| contract.sends.iter().all(|message| message.is_control());
        self.is_source() && self.contract.is_some_and(sends_only_control)
    }

    /// Returns whether the cell is an unbounded source or a timer.
    pub fn is_unbounded(&self) -> bool {
        self.dependencies.is_unbounded || self.is_timer()
    }

    /// Returns whether the cell is unbounded, or is a file that replaces an unbounded source.
    pub fn is_live(&self) -> bool {
        self.is_unbounded() || self.is_input_override
    }
}
