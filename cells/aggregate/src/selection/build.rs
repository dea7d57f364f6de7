//! Compiles the output clauses of a query.

use weir_core::expr::{Expr, SortKey, Sql};
use weir_core::text::{JsonRowWriter, quote_text};
use weir_core::{BuildContext, ConfigError, Field, Type};

use super::{RankLimit, RejectedRecordFormat, Selection};
use crate::functions::bind_last_update;
use crate::scope::GroupScope;
use crate::settings::{AggregationSettings, Emit, Meta};
use crate::top::TopRecords;

impl Selection {
    /// Compiles the clauses of `settings` in `scope`, and reports every error to `context`.
    pub(crate) fn build(
        settings: &AggregationSettings,
        leading_field_count: usize,
        top: Option<TopRecords>,
        scope: &mut GroupScope,
        context: &mut BuildContext<'_>,
    ) -> Self {
        let last_update_call =
            (settings.emit == Emit::Changes).then(|| bind_last_update(&mut scope.binder));
        let group_fields = scope.group_fields.clone();

        let (key_fields, top_fields) =
            group_fields.split_at(leading_field_count + settings.group_by.len());
        let rank_limit = RankLimit::build(settings, key_fields, context);

        let mut fields = Vec::new();
        for (index, field) in key_fields.iter().enumerate() {
            // A repeated key has been reported already.
            let is_repeated_key = index >= leading_field_count
                && group_fields[leading_field_count..index].contains(field);
            if !is_repeated_key {
                add_output_field(&mut fields, field.clone(), &["group_by"], context);
            }
        }
        for field in top_fields {
            add_output_field(&mut fields, field.clone(), &["top"], context);
        }
        let mut select = Vec::new();
        for (name, sql) in &settings.select {
            let key_path = ["select", name];
            let compiled = context.ok_or_report(&key_path, sql.compile(scope));
            let expr = compiled.unwrap_or_else(Expr::null);
            add_output_field(&mut fields, Field::new(name, expr.ty()), &key_path, context);
            let column = group_fields.len() + select.len();
            scope
                .results
                .insert(name.clone(), expr.to_reference(column));
            select.push(expr);
        }
        let result_fields = fields.clone();
        for meta in &settings.meta {
            let field = match meta {
                Meta::Release => Field::new("release", Type::Int),
                Meta::Final => Field::new("final", Type::Bool),
            };
            add_output_field(&mut fields, field, &["meta"], context);
        }

        scope.results_shadow_inputs = true;
        let having = settings.having.as_ref().and_then(|sql| {
            let condition = sql.compile(scope).and_then(Expr::into_condition);
            context.ok_or_report(&["having"], condition)
        });
        let mut sort_keys = Vec::new();
        for (index, sql) in settings.order_by.iter().enumerate() {
            let sort_key = compile_sort_key(sql, scope);
            sort_keys.extend(context.ok_or_report(&["order_by", &index.to_string()], sort_key));
        }

        let top_call = top.as_ref().map(|top| top.call_index);
        let internal_calls: Vec<usize> = last_update_call.into_iter().chain(top_call).collect();
        Self {
            rejected_record: RejectedRecordFormat::new(
                result_fields,
                &select,
                scope,
                &internal_calls,
            ),
            output_fields: fields.into_iter().collect(),
            group_fields,
            leading_field_count,
            select,
            having,
            sort_keys,
            limit: settings.limit.filter(|_| rank_limit.is_none()),
            rank_limit,
            top,
            meta: settings.meta.clone(),
            is_sorted_by_key: !settings.id.is_empty(),
            last_update_call,
        }
    }
}

/// Appends `field` to `fields`, and reports a duplicate name at `key_path` in the spec.
fn add_output_field(
    fields: &mut Vec<Field>,
    field: Field,
    key_path: &[&str],
    context: &mut BuildContext<'_>,
) {
    if fields.iter().any(|other| other.name == field.name) {
        let message = format!("the results would have two columns called `{}`", field.name);
        let hint = "rename one; keys and time columns are in the results already";
        context.report_error(key_path, ConfigError::new(message).with_hint(hint));
    }
    fields.push(field);
}

fn compile_sort_key(sql: &Sql, scope: &mut GroupScope) -> Result<SortKey, ConfigError> {
    let sort_key = sql.compile_sort_key(scope)?;
    if sort_key
        .expr
        .as_constant()
        .is_some_and(|value| !value.is_null())
    {
        let message = format!("{} is the same for every row", quote_text(&sql.0));
        return Err(
            ConfigError::new(message).with_hint("name a result or a key, as in `total desc`")
        );
    }
    Ok(sort_key)
}

impl RejectedRecordFormat {
    /// The record has the group fields and results in `fields`, and each call that is not itself a
    /// result, so that a failed expression loses no total.
    fn new(
        mut fields: Vec<Field>,
        select: &[Expr],
        scope: &GroupScope,
        internal_calls: &[usize],
    ) -> Self {
        let mut columns: Vec<usize> = (0..fields.len()).collect();
        let first_call_column = scope.group_fields.len() + select.len();
        for (call_index, call) in scope.binder.calls().iter().enumerate() {
            let column = first_call_column + call_index;
            let is_result = select.iter().any(|expr| expr.as_column() == Some(column));
            if !is_result && !internal_calls.contains(&call_index) {
                fields.push(Field::new(&call.text, call.result_type));
                columns.push(column);
            }
        }
        Self {
            columns,
            writer: JsonRowWriter::new(&fields.into_iter().collect(), None),
        }
    }
}
