//! The `order by` of an aggregate call.

use weir_core::ConfigError;
use weir_core::expr::SortKey;

use crate::binder::{Argument, OrderKey};

/// Where nulls sort if a key does not specify it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NullOrder {
    /// Last in both directions, as in DuckDB.
    Last,
    /// Last in ascending and first in descending order, as in PostgreSQL.
    Greatest,
}

impl OrderKey {
    pub fn has_nulls_first(&self, default: NullOrder) -> bool {
        self.nulls_first
            .unwrap_or(self.descending && default == NullOrder::Greatest)
    }
}

/// Builds an argument that is never null, and whose ascending order is the order of `keys`.
pub(crate) fn build_rank(
    keys: &[OrderKey],
    null_order: NullOrder,
) -> Result<Argument, ConfigError> {
    let mut texts = Vec::new();
    let mut sort_keys = Vec::new();
    for key in keys {
        let nulls_first = key.has_nulls_first(null_order);
        // The type is part of the text, because ranks of different types are not comparable.
        texts.push(format!(
            "({}) as {} {} nulls {}",
            key.value.text,
            key.value.ty().storage_type(),
            if key.descending { "desc" } else { "asc" },
            if nulls_first { "first" } else { "last" },
        ));
        sort_keys.push(SortKey {
            expr: key.value.expr.clone(),
            descending: key.descending,
            nulls_first,
        });
    }
    let text = format!("order by {}", texts.join(", "));
    Ok(Argument::new(text, SortKey::build_rank(&sort_keys)?))
}
