//! Registers the routes with actix-web, and traces and counts each request.

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, web};
use tracing::{Instrument, Span};

use crate::auth::Scope;
use crate::caller::Caller;
use crate::error::{ApiError, ApiResult};
use crate::request::ApiRequest;
use crate::route::Route;
use crate::routes::ROUTES;
use crate::state::ApiState;

pub fn register_routes(config: &mut web::ServiceConfig) {
    for routes in ROUTES.chunk_by(|route, next| route.path == next.path) {
        let mut resource = web::resource(routes[0].path);
        for route in routes {
            let handler = move |state, http, payload| handle_request(route, state, http, payload);
            resource = resource.route(web::method(route.method.clone()).to(handler));
        }
        let methods: Vec<_> = routes.iter().map(|route| route.method.as_str()).collect();
        config.service(resource.default_service(build_fallback(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this path takes {}", methods.join(" and ")),
        )));
    }
    config.default_service(build_fallback(
        StatusCode::NOT_FOUND,
        "unknown path; `/openapi.json` lists the routes".into(),
    ));
}

/// The span omits the query string, which can contain the keys of customers.
fn create_request_span(http: &HttpRequest) -> Span {
    tracing::debug_span!("http_request", method = %http.method(), path = http.path())
}

async fn handle_request(
    route: &'static Route,
    state: web::Data<ApiState>,
    http: HttpRequest,
    payload: web::Payload,
) -> HttpResponse {
    let span = create_request_span(&http);
    let call = call_handler(route, state.clone(), http.clone(), payload);
    let result = call.instrument(span.clone()).await;
    span.in_scope(|| finish_request(&state, &http, result))
}

async fn call_handler(
    route: &'static Route,
    state: web::Data<ApiState>,
    http: HttpRequest,
    payload: web::Payload,
) -> ApiResult {
    let caller = match route.scope {
        Scope::Public => Caller::Static(Scope::Public),
        _ => Caller::authenticate(&state, &http).await?,
    };
    let request = ApiRequest::new(state, http, payload, caller, route.scope, route.parameters)?;
    let is_scoped = request.scoped_reader.is_some();
    let result = (route.handler)(request).await;
    result.map_err(|error| if is_scoped { error.redact() } else { error })
}

fn finish_request(state: &ApiState, http: &HttpRequest, result: ApiResult) -> HttpResponse {
    let mut response = result.unwrap_or_else(|error| error.to_response());
    state.cors.add_headers(http, &mut response);
    let status = response.status().as_u16();
    state
        .response_counts
        .get_or_create(&[("status", status)])
        .inc();
    tracing::debug!(status, "request completed");
    response
}

/// Builds the handler for requests that match no route, which fail with `status` and `message`.
fn build_fallback(status: StatusCode, message: String) -> actix_web::Route {
    web::to(move |state: web::Data<ApiState>, http: HttpRequest| {
        let error = ApiError::new(status, &message);
        async move {
            let result = answer_unrouted(&state, &http, error).await;
            create_request_span(&http).in_scope(|| finish_request(&state, &http, result))
        }
    })
}

/// Answers a CORS preflight, and otherwise fails with `error`. Under `/v1`, a client without a
/// valid token gets 401 instead, and so cannot discover which paths exist.
async fn answer_unrouted(state: &ApiState, http: &HttpRequest, error: ApiError) -> ApiResult {
    if let Some(response) = state.cors.answer_preflight(http) {
        return Ok(response);
    }
    if http.path().starts_with("/v1") {
        let caller = Caller::authenticate(state, http).await?;
        if !matches!(caller, Caller::Static(scope) if scope != Scope::Public) {
            caller.check_allows(Scope::Admin, http)?;
        }
    }
    Err(error)
}
