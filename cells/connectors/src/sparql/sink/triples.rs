//! Buffers triples, and sends them to the store in SPARQL updates.

use std::fmt::Write;

use oxrdf::vocab::rdf;
use oxrdf::{Literal, NamedNode, Term};
use weir_core::CellError;

use crate::sparql::endpoint::Endpoint;
use crate::sparql::vocabulary::{self, class_iri, uuid_iri};

const TRIPLES_PER_UPDATE: usize = 1000;

/// A request of `weir geo master`, and the token of the claim on it.
pub struct ClaimedRequest {
    pub iri: NamedNode,
    pub claim: String,
}

/// The triples of the next update. Without an endpoint, nothing is sent.
pub struct TripleBuffer {
    pub endpoint: Option<Endpoint>,
    graph: NamedNode,
    text: String,
    triple_count: usize,
}

impl TripleBuffer {
    pub fn new(endpoint: Option<Endpoint>, graph: NamedNode) -> Self {
        Self {
            endpoint,
            graph,
            text: String::new(),
            triple_count: 0,
        }
    }

    pub fn add_triple(
        &mut self,
        subject: &NamedNode,
        predicate: impl Into<NamedNode>,
        object: impl Into<Term>,
    ) {
        let predicate = predicate.into();
        let object = object.into();
        let _ = writeln!(self.text, "{subject} {predicate} {object} .");
        self.triple_count += 1;
    }

    /// Adds the type and the id of the resource `id` in `collection`, and returns its IRI.
    pub fn add_resource(&mut self, collection: &str, id: &str, class_name: &str) -> NamedNode {
        let resource = vocabulary::build_resource_iri(collection, id);
        self.add_triple(&resource, rdf::TYPE, class_iri(class_name));
        self.add_triple(&resource, uuid_iri(), Literal::from(id));
        resource
    }

    pub fn flush_if_full(&mut self) -> Result<(), CellError> {
        if self.triple_count >= TRIPLES_PER_UPDATE {
            self.flush()?;
        }
        Ok(())
    }

    /// Inserts the buffered triples, if there are any.
    pub fn flush(&mut self) -> Result<(), CellError> {
        if self.triple_count == 0 {
            return Ok(());
        }
        self.send_update(|triples| format!("INSERT DATA {{ {triples} }}"))
    }

    /// Inserts the buffered triples and marks `request` as successful, in one update.
    pub fn complete_request(&mut self, request: &ClaimedRequest) -> Result<(), CellError> {
        self.send_update(|triples| {
            vocabulary::build_completion_update(&request.iri, &request.claim, "success", triples)
        })
    }

    fn send_update(&mut self, build_update: impl FnOnce(&str) -> String) -> Result<(), CellError> {
        self.triple_count = 0;
        let text = std::mem::take(&mut self.text);
        match &self.endpoint {
            Some(endpoint) => {
                endpoint.update(&build_update(&format!("GRAPH {} {{\n{text}}}", self.graph)))
            }
            None => Ok(()),
        }
    }
}
