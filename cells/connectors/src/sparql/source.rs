//! The `sparql_source` cell.

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use sparesults::QuerySolution;
use weir_core::text::write_json;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellError, CellId, CellKind, Chunk, ChunkedSource,
    ConfigError, FileOffset, Origin, Output, Partition, PartitionId, PartitionReader, Type, Value,
};
use weir_formats::{
    Decoder, FieldLocation, FieldSpec, JsonDecoder, Notation, PADDING, SourceSchema, TextChunk,
};

use super::endpoint::{Endpoint, Solutions};
use super::vocabulary;

/// Streams the result of a SPARQL SELECT, one record for each solution.
///
/// A field is the variable of its name. An unbound variable is null, and an IRI is its text. An
/// interrupted result cannot be resumed, so this source works only under `weir run`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SparqlSourceSettings {
    /// The store's HTTP address.
    endpoint: String,
    /// The SELECT query.
    query: String,
    /// The fields to read, each with its type.
    fields: IndexMap<String, FieldSpec>,
    /// Another source. This source starts when that source has ended and its records are processed.
    after: Option<String>,
}

impl CellKind for SparqlSourceSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies {
            after: self.after.clone(),
            ..CellDependencies::default()
        }
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        if context.is_serving {
            let error = ConfigError::new("a daemon cannot resume a SELECT")
                .with_hint("write the result to a file with `weir run`");
            context.report_error(&["type"], error);
        }
        let notation = Notation {
            allows_quoted_values: true,
            ..Notation::default()
        };
        let schema = Arc::new(SourceSchema::build(&self.fields, notation, context));
        let source = SparqlSource {
            cell: context.id(),
            endpoint: context.ok_or_report(&["endpoint"], Endpoint::new(&self.endpoint))?,
            query: self.query.clone(),
            schema,
        };
        Some(BuiltCell::source(source.schema.to_fields(), source))
    }
}

struct SparqlSource {
    cell: CellId,
    endpoint: Endpoint,
    query: String,
    schema: Arc<SourceSchema>,
}

impl SparqlSource {
    /// Checks that every required field is among the selected `variables`.
    fn check_variables(&self, variables: &[String]) -> Result<(), CellError> {
        for field in self.schema.fields.iter().filter(|field| !field.is_optional) {
            if let FieldLocation::Named(name) = &field.from
                && !variables.contains(name)
            {
                let known_names = variables.iter().map(String::as_str);
                let error = ConfigError::unknown_name("variable", name, known_names);
                return Err(CellError::Data(error.to_string()));
            }
        }
        Ok(())
    }
}

impl ChunkedSource for SparqlSource {
    fn list_partitions(&self) -> Result<Vec<Partition>, CellError> {
        Ok(vec![Partition {
            name: self.endpoint.name().to_owned(),
            byte_count: None,
        }])
    }

    fn open_partition(
        &self,
        _partition: usize,
        start: FileOffset,
        chunk_bytes: usize,
    ) -> Result<Arc<dyn PartitionReader>, CellError> {
        if start != FileOffset::default() {
            return Err(CellError::Data(
                "a SELECT cannot be resumed; run without `--state`".into(),
            ));
        }
        let solutions = self.endpoint.select(&self.query)?;
        self.check_variables(&solutions.variables)?;
        Ok(Arc::new(SolutionReader {
            cursor: Mutex::new(SolutionCursor {
                solutions: Some(solutions),
                next_chunk_number: 0,
                offset: start,
            }),
            decoder: JsonDecoder::without_key_checks(self.schema.clone()),
            origin: Origin {
                name: self.endpoint.name().into(),
                unit: Some("solution"),
                partition: PartitionId {
                    cell: self.cell,
                    index: 0,
                },
            },
            chunk_bytes: chunk_bytes.max(1),
        }))
    }
}

struct SolutionCursor {
    /// The remaining solutions. It is `None` after the last solution, or after an error.
    solutions: Option<Solutions>,
    next_chunk_number: u64,
    offset: FileOffset,
}

impl SolutionCursor {
    /// Appends solutions to `buffer` until it has `min_bytes`. They are written as JSON Lines, so
    /// that their values are parsed by the same rules as a file's.
    fn fill_buffer(&mut self, buffer: &mut Vec<u8>, min_bytes: usize) -> Result<(), CellError> {
        let Some(mut solutions) = self.solutions.take() else {
            return Ok(());
        };
        while buffer.len() < min_bytes {
            let Some(solution) = solutions.rows.next() else {
                return Ok(());
            };
            write_solution(buffer, &solution?);
            self.offset.lines += 1;
        }
        self.solutions = Some(solutions);
        Ok(())
    }
}

fn write_solution(buffer: &mut Vec<u8>, solution: &QuerySolution) {
    buffer.push(b'{');
    for (index, (variable, term)) in solution.iter().enumerate() {
        if index > 0 {
            buffer.push(b',');
        }
        write_json(buffer, Value::Text(variable.as_str()), Type::String, None);
        buffer.push(b':');
        write_json(
            buffer,
            Value::Text(vocabulary::get_lexical_form(term)),
            Type::String,
            None,
        );
    }
    buffer.extend(b"}\n");
}

struct SolutionReader {
    cursor: Mutex<SolutionCursor>,
    decoder: JsonDecoder,
    origin: Origin,
    chunk_bytes: usize,
}

impl PartitionReader for SolutionReader {
    fn next(&self, buffer: &mut Vec<u8>) -> Option<Chunk> {
        let mut cursor = self.cursor.lock();
        cursor.solutions.as_ref()?;
        let number = cursor.next_chunk_number;
        let lines_before = cursor.offset.lines;
        buffer.clear();
        let fill_result = cursor.fill_buffer(buffer, self.chunk_bytes);
        cursor.next_chunk_number += 1;
        cursor.offset.bytes += buffer.len() as u64;
        let end = cursor.offset;
        drop(cursor);

        let line_count = end.lines - lines_before;
        buffer.extend([0; PADDING]);
        let text = TextChunk::new(buffer, lines_before + 1, line_count, &self.origin);
        let output = fill_result.and_then(|()| match line_count {
            0 => Ok(Output::default()),
            _ => self.decoder.decode(&text),
        });
        Some(Chunk {
            number,
            progress: end.bytes,
            end,
            outputs: Box::new(std::iter::once(output)),
        })
    }
}
