//! The ordered half of the cell. It has the accumulators of all groups.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use weir_aggregate::{
    AggregateState, KeyFilter, KeyLayout, MAX_GROUPS_PER_BATCH, Release, ResultView,
};
use weir_core::state::{self, SegmentId, StateStorage, StateWriter};
use weir_core::{
    CellError, Context, CumulativeRelease, EraseOutcome, ErasedKey, ResultStream, RowErrors,
    Workers, stream_messages,
};
use weir_state::{KeySelection, Keys, SavedState, all_ids, create_key_matcher};

use super::encoded_groups::GroupReader;
use super::groups::{GroupSource, Groups};
use super::release::ResultBuilder;
use super::stage::PreparedBatch;
use super::udf::Udf;
use crate::chains::Chains;
use crate::owned_value::OwnedValue;

/// The partial state of a distributed run: for each key, the output of its first `reduce`.
type PartialState = SavedState<Vec<Option<OwnedValue>>>;

/// Keys, each with the output of its first `reduce`.
struct ReducedGroups {
    keys: Keys,
    partials: Vec<Option<OwnedValue>>,
}

impl ReducedGroups {
    /// Consumes and appends the groups among `ids` of `keys` and `chains`.
    fn append_groups(&mut self, keys: &Keys, chains: &Chains, ids: &[u32]) {
        for &id in ids.iter().filter(|&&id| chains.has_records(id)) {
            self.keys.push(keys, id as usize);
            // A failure is passed on as a value, so that the merge phase rejects only its group.
            let partial = chains.reduce_chain(id);
            self.partials
                .push(partial.unwrap_or_else(|error| Some(OwnedValue::Failed(error.message))));
        }
    }
}

pub struct LuaState {
    udf: Arc<Udf>,
    groups: Groups,
}

impl LuaState {
    pub fn new(udf: Arc<Udf>) -> Self {
        Self {
            groups: Groups::new(udf.clone()),
            udf,
        }
    }

    fn fold_batch(
        &mut self,
        batch: PreparedBatch,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let PreparedBatch {
            records,
            keys,
            reduced,
        } = batch;
        if self.groups.open_chains()?.interpreter.has_variables() {
            // The interpreters of the stage lack the current values, so `reduced` is unusable.
            self.udf.has_variables.store(true, Ordering::Relaxed);
        } else if let Some(reduced) = reduced {
            let ids = self.groups.load_keys(&reduced.keys, context.workers)?;
            if self
                .groups
                .open_chains()?
                .try_merge(&ids, &reduced.partials)?
            {
                self.udf.account_for_records(
                    &records,
                    reduced.folded_count,
                    reduced.errors,
                    context.output,
                );
                return Ok(());
            }
        }
        let ids = self.groups.load_keys(&keys, context.workers)?;
        let chains = self.groups.open_chains()?;
        let mut errors = RowErrors::default();
        let folded_count = chains.fold_records(&records, &ids, &mut errors)?;
        self.udf
            .account_for_records(&records, folded_count, errors, context.output);
        Ok(())
    }

    /// Returns the keys that `view` of `release` may need.
    fn select_keys(&self, view: ResultView<'_>, release: &Release) -> KeySelection {
        let prefixes = match (view, &release.key_filter) {
            (_, Some(filter)) => filter.prefixes().cloned(),
            (ResultView::Query(query), _) if self.groups.is_large() => {
                self.key_layout().find_queried_prefixes(query)
            }
            _ => None,
        };
        prefixes.map_or(KeySelection::All, KeySelection::Prefixes)
    }

    fn stream_pages(
        &self,
        mut reader: GroupReader,
        view: ResultView<'_>,
        release: Release,
    ) -> ResultStream {
        let udf = self.udf.clone();
        // The other views have the same messages.
        let view = match view {
            ResultView::AllGroups => ResultView::AllGroups,
            _ => ResultView::Release,
        };
        Box::new(move |_| {
            while let Some(page) = reader.load_next_page(release.key_filter.as_deref())? {
                let builder = ResultBuilder {
                    udf: &udf,
                    keys: page.state.keys(),
                    chains: &reader.chains,
                };
                let messages = builder.build_messages(page.ids, view, &release);
                if !messages.is_empty() {
                    return Ok(messages);
                }
            }
            Ok(Vec::new())
        })
    }
}

impl AggregateState for LuaState {
    type Input = PreparedBatch;
    type Batch = PreparedBatch;

    fn unpack_input(
        &self,
        input: Self::Input,
        _: &mut Context<'_>,
    ) -> Result<(PreparedBatch, Option<CumulativeRelease>), CellError> {
        Ok((input, None))
    }

    fn accumulate_batch(
        &mut self,
        batch: PreparedBatch,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        self.fold_batch(batch, context)?;
        self.groups.enforce_budget()
    }

    fn stream_results(
        &mut self,
        _: &[&PreparedBatch],
        view: ResultView<'_>,
        release: Release,
        workers: &Workers,
    ) -> Result<ResultStream, CellError> {
        let selection = self.select_keys(view, &release);
        let filter = release.key_filter.as_deref();
        let ids = match self.groups.open_source(&selection, filter, workers)? {
            GroupSource::Resident(ids) => ids,
            GroupSource::Spilled(reader) => return Ok(self.stream_pages(*reader, view, release)),
        };
        let Some(chains) = self.groups.chains() else {
            return Ok(stream_messages(Vec::new()));
        };
        let builder = ResultBuilder {
            udf: &self.udf,
            keys: self.groups.keys(),
            chains,
        };
        Ok(stream_messages(builder.build_messages(ids, view, &release)))
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        self.groups.attach_storage(storage);
    }

    /// Drops the interpreter, so the script's variables are reset too.
    fn reset(&mut self) {
        self.groups.clear();
    }

    fn key_layout(&self) -> KeyLayout {
        KeyLayout {
            fields: self.udf.key_fields.clone(),
            first_column: 0,
        }
    }

    fn remove_groups(&mut self, filter: &KeyFilter, workers: &Workers) -> Result<(), CellError> {
        self.groups.remove_groups(filter, workers)
    }

    fn erase_key(&mut self, key: &ErasedKey, workers: &Workers) -> Result<EraseOutcome, CellError> {
        let key_fields = &self.udf.key_fields;
        let key_names = key_fields.iter().map(|field| field.name.as_str());
        let filter = KeyFilter::for_erased_key(key, key_fields);
        let Some((filter, matcher)) = filter.zip(create_key_matcher(key, key_names)) else {
            return Ok(EraseOutcome::FieldNotInKey);
        };
        let group_count = self.groups.erase_keys(&filter, &*matcher, workers)?;
        // The script may have copied the value into a variable.
        let chains = self.groups.chains();
        if chains.is_some_and(|chains| chains.interpreter.has_variables()) {
            return Ok(EraseOutcome::Unsearchable);
        }
        Ok(EraseOutcome::Removed(group_count))
    }

    fn count_groups(
        &mut self,
        _: &[&PreparedBatch],
        _: &Workers,
    ) -> Result<Option<u64>, CellError> {
        self.groups.count_groups().map(Some)
    }

    fn save_state(&mut self, writer: &mut StateWriter, _: &Workers) -> Result<(), CellError> {
        self.groups.save_state(writer)
    }

    fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        self.groups.restore_state(segment, entry)
    }

    fn split_state(
        &mut self,
        partition_count: usize,
        workers: &Workers,
    ) -> Result<Vec<Vec<u8>>, CellError> {
        let mut reduced = ReducedGroups {
            keys: Keys::new(self.udf.key_types.clone()),
            partials: Vec::new(),
        };
        match self.groups.open_source(&KeySelection::All, None, workers)? {
            GroupSource::Resident(ids) => {
                if let Some(chains) = self.groups.chains() {
                    reduced.append_groups(self.groups.keys(), chains, &ids);
                }
            }
            GroupSource::Spilled(mut reader) => {
                while let Some(page) = reader.load_next_page(None)? {
                    reduced.append_groups(page.state.keys(), &reader.chains, &page.ids);
                }
            }
        }
        self.groups.clear();
        let ReducedGroups { keys, mut partials } = reduced;
        let mut partitions = Vec::with_capacity(partition_count);
        for rows in keys.partition_ids(&all_ids(partials.len()), partition_count) {
            partitions.push(state::encode(&PartialState {
                keys: keys.save(&rows),
                states: rows
                    .iter()
                    .map(|&row| partials[row as usize].take())
                    .collect(),
            })?);
        }
        Ok(partitions)
    }

    fn merge_state(
        &mut self,
        partial_state: &[u8],
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let partial_state: PartialState = state::decode(partial_state)?;
        let keys = Keys::load(&self.udf.key_types, partial_state.keys)?;
        let mut partials = partial_state.states.into_iter();
        for rows in all_ids(keys.row_count()).chunks(MAX_GROUPS_PER_BATCH) {
            let ids = self.groups.load_keys(&keys.take(rows), context.workers)?;
            let chains = self.groups.open_chains()?;
            for (id, partial) in ids.into_iter().zip(&mut partials) {
                chains.merge_or_defer(id, partial)?;
            }
            self.groups.enforce_budget()?;
        }
        Ok(())
    }
}
