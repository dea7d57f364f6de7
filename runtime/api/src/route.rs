//! The description of one route, from which both the router and the OpenAPI document are built.

use actix_web::http::Method;
use futures_util::future::LocalBoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::auth::Scope;
use crate::error::ApiResult;
use crate::parameter::Parameter;
use crate::request::ApiRequest;

pub struct Route {
    pub operation_id: &'static str,
    pub method: Method,
    pub path: &'static str,
    pub scope: Scope,
    pub summary: &'static str,
    pub parameters: &'static [Parameter],
    pub response: ResponseKind,
    pub handler: fn(ApiRequest) -> LocalBoxFuture<'static, ApiResult>,
}

/// The body of a successful response.
pub enum ResponseKind {
    /// JSON with the schema that the function returns.
    Json(fn(&mut SchemaGenerator) -> Schema),
    /// Rows in the requested format. In JSON, an object with `rows` and these properties.
    Rows(&'static [Property]),
    /// A body of this content type, with no schema.
    ContentType(&'static str),
}

impl ResponseKind {
    pub const fn json<T: JsonSchema>() -> Self {
        Self::Json(SchemaGenerator::subschema_for::<T>)
    }
}

/// A property of a JSON object.
pub struct Property {
    pub name: &'static str,
    /// The JSON Schema types that the value may have.
    pub types: &'static [&'static str],
}

impl Property {
    pub const fn new(name: &'static str, types: &'static [&'static str]) -> Self {
        Self { name, types }
    }
}
