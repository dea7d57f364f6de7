//! Queries, releases and resets one cell.

use std::ops::RangeInclusive;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use serde_json::json;
use weir_core::{Control, KeyCondition, StateQuery};
use weir_store::ReleaseEntry;

use crate::error::{ApiError, ApiResult, run_blocking};
use crate::request::ApiRequest;
use crate::rows::{QueryClass, RowEncoder, RowFormat, RowOptions, stream_rows};
use crate::types::{Reset, ResetList};

pub async fn release_cell(request: ApiRequest) -> ApiResult {
    let resets = request.query.get_boolean("reset")?.unwrap_or(false);
    execute_command(request, Control::new(true, resets)).await
}

pub async fn reset_cell(request: ApiRequest) -> ApiResult {
    execute_command(request, Control::new(false, true)).await
}

async fn execute_command(mut request: ApiRequest, command: Control) -> ApiResult {
    let system = request.get_system()?;
    let options = RowOptions::from_query(&request.query, RowFormat::ALL)?;
    let key = request.read_command_key().await?;
    let cell = request.get_cell_name();
    // An empty `where` is an invalid condition. If it counted as absent, an unset variable in a
    // script would reset all groups.
    let condition = request.query.get_all("where").next();
    let command = command.with_condition(condition.map(|text| KeyCondition::Sql(text.into())));
    let releases = command.release;
    let (release_number, rows) = system.execute_command(cell, command, key).await?;

    let mut response = HttpResponse::Ok();
    if let Some(number) = release_number {
        response.insert_header(("Weir-Release", number));
    }
    let metadata = json!({ "release": release_number });
    if !releases {
        return Ok(response.json(metadata));
    }
    let fields = system.get_schema().fields(cell);
    let encoder = RowEncoder::new(rows, fields, options, &metadata);
    stream_rows(encoder, response, &request.state.spool_space).await
}

pub async fn get_state(request: ApiRequest) -> ApiResult {
    let query = &request.query;
    let within: Vec<_> = query
        .get_all("within")
        .flat_map(|value| value.split(','))
        .filter(|bound| !bound.is_empty())
        .map(str::to_owned)
        .collect();
    if within.len() > 2 {
        return Err(ApiError::bad_request(
            "`within` takes one pattern, or a start and an end",
        ));
    }
    let state_query = StateQuery {
        within,
        per: query.get_string("per").map(str::to_owned),
        ..StateQuery::default()
    };
    execute_query(request, state_query).await
}

pub async fn get_records(request: ApiRequest) -> ApiResult {
    let state_query = StateQuery {
        lists_records: true,
        ..StateQuery::default()
    };
    execute_query(request, state_query).await
}

/// Adds the `where`, `offset` and `limit` of `request` to `state_query`, and streams its rows.
async fn execute_query(request: ApiRequest, mut state_query: StateQuery) -> ApiResult {
    let system = request.get_system()?;
    let cell = request.get_cell_name();
    let query = &request.query;
    let options = RowOptions::from_query(query, RowFormat::ALL)?;
    let offset: usize = query.get_integer("offset")?.unwrap_or(0);
    let limit: Option<usize> = query.get_integer("limit")?;
    state_query.row_limit = limit.map(|limit| limit.saturating_add(offset));
    let fields = system
        .get_schema()
        .find_queried_fields(cell, &state_query)?;
    let filter = query.get_string("where");
    let class = if filter.is_some() || request.scoped_reader.is_some() {
        QueryClass::Filtered
    } else {
        QueryClass::FullScan
    };
    let system_name = request.get_path_segment("system");
    let permit = request
        .state
        .query_admission
        .admit_query(system_name, cell, class)
        .await?;
    let rows = match &request.scoped_reader {
        Some(reader) => reader.query_state(filter, state_query).await?,
        None => system.query_state(cell, filter, state_query).await?,
    };
    let encoder = RowEncoder::new(rows, fields, options, &json!({}));
    let encoder = encoder.with_pagination(query)?.with_permit(permit);
    stream_rows(encoder, HttpResponse::Ok(), &request.state.spool_space).await
}

/// Returns the resets with `numbers` that the caller may read.
async fn list_resets(
    request: &ApiRequest,
    numbers: RangeInclusive<u64>,
) -> ApiResult<Vec<ReleaseEntry>> {
    let system = request.get_system()?;
    let cell = request.get_cell_name().to_owned();
    system.commit_output().await?;
    let Some(reader) = request.scoped_reader.clone() else {
        return Ok(run_blocking(move || system.list_resets(&cell, numbers)).await??);
    };
    // This reads all rows of each reset.
    let admission = &request.state.query_admission;
    let system_name = request.get_path_segment("system");
    let _permit = admission
        .admit_query(system_name, &cell, QueryClass::FullScan)
        .await?;
    Ok(run_blocking(move || reader.list_resets(numbers)).await??)
}

pub async fn list_releases(request: ApiRequest) -> ApiResult {
    let after: u64 = request.query.get_integer("after")?.unwrap_or(0);
    let entries = list_resets(&request, after.saturating_add(1)..=u64::MAX).await?;
    let releases = entries.iter().map(Reset::from).collect();
    Ok(HttpResponse::Ok().json(ResetList { releases }))
}

pub async fn get_release(request: ApiRequest) -> ApiResult {
    let system = request.get_system()?;
    let cell = request.get_cell_name();
    let options = RowOptions::from_query(&request.query, RowFormat::ALL)?;
    let not_found = || {
        let message = format!(
            "`{cell}` has had no reset with that number in the last 30 days; `releases` lists them"
        );
        ApiError::new(StatusCode::NOT_FOUND, message)
    };
    let number = request
        .get_path_segment("n")
        .parse()
        .map_err(|_| not_found())?;
    let mut entries = list_resets(&request, number..=number).await?;
    let entry = entries.pop().ok_or_else(not_found)?;
    let metadata = json!(Reset::from(&entry));
    let rows = match request.scoped_reader.clone() {
        Some(reader) => run_blocking(move || reader.read_discarded_rows(&entry)).await??,
        None => system.read_discarded_rows(cell, &entry),
    };
    let encoder = RowEncoder::new(rows, system.get_schema().fields(cell), options, &metadata);
    let encoder = encoder.with_pagination(&request.query)?;
    stream_rows(encoder, HttpResponse::Ok(), &request.state.spool_space).await
}
