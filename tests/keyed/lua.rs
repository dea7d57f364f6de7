//! Commands by key for the `lua` cell.

use crate::daemon::erasure::{ERASED, assert_no_file_has_erased_value, erase_value};
use crate::daemon::{TestDaemon, http_source_spec};
use crate::support::TestCase;

/// The two scripts sum `v`: in the accumulator, and in an upvalue, which needs a snapshot.
const SCRIPTS: [&str; 2] = [
    "function main(s)
        return s:map(function(r) return r.v end):reduce(function(a, b) return a + b end)
     end",
    "function main(s)
        local sum = 0
        return s:aggregate(0, function(_, r) sum = sum + r.v; return sum end)
     end",
];

fn start_script(script: &str, is_parallel: bool) -> TestDaemon {
    let cell = format!(
        "[cells.sums]\ntype = 'lua'\nscript = 'udf.lua'\nfunction = 'main'\n\
         group_by = ['k']\nparallel = {is_parallel}"
    );
    let case = TestCase::new(http_source_spec("'sums'") + &cell).with_file("udf.lua", script);
    TestDaemon::start(case)
}

#[test]
fn erasure_removes_a_key_that_was_reset() {
    let mut daemon = start_script(SCRIPTS[0], false);
    daemon.send_records(&format!("a 1, {ERASED} 2, b 4"));
    daemon.call_json("POST", &format!("sums/reset?where=k = '{ERASED}'"));
    erase_value(&daemon, ERASED);
    daemon.restart();
    assert_eq!(daemon.get_sums(), "a 1 | b 4");
    daemon.stop();
    assert_no_file_has_erased_value(&daemon.case);
}

#[test]
fn a_reset_by_key_keeps_the_other_accumulators() {
    for (script, is_parallel) in [(SCRIPTS[0], false), (SCRIPTS[0], true), (SCRIPTS[1], false)] {
        let mut daemon = start_script(script, is_parallel);
        daemon.send_records("a 1, b 2, c 3, d 4, e 5, f 6");
        daemon.restart();
        assert_eq!(
            daemon.call_rows("POST", "sums/release?where=k = 'a'"),
            "a 1"
        );
        let path = "sums/release?reset=true&where=k = 'b'";
        assert_eq!(daemon.call_rows("POST", path), "b 2");
        daemon.restart();
        assert_eq!(daemon.get_sums(), "a 1 | c 3 | d 4 | e 5 | f 6");
        daemon.send_records("b 10");
        assert_eq!(daemon.call_rows("POST", path), "b 10");

        // Most keys are now unused, so the others are renumbered.
        daemon.call_json("POST", "sums/reset?where=k in ('a', 'c', 'e')");
        daemon.send_records("f 10, a 20");
        assert_eq!(daemon.get_sums(), "d 4 | f 16 | a 20");
        daemon.restart();
        daemon.send_records("d 10");
        assert_eq!(daemon.get_sums(), "d 14 | f 16 | a 20");
    }
}
