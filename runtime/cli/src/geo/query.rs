//! The SPARQL queries that read measurements from a triple store.

use weir_connectors::sparql::Endpoint;
use weir_connectors::sparql::vocabulary::{
    PREFIXES, build_resource_iri, get_lexical_form, match_any_graph,
};
use weir_core::CellError;
use weir_core::text::{escape_control_characters, quote_text};

use super::args::{OptionalFields, is_endpoint};
use crate::error::{CliError, CliResult};

/// Builds the query for the results of `aggregation_id` or, with `None`, Aggr's query for raw
/// measurements. A query never returns both, because results would count their inputs twice.
pub fn build_measurement_query(aggregation_id: Option<&str>, fields: OptionalFields) -> String {
    let mut required: Vec<String> = Vec::new();
    let mut optional = vec!["mu:uuid ?id"];
    if let Some(id) = aggregation_id {
        required.push(format!(
            "dct:isPartOf {}",
            build_resource_iri("aggregations", id)
        ));
        required.push("own:latitude ?latitude".into());
        required.push("own:longitude ?longitude".into());
        if fields.has_timestamp {
            optional.push("own:timestamp ?timestamp");
        }
    } else {
        required.push("geo:lat ?latitude".into());
        required.push("geo:lon|geo:long ?longitude".into());
        if fields.has_timestamp {
            required.push("dct:date ?timestamp".into());
        }
    }
    if fields.has_weight {
        optional.push("own:weight ?weight");
    }
    optional.push("own:dataset ?dataset");

    // Each property may be in a different graph, or in several, so each has a graph variable.
    let match_property = |property: &str, index: usize| {
        match_any_graph(&format!("?it {property}"), &format!("?g{index}"))
    };
    let mut pattern = String::new();
    for (index, property) in required.iter().enumerate() {
        pattern += &format!("{{ {} }}", match_property(property, index));
    }
    for (index, property) in optional.iter().enumerate() {
        pattern += &format!(
            " OPTIONAL {{ {} }}",
            match_property(property, required.len() + index)
        );
    }
    format!(
        "{PREFIXES} SELECT DISTINCT ?it ?id ?latitude ?longitude ?timestamp ?weight \
         {{ {pattern} FILTER(!BOUND(?dataset)) }} ORDER BY ?it"
    )
}

/// Fails unless the store at `url` holds the measurements of `aggregation_id`. Otherwise a missing
/// aggregation would be indistinguishable from an empty one.
pub fn check_aggregation_exists(url: &str, aggregation_id: &str) -> CliResult {
    let endpoint = Endpoint::new(url)?;
    let location = find_data_location(&endpoint, aggregation_id)
        .map_err(|error| CliError::Failed(error.to_string()))?;
    match location {
        Some(location) if is_endpoint(&location) => Ok(()),
        Some(location) => Err(CliError::Failed(format!(
            "that aggregation's measurements are not in the store, but in {}",
            escape_control_characters(&location)
        ))),
        None => Err(CliError::Failed(format!(
            "the store has no aggregation {}",
            quote_text(aggregation_id)
        ))),
    }
}

fn find_data_location(
    endpoint: &Endpoint,
    aggregation_id: &str,
) -> Result<Option<String>, CellError> {
    let triple = format!(
        "{} dct:references ?data",
        build_resource_iri("aggregations", aggregation_id)
    );
    let query = format!(
        "{PREFIXES} SELECT ?data {{ {} }}",
        match_any_graph(&triple, "?g")
    );
    let Some(row) = endpoint.select(&query)?.rows.next() else {
        return Ok(None);
    };
    Ok(row?
        .get("data")
        .map(|term| get_lexical_form(term).to_owned()))
}
