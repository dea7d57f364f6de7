//! Scoped tokens, each of which can read some groups of one cell until it expires.

mod key_scope;
mod reader;
mod registry;
mod secret;

pub use reader::ScopedReader;
pub use registry::{CreatedToken, TokenRegistry};
pub use secret::TokenHash;
