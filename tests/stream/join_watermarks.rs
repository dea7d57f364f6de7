//! `stream_join` on live input: the watermark, `idle`, `ttl`, and windows downstream.

use super::assert_spec_tests_pass;
use crate::support::{OUT, TestCase, assert_mentions, run_command};

/// Joins the sources `orders` and `payments` in the cell `cell`, which has the further `settings`.
fn format_spec(settings: &str) -> String {
    let mut spec = String::new();
    for name in ["orders", "payments"] {
        spec += &format!(
            "[cells.{name}]\ntype = 'http_source'\nroute.Record = 'cell'
            fields = {{ id = 'int', v = 'int', t = {{ type = 'timestamp', unit = 's' }} }}\n"
        );
    }
    format!(
        "{spec}{OUT}
        [cells.cell]\ntype = 'stream_join'\nleft = 'orders'\nright = 'payments'\non.id = 'id'
        select = {{ order = 'left.v', payment = 'coalesce(right.v, 0)', t = 'left.t' }}\n{settings}"
    )
}

const LEFT_JOIN: &str = "kind = 'left'\ntime = ['t', 't']\nbetween = ['0s', '10m']\nwait = '1m'\n";

#[test]
fn the_slower_side_holds_back_the_watermark_until_it_is_idle() {
    assert_spec_tests_pass(&format_spec(&format!(
        "{LEFT_JOIN}route.Record = 'out'
        [[tests]]
        name = 'watermark'
        steps = [
          {{ send = 'payments', rows = [{{ id = 9, v = 9, t = 1800000000 }}] }},
          {{ send = 'orders', rows = [{{ id = 1, v = 1, t = 1800000000 }}, {{ id = 2, v = 2, t = 1800000000 }}, {{ id = 3, v = 3, t = 1800003600 }}] }},
          {{ restart = true }},
          {{ send = 'payments', rows = [{{ id = 1, v = 10, t = 1800000600 }}, {{ id = 9, v = 9, t = 1800000660 }}] }},
          {{ expect = 'out', rows = [{{ order = 1, payment = 10 }}] }},
          {{ restart = true }},
          {{ send = 'payments', rows = [{{ id = 9, v = 9, t = 1800000661 }}, {{ id = 2, v = 20, t = 1800000600 }}] }},
          {{ expect = 'out', rows = [{{ order = 2, payment = 0 }}] }},
          {{ rejected = [{{ reason = 'late' }}] }},
          {{ advance = '10m' }},
          {{ expect = 'out', rows = [] }},
          {{ advance = '2m' }},
          {{ expect = 'out', rows = [{{ order = 3, payment = 0 }}] }},
        ]"
    )));
}

#[test]
fn a_downstream_window_waits_for_the_rows_that_the_join_holds_back() {
    assert_spec_tests_pass(&format_spec(&format!(
        "{LEFT_JOIN}route.Record = 'minutes'
        [cells.minutes]
        type = 'window'
        time = 't'
        size = '1m'
        wait = '0s'
        select.orders = 'sum(\"order\")'
        route.AggregationResult = 'out'
        [[tests]]
        name = 'window'
        steps = [
          {{ send = 'orders', rows = [{{ id = 1, v = 1, t = 1800000000 }}, {{ id = 2, v = 2, t = 1800000000 }}, {{ id = 3, v = 4, t = 1800000500 }}] }},
          {{ send = 'payments', rows = [{{ id = 3, v = 1, t = 1800000500 }}, {{ id = 1, v = 1, t = 1800000510 }}] }},
          {{ advance = '2m' }},
          {{ advance = '2m' }},
          {{ advance = '30m' }},
          {{ expect = 'out', ordered = true, rows = [{{ orders = 3 }}, {{ orders = 4 }}] }},
        ]"
    )));
}

#[test]
fn due_rows_reach_a_downstream_window_before_the_row_that_made_them_due() {
    assert_spec_tests_pass(&format_spec(&format!(
        "{LEFT_JOIN}route.Record = 'minutes'
        [cells.minutes]
        type = 'window'
        time = 't'
        size = '1m'
        wait = '0s'
        select.orders = 'sum(\"order\")'
        route.AggregationResult = 'out'
        [[tests]]
        name = 'null key'
        steps = [
          {{ send = 'orders', rows = [{{ id = 1, v = 1, t = 1800000000 }}] }},
          {{ send = 'payments', rows = [{{ id = 9, v = 9, t = 1800003000 }}] }},
          {{ send = 'orders', rows = [{{ v = 2, t = 1800003000 }}] }},
          {{ advance = '2m' }},
          {{ advance = '2h' }},
          {{ expect = 'out', ordered = true, rows = [{{ orders = 1 }}, {{ orders = 2 }}] }},
        ]"
    )));
}

#[test]
fn ttl_forgets_an_idle_key_and_emits_its_unmatched_rows() {
    assert_spec_tests_pass(&format_spec(
        "kind = 'left'\nttl = '1h'\nroute.Record = 'out'
        [[tests]]
        name = 'ttl'
        steps = [
          { send = 'orders', rows = [{ id = 1, v = 1 }, { id = 2, v = 2 }, { id = 3, v = 3 }] },
          { advance = '59m' },
          { send = 'payments', rows = [{ id = 1, v = 10 }] },
          { erase = { id = 3 } },
          { restart = true },
          { advance = '1m' },
          { expect = 'out', ordered = true, rows = [{ order = 1, payment = 10 }, { order = 2, payment = 0 }] },
          { send = 'payments', rows = [{ id = 1, v = 11 }, { id = 2, v = 20 }, { id = 3, v = 30 }] },
          { expect = 'out', rows = [{ order = 1, payment = 11 }] },
          { advance = '1h' },
          { send = 'payments', rows = [{ id = 1, v = 12 }] },
          { expect = 'out', rows = [] },
        ]",
    ));
}

#[test]
fn unbounded_input_needs_a_bound_on_the_state() {
    let settings = "time = ['t', 't']\nbetween = ['0s', '10m']\nroute.Record = 'out'";
    let case = TestCase::new(format_spec(settings));
    let output = run_command(&mut case.weir_command(&["check", "spec.toml"]));
    assert_ne!(output.status, 0);
    assert_mentions(&output.stderr, &["unbounded", "`ttl`"]);
}
