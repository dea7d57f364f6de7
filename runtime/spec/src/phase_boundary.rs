//! Splits a plan into a partial-aggregation phase and a merge phase.

use weir_core::{ConfigError, MergeSupport, Port, Role};
use xxhash_rust::xxh3::Xxh3;

use crate::plan::{Node, Plan, Route};

/// The boundary between the two phases. Each first-phase run processes one partition of the
/// source's records, up to the mergeable cells and the sinks. All fields hold node indices.
pub struct PhaseBoundary {
    /// The source whose records are partitioned.
    pub source: usize,
    /// The remaining bounded sources, which the second phase reads.
    pub secondary_sources: Vec<usize>,
    /// The cells that build lookup tables, which run in both phases.
    pub tables: Vec<usize>,
    /// The cells whose partial states are merged.
    pub merged_cells: Vec<usize>,
    /// The sinks that receive rows in the first phase.
    pub sinks: Vec<usize>,
    /// A hash of everything that determines the meaning of those states and rows.
    pub fingerprint: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    First,
    /// Accumulates partial state in the first phase, and merges it in the second.
    Merge,
    /// A sink that receives rows from the first phase.
    Sink,
    Second,
}

/// An incoming route of a node.
struct Input<'a> {
    sender: &'a Node,
    sender_phase: Phase,
    route: &'a Route,
}

impl Input<'_> {
    /// Returns whether the messages on this route depend on more than one partition.
    fn depends_on_all_partitions(&self, is_serving: bool) -> bool {
        let Self { sender, route, .. } = self;
        // Each run builds its own tables, and a daemon applies commands to the merged state.
        if (route.port == Port::Table && sender.is_table)
            || (is_serving && matches!(sender.built.role, Role::Timer(_)))
        {
            return false;
        }
        route.release
            || route.reset
            || route.port == Port::Table
            || self.sender_phase != Phase::First
    }
}

fn create_split_error(node: &Node, reason: &str) -> ConfigError {
    ConfigError::new(format!(
        "the spec cannot be split at cell `{}`: {reason}",
        node.name
    ))
}

/// Returns the phase of the node at `index`, given the `phases` of all preceding nodes.
fn assign_phase(plan: &Plan, index: usize, phases: &[Phase]) -> Result<Phase, ConfigError> {
    let node = &plan.nodes[index];
    let mut inputs = Vec::new();
    for (sender, &sender_phase) in plan.nodes.iter().zip(phases) {
        for route in sender.routes.iter().filter(|route| route.to == index) {
            inputs.push(Input {
                sender,
                sender_phase,
                route,
            });
        }
    }
    let rejection_input = inputs
        .iter()
        .find(|input| input.sender_phase == Phase::Merge && input.route.rejected.is_some());
    let has_partitioned_input = inputs
        .iter()
        .any(|input| input.sender_phase == Phase::First);
    if rejection_input.is_none() && !has_partitioned_input {
        return Ok(Phase::Second);
    }
    if matches!(node.built.role, Role::Sink(_)) {
        return Ok(Phase::Sink);
    }
    if let Some(input) = rejection_input {
        return Err(
            create_split_error(input.sender, "both phases produce its rejected rows")
                .with_hint("route them directly to a sink"),
        );
    }
    let phase = match (&node.built.role, node.built.properties.merge_support) {
        (Role::Cell(_), MergeSupport::Unsupported(reason)) => {
            return Err(create_split_error(node, reason));
        }
        (Role::Cell(_), MergeSupport::Mergeable) => Phase::Merge,
        _ => Phase::First,
    };
    for input in &inputs {
        if input.depends_on_all_partitions(plan.is_serving) {
            let sender = &input.sender.name;
            let reason = format!("its input from `{sender}` depends on all of the records");
            return Err(create_split_error(node, &reason));
        }
    }
    Ok(phase)
}

impl PhaseBoundary {
    /// Finds the boundary of `plan`.
    ///
    /// # Errors
    ///
    /// Fails, and names the cell, if partitioning the records could change a result.
    pub fn from_plan(plan: &Plan) -> Result<Self, ConfigError> {
        let is_record_source = |&index: &usize| {
            let node = &plan.nodes[index];
            matches!(node.built.role, Role::Source(_)) && !node.is_table
        };
        let sources: Vec<_> = plan
            .sources
            .iter()
            .copied()
            .filter(is_record_source)
            .collect();
        let Some((&source, others)) = sources.split_first() else {
            return Err(ConfigError::new(
                "the spec cannot be split: it has no source",
            ));
        };
        if let Some(&second) = others.first()
            && plan.is_serving
        {
            let reason = "it is a second source, and only one can be partitioned";
            return Err(create_split_error(&plan.nodes[second], reason));
        }
        let mut boundary = Self {
            source,
            secondary_sources: others.to_vec(),
            tables: Vec::new(),
            merged_cells: Vec::new(),
            sinks: Vec::new(),
            fingerprint: 0,
        };
        let mut phases = Vec::new();
        for (index, node) in plan.nodes.iter().enumerate() {
            let phase = if sources.contains(&index) {
                Phase::First
            } else {
                assign_phase(plan, index, &phases)?
            };
            match phase {
                Phase::Merge => boundary.merged_cells.push(index),
                Phase::Sink => boundary.sinks.push(index),
                Phase::Second if node.is_table => boundary.tables.push(index),
                Phase::First | Phase::Second => {}
            }
            phases.push(phase);
        }
        boundary.fingerprint = boundary.compute_fingerprint(plan, &phases)?;
        Ok(boundary)
    }

    /// Tells the merged cells of `plan` that they run in the first phase.
    pub fn begin_first_phase(&self, plan: &mut Plan) {
        for &index in &self.merged_cells {
            if let Role::Cell(cell) = &mut plan.nodes[index].built.role
                && let Some(state) = cell.state().as_mergeable()
            {
                state.begin_first_phase();
            }
        }
    }

    /// Partial files and stores persist this hash, so its input must not change.
    fn compute_fingerprint(&self, plan: &Plan, phases: &[Phase]) -> Result<u64, ConfigError> {
        let mut hasher = Xxh3::new();
        for (index, node) in plan.nodes.iter().enumerate() {
            match phases[index] {
                // The paths of the source and the sinks may differ between runs.
                _ if index == self.source => {
                    hasher.update(node.built.fields.to_string().as_bytes())
                }
                Phase::Sink => hasher.update(node.input.to_string().as_bytes()),
                Phase::Second if node.is_table => {
                    // A table is identified by the content of its files, not by their paths.
                    if node.built.role.is_bounded_source() {
                        let schema = format!("{} {:?}", node.built.fields, node.input_names);
                        hasher.update(schema.as_bytes());
                    } else {
                        hasher.update(&node.fingerprint.to_le_bytes());
                    }
                    hash_input_files(node, &mut hasher)?;
                }
                Phase::Second => {}
                Phase::First | Phase::Merge => {
                    hasher.update(&node.fingerprint.to_le_bytes());
                    if !self.secondary_sources.contains(&index) {
                        hash_input_files(node, &mut hasher)?;
                    }
                }
            }
        }
        Ok(hasher.digest())
    }
}

/// Hashes the scripts, modules or table files of `node`. Skips pipes, which can be read only once.
fn hash_input_files(node: &Node, hasher: &mut Xxh3) -> Result<(), ConfigError> {
    let paths = &node.built.properties.input_paths;
    for path in paths.iter().filter(|path| path.is_file()) {
        let bytes = std::fs::read(path).map_err(|error| {
            ConfigError::new(format!("cannot read {}: {error}", path.display()))
        })?;
        hasher.update(&(bytes.len() as u64).to_le_bytes());
        hasher.update(&bytes);
    }
    Ok(())
}
