//! `lag(x, n)`: the value of an earlier record of the same key.

use std::collections::VecDeque;

use weir_core::expr::Expr;
use weir_core::{CellId, ColumnBuilder, Scalar, Value};
use weir_state::retain_values;

/// One distinct call of `lag`.
pub struct Lag {
    /// The text that identifies the call in the state layout.
    pub identity: String,
    pub value: Expr,
    pub offset: usize,
}

/// The last `offset` values of each key, oldest first.
#[derive(Clone)]
pub struct LagColumn {
    /// The hash of [`Lag::identity`], by which a reload finds the stored values.
    pub tag: u64,
    offset: usize,
    histories: Vec<VecDeque<Scalar>>,
    /// The estimated size of the values in `histories`.
    heap_size: usize,
}

fn get_value_size(value: &Scalar) -> usize {
    size_of::<Scalar>() + value.as_value().as_text().len()
}

impl LagColumn {
    pub fn new(lag: &Lag) -> Self {
        Self {
            tag: CellId::from_name(&lag.identity).0,
            offset: lag.offset,
            histories: Vec::new(),
            heap_size: 0,
        }
    }

    /// Returns a column of the same call with no keys.
    pub fn create_empty(&self) -> Self {
        Self {
            histories: Vec::new(),
            heap_size: 0,
            ..*self
        }
    }

    /// Adds `value` to the history of the key `id`, and appends the lagged value to `results`.
    #[inline]
    pub fn push_value(&mut self, id: u32, value: Value<'_>, results: &mut ColumnBuilder) {
        if self.offset == 0 {
            return results.push(value);
        }
        let history = &mut self.histories[id as usize];
        let is_full = history.len() == self.offset;
        match history.pop_front_if(|_| is_full) {
            Some(oldest) => {
                self.heap_size -= get_value_size(&oldest);
                results.push(oldest.as_value());
            }
            None => results.push(Value::Null),
        }
        // The default offset needs room for only one value.
        if history.capacity() == 0 {
            history.reserve_exact(1);
        }
        let value = Scalar::from(value);
        self.heap_size += get_value_size(&value);
        history.push_back(value);
    }

    pub fn get_history(&self, id: u32) -> &VecDeque<Scalar> {
        &self.histories[id as usize]
    }

    pub fn set_history(&mut self, id: u32, history: VecDeque<Scalar>) {
        self.heap_size += history.iter().map(get_value_size).sum::<usize>();
        let previous = std::mem::replace(&mut self.histories[id as usize], history);
        self.heap_size -= previous.iter().map(get_value_size).sum::<usize>();
    }

    pub fn resize(&mut self, key_count: usize) {
        self.histories.resize_with(key_count, VecDeque::new);
    }

    pub fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.histories, ids, 1);
        self.heap_size = self.histories.iter().flatten().map(get_value_size).sum();
    }

    pub fn memory_size(&self) -> usize {
        self.histories.capacity() * size_of::<VecDeque<Scalar>>() + self.heap_size
    }
}
