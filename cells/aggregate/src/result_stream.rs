//! Evaluates results page by page, so that a release is never completely in memory.

use std::sync::Arc;

use weir_core::expr::Expr;
use weir_core::{
    CellError, ColumnBuilder, Message, Records, ResultStream, RowErrors, Type, Value, Workers,
    to_row_mask,
};

use crate::accumulators::Groups;
use crate::query::Query;
use crate::release::{Release, ResultView};
use crate::result_rows::ResultRows;
use crate::sort::{RowSorter, SortedRows};

/// The maximum number of groups that are evaluated as one batch.
pub const MAX_GROUPS_PER_BATCH: usize = weir_state::MAX_PAGE_KEYS;
/// Each poll of a stream returns up to this many batches for each worker.
const PAGES_PER_WORKER: usize = 4;

/// Groups that are evaluated as one batch.
pub struct GroupPage {
    /// The value of a leading text column, such as the granularity of a rollup.
    pub label: Option<&'static str>,
    /// The state that has the groups.
    pub groups: Arc<Groups>,
    /// The ids of the groups in `groups`.
    pub ids: Vec<u32>,
}

/// All groups of a release.
pub type GroupPages = Box<dyn Iterator<Item = Result<GroupPage, CellError>> + Send>;

/// Returns the results of the groups in `pages`. `released_row_count` is the number of input rows
/// that had arrived at the previous release.
pub fn stream_results(
    query: Arc<Query>,
    view: ResultView<'_>,
    released_row_count: u64,
    release: Release,
    pages: GroupPages,
) -> ResultStream {
    // A release with reset is the last that has these groups, so it includes the unchanged ones.
    let is_incremental = matches!(view, ResultView::Release) && release.cumulative;
    let sorter = create_sorter(&query, view, &release);
    let evaluator = PageEvaluator {
        query,
        release,
        changed_since: is_incremental.then_some(released_row_count),
        includes_all_groups: matches!(view, ResultView::AllGroups),
        query_filter: match view {
            ResultView::Query(state_query) => state_query.filter.clone(),
            _ => None,
        },
    };
    let mut pager = ResultPager {
        evaluator,
        pages,
        sorter,
        sorted_rows: None,
    };
    Box::new(move |workers| pager.poll_messages(workers))
}

/// Returns a sorter if `order_by` or `limit` applies to `view`.
fn create_sorter(query: &Arc<Query>, view: ResultView<'_>, release: &Release) -> Option<RowSorter> {
    let cell_limit = query.selection.limit();
    let limit = match view {
        ResultView::AllGroups => return None,
        _ if query.selection.has_rank_limit() => None,
        // The filter applies after the cell's limit, so it may remove any number of the top rows.
        ResultView::Query(state_query) if cell_limit.is_none() || state_query.filter.is_none() => {
            cell_limit.into_iter().chain(state_query.row_limit).min()
        }
        _ => cell_limit,
    };
    let needs_sorting = query.selection.needs_sorting();
    needs_sorting.then(|| RowSorter::new(query.clone(), limit, release.storage.clone()))
}

/// Evaluates one page at a time, on any worker.
struct PageEvaluator {
    query: Arc<Query>,
    release: Release,
    /// With `emit = "changes"`, only groups updated after this many input rows are sent.
    changed_since: Option<u64>,
    /// Whether `having`, `order_by` and `limit` are ignored.
    includes_all_groups: bool,
    /// The `where` condition of a state query.
    query_filter: Option<Expr>,
}

struct EvaluatedPage {
    rows: ResultRows,
    failure_messages: Vec<Message>,
}

impl PageEvaluator {
    fn evaluate_page(
        &self,
        page: GroupPage,
        sorter: Option<&RowSorter>,
    ) -> Result<EvaluatedPage, CellError> {
        let GroupPage {
            label,
            groups,
            mut ids,
        } = page;
        let selection = &self.query.selection;
        if let Some(released_row_count) = self.changed_since {
            selection.retain_changed_groups(&groups.states, &mut ids, released_row_count);
        }
        let mut group_columns = Vec::new();
        if let Some(label) = label {
            group_columns.push(ColumnBuilder::repeat(
                Type::String,
                Value::Text(label),
                ids.len(),
            ));
        }
        group_columns.extend(groups.keys().decode(&ids));
        let mut evaluation = selection.evaluate(group_columns, &groups.states, &ids)?;
        if !self.includes_all_groups {
            selection.evaluate_clauses(&mut evaluation)?;
        }

        let failed_groups = selection.get_failed_groups(&evaluation, self.query_filter.as_ref())?;
        let mut failure_messages = self.release.reject_groups(&failed_groups);
        if self.includes_all_groups {
            return Ok(EvaluatedPage {
                rows: selection.get_all_rows(&evaluation),
                failure_messages,
            });
        }
        if !self.release.cumulative && !failed_groups.is_empty() {
            let failed_rows = failed_groups.iter().map(|group| group.row as u32).collect();
            let discarded = selection.get_all_rows(&evaluation).take(failed_rows)?;
            failure_messages.push(Message::Discarded(self.build_records(discarded)));
        }
        let mut rows = selection.get_valid_rows(&evaluation)?;
        if let Some(sorter) = sorter {
            rows = sorter.prune_rows(self.apply_query_filter(rows)?)?;
        }
        Ok(EvaluatedPage {
            rows,
            failure_messages,
        })
    }

    /// Removes the rows that the query's filter excludes, unless the cell's `limit` precedes the
    /// filter. A row for which the filter fails remains, so that the caller reports the error.
    fn apply_query_filter(&self, rows: ResultRows) -> Result<ResultRows, CellError> {
        let Some(filter) = &self.query_filter else {
            return Ok(rows);
        };
        if self.query.selection.is_limited() {
            return Ok(rows);
        }
        let mut errors = RowErrors::default();
        let matches = filter.evaluate_records(&self.build_records(rows.clone()), &mut errors)?;
        let retained = &to_row_mask(&matches) | &!&errors.valid_row_mask(rows.row_count);
        rows.take(retained.set_indices_u32().collect())
    }

    /// Adds the `meta` columns to `rows`.
    fn build_records(&self, rows: ResultRows) -> Records {
        let row_count = rows.row_count;
        let number = Value::Int(self.release.number as i64);
        let build_release_numbers = || ColumnBuilder::repeat(Type::Int, number, row_count);
        let is_final = !self.release.cumulative;
        let columns =
            self.query
                .selection
                .append_meta_columns(rows, build_release_numbers, is_final);
        self.release.build_records(columns, row_count)
    }
}

/// The state of one result stream.
struct ResultPager {
    evaluator: PageEvaluator,
    pages: GroupPages,
    /// With `order_by` or `limit`, collects the rows until every page has been evaluated.
    sorter: Option<RowSorter>,
    /// The output of `sorter`.
    sorted_rows: Option<SortedRows>,
}

impl ResultPager {
    /// Returns the next messages, or none at the end of the stream.
    fn poll_messages(&mut self, workers: &Workers) -> Result<Vec<Message>, CellError> {
        let batch_count = PAGES_PER_WORKER * workers.count();
        if self.sorted_rows.is_none() {
            let pages = self.pages.by_ref().take(batch_count);
            let pages: Vec<GroupPage> = pages.collect::<Result<_, _>>()?;
            if !pages.is_empty() {
                return self.evaluate_pages(pages, workers);
            }
            // The exhausted iterator may still hold a snapshot of the state.
            self.pages = Box::new(std::iter::empty());
            if let Some(sorter) = self.sorter.take() {
                self.sorted_rows = Some(sorter.finish(MAX_GROUPS_PER_BATCH)?);
            }
        }
        let mut messages = Vec::new();
        while messages.len() < batch_count
            && let Some(sorted_rows) = &mut self.sorted_rows
            && let Some(rows) = sorted_rows.read_batch()?
        {
            messages.push(Message::Records(self.evaluator.build_records(rows)));
        }
        Ok(messages)
    }

    /// Evaluates `pages` in parallel. Returns the messages about their failed groups, then one
    /// batch for each page.
    fn evaluate_pages(
        &mut self,
        pages: Vec<GroupPage>,
        workers: &Workers,
    ) -> Result<Vec<Message>, CellError> {
        let evaluator = &self.evaluator;
        let sorter = self.sorter.as_ref();
        let evaluated_pages = workers.map(pages, |page| evaluator.evaluate_page(page, sorter));
        let mut messages = Vec::new();
        let mut batches = Vec::new();
        for page in evaluated_pages {
            let EvaluatedPage {
                mut rows,
                failure_messages,
            } = page?;
            messages.extend(failure_messages);
            if let Some(sorter) = &mut self.sorter {
                // An empty batch remains, because a poll without messages ends the stream.
                let no_rows = rows.slice(0, 0);
                sorter.push_rows(std::mem::replace(&mut rows, no_rows))?;
            }
            batches.push(Message::Records(evaluator.build_records(rows)));
        }
        messages.extend(batches);
        Ok(messages)
    }
}
