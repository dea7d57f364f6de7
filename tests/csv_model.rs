//! Compares the CSV decoder with the `csv` crate.

use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{TestCase, seeded_config, test_options};

/// Generates plain cells, quoted cells, long multi-line cells, and unquoted cells with quotes.
fn generate_cell() -> impl Strategy<Value = String> {
    prop_oneof![
        3 => "[a-zé ]{0,20}",
        3 => "[ab,;\"\r\n ]{0,12}".prop_map(|text| format!("\"{}\"", text.replace('"', "\"\""))),
        1 => "[a-z\n]{60,200}".prop_map(|text| format!("\"{text}\"")),
        1 => "[ab][ab\"]{0,5}",
    ]
}

#[derive(Debug)]
struct Row {
    cells: [String; 3],
    terminator: &'static str,
}

fn generate_row() -> impl Strategy<Value = Row> {
    let cells = [generate_cell(), generate_cell(), generate_cell()];
    let terminator = select(vec!["\n", "\r\n", "\n\n", "\r\n\r\n"]);
    (cells, terminator).prop_map(|(cells, terminator)| Row { cells, terminator })
}

/// Returns the columns `a` and `c` of each row, according to the `csv` crate.
fn parse_with_reference(text: &str, delimiter: &str) -> Vec<[String; 2]> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter.as_bytes()[0])
        .from_reader(text.as_bytes());
    let records = reader.records().map(Result::unwrap);
    records
        .map(|record| [record[1].to_owned(), record[3].to_owned()])
        .collect()
}

/// Returns the fields `a` and `c` of each rejected record, with null as an empty string.
fn read_rejected_values(case: &TestCase) -> Vec<[String; 2]> {
    let mut values = Vec::new();
    for rejection in case.read_rows("rejects.jsonl") {
        let json = rejection["record"].as_str().unwrap();
        let record: serde_json::Value = serde_json::from_str(json).unwrap();
        values.push(["a", "c"].map(|name| record[name].as_str().unwrap_or_default().to_owned()));
    }
    values
}

proptest! {
    #![proptest_config(seeded_config(150))]

    #[test]
    fn values_and_line_numbers_match_the_reference(
        rows in prop::collection::vec(generate_row(), 0..60),
        repetition_count in prop_oneof![9 => Just(1_usize), 1 => Just(20)],
        delimiter in select(vec![",", "\t"]),
        has_final_line_break in any::<bool>(),
        worker_count in 1..4_usize,
        batch_rows in prop_oneof![1..6_usize, Just(16_384)],
    ) {
        let mut text = ["id", "a", "b", "c\n"].join(delimiter);
        let mut expected_rejections = Vec::new();
        for (id, row) in rows.iter().cycle().take(rows.len() * repetition_count).enumerate() {
            let line_number = text.matches('\n').count() + 1;
            expected_rejections.push(format!("expression {line_number}"));
            text += &format!("{id}{delimiter}{}{}", row.cells.join(delimiter), row.terminator);
        }
        if !has_final_line_break {
            text.truncate(text.trim_end_matches(['\r', '\n']).len());
        }

        // The division by zero rejects every row, which reveals both its values and its line.
        let fields = "id = 'int', a = 'string', c = 'string'";
        let keys = "set.fails = 'id % (id - id)'";
        let case = TestCase::through_cell_with_rejects(fields, &text, "map", keys);
        case.run_for_rows(&test_options(worker_count, batch_rows)).unwrap();
        prop_assert_eq!(read_rejected_values(&case), parse_with_reference(&text, delimiter));
        prop_assert_eq!(case.summarize_rejects(), expected_rejections.join(", "));
    }
}
