//! The table of all routes.

use actix_web::HttpResponse;
use actix_web::http::Method;
use schemars::json_schema;

use crate::auth::Scope;
use crate::handlers::{cells, daemon, erasure, events, ingest, metrics, retry, systems, tokens};
use crate::openapi;
use crate::parameter::{Parameter, ParameterType};
use crate::route::{Property, ResponseKind, Route};
use crate::types::{
    EraseResponse, IngestResponse, ReloadResponse, ResetList, RetryResponse, SystemList,
    SystemStatus, TokenList, TokenResponse,
};

const FORMAT: Parameter = Parameter::new(
    "format",
    ParameterType::String,
    "`json` (the default), `jsonl`, `csv` or `table`",
);
const ESCAPE_FORMULAS: Parameter = Parameter::new(
    "escape_formulas",
    ParameterType::Boolean,
    "If false, CSV text such as `=1+1` gets no leading apostrophe",
);
const LIMIT: Parameter = Parameter::new(
    "limit",
    ParameterType::Integer,
    "The maximum number of rows",
);
const OFFSET: Parameter = Parameter::new(
    "offset",
    ParameterType::Integer,
    "The number of rows to skip",
);
const KEY_CONDITION: Parameter = Parameter::new(
    "where",
    ParameterType::String,
    "A condition over the `group_by` fields. The command applies only to the groups that match",
);
const JSON_OBJECT: ResponseKind = ResponseKind::Json(|_| json_schema!({ "type": "object" }));

/// Routes are matched in order, so the most frequent is first. Routes with the same path must be
/// adjacent.
pub static ROUTES: &[Route] = &[
    Route {
        operation_id: "postRecords",
        method: Method::POST,
        path: "/v1/systems/{system}/cells/{cell}/records",
        scope: Scope::Ingest,
        summary: "Posts records to an `http_source`. With 200 all are durable; \
                  otherwise none is stored",
        parameters: &[
            Parameter::new(
                "lines_before",
                ParameterType::Integer,
                "The number of lines that precede this body in its file, for line numbers in errors",
            ),
            Parameter::new(
                "wait",
                ParameterType::String,
                "`durable` (the default), or `processed`: responds after the records have passed every \
             cell, with `duplicates` and `rejected` of all cells. With 202 the records are durable, \
             and those counts are unknown",
            ),
        ],
        response: ResponseKind::json::<IngestResponse>(),
        handler: |request| Box::pin(ingest::post_records(request)),
    },
    Route {
        operation_id: "getRecords",
        method: Method::GET,
        path: "/v1/systems/{system}/cells/{cell}/records",
        scope: Scope::ReadGroups,
        summary: "Returns the records that a cell with `id` retains, in their order of arrival",
        parameters: &[
            Parameter::new(
                "where",
                ParameterType::String,
                "A condition over the fields of the records",
            ),
            OFFSET,
            LIMIT,
            FORMAT,
            ESCAPE_FORMULAS,
        ],
        response: ResponseKind::Rows(&[]),
        handler: |request| Box::pin(cells::get_records(request)),
    },
    Route {
        operation_id: "getState",
        method: Method::GET,
        path: "/v1/systems/{system}/cells/{cell}/state",
        scope: Scope::ReadGroups,
        summary: "Returns the current results, including every acknowledged record, \
                  with no side effect",
        parameters: &[
            Parameter::new(
                "where",
                ParameterType::String,
                "A condition over the results",
            ),
            Parameter::new(
                "within",
                ParameterType::StringArray,
                "For a rollup: a pattern such as `2026-05-** **:**:**`, or a start and an end",
            ),
            Parameter::new(
                "per",
                ParameterType::String,
                "For a rollup: one granularity",
            ),
            OFFSET,
            LIMIT,
            FORMAT,
            ESCAPE_FORMULAS,
        ],
        response: ResponseKind::Rows(&[]),
        handler: |request| Box::pin(cells::get_state(request)),
    },
    Route {
        operation_id: "release",
        method: Method::POST,
        path: "/v1/systems/{system}/cells/{cell}/release",
        scope: Scope::Admin,
        summary: "Sends the results downstream and returns them. \
                  Without `reset`, a window only returns its open windows",
        parameters: &[
            Parameter::new(
                "reset",
                ParameterType::Boolean,
                "Also discards the results, atomically",
            ),
            KEY_CONDITION,
            FORMAT,
            ESCAPE_FORMULAS,
        ],
        response: ResponseKind::Rows(&[Property::new("release", &["integer", "null"])]),
        handler: |request| Box::pin(cells::release_cell(request)),
    },
    Route {
        operation_id: "reset",
        method: Method::POST,
        path: "/v1/systems/{system}/cells/{cell}/reset",
        scope: Scope::Admin,
        summary: "Discards the results, and returns the number under which `releases` retains them",
        parameters: &[KEY_CONDITION],
        response: JSON_OBJECT,
        handler: |request| Box::pin(cells::reset_cell(request)),
    },
    Route {
        operation_id: "listReleases",
        method: Method::GET,
        path: "/v1/systems/{system}/cells/{cell}/releases",
        scope: Scope::ReadGroups,
        summary: "Lists the resets of the last 30 days, with or without a release",
        parameters: &[Parameter::new(
            "after",
            ParameterType::Integer,
            "Lists only resets with a greater number",
        )],
        response: ResponseKind::json::<ResetList>(),
        handler: |request| Box::pin(cells::list_releases(request)),
    },
    Route {
        operation_id: "getRelease",
        method: Method::GET,
        path: "/v1/systems/{system}/cells/{cell}/releases/{n}",
        scope: Scope::ReadGroups,
        summary: "Returns every group that one reset discarded",
        parameters: &[OFFSET, LIMIT, FORMAT, ESCAPE_FORMULAS],
        response: ResponseKind::Rows(&[
            Property::new("release", &["integer"]),
            Property::new("at", &["string"]),
            Property::new("released", &["boolean"]),
            Property::new("groups", &["integer"]),
            Property::new("where", &["string", "null"]),
        ]),
        handler: |request| Box::pin(cells::get_release(request)),
    },
    Route {
        operation_id: "watchResults",
        method: Method::GET,
        path: "/v1/systems/{system}/cells/{cell}/results",
        scope: Scope::ReadGroups,
        summary: "Streams the rows that a cell sends from now on, as server-sent events",
        parameters: &[Parameter::new(
            "format",
            ParameterType::String,
            "`json` (the default) or `table`",
        )],
        response: ResponseKind::ContentType("text/event-stream"),
        handler: |request| Box::pin(events::watch_results(request)),
    },
    Route {
        operation_id: "listSystems",
        method: Method::GET,
        path: "/v1/systems",
        scope: Scope::Read,
        summary: "Returns the status of every system",
        parameters: &[],
        response: ResponseKind::json::<SystemList>(),
        handler: |request| Box::pin(systems::list_systems(request)),
    },
    Route {
        operation_id: "getSystem",
        method: Method::GET,
        path: "/v1/systems/{system}",
        scope: Scope::Read,
        summary: "Returns the status of one system",
        parameters: &[],
        response: ResponseKind::json::<SystemStatus>(),
        handler: |request| Box::pin(systems::get_system(request)),
    },
    Route {
        operation_id: "pause",
        method: Method::POST,
        path: "/v1/systems/{system}/pause",
        scope: Scope::Admin,
        summary: "Pauses the sources and timers of a system",
        parameters: &[],
        response: ResponseKind::json::<SystemStatus>(),
        handler: |request| Box::pin(systems::set_paused(request, true)),
    },
    Route {
        operation_id: "resume",
        method: Method::POST,
        path: "/v1/systems/{system}/resume",
        scope: Scope::Admin,
        summary: "Resumes the sources and timers of a system",
        parameters: &[],
        response: ResponseKind::json::<SystemStatus>(),
        handler: |request| Box::pin(systems::set_paused(request, false)),
    },
    Route {
        operation_id: openapi::ERASE_OPERATION,
        method: Method::POST,
        path: "/v1/systems/{system}/erase",
        scope: Scope::Admin,
        summary: "Removes one value's groups, past releases, rejected rows and log entries",
        parameters: &[],
        response: ResponseKind::json::<EraseResponse>(),
        handler: |request| Box::pin(erasure::erase_key(request)),
    },
    Route {
        operation_id: "getRejected",
        method: Method::GET,
        path: "/v1/systems/{system}/rejected",
        scope: Scope::Read,
        summary: "Returns the rejected rows that had no route",
        parameters: &[OFFSET, LIMIT, FORMAT, ESCAPE_FORMULAS],
        response: ResponseKind::Rows(&[Property::new("through", &["integer"])]),
        handler: |request| Box::pin(systems::get_rejected(request)),
    },
    Route {
        operation_id: "clearRejected",
        method: Method::DELETE,
        path: "/v1/systems/{system}/rejected",
        scope: Scope::Admin,
        summary: "Deletes the stored rejected rows",
        parameters: &[Parameter::new(
            "through",
            ParameterType::Integer,
            "Deletes only the rows of the response that had this `through` value",
        )],
        response: JSON_OBJECT,
        handler: |request| Box::pin(systems::clear_rejected(request)),
    },
    Route {
        operation_id: openapi::CREATE_TOKEN_OPERATION,
        method: Method::POST,
        path: "/v1/tokens",
        scope: Scope::Admin,
        summary: "Creates a token that can read some groups of one cell, until it expires",
        parameters: &[],
        response: ResponseKind::json::<TokenResponse>(),
        handler: |request| Box::pin(tokens::create_token(request)),
    },
    Route {
        operation_id: "listTokens",
        method: Method::GET,
        path: "/v1/tokens",
        scope: Scope::Admin,
        summary: "Lists the scoped tokens that have not expired, without their secrets",
        parameters: &[],
        response: ResponseKind::json::<TokenList>(),
        handler: |request| Box::pin(tokens::list_tokens(request)),
    },
    Route {
        operation_id: "revokeToken",
        method: Method::DELETE,
        path: "/v1/tokens/{id}",
        scope: Scope::Admin,
        summary: "Revokes a scoped token, and ends its event streams",
        parameters: &[],
        response: JSON_OBJECT,
        handler: |request| Box::pin(tokens::revoke_token(request)),
    },
    Route {
        operation_id: "retryRejected",
        method: Method::POST,
        path: "/v1/systems/{system}/rejected/retry",
        scope: Scope::Admin,
        summary: "Sends the stored rejected rows again to the cells that rejected them, atomically",
        parameters: &[
            Parameter::new(
                "cell",
                ParameterType::String,
                "Retries only the rows that this cell rejected",
            ),
            Parameter::new(
                "reason",
                ParameterType::String,
                "Retries only the rows that have this reason, such as `unmatched`",
            ),
        ],
        response: ResponseKind::json::<RetryResponse>(),
        handler: |request| Box::pin(retry::retry_rejected(request)),
    },
    Route {
        operation_id: "reload",
        method: Method::POST,
        path: "/v1/reload",
        scope: Scope::Admin,
        summary: "Reloads the spec files, and preserves the state",
        parameters: &[
            Parameter::new(
                "dry_run",
                ParameterType::Boolean,
                "Reports the changes without applying them",
            ),
            Parameter::new(
                "discard",
                ParameterType::StringArray,
                "A cell, `SYSTEM/CELL` or system whose state is dropped if it is incompatible",
            ),
        ],
        response: ResponseKind::json::<ReloadResponse>(),
        handler: |request| Box::pin(daemon::reload_specs(request)),
    },
    Route {
        operation_id: "backup",
        method: Method::GET,
        path: "/v1/backup",
        scope: Scope::Admin,
        summary: "Returns a consistent snapshot of the store",
        parameters: &[],
        response: ResponseKind::ContentType("application/vnd.sqlite3"),
        handler: |request| Box::pin(daemon::download_backup(request)),
    },
    Route {
        operation_id: "health",
        method: Method::GET,
        path: "/healthz",
        scope: Scope::Public,
        summary: "Returns 200 while the process is running",
        parameters: &[],
        response: JSON_OBJECT,
        handler: |_| Box::pin(daemon::check_liveness()),
    },
    Route {
        operation_id: "readiness",
        method: Method::GET,
        path: "/readyz",
        scope: Scope::Public,
        summary: "Returns 200 once the systems have started, while at least one is up",
        parameters: &[],
        response: JSON_OBJECT,
        handler: |request| Box::pin(daemon::check_readiness(request)),
    },
    Route {
        operation_id: "metrics",
        method: Method::GET,
        path: "/metrics",
        scope: Scope::Public,
        summary: "Returns metrics for Prometheus",
        parameters: &[],
        response: ResponseKind::ContentType("application/openmetrics-text"),
        handler: |request| Box::pin(metrics::get_metrics(request)),
    },
    Route {
        operation_id: "openapi",
        method: Method::GET,
        path: "/openapi.json",
        scope: Scope::Public,
        summary: "Returns this document",
        parameters: &[],
        response: JSON_OBJECT,
        handler: |_| {
            Box::pin(async { Ok(HttpResponse::Ok().json(openapi::build_document(ROUTES))) })
        },
    },
];
