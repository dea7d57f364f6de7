//! The terms of the Aggr project. User text reaches a query only as an `oxrdf` term, which escapes
//! it.

use oxrdf::vocab::xsd;
use oxrdf::{Literal, NamedNode, Term};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use weir_core::Value;

/// The graph that Aggr writes to.
pub const GRAPH: &str = "http://mu.semte.ch/application";
/// The prefix of Aggr's IRIs.
pub const BASE: &str = "http://www.caspervg.net/test/";
/// The prologue of a query that uses this vocabulary.
pub const PREFIXES: &str = "PREFIX own: <http://www.caspervg.net/test/property#>
PREFIX mu: <http://mu.semte.ch/vocabularies/core/>
PREFIX dct: <http://purl.org/dc/terms/>
PREFIX geo: <http://www.w3.org/2003/01/geo/wgs84_pos#>
";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

fn build_iri(prefix: &str, name: &str) -> NamedNode {
    NamedNode::new_unchecked(format!("{prefix}{}", utf8_percent_encode(name, RESERVED)))
}

/// Returns the IRI of the resource `id` in `collection`, which is `datasets`, `aggregations` or
/// `measurements`.
pub fn build_resource_iri(collection: &str, id: &str) -> NamedNode {
    build_iri(&format!("{BASE}{collection}/"), id)
}

/// Returns the IRI of Aggr's property `name`.
pub fn build_property_iri(name: &str) -> NamedNode {
    build_iri(&format!("{BASE}property#"), name)
}

pub(super) fn class_iri(name: &str) -> NamedNode {
    build_iri(&format!("{BASE}class#"), name)
}

pub(super) fn dct_iri(name: &str) -> NamedNode {
    build_iri("http://purl.org/dc/terms/", name)
}

pub(super) fn uuid_iri() -> NamedNode {
    build_iri("http://mu.semte.ch/vocabularies/core/", "uuid")
}

pub(super) fn file_iri(path: &std::path::Path) -> NamedNode {
    const IN_PATH: &AsciiSet = &RESERVED.remove(b'/');
    NamedNode::new_unchecked(format!(
        "file://{}",
        percent_encoding::percent_encode(path.as_os_str().as_encoded_bytes(), IN_PATH)
    ))
}

pub(super) fn date_time_literal(instant: i64) -> Literal {
    Literal::new_typed_literal(Value::Time(instant).to_string(), xsd::DATE_TIME)
}

/// Returns the lexical form of `term`, without its type, language or brackets.
pub fn get_lexical_form(term: &Term) -> &str {
    match term {
        Term::NamedNode(node) => node.as_str(),
        Term::BlankNode(node) => node.as_str(),
        Term::Literal(literal) => literal.value(),
    }
}

/// Returns a pattern that matches `pattern` in the default graph, or in a named graph, whose name
/// is bound to the variable `graph`.
pub fn match_any_graph(pattern: &str, graph: &str) -> String {
    format!("{{ GRAPH {graph} {{ {pattern} }} }} UNION {{ {pattern} }}")
}

/// Returns the update that completes `request` with `status` and inserts `triples`. It has no
/// effect if `claim` has been lost.
pub fn build_completion_update(
    request: &NamedNode,
    claim: &str,
    status: &str,
    triples: &str,
) -> String {
    let claim = Literal::from(claim);
    let status = Literal::from(status);
    let old = format!("{request} own:status ?status; own:claim {claim}; own:heartbeat ?beat");
    let new = format!("{request} own:status {status}");
    format!(
        "{PREFIXES} DELETE {{ GRAPH ?g {{ {old} }} }} INSERT {{ GRAPH ?g {{ {new} }} {triples} }} WHERE {{ GRAPH ?g {{ {old} }} }};
        DELETE {{ {old} }} INSERT {{ {new}. {triples} }} WHERE {{ {old} }}"
    )
}
