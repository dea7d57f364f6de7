//! Collects the accumulators that a query's aggregate calls need, and their argument expressions.
//!
//! The call text that this module builds is hashed into state tags, so it must not change.

use arrow_array::ArrayRef;
use indexmap::IndexMap;
use weir_core::expr::Expr;
use weir_core::{CellError, ConfigError, Fields, Records, RowErrors, Type, Value, to_row_mask};

use crate::accumulator::Accumulator;
use crate::accumulator::column::{AccumulatorColumn, create_column, downcast_states};
use crate::accumulators::{Accumulators, AggregateCall};
use crate::format_1::{Format1Identities, strip_conversion};
use crate::state_tag::format_identity;

/// An expression over input records, with its canonical text.
#[derive(Clone)]
pub(crate) struct Argument {
    pub text: String,
    pub expr: Expr,
}

impl Argument {
    /// Labels `expr` with `text`, for error messages.
    pub fn new(text: String, expr: Expr) -> Self {
        Self {
            expr: expr.with_label(&text),
            text,
        }
    }

    pub fn from_field(fields: &Fields, column: usize) -> Self {
        Self {
            text: format!("\"{}\"", fields[column].name),
            expr: Expr::column(column, fields[column].ty),
        }
    }

    pub fn ty(&self) -> Type {
        self.expr.ty()
    }

    pub fn require_number(&self) -> Result<(), ConfigError> {
        if self.ty().is_number() {
            return Ok(());
        }
        let message = format!("`{}` is {}, not a number", self.text, self.ty());
        Err(ConfigError::new(message)
            .with_hint("declare the field as a number, or convert it, as in `cast(x as float)`"))
    }

    /// Casts a numeric argument to float.
    pub fn to_float(&self) -> Result<Self, ConfigError> {
        self.require_number()?;
        let text = match self.ty() {
            Type::Float => self.text.clone(),
            _ => format!("({}) as float", self.text),
        };
        Ok(Self::new(text, self.expr.clone().cast(Type::Float)?))
    }

    /// Checks that the argument is a boolean.
    pub fn to_condition(&self) -> Result<Self, ConfigError> {
        Ok(Self::new(
            self.text.clone(),
            self.expr.clone().into_condition()?,
        ))
    }

    /// Returns the value of an argument that must be a constant from 0 to 1.
    pub fn to_fraction(&self) -> Result<f64, ConfigError> {
        if let Some(value) = self.expr.as_constant()
            && !value.is_null()
            && self.ty().is_number()
            && (0.0..=1.0).contains(&value.to_float())
        {
            return Ok(value.to_float());
        }
        let message = format!("`{}` is not a constant from 0 to 1", self.text);
        Err(ConfigError::new(message).with_hint("the 95th percentile is `0.95`"))
    }
}

/// One key of the `order by` or the `within group` clause of a call.
pub(crate) struct OrderKey {
    pub value: Argument,
    pub descending: bool,
    /// Whether nulls come first, if the key specifies that.
    pub nulls_first: Option<bool>,
}

/// Returns the text between the parentheses of a call.
pub(crate) fn format_arguments(arguments: &[Argument]) -> String {
    if arguments.is_empty() {
        return "*".into();
    }
    let texts: Vec<_> = arguments
        .iter()
        .map(|argument| argument.text.as_str())
        .collect();
    texts.join(", ")
}

/// An argument column, which is computed for each input batch.
pub(crate) struct ArgumentColumn {
    /// The canonical text of `expr`.
    pub text: String,
    pub expr: Expr,
    /// An earlier argument column with a condition. `expr` is evaluated only where that is true.
    pub filter_column: Option<usize>,
}

/// Links a computed argument to the argument column that is not null where it has failed.
pub(crate) struct FailureFlag {
    pub argument_column: usize,
    pub flag_column: usize,
}

/// Computes `columns` for `records`. A record on which an argument fails is added to `errors`.
pub(crate) fn evaluate_arguments(
    columns: &[ArgumentColumn],
    records: &Records,
    errors: &mut RowErrors,
) -> Result<Vec<ArrayRef>, CellError> {
    let mut arguments: Vec<ArrayRef> = Vec::with_capacity(columns.len());
    for ArgumentColumn {
        expr,
        filter_column,
        ..
    } in columns
    {
        let mask = filter_column.map(|column| to_row_mask(&arguments[column]));
        arguments.push(expr.evaluate(
            &records.columns,
            records.row_count,
            mask.as_ref(),
            errors,
        )?);
    }
    Ok(arguments)
}

/// Arguments with equal keys share a column.
#[derive(PartialEq, Eq, Hash)]
struct ArgumentKey {
    text: String,
    filter_column: Option<usize>,
}

/// The distinct accumulators and argument columns of one query.
pub(crate) struct Binder {
    input_fields: Fields,
    event_time_column: Option<usize>,
    /// Whether the cell carries readings across windows, as `integral` requires.
    pub supports_time_weighting: bool,
    /// The column of an [`Evaluation`](crate::Evaluation) that has the result of the first call.
    first_call_column: usize,
    arguments: IndexMap<ArgumentKey, Expr>,
    /// Whether the cell has an `id`, so that rows may be subtracted.
    pub may_subtract: bool,
    calls: Vec<AggregateCall>,
    /// One column for each of `calls`.
    columns: Vec<Box<dyn AccumulatorColumn>>,
}

impl Binder {
    pub fn new(
        input_fields: Fields,
        event_time_column: Option<usize>,
        first_call_column: usize,
    ) -> Self {
        Self {
            input_fields,
            event_time_column,
            supports_time_weighting: false,
            first_call_column,
            arguments: IndexMap::new(),
            may_subtract: false,
            calls: Vec::new(),
            columns: Vec::new(),
        }
    }

    pub fn input_fields(&self) -> &Fields {
        &self.input_fields
    }

    pub fn calls(&self) -> &[AggregateCall] {
        &self.calls
    }

    /// Returns the index of each call whose accumulator is `A`.
    pub fn find_calls<A: Accumulator>(&self) -> Vec<usize> {
        (0..self.columns.len())
            .filter(|&index| downcast_states::<A>(&*self.columns[index]).is_some())
            .collect()
    }

    /// Returns the text of the first argument of the call `call_index`, followed by its filter.
    pub fn format_first_argument(&self, call_index: usize) -> String {
        let call = &self.calls[call_index];
        let get_text = |column: Option<usize>| Some(&self.arguments.get_index(column?)?.0.text);
        let mut text = get_text(call.argument_columns[0])
            .cloned()
            .unwrap_or_default();
        if let Some(filter) = get_text(call.filter_column) {
            text += &format!(" filter (where {filter})");
        }
        text
    }

    /// Starts binding a call, which has no filter unless the caller sets one.
    pub fn begin_call(&mut self) -> CallBinder<'_> {
        CallBinder {
            binder: self,
            filter: None,
            order: Vec::new(),
            enclosing_call: None,
        }
    }

    /// Adds a call for each computed argument, with `bind_count`, that counts the retained records
    /// on which the argument fails. The calls that read the argument fail if that count is not 0.
    pub fn add_failure_counts(
        &mut self,
        bind_count: fn(&mut Self, Argument) -> usize,
    ) -> Vec<FailureFlag> {
        let mut flags = Vec::new();
        for argument_column in 0..self.arguments.len() {
            let get_key = |column| self.arguments.get_index(column).map(|(key, _)| key);
            let expr = &self.arguments[argument_column];
            let is_computed = expr.as_column().is_none() && expr.as_constant().is_none();
            let Some(key) = get_key(argument_column).filter(|_| is_computed) else {
                continue;
            };
            let mut text = format!("@failed {}", key.text);
            if let Some(filter) = key.filter_column.and_then(get_key) {
                text += &format!(" where {}", filter.text);
            }
            let flag = Argument::new(text, Expr::literal(Value::Null, Type::Int));
            flags.push(FailureFlag {
                argument_column,
                flag_column: self.intern_argument(&flag, None),
            });
            let failure_call = bind_count(self, flag);
            for call in &mut self.calls {
                let column = Some(argument_column);
                if call.argument_columns.contains(&column) || call.filter_column == column {
                    call.failure_calls.push(failure_call);
                }
            }
        }
        flags
    }

    /// Returns the argument columns, and the accumulators with no groups.
    pub fn into_parts(self) -> (Vec<ArgumentColumn>, Accumulators) {
        let mut arguments = Vec::new();
        for (key, expr) in self.arguments {
            arguments.push(ArgumentColumn {
                text: key.text,
                expr,
                filter_column: key.filter_column,
            });
        }
        (arguments, Accumulators::new(self.calls, self.columns))
    }

    /// Returns the index of the argument column for `argument`, which is added if it is new.
    fn intern_argument(&mut self, argument: &Argument, filter_column: Option<usize>) -> usize {
        let key = match argument.expr.as_column() {
            // Reading a field cannot fail, so one column serves every filter.
            Some(column) => ArgumentKey {
                text: Argument::from_field(&self.input_fields, column).text,
                filter_column: None,
            },
            None => ArgumentKey {
                text: argument.text.clone(),
                filter_column,
            },
        };
        let entry = self.arguments.entry(key);
        let index = entry.index();
        entry.or_insert_with(|| argument.expr.clone());
        index
    }

    /// Returns a reference to the result of `call`, which is added unless an equal call exists.
    fn intern_call(&mut self, call: AggregateCall, column: Box<dyn AccumulatorColumn>) -> Expr {
        let result_type = call.result_type;
        let index = match self.calls.iter().position(|other| other.text == call.text) {
            Some(index) => index,
            None => {
                self.calls.push(call);
                self.columns.push(column);
                self.calls.len() - 1
            }
        };
        Expr::column(self.first_call_column + index, result_type)
    }
}

/// Whether an accumulator receives the rows in which an argument is null.
#[derive(Clone, Copy)]
pub(crate) enum NullTreatment {
    IgnoreNulls,
    RespectNulls,
}

/// Adds the accumulators of one call of an aggregate function to a [`Binder`].
pub(crate) struct CallBinder<'a> {
    binder: &'a mut Binder,
    /// The call's `filter (where …)` condition.
    pub filter: Option<Argument>,
    /// The keys of the call's `order by`. Only a function that depends on the order reads them.
    pub order: Vec<OrderKey>,
    /// The text of a composite call such as `avg(x)`, if no other call may share its accumulators.
    pub enclosing_call: Option<String>,
}

impl CallBinder<'_> {
    /// See [`Binder::may_subtract`].
    pub fn may_subtract(&self) -> bool {
        self.binder.may_subtract
    }

    /// Returns the event time of a record, if the cell has one.
    pub fn get_event_time(&self) -> Option<Argument> {
        let column = self.binder.event_time_column?;
        Some(Argument::from_field(&self.binder.input_fields, column))
    }

    /// Returns whether the first key of the call's `order by` is descending.
    pub fn is_descending(&self) -> bool {
        self.order.first().is_some_and(|key| key.descending)
    }

    /// Returns the index of `argument` in
    /// [`UpdateBatch::all_arguments`](crate::accumulator::UpdateBatch::all_arguments).
    pub fn get_argument_column(&mut self, argument: &Argument) -> usize {
        let filter = self.filter.as_ref();
        let filter_column = filter.map(|filter| self.binder.intern_argument(filter, None));
        self.binder.intern_argument(argument, filter_column)
    }

    /// See [`Binder::supports_time_weighting`].
    pub fn supports_time_weighting(&self) -> bool {
        self.binder.supports_time_weighting
    }

    /// Adds `accumulator`, which skips each row with a null in one of `arguments`, and returns a
    /// reference to its result. `name` and `arguments` identify the stored state, so `name` must
    /// include every constant parameter of the accumulator.
    pub fn add_accumulator(
        &mut self,
        name: &str,
        arguments: &[Argument],
        result_type: Type,
        accumulator: impl Accumulator,
    ) -> Expr {
        let column = create_column(accumulator);
        self.add_column(
            name,
            arguments,
            NullTreatment::IgnoreNulls,
            result_type,
            column,
        )
    }

    /// Like [`Self::add_accumulator`], with a choice of `null_treatment`.
    pub fn add_column(
        &mut self,
        name: &str,
        arguments: &[Argument],
        null_treatment: NullTreatment,
        result_type: Type,
        column: Box<dyn AccumulatorColumn>,
    ) -> Expr {
        let suffix = self.format_suffix();
        let argument_text = format_arguments(arguments);
        let argument_types: Vec<Type> = arguments.iter().map(Argument::ty).collect();
        let text = format!("{name}({argument_text}){suffix}");
        let format_1_text = format!("{name}({}){suffix}", strip_conversion(name, &argument_text));

        let filter_column = self
            .filter
            .as_ref()
            .map(|filter| self.binder.intern_argument(filter, None));
        let mut argument_columns = Vec::new();
        for argument in arguments {
            argument_columns.push(self.binder.intern_argument(argument, filter_column));
        }
        let call = AggregateCall {
            identity: format_identity(&text, &argument_types),
            text,
            format_1_identities: Format1Identities::new(name, &format_1_text, argument_types),
            argument_columns: std::array::from_fn(|index| argument_columns.get(index).copied()),
            non_null_columns: match null_treatment {
                NullTreatment::IgnoreNulls => argument_columns,
                NullTreatment::RespectNulls => Vec::new(),
            },
            filter_column,
            result_type,
            failure_calls: Vec::new(),
        };
        self.binder.intern_call(call, column)
    }

    /// Returns the text that follows the argument list of each accumulator.
    fn format_suffix(&self) -> String {
        let mut suffix = String::new();
        if let Some(enclosing_call) = &self.enclosing_call {
            suffix += &format!(" in {enclosing_call}");
        }
        if let Some(filter) = &self.filter {
            suffix += &format!(" filter (where {})", filter.text);
        }
        suffix
    }
}
