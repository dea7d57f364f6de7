//! The HTTP API and the web console of the Weir daemon.
//!
//! A request passes through these modules:
//!
//! 1. `server` owns the listener and the daemon.
//! 2. `router` finds the entry of `routes::ROUTES` for the method and path, and opens a span.
//! 3. `caller` checks the bearer token. `request` checks the query parameters, and reads the body.
//! 4. A function in `handlers` calls the daemon.
//! 5. The response is one of the JSON [`types`], or rows that `rows` encodes and streams.
//!
//! `openapi` generates the OpenAPI document from the same table of routes.

mod auth;
mod caller;
mod console;
mod cors;
mod error;
mod handlers;
mod openapi;
mod parameter;
mod request;
mod route;
mod router;
mod routes;
mod rows;
mod server;
mod state;
pub mod types;

pub use auth::Tokens;
pub use server::{ADDRESS_FILE, Access, DEFAULT_ADDRESS, Server, TOKEN_FILE};
pub use weir_tls::Identity as TlsIdentity;
