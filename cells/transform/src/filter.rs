//! The `filter` cell.

use std::convert::Infallible;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::expr::{Expr, Sql};
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellError, CellKind, Output, Port, Prepared,
    Records, Rejecter, Stage,
};

/// Forwards the records that satisfy a condition.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FilterSettings {
    /// The condition, as a SQL expression. A record is dropped if the result is false or null.
    #[serde(rename = "where")]
    condition: Sql,
}

impl CellKind for FilterSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies::reading([], [&self.condition])
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let filter = Filter {
            condition: context.compile_condition("where", &self.condition),
            rejecter: context.create_rejecter(),
        };
        Some(BuiltCell::stateless(context.input.clone(), filter))
    }
}

struct Filter {
    condition: Expr,
    rejecter: Rejecter,
}

impl Stage for Filter {
    type Output = Infallible;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        let matching = self.rejecter.filter(&records, &self.condition, output)?;
        output.pass_records(matching);
        Ok(None)
    }
}
