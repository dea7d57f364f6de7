//! Converts records to measurements, and describes their aggregations at the commit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use oxrdf::vocab::xsd;
use oxrdf::{Literal, NamedNode};
use serde_json::Value as Json;
use uuid::Uuid;
use weir_core::state::StoredBatch;
use weir_core::{CellError, Column, ColumnBuilder, Records, Sink, Type, Value};

use super::measurement_file::MeasurementFile;
use super::triples::{ClaimedRequest, TripleBuffer};
use super::{ColumnLayout, SparqlSinkSettings};
use crate::sparql::vocabulary::{
    build_property_iri, build_resource_iri, class_iri, date_time_literal, dct_iri, file_iri,
};

const MAX_SLOTS_PER_LEVEL: i64 = 1024;

/// One of the `count` time slots of a level.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    count: i64,
    index: i64,
}

/// The slot of an aggregation that is not divided by time.
const ONLY_SLOT: Slot = Slot { count: 1, index: 0 };

struct Aggregation {
    id: String,
    time_range: Option<Range<i64>>,
    file: Option<MeasurementFile>,
}

pub(super) struct SparqlSink {
    settings: SparqlSinkSettings,
    layout: ColumnLayout,
    output_directory: Option<PathBuf>,
    triples: TripleBuffer,
    request: Option<ClaimedRequest>,
    aggregations: BTreeMap<Slot, Aggregation>,
}

/// Returns a string without its quotes, and any other value as JSON.
fn format_unquoted(json: &Json) -> String {
    match json.as_str() {
        Some(text) => text.to_owned(),
        None => json.to_string(),
    }
}

fn convert_to_literal(value: Value<'_>) -> Option<Literal> {
    Some(match value {
        Value::Null => return None,
        Value::Float(float) => float.into(),
        Value::Int(integer) => integer.into(),
        Value::Bool(boolean) => boolean.into(),
        Value::Decimal(..) => Literal::new_typed_literal(value.to_string(), xsd::DECIMAL),
        _ => value.to_string().into(),
    })
}

impl ColumnLayout {
    fn list_parent_ids(&self, columns: &[Column<'_>], row: usize) -> Vec<String> {
        let mut parent_ids = Vec::new();
        for &column in &self.parent_columns {
            match (columns[column].get(row), self.input_fields[column].ty) {
                (Value::Null, _) => {}
                (Value::Text(json), Type::Json)
                    if let Ok(Json::Array(ids)) = serde_json::from_str(json) =>
                {
                    parent_ids.extend(ids.iter().filter(|id| !id.is_null()).map(format_unquoted));
                }
                (id, _) => parent_ids.push(id.to_string()),
            }
        }
        parent_ids
    }
}

impl SparqlSink {
    pub fn new(
        settings: SparqlSinkSettings,
        layout: ColumnLayout,
        output_directory: Option<PathBuf>,
        triples: TripleBuffer,
        request: Option<ClaimedRequest>,
    ) -> Self {
        Self {
            settings,
            layout,
            output_directory,
            triples,
            request,
            aggregations: BTreeMap::new(),
        }
    }

    /// Creates the aggregation of `slot`, unless it exists.
    fn ensure_aggregation(
        &mut self,
        slot: Slot,
        time_range: Option<Range<i64>>,
    ) -> Result<(), CellError> {
        if !(1..=MAX_SLOTS_PER_LEVEL).contains(&slot.count) {
            return Err(CellError::Data(format!(
                "each slot is an aggregation, so a level can have at most {MAX_SLOTS_PER_LEVEL}"
            )));
        }
        if self.aggregations.contains_key(&slot) {
            return Ok(());
        }
        let id = Uuid::new_v4().to_string();
        let file = match &self.output_directory {
            Some(directory) => Some(MeasurementFile::create(
                directory,
                &id,
                &self.layout.file_fields,
            )?),
            None => None,
        };
        self.aggregations.insert(
            slot,
            Aggregation {
                id,
                time_range,
                file,
            },
        );
        Ok(())
    }

    fn write_measurements(&mut self, slot: Slot, records: &Records) -> Result<(), CellError> {
        let Aggregation { id, file, .. } = &self.aggregations[&slot];
        let aggregation_iri = build_resource_iri("aggregations", id);
        let triples = &mut self.triples;
        let has_provenance = self.settings.provenance && triples.endpoint.is_some();
        let columns = records.column_views();
        let mut id_column = ColumnBuilder::new(Type::String, records.row_count);
        let mut source_column = ColumnBuilder::new(Type::String, records.row_count);
        for row in 0..records.row_count {
            let id = Uuid::new_v4().to_string();
            let parent_ids = self.layout.list_parent_ids(&columns, row);
            let mut parent_iris = Vec::new();
            if has_provenance {
                parent_iris.extend(
                    parent_ids
                        .iter()
                        .map(|id| build_resource_iri("measurements", id)),
                );
            }
            for parent in &parent_iris {
                triples.add_triple(parent, dct_iri("isReplacedBy"), aggregation_iri.clone());
            }
            if file.is_none() || has_provenance {
                let measurement = build_resource_iri("measurements", &id);
                triples.add_triple(&measurement, dct_iri("isPartOf"), aggregation_iri.clone());
            }
            if file.is_some() {
                id_column.push(Value::Text(&id));
                source_column.push(Value::Text(&format!("[{}]", parent_ids.join(", "))));
            } else {
                let measurement = triples.add_resource("measurements", &id, "Measurement");
                for parent in parent_iris {
                    triples.add_triple(&measurement, dct_iri("source"), parent);
                }
                for &column in &self.layout.value_columns {
                    if let Some(literal) = convert_to_literal(columns[column].get(row)) {
                        let property = build_property_iri(&self.layout.input_fields[column].name);
                        triples.add_triple(&measurement, property, literal);
                    }
                }
            }
            triples.flush_if_full()?;
        }
        if let Some(file) = file {
            let mut columns = vec![id_column.finish(), source_column.finish()];
            columns.extend(records.project_columns(&self.layout.value_columns));
            file.append_rows(&StoredBatch {
                fields: self.layout.file_fields.clone(),
                columns,
                row_count: records.row_count,
            })?;
        }
        Ok(())
    }

    /// Creates the aggregations of the slots that have no record. In each level, all slots but the
    /// last are as long as the first slot, which has a record unless its length is zero.
    fn add_empty_slots(&mut self) -> Result<(), CellError> {
        let mut earliest_by_level = BTreeMap::new();
        for (&slot, aggregation) in &self.aggregations {
            if let Some(time_range) = aggregation.time_range.clone() {
                earliest_by_level
                    .entry(slot.count)
                    .or_insert((slot.index, time_range));
            }
        }
        for (count, (earliest_index, time_range)) in earliest_by_level {
            let slot_length = if earliest_index + 1 < count {
                time_range.end - time_range.start
            } else {
                0
            };
            for index in 0..count {
                let start = time_range.start + (index - earliest_index) * slot_length;
                self.ensure_aggregation(Slot { count, index }, Some(start..start + slot_length))?;
            }
        }
        Ok(())
    }

    fn describe_aggregation(&mut self, aggregation: &Aggregation, dataset: &NamedNode, now: i64) {
        let triples = &mut self.triples;
        let subject = triples.add_resource("aggregations", &aggregation.id, "Aggregation");
        let data_location = match (&aggregation.file, &triples.endpoint) {
            (Some(file), _) => Some(file_iri(&file.path)),
            (None, Some(endpoint)) => NamedNode::new(endpoint.name()).ok(),
            (None, None) => None,
        };
        if let Some(location) = data_location {
            triples.add_triple(&subject, dct_iri("references"), location);
        }
        triples.add_triple(&subject, dct_iri("isPartOf"), dataset.clone());
        triples.add_triple(&subject, dct_iri("date"), date_time_literal(now));
        let class = class_iri(self.settings.aggregation.class_name());
        triples.add_triple(&subject, build_property_iri("aggregation_type"), class);
        if let Some(time_range) = &aggregation.time_range {
            triples.add_triple(
                &subject,
                build_property_iri("start"),
                date_time_literal(time_range.start),
            );
            triples.add_triple(
                &subject,
                build_property_iri("end"),
                date_time_literal(time_range.end),
            );
        }
        for (name, value) in &self.settings.properties {
            let literal = match (value.as_i64(), value.as_f64()) {
                (Some(integer), _) => Literal::from(integer),
                (None, Some(float)) => Literal::from(float),
                (None, None) => Literal::from(format_unquoted(value)),
            };
            triples.add_triple(&subject, build_property_iri(name), literal);
        }
    }
}

impl Sink for SparqlSink {
    type Batch = Records;

    fn open(&mut self) -> Result<(), CellError> {
        if let Some(directory) = &mut self.output_directory {
            let absolute_path = std::fs::create_dir_all(&*directory)
                .and_then(|()| directory.join(".").canonicalize());
            *directory = absolute_path.map_err(CellError::io("create", directory.display()))?;
        }
        if self.layout.slot_columns.is_none() {
            self.ensure_aggregation(ONLY_SLOT, None)?;
        }
        Ok(())
    }

    fn write(&mut self, records: Records) -> Result<(), CellError> {
        let Some(slot_columns) = self.layout.slot_columns else {
            return self.write_measurements(ONLY_SLOT, &records);
        };
        let columns = records.column_views();
        let mut rows_by_slot = BTreeMap::<Slot, Vec<u32>>::new();
        for row in 0..records.row_count {
            let get_int = |column: usize| columns[column].get(row).as_int();
            let slot = Slot {
                count: get_int(slot_columns.slot_count),
                index: get_int(slot_columns.slot_index),
            };
            let time_range = get_int(slot_columns.start)..get_int(slot_columns.end);
            self.ensure_aggregation(slot, Some(time_range))?;
            rows_by_slot.entry(slot).or_default().push(row as u32);
        }
        for (slot, rows) in rows_by_slot {
            self.write_measurements(slot, &records.take(&rows.into())?)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), CellError> {
        self.add_empty_slots()?;
        self.triples.flush()
    }

    fn commit(&mut self) -> Result<(), CellError> {
        let dataset_id = &self.settings.dataset;
        let dataset = self.triples.add_resource("datasets", dataset_id, "Dataset");
        let title = Literal::from(dataset_id.as_str());
        self.triples.add_triple(&dataset, dct_iri("title"), title);
        let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let now = since_epoch.as_millis() as i64 * 1000;
        for aggregation in std::mem::take(&mut self.aggregations).into_values() {
            self.describe_aggregation(&aggregation, &dataset, now);
            // The file is kept even if the update fails, since the store may have applied it.
            if let Some(file) = aggregation.file {
                file.publish()?;
            }
        }
        match &self.request {
            Some(request) => self.triples.complete_request(request),
            None => self.triples.flush(),
        }
    }
}
