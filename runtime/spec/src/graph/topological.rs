//! Stable topological sorting and cycle detection.

use std::collections::BTreeSet;

#[derive(Clone)]
pub(super) struct DependencyGraph {
    nodes: Vec<usize>,
    /// For each node: the nodes that must precede it.
    dependencies: Vec<BTreeSet<usize>>,
}

impl DependencyGraph {
    /// Creates a graph of `nodes`, which are indices below `index_limit`, with no dependencies.
    pub fn new(nodes: Vec<usize>, index_limit: usize) -> Self {
        Self {
            nodes,
            dependencies: vec![BTreeSet::new(); index_limit],
        }
    }

    pub fn add_dependency(&mut self, node: usize, dependency: usize) {
        self.dependencies[node].insert(dependency);
    }

    /// Returns whether the graph is acyclic after `add_dependency(node, dependency)`.
    pub fn can_add_dependency(&self, node: usize, dependency: usize) -> bool {
        let mut extended = self.clone();
        extended.add_dependency(node, dependency);
        extended.sort().len() == self.nodes.len()
    }

    /// Returns the nodes in dependency order, and otherwise in their original order. Nodes on or
    /// downstream of a cycle are omitted.
    pub fn sort(&self) -> Vec<usize> {
        let mut order = Vec::new();
        let mut is_sorted = vec![false; self.dependencies.len()];
        while let Some(&next) = self.nodes.iter().find(|&&node| {
            !is_sorted[node]
                && self.dependencies[node]
                    .iter()
                    .all(|&other| is_sorted[other])
        }) {
            is_sorted[next] = true;
            order.push(next);
        }
        order
    }

    /// Returns a cycle, with each node before its dependent and the first node repeated at the end.
    pub fn find_cycle(&self) -> Option<Vec<usize>> {
        let order = self.sort();
        let is_unsorted = |node: &usize| !order.contains(node);
        let mut node = self.nodes.iter().copied().find(is_unsorted)?;
        let mut path = Vec::new();
        while !path.contains(&node) {
            path.push(node);
            node = self.dependencies[node].iter().copied().find(is_unsorted)?;
        }
        let start = path.iter().position(|&visited| visited == node)?;
        let mut cycle = path.split_off(start);
        cycle.push(node);
        cycle.reverse();
        Some(cycle)
    }
}
