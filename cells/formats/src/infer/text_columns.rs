//! Samples the used columns of CSV or JSON, chooses the number notation, and assigns the types.

use weir_core::Type;

use super::sample::{self, Sample, SourceFactory};
use super::{InferError, Inferred, Request, Storage, notation, types, usage};

/// Sets the types of the used columns of `inferred`, and the keys `nulls`, `decimal` and
/// `thousands`.
///
/// # Errors
///
/// Fails if the input cannot be read, or the result would depend on a guess about a value.
pub fn infer_text_columns(
    request: &Request<'_>,
    inferred: &mut Inferred,
    create_source: SourceFactory<'_>,
) -> Result<(), InferError> {
    let targets = request.find_targets(inferred);
    if targets.is_empty() {
        return Ok(());
    }
    let sampled_columns = targets.iter().map(|target| sample::ColumnRequest {
        name: &inferred.columns[target.index].name,
        needs_value: usage::needs_type(&target.usages)
            && !request.is_declared(inferred, target.index),
    });
    let mut sample = Sample::read(
        create_source,
        inferred,
        &sampled_columns.collect::<Vec<_>>(),
    )?;
    if inferred.storage == Storage::Csv && sample.remove_value(r"\N") {
        // Only database exports contain this marker.
        inferred.hints.nulls.push(r"\N".into());
    }

    let mut choice = notation::choose_notation(&sample, &inferred.hints);
    if choice.has_tie && targets.len() < inferred.columns.len() {
        // The columns that the query does not use may show the notation. An error in one of them is
        // not the query's.
        let all_requests = inferred.columns.iter().map(|column| sample::ColumnRequest {
            name: &column.name,
            needs_value: false,
        });
        if let Ok(mut all_columns) =
            Sample::read(create_source, inferred, &all_requests.collect::<Vec<_>>())
        {
            all_columns.remove_value(r"\N");
            choice = choice.refine(&all_columns, &inferred.hints);
        }
    }
    choice.apply(&mut inferred.hints);

    for (target, values) in targets.iter().zip(&sample.columns) {
        let name = &inferred.columns[target.index].name;
        let column = types::Column {
            name,
            values,
            notation: &choice,
            is_complete: sample.is_complete,
        };
        inferred.columns[target.index] = match &target.usages[..] {
            _ if request.is_declared(inferred, target.index) => {
                column.to_inferred_column(Type::String)
            }
            [] => usage::infer_for_unknown_use(&column),
            usages => usage::infer_for_usages(&column, usages)?,
        };
    }
    Ok(())
}
