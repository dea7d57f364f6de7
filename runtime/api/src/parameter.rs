//! The declaration and parsing of query parameters.

use std::str::FromStr;

use actix_web::web;
use weir_core::ConfigError;
use weir_core::text::quote_text;

use crate::error::{ApiError, ApiResult};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParameterType {
    String,
    Integer,
    Boolean,
    /// A string parameter that may be repeated.
    StringArray,
}

/// A query parameter that a route accepts.
pub struct Parameter {
    pub name: &'static str,
    pub ty: ParameterType,
    pub description: &'static str,
}

impl Parameter {
    pub const fn new(name: &'static str, ty: ParameterType, description: &'static str) -> Self {
        Self {
            name,
            ty,
            description,
        }
    }
}

/// The names and values of a query string, in their original order.
pub struct Query(Vec<(String, String)>);

impl Query {
    /// Parses `query_string`, and rejects unknown and repeated parameters. Otherwise a misspelt
    /// `reset=true` would cause a release without a reset.
    pub fn parse(query_string: &str, accepted: &[Parameter]) -> ApiResult<Self> {
        let pairs = web::Query::<Vec<(String, String)>>::from_query(query_string)
            .map_err(ApiError::bad_request)?
            .into_inner();
        for (index, (name, _)) in pairs.iter().enumerate() {
            let Some(parameter) = accepted.iter().find(|parameter| parameter.name == name) else {
                let accepted_names = accepted.iter().map(|parameter| parameter.name);
                let error = ConfigError::unknown_name("parameter", name, accepted_names);
                return Err(ApiError::bad_request(error));
            };
            if parameter.ty != ParameterType::StringArray
                && pairs[..index]
                    .iter()
                    .any(|(earlier_name, _)| earlier_name == name)
            {
                return Err(ApiError::bad_request(format!("`{name}` is given twice")));
            }
        }
        Ok(Self(pairs))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn get_all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.iter()
            .filter(move |(key, _)| *key == name)
            .map(|(_, value)| value)
    }

    /// Returns the value of `name`. An empty value counts as absent.
    pub fn get_string(&self, name: &'static str) -> Option<&str> {
        self.get_all(name).next().filter(|value| !value.is_empty())
    }

    pub fn get_integer<T: FromStr>(&self, name: &'static str) -> ApiResult<Option<T>> {
        let Some(value) = self.get_string(name) else {
            return Ok(None);
        };
        value.parse().map(Some).map_err(|_| {
            ApiError::bad_request(format!(
                "`{name}` is {}, not a whole number",
                quote_text(value)
            ))
        })
    }

    /// Returns the value of `name`. An empty value is an error, so `?reset` is never read as false.
    pub fn get_boolean(&self, name: &'static str) -> ApiResult<Option<bool>> {
        match self.get_all(name).next().map(str::to_lowercase).as_deref() {
            None => Ok(None),
            Some("false" | "0") => Ok(Some(false)),
            Some("true" | "1") => Ok(Some(true)),
            Some(value) => Err(ApiError::bad_request(format!(
                "`{name}` is {}, not `true` or `false`",
                quote_text(value)
            ))),
        }
    }
}
