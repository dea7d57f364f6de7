//! Holds generated expressions and aggregate calls to the results of a real PostgreSQL.

mod aggregates;
mod grammar;
mod scalars;
mod table;
