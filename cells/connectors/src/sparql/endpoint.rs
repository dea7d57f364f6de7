//! A client of the SPARQL protocol.

use std::io::Read;
use std::time::Duration;

use sparesults::{
    QueryResultsFormat, QueryResultsParser, QuerySolution, ReaderQueryResultsParserOutput,
};
use ureq::http::{Response, Uri};
use ureq::{Agent, Body};
use weir_core::text::escape_control_characters;
use weir_core::{CellError, ConfigError};

use crate::service::address::ServiceAddress;
use crate::service::tls::TlsFiles;

/// The timeout for sending a request, and for the start of the response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
/// The timeout for the body of a response.
const RESPONSE_BODY_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

/// One address for both queries and updates.
#[derive(Clone)]
pub struct Endpoint {
    url: Uri,
    /// The address without a password or a query string, which may contain a secret.
    name: String,
    agent: Agent,
}

/// The streamed result of a SELECT.
pub struct Solutions {
    /// The names of the selected variables.
    pub variables: Vec<String>,
    /// The solutions. A truncated response ends with an error.
    pub rows: Box<dyn Iterator<Item = Result<QuerySolution, CellError>> + Send>,
}

impl Endpoint {
    /// Validates `url`, without connecting.
    ///
    /// # Errors
    ///
    /// Fails if `url` is not an HTTP address, or the root certificates cannot be loaded.
    pub fn new(url: &str) -> Result<Self, ConfigError> {
        let address = ServiceAddress::parse(url, "http", "http://localhost:7878/sparql")?;
        let agent = address
            .configure_http_client(&TlsFiles::default())
            .map_err(|error| ConfigError::new(error.to_string()))?;
        let agent = agent
            .timeout_send_body(Some(REQUEST_TIMEOUT))
            .timeout_recv_response(Some(REQUEST_TIMEOUT))
            .timeout_recv_body(Some(RESPONSE_BODY_TIMEOUT));
        Ok(Self {
            name: address.origin + address.url.path(),
            url: address.url,
            agent: agent.build().into(),
        })
    }

    /// Returns the address without its secrets.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn create_error(&self, cause: impl std::fmt::Display) -> CellError {
        CellError::Data(format!(
            "the store at {}: {}",
            self.name,
            escape_control_characters(&cause.to_string())
        ))
    }

    fn post_form(&self, parameter: &str, text: &str) -> Result<Response<Body>, CellError> {
        let request = self.agent.post(&self.url).header(
            "Accept",
            "application/sparql-results+json, application/sparql-results+xml;q=0.5, */*;q=0.1",
        );
        let response = request
            .send_form([(parameter, text)])
            .map_err(|error| self.create_error(error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status();
        let mut body = Vec::new();
        let _ = response
            .into_body()
            .into_reader()
            .take(400)
            .read_to_end(&mut body);
        Err(self.create_error(format!(
            "it answered {status}: {}",
            String::from_utf8_lossy(&body).trim()
        )))
    }

    /// Executes `update`.
    ///
    /// # Errors
    ///
    /// Fails if the store is unreachable, or its status is not a success.
    pub fn update(&self, update: &str) -> Result<(), CellError> {
        self.post_form("update", update).map(drop)
    }

    /// Executes `query`, which is a SELECT.
    ///
    /// # Errors
    ///
    /// Fails like [`update`](Self::update), and if the response is truncated or is not a result
    /// set.
    pub fn select(&self, query: &str) -> Result<Solutions, CellError> {
        let response = self.post_form("query", query)?;
        // Virtuoso truncates results, and reports that only in these headers.
        if let Some(header) = ["x-sparql-maxrows", "x-sql-state"]
            .into_iter()
            .find(|name| response.headers().contains_key(*name))
        {
            return Err(
                self.create_error(format!("it has left rows out ({header}); raise its limits"))
            );
        }
        let body = response.into_body();
        let create_format_error =
            || self.create_error("the answer is not the rows of a SELECT, in JSON or XML");
        let format = body
            .mime_type()
            .and_then(QueryResultsFormat::from_media_type);
        let format = format
            .filter(|format| matches!(format, QueryResultsFormat::Json | QueryResultsFormat::Xml))
            .ok_or_else(create_format_error)?;
        let parsed = QueryResultsParser::from_format(format)
            .for_reader(body.into_reader())
            .map_err(|error| self.create_error(error))?;
        let ReaderQueryResultsParserOutput::Solutions(rows) = parsed else {
            return Err(create_format_error());
        };
        let endpoint = self.clone();
        let variables = rows
            .variables()
            .iter()
            .map(|variable| variable.as_str().to_owned())
            .collect();
        Ok(Solutions {
            variables,
            rows: Box::new(rows.map(move |row| row.map_err(|error| endpoint.create_error(error)))),
        })
    }
}
