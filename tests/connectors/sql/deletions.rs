//! A keyed `sql_sink` loses the row of a group that corrections have removed.

use super::Database;
use crate::connectors::wait_for_value;
use crate::daemon::{DaemonProcess, http_source_spec};
use crate::support::{TestCase, file_source_spec, run_command, test_options};

/// A record's `v` is its id, and the key `void` removes it.
const RETAINING_SETTINGS: &str = "id = ['v']
    delete_when = \"k = 'void'\"
    group_by = ['k']
    select.total = 'sum(v)'
    route.AggregationResult = 'out'\n";

pub(super) fn a_removed_group_loses_its_row_and_a_closed_one_keeps_it(database: Database) {
    for (cell_type, key) in [
        ("type = 'aggregate'\nemit = 'changes'", "key = ['k']"),
        (
            "type = 'rollup'\ntime = 'ts'\nevery = ['day']",
            "key = ['per', 'bucket_start', 'k']",
        ),
    ] {
        database.execute_sql("DROP TABLE IF EXISTS bills");
        let sink = database.format_sink_keys(key);
        let cells = format!("[cells.sums]\n{cell_type}\n{RETAINING_SETTINGS}[cells.out]\n{sink}");
        let case = TestCase::new(http_source_spec("'sums'") + &cells);
        let read_table = || database.execute_sql("SELECT k, total FROM bills ORDER BY k");
        let daemon = DaemonProcess::start(&case);
        daemon.api.send_records("a 1, b 2, c 4, d 8");
        daemon.api.call_json("POST", "sums/release");
        wait_for_value(read_table, "a 1 | b 2 | c 4 | d 8");

        daemon.api.send_records("void 1, c 2, e 16, f 32");
        daemon
            .api
            .call_json("POST", "sums/release?reset=true&where=k = 'd'");
        daemon.api.send_records("d 64");
        daemon.api.call_json("POST", "sums/release?where=k = 'e'");
        // No release has sent the second group of `d`, so its row is still that of the first.
        daemon.api.send_records("void 64, void 16");
        drop(daemon);
        let daemon = DaemonProcess::start(&case);
        daemon.api.call_json("POST", "sums/release");
        wait_for_value(read_table, "c 6 | d 8 | f 32");

        daemon.api.send_records("void 32, a 1");
        daemon.api.call_json("POST", "sums/release?reset=true");
        wait_for_value(read_table, "a 1 | c 6 | d 8");
    }
}

pub(super) fn a_downstream_aggregate_deletes_the_rows_of_its_removed_groups(database: Database) {
    let cells = format!(
        "[cells.sums]
         type = 'aggregate'
         {}
         [cells.mapped]
         type = 'map'
         set.k = 'left(k, 1)'
         route.Record = 'totals'
         [cells.totals]
         type = 'aggregate'
         group_by = ['k']
         select.total = 'sum(total)'
         route.AggregationResult = 'out'
         [cells.out]
         {}",
        RETAINING_SETTINGS.replace("'out'", "'mapped'"),
        database.format_sink_keys("key = ['k']")
    );
    let case = TestCase::new(http_source_spec("'sums'") + &cells);
    let send_and_release = |records: &str, upstream_command: &str| {
        let daemon = DaemonProcess::start(&case);
        daemon.api.send_records(records);
        daemon.api.call_json("POST", upstream_command);
        daemon.api.call_json("POST", "totals/release");
        daemon
    };
    let read_table = || database.execute_sql("SELECT k, total FROM bills ORDER BY k");
    drop(send_and_release("a1 1, a2 2, b1 4, c1 8", "sums/release"));
    let daemon = send_and_release("void 1, void 4", "sums/release");
    wait_for_value(read_table, "a 2 | c 8");
    drop(daemon);

    // A reset closes the rows that have been sent.
    drop(send_and_release("d1 16", "sums/reset"));
    let _daemon = send_and_release("e1 32", "sums/release");
    wait_for_value(read_table, "a 2 | c 8 | e 32");
}

pub(super) fn a_run_deletes_only_rows_that_the_group_fields_identify(database: Database) {
    for (map_settings, key, expected) in [
        ("set.double = 'total * 2'", "key = ['k']", "b 2 | c 13"),
        (
            "set.double = 'total * 2'",
            "key = ['k', 'release']",
            "a 1 | b 2 | c 4 | null 3 | c 13 | b 2",
        ),
        (
            "set.k = \"if(k = 'a', 'b', if(k = 'b', 'a', k))\"",
            "key = ['k']",
            "b 1 | a 2 | null 3 | c 13",
        ),
    ] {
        let cells = format!(
            "[cells.control]
             type = 'trigger'
             release_when = 'v = 8'
             route = {{ Record = 'sums', AggregationRelease = 'sums' }}
             [cells.sums]
             type = 'aggregate'
             meta = ['release']
             release_on_end_data = true
             {}
             [cells.mapped]
             type = 'map'
             {map_settings}
             route.Record = 'out'
             [cells.out]
             {}",
            RETAINING_SETTINGS.replace("'out'", "'mapped'"),
            database.format_sink_keys(key)
        );
        let source = file_source_spec("in.csv", "k = 'string', v = 'int'", "'control'");
        let case = TestCase::new(source + &cells).with_file(
            "in.csv",
            "k,v\na,1\nb,2\nc,4\n,3\n,8\nvoid,1\nvoid,3\nc,9\n",
        );
        let read_rows = || {
            let rows = database.execute_sql("SELECT coalesce(k, 'null'), total FROM bills");
            database.execute_sql("DROP TABLE bills");
            sort_rows(&rows)
        };
        case.run_for_report(&test_options(2, 2)).unwrap();
        assert_eq!(read_rows(), sort_rows(expected));
        let output = run_command(&mut case.weir_command(&["run", "spec.toml", "--state", "job"]));
        assert_eq!(output.status, 0, "{output:?}");
        assert_eq!(read_rows(), sort_rows(expected));
    }
}

fn sort_rows(summary: &str) -> Vec<String> {
    let mut rows: Vec<_> = summary.split(" | ").map(str::to_owned).collect();
    rows.sort();
    rows
}
