//! Weir as its users meet it: through specs, the command line and the library.
#![allow(clippy::unwrap_used)]

mod aggregate;
mod aggregate_model;
mod cli;
mod connectors;
mod control;
mod csv_dialects;
mod csv_model;
mod daemon;
mod decimal_model;
mod decimals;
mod delta;
mod engine;
mod expressions;
mod failed_groups;
mod geo;
mod json_keys;
mod json_paths;
mod live;
mod lua;
mod partials;
mod period;
mod quantiles;
mod reading;
mod rollup;
mod scaffolding;
mod spec_tests;
mod specs;
mod stored_names;
mod support;
mod transforms;
mod typed;
mod window;
mod window_chains;
mod window_model;
mod writing;
