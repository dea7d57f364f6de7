//! What a checkpoint records about the spec that wrote it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use weir_core::Role;
use weir_core::state::ResultDefinition;
use weir_spec::{Node, Plan, Spec};
use weir_store::StoreError;

use super::params::EncryptedParams;

pub(crate) type ResultsByCell = BTreeMap<String, Vec<ResultDefinition>>;

/// The settings of a served system, in store format 2. No parameter or environment value is stored
/// in cleartext.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedSettings {
    /// `None` if the spec was given no parameters.
    pub params: Option<EncryptedParams>,
    /// See [`get_processing_fingerprint`].
    pub processing_fingerprint: u64,
    /// A hash of the joins, and of the cells that build their tables.
    pub table_fingerprint: u64,
    pub results: ResultsByCell,
}

impl SavedSettings {
    pub fn new(spec: &Spec, plan: &Plan, state_directory: &Path) -> Result<Self, StoreError> {
        let params = match spec.params() {
            [] => None,
            params => Some(EncryptedParams::encrypt(params, state_directory)?),
        };
        Ok(Self {
            params,
            processing_fingerprint: get_processing_fingerprint(plan),
            table_fingerprint: hash_nodes(plan, |node| node.is_table),
            results: collect_results(plan),
        })
    }
}

/// Returns a hash of the settings that determine what a replay of the log computes. The hash omits
/// sinks and logged sources, so a new password or address does not change it.
pub(crate) fn get_processing_fingerprint(plan: &Plan) -> u64 {
    hash_nodes(plan, |node| {
        !matches!(node.built.role, Role::Sink(_)) && !node.built.role.is_unbounded_source()
    })
}

fn hash_nodes(plan: &Plan, is_included: impl Fn(&Node) -> bool) -> u64 {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    for node in plan.nodes.iter().filter(|node| is_included(node)) {
        hasher.update(node.name.as_bytes());
        hasher.update(&node.fingerprint.to_le_bytes());
    }
    hasher.digest()
}

/// Returns the result definitions of each cell that has any, with secrets redacted.
pub(crate) fn collect_results(plan: &Plan) -> ResultsByCell {
    let mut results_by_cell = ResultsByCell::new();
    for node in &plan.nodes {
        let mut results = node.built.properties.layout.results.clone();
        for result in &mut results {
            result.expression = plan.secrets.redact_for_storage(&result.expression);
        }
        if !results.is_empty() {
            results_by_cell.insert(node.name.clone(), results);
        }
    }
    results_by_cell
}
