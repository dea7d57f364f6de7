//! Parquet and Arrow IPC.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::*;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use proptest::prelude::*;

use super::sink_case;
use crate::daemon::{SUMS, TestDaemon};
use crate::inference::run_group;
use crate::support::{
    CommandOutput, OUT, TestCase, assert_mentions, run_command, seeded_config, test_options,
};

fn create_batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn encode_parquet(batch: &RecordBatch, group_rows: usize) -> Vec<u8> {
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows))
        .build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer
        .write(batch)
        .and_then(|()| writer.into_inner())
        .unwrap()
}

fn encode_arrow_file(batch: &RecordBatch) -> Vec<u8> {
    let options = arrow_ipc::writer::IpcWriteOptions::default()
        .try_with_compression(Some(arrow_ipc::CompressionType::LZ4_FRAME));
    let mut writer = arrow_ipc::writer::FileWriter::try_new_with_options(
        Vec::new(),
        &batch.schema(),
        options.unwrap(),
    )
    .unwrap();
    writer
        .write(batch)
        .and_then(|()| writer.into_inner())
        .unwrap()
}

/// Returns a case that copies the file to `out.jsonl`.
fn create_copy_case(name: &str, bytes: &[u8], keys: &str) -> TestCase {
    TestCase::new(format!(
        "[cells.in]\ntype = 'file_source'\npath = '{name}'\nroute.Record = 'out'\n{keys}\n{OUT}"
    ))
    .with_file(name, bytes)
}

/// Returns a case that sums the column `v` of the file by `k`.
fn create_sum_case(name: &str, bytes: &[u8]) -> TestCase {
    let source =
        format!("[cells.in]\ntype = 'file_source'\npath = '{name}'\nroute.Record = 'sums'\n");
    TestCase::new(
        source + SUMS + "release_on_end_data = true\nroute.AggregationResult = 'out'\n" + OUT,
    )
    .with_file(name, bytes)
}

fn create_mixed_type_batch() -> RecordBatch {
    let mut tags = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    tags.keys().append_value("x");
    tags.values().append_value(5);
    tags.append(true).and_then(|()| tags.append(false)).unwrap();
    let user = StructArray::try_from(vec![(
        "Id",
        Arc::new(Int16Array::from(vec![7, 8])) as ArrayRef,
    )])
    .unwrap();
    let (fields, members, _) = user.into_parts();
    create_batch(vec![
        ("big", Arc::new(UInt64Array::from(vec![u64::MAX, 1]))),
        ("half", Arc::new(Float32Array::from(vec![0.5, -0.0]))),
        (
            "word",
            Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("12"), None])),
        ),
        ("day", Arc::new(Date32Array::from(vec![1, -1]))),
        (
            "local",
            Arc::new(TimestampNanosecondArray::from(vec![1999, -1])),
        ),
        (
            "money",
            Arc::new(
                Decimal128Array::from(vec![1250, -5])
                    .with_precision_and_scale(9, 3)
                    .unwrap(),
            ),
        ),
        (
            "user",
            Arc::new(StructArray::new(
                fields,
                members,
                Some(vec![true, false].into()),
            )),
        ),
        (
            "list",
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([
                Some(vec![Some(1), Some(2)]),
                Some(vec![]),
            ])),
        ),
        ("tags", Arc::new(tags.finish())),
        ("raw", Arc::new(BinaryArray::from_vec(vec![b"ok", b""]))),
    ])
}

#[test]
fn fields_are_derived_from_the_file_schema() {
    for (name, bytes) in [
        ("in.parquet", encode_parquet(&create_mixed_type_batch(), 1)),
        ("in.feather", encode_arrow_file(&create_mixed_type_batch())),
    ] {
        let case = create_copy_case(name, &bytes, "");
        case.run_for_report(&test_options(2, 9)).unwrap();
        let expected = [
            r#"{"big":18446744073709551615,"half":0.5,"word":"12","day":"1970-01-02T00:00:00Z","local":"1970-01-01T00:00:00.000001Z","money":1.250,"user":{"Id":7},"list":[1,2],"tags":{"x":5},"raw":"ok"}"#,
            r#"{"big":1,"half":0.0,"word":null,"day":"1969-12-31T00:00:00Z","local":"1969-12-31T23:59:59.999999Z","money":-0.005,"user":null,"list":[],"tags":null,"raw":""}"#,
        ];
        assert_eq!(
            case.read_text("out.jsonl").lines().collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn declared_fields_are_read_by_the_rules_of_text() {
    let bytes = encode_parquet(&create_mixed_type_batch(), 9);
    let read_fields =
        |fields: &str| create_copy_case("in.parquet", &bytes, &format!("fields = {{ {fields} }}"));
    let format_int_field = |path: &str| format!("x = {{ type = 'int', from = '{path}' }}");
    for (fields, expected) in [
        (&*format_int_field("user.id"), "7 | null"),
        (&format_int_field("list[1]"), "2 | null"),
        (&format_int_field("tags.x"), "5 | null"),
        ("WORD = { type = 'int', default = 0 }", "12 | 0"),
        (
            "day = { type = 'timestamp', timezone = 'Asia/Tokyo' }",
            "1970-01-01T15:00:00Z | 1969-12-30T15:00:00Z",
        ),
        (
            "money = 'string', x = { type = 'int', required = false }",
            "1.250 null | -0.005 null",
        ),
    ] {
        assert_eq!(read_fields(fields).summarize_output(), expected);
    }
    read_fields("big = 'int'").assert_fails(&["in.parquet, row 1", "18446744073709551615"]);
    read_fields("money = 'decimal(9,2)'").assert_fails(&["row 2", "-0.005"]);
    read_fields("word = { type = 'string', required = true }").assert_fails(&["row 2", "required"]);
    read_fields("monye = 'float'").assert_fails(&["in.parquet", "did you mean `money`"]);
    read_fields(&format_int_field("user.name")).assert_fails(&["has no member `name`"]);
}

#[test]
fn an_unused_column_is_not_read() {
    let rows = create_batch(vec![
        ("k", Arc::new(StringArray::from(vec!["a", "a"]))),
        ("noise", Arc::new(Float64Array::from(vec![f64::NAN, 1.0]))),
        ("v", Arc::new(Int32Array::from(vec![1, 2]))),
    ]);
    let mut case = create_sum_case("in.parquet", &encode_parquet(&rows, 9));
    assert_eq!(case.summarize_output(), "a 3");
    case.spec = case.spec.replace("sum(v)", "sum(nois)");
    case.assert_fails(&["did you mean `noise`"]);
    case.spec = case.spec.replace("sum(nois)", "sum(noise)");
    case.assert_fails(&["row 1", "NaN"]);
    case.spec = case
        .spec
        .replace("sum(noise)", "count(*)")
        .replace("['k']", "[]");
    assert_eq!(case.summarize_output(), "2");
}

/// Returns rows in which `k` alternates between `a` and `b`, and `v` counts from 0.
fn create_key_value_batch(row_count: usize) -> RecordBatch {
    let keys = (0..row_count).map(|index| ["a", "b"][index % 2]);
    create_batch(vec![
        ("k", Arc::new(StringArray::from_iter_values(keys))),
        (
            "v",
            Arc::new(Int32Array::from_iter_values(0..row_count as i32)),
        ),
    ])
}

#[test]
fn a_large_row_group_is_split_without_losing_rows() {
    let rows = create_key_value_batch(1_100_000);
    assert_eq!(
        create_sum_case("in.parquet", &encode_parquet(&rows, usize::MAX)).summarize_output(),
        "a 302499450000 | b 302500000000"
    );
}

#[test]
fn a_truncated_or_foreign_file_is_an_error() {
    let rows = create_key_value_batch(999);
    for (name, bytes) in [
        ("in.parquet", encode_parquet(&rows, 99)),
        ("in.arrow", encode_arrow_file(&rows)),
    ] {
        create_sum_case(name, &bytes[..bytes.len() - 20]).assert_fails(&[name, "cut short"]);
        create_sum_case(name, b"k,v\na,1\n").assert_fails(&[name, "it is not"]);
    }
}

#[test]
fn a_daemon_writes_a_file_for_each_batch_and_follows_such_files() {
    let mut writer = TestDaemon::start(sink_case("type = 'file_sink'\npath = 'parts/out.parquet'"));
    let path = writer.case.path("parts/out-*.parquet");
    let reader = TestDaemon::start(super::summing_source_case(&format!(
        "type = 'file_source'\npath = '{}'\nfollow = true",
        path.display()
    )));
    for records in ["a 1, b 2", "a 4"] {
        writer.send_records(records);
        writer.restart();
    }
    super::wait_for_value(|| reader.get_sums(), "a 5 | b 2");
    assert!(writer.case.path("parts/out-00000002.parquet").exists());
}

#[test]
fn parquet_and_arrow_can_be_piped() {
    for format in ["parquet", "arrow"] {
        let format_spec = |path: &str, from: &str, to: &str| {
            format!(
                "[cells.in]\ntype = 'file_source'\npath = '{path}'\nformat = '{from}'\nfields.v = 'int'\nroute.Record = 'out'\n[cells.out]\ntype = 'file_sink'\nformat = '{to}'"
            )
        };
        let producer =
            TestCase::new(format_spec("in.csv", "csv", format)).with_file("in.csv", "v\n1\n2");
        let consumer = TestCase::new(format_spec("-", format, "csv"));
        let mut writer = producer
            .weir_command(&["run", "--quiet", "spec.toml"])
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        let CommandOutput {
            stdout: rows,
            stderr: message,
            ..
        } = run_command(
            consumer
                .weir_command(&["run", "spec.toml"])
                .stdin(writer.stdout.take().unwrap()),
        );
        assert_eq!(rows, "v\n1\n2\n", "{message}");
        assert!(writer.wait().unwrap().success(), "{message}");
        assert_mentions(&message, &["2"]);
    }
}

/// Returns a Parquet file whose only column is `v`.
fn write_column(values: impl Array + 'static) -> Vec<u8> {
    encode_parquet(
        &RecordBatch::try_from_iter_with_nullable([("v", Arc::new(values) as ArrayRef, true)])
            .unwrap(),
        9,
    )
}

/// Reads `files` through one glob, with no `fields`.
fn read_glob(files: &[Vec<u8>]) -> TestCase {
    let source = "[cells.in]\ntype = 'file_source'\npath = '*.parquet'\nroute.Record = 'out'\n";
    let mut case = TestCase::new(format!("{source}{OUT}"));
    for (index, bytes) in files.iter().enumerate() {
        case = case.with_file(&format!("{index}.parquet"), bytes);
    }
    case
}

#[test]
fn a_column_with_no_type_takes_it_from_a_later_file() {
    let case = read_glob(&[
        write_column(NullArray::new(1)),
        write_column(Int64Array::from(vec![9, 1200])),
    ]);
    assert_eq!(case.collect_rows()[2]["v"], 1200);
    assert_eq!(
        run_group(&case, "*.parquet", &["-s", "max(v)"]).as_deref(),
        Ok("1200")
    );
}

#[test]
fn numeric_types_are_widened_over_a_glob_without_rounding() {
    let decimals = Decimal128Array::from(vec![125])
        .with_precision_and_scale(9, 2)
        .unwrap();
    let case = read_glob(&[
        write_column(Int32Array::from(vec![1])),
        write_column(decimals),
    ]);
    assert_eq!(
        run_group(&case, "*.parquet", &["-s", "sum(v)"]).as_deref(),
        Ok("2.25")
    );
    let floats = write_column(Float64Array::from(vec![0.5]));
    assert_eq!(
        read_glob(&[write_column(Int64Array::from(vec![1])), floats.clone()]).summarize_output(),
        "1.0 | 0.5"
    );
    read_glob(&[floats, write_column(Int64Array::from(vec![(1 << 53) + 1]))])
        .assert_fails(&["1.parquet, row 1", "9007199254740993"]);
}

#[test]
fn text_and_numbers_in_one_column_of_a_glob_need_a_declared_type() {
    let case = read_glob(&[
        write_column(StringArray::from(vec!["9"])),
        write_column(Int64Array::from(vec![1200])),
    ]);
    case.assert_fails(&[
        "`v` is string in",
        "0.parquet, but int in",
        "1.parquet",
        "`fields`",
    ]);
    assert_mentions(
        &run_group(&case, "*.parquet", &["-s", "max(v)"]).unwrap_err(),
        &["--type v="],
    );
    assert_eq!(
        run_group(&case, "*.parquet", &["-s", "max(v)", "--type", "v=int"]).as_deref(),
        Ok("1200")
    );
    assert_eq!(run_group(&case, "*.parquet", &[]).as_deref(), Ok("2"));
}

#[test]
fn durations_are_seconds_whatever_their_unit() {
    let files = [
        write_column(DurationSecondArray::from(vec![5])),
        write_column(DurationMillisecondArray::from(vec![5250])),
    ];
    assert_eq!(
        run_group(&read_glob(&files), "*.parquet", &["-s", "sum(v)"]).as_deref(),
        Ok("10.250000000")
    );
    assert_eq!(
        create_copy_case("in.parquet", &files[1], "fields.v = 'float'").summarize_output(),
        "5.25"
    );
}

#[test]
fn int96_is_an_instant_in_utc_at_any_depth() {
    const JULIAN_DAY_9999_12_31: u32 = 5_373_484;
    let schema = "message m { required int96 top; required group nested { required int96 at; } }";
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut row_group = writer.next_row_group().unwrap();
    while let Some(mut column) = row_group.next_column().unwrap() {
        column
            .typed::<Int96Type>()
            .write_batch(
                &[Int96::from(vec![0, 0, JULIAN_DAY_9999_12_31])],
                None,
                None,
            )
            .unwrap();
        column.close().unwrap();
    }
    row_group.close().unwrap();
    let bytes = writer.into_inner().unwrap();
    for path in ["top", "nested.at"] {
        let field = format!(
            "fields.at = {{ type = 'timestamp', from = '{path}', timezone = 'Asia/Tokyo' }}"
        );
        assert_eq!(
            create_copy_case("in.parquet", &bytes, &field).summarize_output(),
            "9999-12-31T00:00:00Z"
        );
    }
}

#[test]
fn a_128_bit_integer_from_polars_is_a_number() {
    // The Arrow schema that Polars embeds for one column `v` of type `Int128`.
    const EMBEDDED_SCHEMA: &str = "/////3YAAAAEAAAA8v///xQAAAAEAAEAAAAKAAsACAAKAAQA+P///wwAAAAIAAgAAAAEAAEAAAAEAAAA7P///\
                                   zgAAAAgAAAAGAAAAAECAAAQABIABAAQABEACAAAAAwAAAAAAPT///+AAAAAAQAAAAgACQAEAAgAAQAAAHYA";
    let write_integers = |integers: &[i128]| {
        let values = FixedSizeBinaryArray::try_from_iter(
            integers.iter().map(|integer| integer.to_le_bytes()),
        )
        .unwrap();
        let rows = create_batch(vec![("v", Arc::new(values))]);
        let metadata = vec![KeyValue::new(
            "ARROW:schema".into(),
            EMBEDDED_SCHEMA.to_owned(),
        )];
        let properties = WriterProperties::builder()
            .set_key_value_metadata(Some(metadata))
            .build();
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(true);
        let mut writer =
            ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options).unwrap();
        writer
            .write(&rows)
            .and_then(|()| writer.into_inner())
            .unwrap()
    };
    let case = read_glob(&[write_integers(&[-2, 10_i128.pow(20)])]);
    assert_eq!(
        run_group(&case, "*.parquet", &["-s", "sum(v)"]).as_deref(),
        Ok("99999999999999999998")
    );
    read_glob(&[write_integers(&[i128::MAX])]).assert_fails(&["row 1", &i128::MAX.to_string()]);
}

#[test]
fn a_glob_skips_uncommitted_output_and_markers_unless_it_names_them() {
    let bytes = write_column(Int64Array::from(vec![1]));
    let mut case = TestCase::new("").with_file("out/_SUCCESS", "");
    for name in ["a", "_b", "_temporary/0/c", ".staging/d", "_delta_log/e"] {
        case = case.with_file(&format!("out/{name}.parquet"), &bytes);
    }
    assert_eq!(
        run_group(&case, "out/**/*", &["-s", "sum(v)"]).as_deref(),
        Ok("2")
    );
    assert_eq!(
        run_group(&case, "out/_temporary/*/*.parquet", &["-s", "sum(v)"]).as_deref(),
        Ok("1")
    );
}

#[test]
fn a_big_endian_arrow_stream_is_refused() {
    // A FlatBuffer with a `Message` whose `Schema` has `endianness = Big`, in 16-bit words.
    let prefix = [0xffff, 0xffff, 48, 0];
    let message = [16, 0, 10, 12, 8, 10, 4, 0, 12, 0, 16, 0, 4, 1];
    let schema = [6, 8, 4, 0, 8, 0, 1, 0, 0, 0];
    let bytes: Vec<u8> = [&prefix[..], &message, &schema]
        .concat()
        .into_iter()
        .flat_map(u16::to_le_bytes)
        .collect();
    create_copy_case("in.arrows", &bytes, "fields.v = 'int'")
        .assert_fails(&["in.arrows", "big-endian"]);
}

#[test]
fn the_hints_for_a_binary_column_make_it_readable() {
    let bytes = write_column(BinaryArray::from_vec(vec![b"K\xf6ln", b"ok"]));
    create_copy_case("in.parquet", &bytes, "").assert_fails(&[
        "in.parquet, row 1",
        "`hex = true`",
        "`encoding`",
    ]);
    assert_eq!(
        create_copy_case(
            "in.parquet",
            &bytes,
            "fields.v = { type = 'string', hex = true }"
        )
        .summarize_output(),
        "4bf66c6e | 6f6b"
    );
    let case = create_copy_case("in.parquet", &bytes, "encoding = 'windows-1252'");
    assert_eq!(case.summarize_output(), "Köln | ok");
    assert_eq!(
        run_group(&case, "in.parquet", &["-b", "v", "--type", "v=hex"]).as_deref(),
        Ok("4bf66c6e,1 | 6f6b,1")
    );
}

/// Generates a JSON line with a value of each field type.
fn generate_line() -> impl Strategy<Value = String> {
    let values = (
        any::<Option<i64>>(),
        any::<Option<String>>(),
        -1e300..1e300_f64,
        any::<i32>(),
        any::<bool>(),
    );
    values.prop_map(|(integer, text, float, small_integer, flag)| {
        let time = weir::cell::Value::Time(i64::from(small_integer) * 1_000_003);
        let record = serde_json::json!({
            "n": integer,
            "s": text,
            "f": float,
            "d": format!("{small_integer}.25"),
            "b": flag,
            "t": time.to_string(),
            "j": [text],
        });
        format!("{record}\n")
    })
}

proptest! {
    #![proptest_config(seeded_config(12))]

    #[test]
    fn every_field_type_round_trips(
        lines in prop::collection::vec(generate_line(), 0..40),
        name in prop::sample::select(&["t.parquet", "t.arrow", "t.arrows", "t.parquet.gz"][..]),
    ) {
        let fields = "n = 'int', s = 'string', f = 'float', d = 'decimal(12,2)', b = 'bool', \
                      t = 'timestamp', j = 'json'";
        let mut writer = TestCase::from_file("in.jsonl", lines.concat(), fields, "");
        writer.run_for_report(&test_options(2, 7)).unwrap();
        let expected = writer.read_text("out.jsonl");
        writer.spec = writer.spec.replace("out.jsonl", name);
        writer.run_for_report(&test_options(2, 7)).unwrap();

        let reader = create_copy_case(name, &std::fs::read(writer.path(name)).unwrap(), "");
        reader.run_for_report(&test_options(2, 5)).unwrap();
        prop_assert_eq!(reader.read_text("out.jsonl"), expected);
    }
}
