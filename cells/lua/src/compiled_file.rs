//! The compiled form of a source file.

use std::collections::HashSet;

use crate::bytecode::Prototype;

/// The instrumented bytecode of one file, and the results of its static analysis.
pub struct CompiledFile {
    /// The instrumented main function.
    pub prototype: Prototype,
    /// A hash of the code before instrumentation.
    pub fingerprint: u64,
    /// The string constants that can become table keys.
    pub key_names: HashSet<Vec<u8>>,
    pub assigns_computed_keys: bool,
    pub assigns_upvalues: bool,
}
