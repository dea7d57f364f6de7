//! The SPARQL queries and updates with which masters claim the requests in a store.
//!
//! Some stores let two concurrent updates succeed although each required that no claim exists. A
//! master therefore reads its claim back, and withdraws unless the claim is the only one.

use std::collections::{BTreeMap, BTreeSet};

use oxrdf::{Literal, NamedNode, Term};
use weir_connectors::sparql::Endpoint;
use weir_connectors::sparql::vocabulary::{self, PREFIXES, get_lexical_form, match_any_graph};
use weir_core::CellError;

use super::request::RequestProperties;

/// A request that is waiting or in flight.
#[derive(Clone, PartialEq)]
pub struct PendingRequest {
    pub iri: NamedNode,
    /// The graph that holds the status, or `None` for the default graph.
    graph: Option<NamedNode>,
    pub is_claimed: bool,
    /// These values keep changing while the master that claimed the request is alive.
    heartbeats: BTreeSet<String>,
}

/// A conditional update of one request.
struct Update<'a> {
    /// The pattern that must match in the graph of the status.
    condition: &'a str,
    /// A filter over `?p` and `?o`, which selects the properties to delete from all graphs.
    delete_filter: &'a str,
    /// The triples to insert in the graph of the status.
    insert: &'a str,
}

impl PendingRequest {
    fn new(iri: NamedNode) -> Self {
        Self {
            iri,
            graph: None,
            is_claimed: false,
            heartbeats: BTreeSet::new(),
        }
    }

    /// Records a status in `graph`. A graph with a claim takes precedence over one without, and
    /// ties go to the greatest IRI, so that all masters choose the same graph.
    fn add_status(&mut self, graph: Option<NamedNode>, is_claimed: bool) {
        if (is_claimed, &graph) > (self.is_claimed, &self.graph) {
            self.is_claimed = is_claimed;
            self.graph = graph;
        }
    }

    fn scope_to_graph(&self, pattern: &str) -> String {
        match &self.graph {
            Some(graph) => format!("GRAPH {graph} {{ {pattern} }}"),
            None => pattern.to_owned(),
        }
    }
}

pub struct RequestStore {
    pub endpoint: Endpoint,
}

impl RequestStore {
    pub fn list_pending(&self) -> Result<Vec<PendingRequest>, CellError> {
        let pattern = "?it own:status ?status FILTER(STR(?status) IN ('not_started', 'in_flight'))
            OPTIONAL { ?it own:claim ?claim } OPTIONAL { ?it own:heartbeat ?beat }";
        let query = format!(
            "{PREFIXES} SELECT * {{ {} }}",
            match_any_graph(pattern, "?g")
        );
        let mut requests = BTreeMap::new();
        for row in self.endpoint.select(&query)?.rows {
            let row = row?;
            let get_node = |variable: &str| match row.get(variable) {
                Some(Term::NamedNode(node)) => Some(node.clone()),
                _ => None,
            };
            let Some(iri) = get_node("it") else {
                continue;
            };
            let request = requests
                .entry(iri.clone())
                .or_insert(PendingRequest::new(iri));
            let is_claimed = row.get("claim").is_some()
                || row.get("status").map(get_lexical_form) == Some("in_flight");
            request.add_status(get_node("g"), is_claimed);
            if is_claimed && let Some(heartbeat) = row.get("beat") {
                request
                    .heartbeats
                    .insert(get_lexical_form(heartbeat).to_owned());
            }
        }
        Ok(requests.into_values().collect())
    }

    fn read_properties(&self, request: &PendingRequest) -> Result<RequestProperties, CellError> {
        let pattern = match_any_graph(&format!("{} ?p ?o", request.iri), "?g");
        let mut properties = RequestProperties::default();
        for row in self
            .endpoint
            .select(&format!("SELECT ?p ?o {{ {pattern} }}"))?
            .rows
        {
            let row = row?;
            properties.insert(
                row.get("p").map_or("", get_lexical_form),
                row.get("o").map_or("", get_lexical_form),
            );
        }
        Ok(properties)
    }

    fn apply_update(&self, request: &PendingRequest, update: &Update<'_>) -> Result<(), CellError> {
        let iri = &request.iri;
        let condition = request.scope_to_graph(update.condition);
        let insert = request.scope_to_graph(update.insert);
        let properties = match_any_graph(&format!("{iri} ?p ?o"), "?g");
        let filter = update.delete_filter;
        self.endpoint.update(&format!(
            "{PREFIXES} DELETE {{ {iri} ?p ?o. GRAPH ?g {{ {iri} ?p ?o }} }} INSERT {{ {insert} }} \
             WHERE {{ {condition} OPTIONAL {{ {properties} FILTER({filter}) }} }}"
        ))
    }

    /// Claims `request` with `token`. Returns its properties, or `None` if another master competed.
    pub fn try_claim(
        &self,
        request: &PendingRequest,
        token: &str,
    ) -> Result<Option<RequestProperties>, CellError> {
        let iri = &request.iri;
        let claim = Literal::from(token);
        let acquire = Update {
            condition: &format!(
                "{iri} own:status ?status FILTER(STR(?status) = 'not_started') \
                 FILTER NOT EXISTS {{ {iri} own:claim ?other }}"
            ),
            delete_filter: "?p IN (own:status, own:reason, own:claim, own:heartbeat)",
            insert: &format!(
                "{iri} own:claim {claim}; own:heartbeat {claim}; own:status 'in_flight'"
            ),
        };
        self.apply_update(request, &acquire)?;
        let properties = self.read_properties(request)?;
        if properties.get_all("claim") == [token] && properties.get_all("status") == ["in_flight"] {
            return Ok(Some(properties));
        }
        // If the other master has already finished, this claim's `in_flight` status is deleted too.
        let withdraw = Update {
            condition: &format!("{iri} own:claim {claim}"),
            delete_filter: &format!(
                "sameTerm(?o, {claim}) || {} && ?p = own:status && STR(?o) = 'in_flight'",
                properties.has_ended()
            ),
            insert: "",
        };
        self.apply_update(request, &withdraw)?;
        Ok(None)
    }

    pub fn send_heartbeat(
        &self,
        request: &PendingRequest,
        token: &str,
        sequence_number: u64,
    ) -> Result<(), CellError> {
        let iri = &request.iri;
        let heartbeat = Literal::from(format!("{token} {sequence_number}"));
        let update = Update {
            condition: &format!("{iri} own:claim {}", Literal::from(token)),
            delete_filter: "?p = own:heartbeat",
            insert: &format!("{iri} own:heartbeat {heartbeat}"),
        };
        self.apply_update(request, &update)
    }

    /// Removes the claims on `request`, unless a new heartbeat has arrived. A request that has not
    /// ended is queued again.
    pub fn expire_claims(&self, request: &PendingRequest) -> Result<(), CellError> {
        let iri = &request.iri;
        let mut is_new_heartbeat = "true".to_owned();
        for heartbeat in &request.heartbeats {
            is_new_heartbeat += &format!(" && STR(?beat) != {}", Literal::from(heartbeat.as_str()));
        }
        let condition = &format!(
            "{iri} own:status ?status OPTIONAL {{ {iri} own:claim ?claim }} \
             FILTER(STR(?status) = 'in_flight' || BOUND(?claim)) \
             FILTER NOT EXISTS {{ {iri} own:heartbeat ?beat FILTER({is_new_heartbeat}) }}"
        );
        let requeue = format!("{iri} own:status 'not_started'; own:abandoned ?claim");
        let update = if self.read_properties(request)?.has_ended() {
            Update {
                condition,
                delete_filter: "?p IN (own:claim, own:heartbeat) \
                                || ?p = own:status && STR(?o) = 'in_flight'",
                insert: "",
            }
        } else {
            Update {
                condition,
                delete_filter: "?p IN (own:claim, own:heartbeat, own:status)",
                insert: &requeue,
            }
        };
        self.apply_update(request, &update)
    }

    pub fn record_failure(
        &self,
        request: &PendingRequest,
        token: &str,
        reason: &str,
    ) -> Result<(), CellError> {
        let triple = format!("{} own:reason {}", request.iri, Literal::from(reason));
        let update = vocabulary::build_completion_update(
            &request.iri,
            token,
            "failure",
            &request.scope_to_graph(&triple),
        );
        self.endpoint.update(&update)
    }
}
