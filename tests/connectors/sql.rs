//! `sql_sink`. The same tests run on both databases.

mod deletions;

use rusqlite::types::ValueRef;

use self::deletions::{
    a_downstream_aggregate_deletes_the_rows_of_its_removed_groups,
    a_removed_group_loses_its_row_and_a_closed_one_keeps_it,
    a_run_deletes_only_rows_that_the_group_fields_identify,
};
use super::servers::{PASSWORD, Postgres, find_free_port};
use super::{
    get_cell_status, post_between_kills, sink_case, wait_for_rejected_rows, wait_for_value,
    wait_until_down,
};
use crate::daemon::{DaemonProcess, TestDaemon};
use crate::support::{TestCase, assert_mentions, file_source_spec, run_command, test_options};

enum Database {
    Sqlite(tempfile::TempDir),
    Postgres(Postgres),
}

impl Database {
    fn url(&self) -> String {
        match self {
            Self::Sqlite(directory) => format!("sqlite:{}/bills.db", directory.path().display()),
            Self::Postgres(postgres) => postgres.url.clone(),
        }
    }

    fn format_sink_keys(&self, keys: &str) -> String {
        format!(
            "type = 'sql_sink'\nurl = '{}'\ntable = 'bills'\n{keys}\n",
            self.url()
        )
    }

    /// Executes `sql`, and returns its rows or its error.
    fn execute_sql(&self, sql: &str) -> String {
        let directory = match self {
            Self::Sqlite(directory) => directory,
            Self::Postgres(postgres) => return postgres.try_sql(sql).unwrap_or_else(|error| error),
        };
        let format_value = |value: ValueRef<'_>| match value {
            ValueRef::Integer(value) => value.to_string(),
            ValueRef::Real(value) => value.to_string(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            _ => "null".to_owned(),
        };
        let connection = rusqlite::Connection::open(directory.path().join("bills.db")).unwrap();
        let rows = connection.prepare(sql).and_then(|mut statement| {
            let columns = 0..statement.column_count();
            let format_row = |row: &rusqlite::Row<'_>| {
                Ok(columns
                    .clone()
                    .map(|index| format_value(row.get_ref_unwrap(index)))
                    .collect::<Vec<_>>()
                    .join(" "))
            };
            statement
                .query_map([], format_row)?
                .collect::<Result<Vec<_>, _>>()
        });
        rows.map_or_else(|error| error.to_string(), |rows| rows.join(" | "))
    }

    fn create_case(&self, fields: &str, rows: &str, keys: &str) -> TestCase {
        TestCase::new(
            file_source_spec("in.jsonl", fields, "'out'")
                + "[cells.out]\n"
                + &self.format_sink_keys(keys),
        )
        .with_file("in.jsonl", rows)
    }

    fn run_sink(&self, fields: &str, rows: &str, keys: &str) -> Result<(), String> {
        self.create_case(fields, rows, keys)
            .run_for_report(&test_options(2, 2))
            .map(drop)
    }
}

fn values_of_every_type_are_stored_exactly(database: Database) {
    let fields = r#"'a"; b' = 'string', n = 'int', d = 'decimal(30,4)', f = 'float', t = 'timestamp', j = 'json', b = 'bool'"#;
    let rows = r#"{"a\"; b":"x'); --\t\\N $1","n":-9223372036854775808,"d":12345678901234567890.1234,"f":0.1,"t":"2026-05-04T10:00:00.5+02:00","j":{"k":["\u0000"]},"b":true}
                  {"t":"0000-01-01T00:00:00Z"}"#;
    database.run_sink(fields, rows, "").unwrap();
    let expected = match database {
        Database::Sqlite(_) => ["2026-05-04T08:00:00.5Z", "1", "0000-01-01T00:00:00Z"],
        Database::Postgres(_) => ["2026-05-04 08:00:00.5+00", "t", "0001-01-01 00:00:00+00 BC"],
    };
    let [time, true_value, year_zero] = expected;
    assert_eq!(
        database
            .execute_sql("SELECT * FROM bills")
            .replace(".500Z", ".5Z"),
        format!(
            "x'); --\t\\N $1 -9223372036854775808 12345678901234567890.1234 0.1 {time} {{\"k\":[\"\\u0000\"]}} {true_value} | null null null null {year_zero} null null"
        )
    );
}

/// Writes `rows`, each as `k r v`, with the key `k` and `r`. Each row also has `w` = 7, which is
/// written only if `extra_fields` declares it.
fn upsert_rows(database: &Database, extra_fields: &str, rows: &[&str]) {
    let mut json_lines = String::new();
    for row in rows {
        let values: Vec<_> = row.split(' ').collect();
        json_lines += &format!(
            "{{\"k\":{},\"r\":{},\"v\":{},\"w\":7}}\n",
            values[0], values[1], values[2]
        );
    }
    let fields = format!("k = 'int', r = 'int', v = 'int'{extra_fields}");
    database
        .run_sink(&fields, &json_lines, "key = ['k', 'r']")
        .unwrap();
}

fn replaces_rows_by_key_including_null_keys(database: Database) {
    upsert_rows(
        &database,
        "",
        &[
            "1 1 1",
            "1 null 2",
            "null null 3",
            "2 null 4",
            "1 1 5",
            "1 null 6",
        ],
    );
    assert_eq!(
        database.execute_sql("SELECT * FROM bills ORDER BY v"),
        "null null 3 | 2 null 4 | 1 1 5 | 1 null 6"
    );
    upsert_rows(
        &database,
        "",
        &["null null 7", "1 null 8", "1 1 9", "null 1 10"],
    );
    assert_eq!(
        database.execute_sql("SELECT * FROM bills ORDER BY v"),
        "2 null 4 | null null 7 | 1 null 8 | 1 1 9 | null 1 10"
    );
}

fn adds_a_column_for_a_new_field(database: Database) {
    upsert_rows(&database, "", &["2 null 1", "1 null 2", "1 1 3"]);
    upsert_rows(&database, ", w = 'int'", &["1 null 4", "1 1 5", "null 1 6"]);
    assert_eq!(
        database.execute_sql("SELECT * FROM bills ORDER BY v"),
        "2 null 1 null | 1 null 4 7 | 1 1 5 7 | null 1 6 7"
    );
}

fn a_key_needs_a_unique_index(database: Database) {
    upsert_rows(&database, "", &["1 1 1"]);
    let result = database.run_sink("k = 'int'", r#"{"k":1}"#, "key = ['k']");
    assert_mentions(&result.unwrap_err(), &["no unique index"]);
}

fn a_failed_run_writes_nothing(database: Database) {
    let rows = "{\"v\":1}\n".repeat(100);
    assert_mentions(
        &database
            .run_sink("v = 'int'", &(rows + "{\"v\":true}"), "")
            .unwrap_err(),
        &["line 101"],
    );
    assert_eq!(database.execute_sql("SELECT count(*) FROM bills"), "0");
}

fn two_sinks_share_a_database(database: Database) {
    let rows = "{\"v\":1}\n".repeat(100);
    let mut case = database.create_case("v = 'int'", &rows, "");
    case.spec = case
        .spec
        .replace("Record = 'out'", "Record = ['out', 'copy']")
        + "[cells.copy]\n"
        + &database.format_sink_keys("");
    case.run_for_report(&test_options(2, 2)).unwrap();
    assert_eq!(database.execute_sql("SELECT count(*) FROM bills"), "200");
}

fn each_row_is_written_once_whenever_the_daemon_is_killed(database: Database) {
    drop(post_between_kills(&sink_case(
        &database.format_sink_keys(""),
    )));
    assert_eq!(
        database.execute_sql("SELECT count(*), sum(v) FROM bills"),
        "600 180300"
    );
}

/// Restoring a state with an unsent batch simulates a kill between the database's commit and the
/// store's.
fn a_written_batch_that_is_still_in_the_outbox_is_not_written_again(database: Database) {
    database.execute_sql("CREATE TABLE bills (k text, v bigint, ts text, owner text NOT NULL)");
    let mut daemon = TestDaemon::start(sink_case(&database.format_sink_keys("")));
    daemon.send_records("a 1");
    wait_until_down(&daemon, "out", "constraint");
    daemon.stop();
    let state = std::fs::read(daemon.case.path("weir-state/weir.db")).unwrap();
    database.execute_sql("DROP TABLE bills");
    for _ in 0..2 {
        std::fs::write(daemon.case.path("weir-state/weir.db"), &state).unwrap();
        daemon.restart();
        wait_for_value(
            || get_cell_status(&daemon, "out")["unsent"].to_string(),
            "0",
        );
        daemon.stop();
    }
    assert_eq!(database.execute_sql("SELECT k, v FROM bills"), "a 1");
}

fn a_row_that_violates_a_constraint_is_rejected_and_the_other_rows_are_written(database: Database) {
    database.execute_sql("CREATE TABLE customers (name text PRIMARY KEY)");
    database.execute_sql("INSERT INTO customers VALUES ('a')");
    database.execute_sql(
        "CREATE TABLE bills (k text REFERENCES customers DEFERRABLE INITIALLY DEFERRED, v bigint CHECK (v > 0), ts text)",
    );
    let mut daemon = TestDaemon::start(sink_case(&database.format_sink_keys("")));
    daemon.send_records("a 1, a -2, a 1, unknown 8, a 16");
    assert_mentions(
        &wait_for_rejected_rows(&daemon, 2),
        &["out refused", "constraint", "\"v\":-2", "unknown"],
    );
    daemon.restart();
    daemon.send_records("a 32");
    wait_for_value(
        || database.execute_sql("SELECT v FROM bills ORDER BY v"),
        "1 | 1 | 16 | 32",
    );
    wait_for_rejected_rows(&daemon, 2);
}

fn a_required_column_with_no_field_keeps_the_rows_waiting(database: Database) {
    database.execute_sql("CREATE TABLE bills (k text, v bigint, ts text, owner text NOT NULL)");
    let daemon = TestDaemon::start(sink_case(&database.format_sink_keys("")));
    daemon.send_records("a 1, b 2");
    wait_until_down(&daemon, "out", "no field is named `owner`");
    database.execute_sql("ALTER TABLE bills DROP COLUMN owner");
    wait_for_value(
        || database.execute_sql("SELECT k, v FROM bills ORDER BY k"),
        "a 1 | b 2",
    );
    wait_for_rejected_rows(&daemon, 0);
}

fn a_restored_backup_writes_no_row_twice_and_loses_none(database: Database) {
    let mut daemon = TestDaemon::start(sink_case(&database.format_sink_keys("")));
    daemon.stop();
    let state_path = daemon.case.path("weir-state/weir.db");
    let backup = std::fs::read(&state_path).unwrap();
    let send_and_stop = |daemon: &mut TestDaemon, records: &str| {
        daemon.restart();
        daemon.send_records(records);
        daemon.stop();
        database
            .execute_sql("SELECT k FROM bills ORDER BY k")
            .replace(" | ", "")
    };
    send_and_stop(&mut daemon, "a 1, b 2");
    assert_eq!(send_and_stop(&mut daemon, "b 2, c 3"), "abbc");
    // The rows are sent again in other batches, in another order, and among new rows.
    std::fs::write(&state_path, &backup).unwrap();
    assert_eq!(send_and_stop(&mut daemon, "c 3, d 4, b 2"), "abbcd");
    assert_eq!(send_and_stop(&mut daemon, "b 2, b 2, c 3"), "abbbccd");
    assert_eq!(send_and_stop(&mut daemon, "a 1"), "abbbccd");
    assert_eq!(send_and_stop(&mut daemon, "a 1"), "aabbbccd");
    std::fs::write(&state_path, &backup).unwrap();
    assert_eq!(
        send_and_stop(&mut daemon, "a 1, a 1, d 4, e 5"),
        "aabbbccde"
    );
}

/// The commit of a second sink fails, which ends the run where a kill after the first one's commit
/// would.
fn a_resumed_run_does_not_repeat_committed_rows(database: Database) {
    database.execute_sql("CREATE TABLE copies (v bigint CHECK (v < 0))");
    let sum = "[cells.sum]\ntype = 'aggregate'\nselect.v = 'sum(v)'\nrelease_on_end_data = true\n\
               route.AggregationResult = ['out', 'second']\n";
    let sinks = format!(
        "[cells.out]\n{}[cells.second]\n{}",
        database.format_sink_keys(""),
        database.format_sink_keys("").replace("'bills'", "'copies'")
    );
    let case = TestCase::new(file_source_spec("in.csv", "v = 'int'", "'sum'") + sum + &sinks)
        .with_file("in.csv", "v\n1\n2\n");
    let run = || run_command(&mut case.weir_command(&["run", "spec.toml", "--state", "state"]));
    assert_mentions(&run().stderr, &["constraint"]);
    assert_eq!(database.execute_sql("SELECT v FROM bills"), "3");
    database.execute_sql("DROP TABLE copies");
    assert_mentions(
        &run().stderr,
        &["resuming from the checkpoint", "2 records in"],
    );
    assert_eq!(
        database.execute_sql("SELECT v FROM bills UNION ALL SELECT v FROM copies"),
        "3 | 3"
    );
    assert_eq!(run().status, 0);
    assert_eq!(database.execute_sql("SELECT v FROM bills"), "3 | 3");
}

macro_rules! test_on_both_databases {
    ($($test:ident),*) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(super::Database::Sqlite(tempfile::TempDir::new().unwrap())) })*
        }
        mod postgres {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() { super::$test(super::Database::Postgres(super::Postgres::new())) })*
        }
    };
}

test_on_both_databases!(
    values_of_every_type_are_stored_exactly,
    replaces_rows_by_key_including_null_keys,
    a_removed_group_loses_its_row_and_a_closed_one_keeps_it,
    a_run_deletes_only_rows_that_the_group_fields_identify,
    a_downstream_aggregate_deletes_the_rows_of_its_removed_groups,
    adds_a_column_for_a_new_field,
    a_key_needs_a_unique_index,
    a_failed_run_writes_nothing,
    two_sinks_share_a_database,
    each_row_is_written_once_whenever_the_daemon_is_killed,
    a_written_batch_that_is_still_in_the_outbox_is_not_written_again,
    a_row_that_violates_a_constraint_is_rejected_and_the_other_rows_are_written,
    a_required_column_with_no_field_keeps_the_rows_waiting,
    a_restored_backup_writes_no_row_twice_and_loses_none,
    a_resumed_run_does_not_repeat_committed_rows
);

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_past_the_index_limit_is_rejected() {
    let database = Database::Postgres(Postgres::new());
    let daemon = TestDaemon::start(sink_case(&database.format_sink_keys("key = ['k']")));
    // The key must be incompressible.
    let long_key: String = (0..200_u64)
        .map(|seed| format!("{:016x}", seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
        .collect();
    daemon.send_records(&format!("a 1, {long_key} 2, b 3, a 4"));
    assert_mentions(&wait_for_rejected_rows(&daemon, 1), &["index row size"]);
    assert_eq!(
        database.execute_sql("SELECT k, v FROM bills ORDER BY k"),
        "a 4 | b 3"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_second_spelling_of_a_uuid_is_rejected_and_does_not_overwrite_the_first() {
    let database = Database::Postgres(Postgres::new());
    database.execute_sql("CREATE TABLE bills (k uuid PRIMARY KEY, v bigint)");
    let daemon = TestDaemon::start(sink_case(&database.format_sink_keys("key = ['k']")));
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    daemon.send_records(&format!(
        "{uuid} 1, {uuid} 2, invalid 3, {} 4",
        uuid.to_uppercase()
    ));
    assert_mentions(
        &wait_for_rejected_rows(&daemon, 2),
        &["invalid input syntax", "two different keys", "A0EEBC99"],
    );
    assert_eq!(database.execute_sql("SELECT v FROM bills"), "2");
}

#[test]
fn keys_that_a_sqlite_column_would_change_or_merge_are_rejected() {
    for (column_type, records, expected) in [
        ("NUMERIC", "7 1, 007 2, x 3", "7 1 | x 3"),
        ("TEXT COLLATE NOCASE", "a 1, A 2, x 3", "a 1 | x 3"),
    ] {
        let database = Database::Sqlite(tempfile::tempdir().unwrap());
        database.execute_sql(&format!(
            "CREATE TABLE bills (k {column_type} UNIQUE, v INTEGER)"
        ));
        let daemon = TestDaemon::start(sink_case(&database.format_sink_keys("key = ['k']")));
        daemon.send_records(records);
        assert_mentions(&wait_for_rejected_rows(&daemon, 1), &["\"v\":2"]);
        assert_eq!(
            database.execute_sql("SELECT k, v FROM bills ORDER BY v"),
            expected
        );
    }
}

#[test]
fn a_run_writes_to_a_sqlite_column_only_what_it_stores_exactly() {
    for (field_type, table, value, is_exact) in [
        (
            "decimal(20,0)",
            "(v NUMERIC)",
            "12345678901234567891",
            false,
        ),
        ("decimal(20,0)", "(v NUMERIC)", "1234567890123456789", true),
        ("decimal(20,0)", "(v ANY)", "12345678901234567891", false),
        (
            "decimal(20,0)",
            "(v ANY) STRICT",
            "12345678901234567891",
            true,
        ),
        ("int", "(v DOUBLE)", "9007199254740993", false),
        ("float", "(v TEXT)", "0.30000000000000004", true),
        ("string", "(v STRING)", "1e3", false),
        ("string", "(v VARCHAR(9))", "007", true),
    ] {
        let database = Database::Sqlite(tempfile::tempdir().unwrap());
        database.execute_sql(&format!("CREATE TABLE bills {table}"));
        let json = if field_type == "string" {
            format!("{value:?}")
        } else {
            value.to_owned()
        };
        let result = database.run_sink(
            &format!("v = '{field_type}'"),
            &format!(r#"{{"v":{json}}}"#),
            "",
        );
        if !is_exact {
            assert_mentions(
                &result.unwrap_err(),
                &["the column `v`", "would change", value],
            );
        }
        assert_eq!(
            database.execute_sql("SELECT v FROM bills"),
            if is_exact { value } else { "" },
            "{field_type} in {table}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_wait_while_the_server_is_down() {
    let mut postgres = Postgres::new();
    let case = sink_case(&format!(
        "type = 'sql_sink'\nurl = '{}'\ntable = 'public.bills'",
        postgres.url
    ));
    postgres.stop();
    let daemon = DaemonProcess::start(&case);
    for value in 1..=2 {
        daemon.api.send_records(&format!("a {value}"));
        assert!(!wait_until_down(&daemon.api, "out", "postgres://127.0.0.1").contains(PASSWORD));
        assert_mentions(
            &daemon.api.call("GET", "/metrics").body,
            &["weir_connector_up{system=\"spec\",cell=\"out\"} 0"],
        );
        postgres.start();
        wait_for_value(
            || {
                postgres
                    .try_sql("SELECT count(*) FROM bills")
                    .unwrap_or_default()
            },
            &value.to_string(),
        );
        wait_for_value(
            || get_cell_status(&daemon.api, "out")["unsent"].to_string(),
            "0",
        );
        postgres.stop();
    }
}

/// Writes the amount 1.25 as `field_type`, through a URL with the query string `query`.
fn write_amount(postgres: &Postgres, field_type: &str, query: &str) -> Result<(), String> {
    let source = file_source_spec("in.csv", &format!("Amount = '{field_type}'"), "'out'");
    let sink = format!(
        "[cells.out]\ntype = 'sql_sink'\nurl = '{}?{query}'\ntable = 'bills'",
        postgres.url
    );
    TestCase::new(source + &sink)
        .with_file("in.csv", "amount\n1.25")
        .run_for_report(&test_options(1, 9))
        .map(drop)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_column_that_would_round_is_refused() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE bills (amount numeric(10, 2))");
    assert_mentions(
        &write_amount(&postgres, "decimal(9,3)", "").unwrap_err(),
        &["`amount` is numeric(10,2)", "would round"],
    );
    write_amount(&postgres, "decimal(9,2)", "").unwrap();
    assert_eq!(postgres.sql("SELECT * FROM bills"), "1.25");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_certificate_is_verified_unless_sslmode_is_require() {
    let postgres = Postgres::new();
    let write_with_query = |query: &str| write_amount(&postgres, "decimal(9,2)", query);
    assert_mentions(
        &write_with_query("sslmode=verify-full").unwrap_err(),
        &["certificate", "sslrootcert"],
    );
    let certificate_path = postgres.directory.path().join("cert.pem");
    write_with_query(&format!("sslrootcert={}", certificate_path.display())).unwrap();
    write_with_query("sslmode=require").unwrap();
    assert_eq!(postgres.sql("SELECT * FROM bills"), "1.25 | 1.25");
}

#[test]
fn no_message_shows_a_password() {
    let case = |keys: String| {
        TestCase::new(
            file_source_spec("in.csv", "v = 'int'", "'out'")
                + "[cells.out]\ntype = 'sql_sink'\n"
                + &keys,
        )
        .with_file("in.csv", "v\n1")
    };
    let port = find_free_port();
    for (url, expected_text) in [
        ("127.0.0.1:PORT/db", "refused"),
        ("127.0.0.1:PORT/db?colour=red", "not the address"),
        ("x@127.0.0.1/db", "%40"),
    ] {
        let url = format!(
            "postgres://me:{PASSWORD}@{}",
            url.replace("PORT", &port.to_string())
        );
        let message = case(format!("url = '{url}'\ntable = 't'\nretry_for = '0s'"))
            .run_for_report(&test_options(1, 9))
            .unwrap_err();
        assert!(
            message.contains(expected_text) && !message.contains(PASSWORD),
            "{message}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_unqualified_table_is_not_created_in_the_schema_of_the_store() {
    let database = Database::Postgres(Postgres::new());
    database.execute_sql("CREATE SCHEMA weir");
    database.execute_sql("ALTER ROLE CURRENT_USER SET search_path = weir, public");
    database.run_sink("n = 'int'", r#"{"n":1}"#, "").unwrap();
    assert_eq!(
        database.execute_sql(
            "SELECT table_schema FROM information_schema.tables WHERE table_name = 'bills'"
        ),
        "public"
    );
}

#[test]
fn a_url_without_a_scheme_is_refused() {
    let sink = "[cells.out]\ntype = 'sql_sink'\nurl = 'host:5432/name'\ntable = 't'";
    TestCase::new(file_source_spec("in.csv", "v = 'int'", "'out'") + sink)
        .assert_fails(&["neither a PostgreSQL database nor a SQLite file"]);
}
