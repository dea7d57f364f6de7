//! Compiles the aggregate calls of a cell that has a result for each record.

use weir_core::expr::{Call, Expr, Scope};
use weir_core::{BuildContext, CellError, ConfigError, Records, RowErrors};
use weir_state::Arguments;

use crate::accumulators::RunningAccumulators;
use crate::binder::{ArgumentColumn, Binder, evaluate_arguments};
use crate::scope::GroupScope;

/// Collects aggregate calls over the input fields of a cell.
pub struct RunningCallCompiler(GroupScope);

impl RunningCallCompiler {
    /// Creates a compiler whose expressions read the result of call `n` from the column
    /// `first_call_column + n`.
    pub fn new(first_call_column: usize, context: &BuildContext<'_>) -> Self {
        Self(GroupScope {
            binder: Binder::new(context.input.clone(), None, first_call_column),
            group_fields: Vec::new(),
            results: Default::default(),
            results_shadow_inputs: false,
            has_implicit_latest: false,
            isolates_composite_calls: context.is_serving,
        })
    }

    /// Like [`Scope::compile_call`], for the aggregate functions.
    pub fn compile_call(&mut self, call: &Call<'_>) -> Option<Result<Expr, ConfigError>> {
        self.0.compile_call(call)
    }

    /// Returns the names of the aggregate functions.
    pub fn list_functions(&self) -> Vec<&'static str> {
        self.0.list_functions()
    }

    /// Returns the text that identifies the stored state of each call.
    pub fn list_identities(&self) -> Vec<String> {
        let calls = self.0.binder.calls().iter();
        calls.map(|call| call.identity.clone()).collect()
    }

    /// Returns the arguments of the calls, and their state with no keys.
    pub fn finish(self, is_frame_bounded: bool) -> (RunningArguments, RunningAccumulators) {
        let (arguments, accumulators) = self.0.binder.into_parts();
        let accumulators = RunningAccumulators::new(accumulators, is_frame_bounded);
        (RunningArguments(arguments), accumulators)
    }
}

/// The argument expressions of the calls of a [`RunningCallCompiler`].
pub struct RunningArguments(Vec<ArgumentColumn>);

impl RunningArguments {
    /// Computes the arguments of `records`. A record on which one fails is added to `errors`.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn evaluate(
        &self,
        records: &Records,
        errors: &mut RowErrors,
    ) -> Result<Arguments, CellError> {
        Ok(Arguments {
            columns: evaluate_arguments(&self.0, records, errors)?,
            positions: None,
        })
    }
}
