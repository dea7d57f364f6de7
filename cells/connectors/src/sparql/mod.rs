//! The `sparql_source` and `sparql_sink` cells, and the SPARQL client that they share with
//! `weir geo master`.

mod endpoint;
mod sink;
mod source;
pub mod vocabulary;

pub use endpoint::{Endpoint, Solutions};
pub(crate) use sink::SparqlSinkSettings;
pub(crate) use source::SparqlSourceSettings;
