//! Builds the cells in topological order, each from the fields of its inputs.

use std::collections::BTreeSet;
use std::path::Path;

use weir_core::{
    BuildContext, BuiltCell, ConfigError, Extensions, Fields, MAX_DELAY, MessageType, Port, Sides,
    Type, rejected_fields,
};

use crate::cell_config::CellConfig;
use crate::diagnostics::Diagnostics;
use crate::graph::{Edge, Graph};
use crate::sides::resolve_sides;

/// A built cell with the fields of its input ports.
pub(crate) struct ResolvedCell {
    pub built: BuiltCell,
    pub input: Fields,
    pub table: Fields,
    /// The fields of the two inputs of a stream join.
    pub sides: Option<Sides<Fields>>,
    /// The `input_delay` that its rows give a receiver.
    pub delay: i64,
}

/// Returns the fields of the rows on `edge`, or `None` if its sender failed to build.
pub(crate) fn get_edge_fields(edge: &Edge, cells: &[Option<ResolvedCell>]) -> Option<Fields> {
    if edge.message == MessageType::Rejected {
        return Some(rejected_fields());
    }
    Some(cells[edge.from].as_ref()?.built.fields.clone())
}

/// Returns the type of a field that two inputs send. Only computed numbers may differ in type.
fn unify_types(first: Type, second: Type) -> Option<Type> {
    let is_computed = |ty: Type| ty == Type::Float || ty.is_computed_decimal();
    first
        .common_type(second)
        .filter(|_| first == second || (is_computed(first) && is_computed(second)))
}

/// The fields that one sender routes to a port.
struct Input<'a> {
    sender: &'a str,
    fields: Fields,
}

impl Input<'_> {
    /// Describes the first field that `other` lacks or sends with an incompatible type.
    fn find_mismatch(&self, other: &Self) -> Option<String> {
        for field in self.fields.iter() {
            let Some(index) = other.fields.index_of(&field.name) else {
                return Some(format!(
                    "`{}` sends `{}`, but `{}` does not",
                    self.sender, field.name, other.sender
                ));
            };
            let other_type = other.fields[index].ty;
            if unify_types(other_type, field.ty).is_none() {
                return Some(format!(
                    "`{}` is {} from `{}`, but {other_type} from `{}`",
                    field.name, field.ty, self.sender, other.sender
                ));
            }
        }
        None
    }

    fn has_untyped_field(&self) -> bool {
        self.fields.iter().any(|field| field.ty == Type::Null)
    }
}

pub(crate) struct CellBuilder<'a> {
    pub configs: &'a [CellConfig<'a>],
    pub graph: &'a Graph,
    pub spec_directory: &'a Path,
    pub is_serving: bool,
    pub extensions: &'a Extensions,
}

impl CellBuilder<'_> {
    /// Builds every cell, in the order of `configs`. An element is `None` after an error.
    ///
    /// The first attempt prunes unused source columns. If it fails, the errors come from a second
    /// attempt without pruning, so that their hints can suggest any column.
    pub fn build_cells(&self, diagnostics: &mut Diagnostics) -> Vec<Option<ResolvedCell>> {
        let mut pruned_diagnostics = Diagnostics::default();
        let cells = self.try_build_cells(true, &mut pruned_diagnostics);
        if pruned_diagnostics.is_empty() {
            cells
        } else {
            self.try_build_cells(false, diagnostics)
        }
    }

    fn try_build_cells(
        &self,
        prune_columns: bool,
        diagnostics: &mut Diagnostics,
    ) -> Vec<Option<ResolvedCell>> {
        let mut cells: Vec<_> = self.configs.iter().map(|_| None).collect();
        for &cell in &self.graph.order {
            let required_fields = if prune_columns && self.configs[cell].is_source() {
                self.find_required_fields(cell)
            } else {
                None
            };
            cells[cell] = self.build_cell(cell, &cells, required_fields, diagnostics);
        }
        cells
    }

    /// Returns the fields that are read downstream of `source`, or `None` if any may be read.
    fn find_required_fields(&self, source: usize) -> Option<BTreeSet<String>> {
        let mut forwarding_cells = BTreeSet::from([source]);
        let mut required_fields = BTreeSet::new();
        for &cell in &self.graph.order {
            let mut inputs = self.graph.input_edges(cell);
            if inputs.any(|edge| edge.message.is_data() && forwarding_cells.contains(&edge.from)) {
                let config = &self.configs[cell];
                required_fields.extend(config.dependencies.input_fields.clone()?);
                if !config.contract?.is_aggregate() && config.dependencies.sides.is_none() {
                    forwarding_cells.insert(cell);
                }
            }
        }
        Some(required_fields)
    }

    fn build_cell(
        &self,
        cell: usize,
        cells: &[Option<ResolvedCell>],
        required_fields: Option<BTreeSet<String>>,
        diagnostics: &mut Diagnostics,
    ) -> Option<ResolvedCell> {
        let config = &self.configs[cell];
        let settings = config.settings.as_ref()?;
        let senders = self.graph.row_edges(cell, Port::Main);
        let delays = senders.filter_map(|edge| Some(cells[edge.from].as_ref()?.delay));
        let input_delay = delays.max().unwrap_or(0);
        let mut context = BuildContext {
            input_delay,
            name: &config.name,
            is_unbounded: self.is_serving && self.graph.is_unbounded(cell, self.configs),
            has_live_table: self.graph.has_live_table(cell, self.configs),
            is_serving: self.is_serving,
            tolerates_rejections: self.is_serving || config.has_route(MessageType::Rejected),
            spec_directory: self.spec_directory.into(),
            command_line_keys: config.command_line_keys.clone(),
            is_input_override: config.is_input_override,
            required_fields,
            extensions: self.extensions.clone(),
            ..BuildContext::default()
        };
        let mut sides = None;
        if let Some(names) = &config.dependencies.sides {
            let get_fields = |edge: &Edge| get_edge_fields(edge, cells);
            let fields = resolve_sides(
                cell,
                names,
                self.configs,
                self.graph,
                get_fields,
                diagnostics,
            )?;
            context.input = fields.combine_fields();
            sides = Some(fields);
        } else if !config.is_source() {
            context.input = self.unify_inputs(cell, Port::Main, cells, diagnostics)?;
        }
        if config.dependencies.table.is_some() {
            context.table = self.unify_inputs(cell, Port::Table, cells, diagnostics)?;
        }
        if config.dependencies.host.is_some() {
            let host = cells[self.graph.hosts[cell]?].as_ref()?;
            context.host = host.built.properties.shared.clone();
        }
        let input = context.input.clone();
        let table = context.table.clone();
        let built = settings.build(&mut context);
        for (key_path, error) in context.errors {
            diagnostics.add_for_cell(&config.name, config.find_span(&key_path), error);
        }
        let built = built?;
        let delay = match config.contract {
            // The results of an aggregate have their own watermark.
            Some(contract) if contract.is_aggregate() => 0,
            _ => (input_delay + built.properties.output_delay).min(MAX_DELAY),
        };
        Some(ResolvedCell {
            built,
            sides,
            delay,
            input,
            table,
        })
    }

    /// Returns the fields of `port`, or `None` if an input is unknown or the inputs are incompatible.
    fn unify_inputs(
        &self,
        cell: usize,
        port: Port,
        cells: &[Option<ResolvedCell>],
        diagnostics: &mut Diagnostics,
    ) -> Option<Fields> {
        let get_input = |edge: &Edge| {
            Some(Input {
                sender: &self.configs[edge.from].name,
                fields: get_edge_fields(edge, cells)?,
            })
        };
        let mut edges = self.graph.row_edges(cell, port);
        let first = get_input(edges.next()?)?;
        let mut unified = first.fields.to_vec();
        for edge in edges {
            let other = get_input(edge)?;
            let mismatch = first.find_mismatch(&other);
            if let Some(mismatch) = mismatch.or_else(|| other.find_mismatch(&first)) {
                // A field with an invalid expression has no type, and has already been reported.
                let is_untyped = first.has_untyped_field() || other.has_untyped_field();
                if diagnostics.is_empty() || !is_untyped {
                    let error =
                        ConfigError::new(format!("its inputs have different fields: {mismatch}"))
                            .with_hint("give them the same fields with a `map`");
                    diagnostics.add_for_cell(&self.configs[cell].name, edge.span.clone(), error);
                }
                return None;
            }
            for field in &mut unified {
                let index = other.fields.index_of(&field.name)?;
                field.ty = unify_types(field.ty, other.fields[index].ty)?;
            }
        }
        Some(unified.into_iter().collect())
    }
}
