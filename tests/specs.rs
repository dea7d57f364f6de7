//! Spec loading: valid specs, and the diagnostics of invalid ones.

use weir::Spec;

use crate::support::{
    CommandOutput, OUT, TestCase, assert_mentions, file_source_spec, run_command,
};

const FIELDS: &str = "k = 'string', v = 'int'";

#[test]
fn all_errors_are_reported_with_line_and_hint() {
    let spec = file_source_spec(
        "in.csv",
        "k = 'string', quantity = 'int', t = 'timstamp'",
        "['a', 'b', 'c']",
    ) + "[cells.a]
type = 'aggregate'
group_by = ['key']
select.total = 'sum(quantty)'
select.k2 = 'quantity'
release_on_end_data = true
route.AggregationResult = 'out'
[cells.b]
type = 'aggregate'
limit = 'ten'
emit = 'some'
grup_by = ['k']
route.Record = 'out'
[cells.c]
type = 'filtre'
route.Record = 'outt'"
        + OUT;
    let expected_texts = [
        "spec.toml:4:",
        "did you mean `timestamp`",
        "unknown field `key`",
        "spec.toml:9:",
        "sum(quantty)",
        "did you mean `quantity`",
        "add it to `group_by`",
        "\"ten\"",
        "`some`",
        "did you mean `group_by`",
        "does not send `Record`",
        "did you mean `filter`",
        "did you mean `out`",
        "has 10 problems",
    ];
    TestCase::new(spec).assert_fails(&expected_texts);
}

#[test]
fn invalid_key_does_not_hide_downstream_errors() {
    let case = TestCase::through_cell(
        "k = 'strng', v = 'int'",
        "",
        "aggregate",
        "groupby = 'k'\nselect.n = 'sum(w)'\nrelease_on_end_data = true",
    );
    let case = TestCase {
        spec: case.spec.replacen("path", "nulls = 3\npth", 1),
        ..case
    };
    case.assert_fails(&[
        "`pth`",
        "`strng`",
        "`groupby`",
        "field `w`",
        "has 5 problems",
    ]);
}

#[test]
fn invalid_topologies_are_rejected() {
    let filter = |name: &str, to: &str| {
        format!("[cells.{name}]\ntype = 'filter'\nwhere = 'v > 0'\nroute.Record = {to}\n")
    };
    let sum = "[cells.a]\ntype = 'aggregate'\nselect.v = 'sum(v)'\n";
    let cases = [
        (
            "'a'",
            filter("a", "'b'") + &filter("b", "['a', 'out']"),
            "cycle: a → b → a",
        ),
        ("'out'", filter("a", "'out'"), "no records are routed to it"),
        (
            "'a'",
            format!("{sum}route.AggregationResult = 'out'"),
            "release_on_end_data",
        ),
        (
            "['a', 'out']",
            format!("{sum}release_on_end_data = true"),
            "is not routed to any cell",
        ),
        (
            "['a', 'out']",
            "[cells.a]\ntype = 'map'\nset.v = 'v / 2'\nroute.Record = 'out'".into(),
            "`v` is int from `in`, but float from `a`",
        ),
        (
            "['a', 'b']",
            filter("b", "'a'")
                + "[cells.a]\ntype = 'join'\ntable = 'b'\non = ['k', 'v']\nroute.Record = 'out'",
            "both its table and its records",
        ),
        (
            "'a'",
            "[cells.a]\ntype = 'trigger'\nreset_when = 'v = 0'\nroute.Record = 'out'".into(),
            "has no route",
        ),
        (
            "'a'",
            "[cells.a]\ntype = 'trigger'\nreset_when = 'v = 0'\nroute.AggregationReset = 'out'"
                .into(),
            "does not receive `AggregationReset`",
        ),
        (
            "['a', 'out']",
            "[cells.a]\ntype = 'file_sink'\npath = './in.csv'".into(),
            "is read by `in`",
        ),
        (
            "['a', 'out']",
            "[cells.a]\ntype = 'file_sink'\npath = 'out.jsonl'".into(),
            "is written by `a`",
        ),
        (
            "['a', 'b', 'out']",
            "[cells.a]\ntype = 'file_sink'\n[cells.b]\ntype = 'file_sink'".into(),
            "would be mixed",
        ),
        ("['out', 'out']", String::new(), "listed twice"),
        ("'out'", "after = 'in'".into(), "must be read before"),
        ("'out'", "delimiter = “;”".into(), "straight quotes"),
    ];
    for (to, cells, cause) in cases {
        TestCase::new(file_source_spec("in.csv", FIELDS, to) + &cells + OUT)
            .with_file("in.csv", "")
            .assert_fails(&[cause]);
    }
}

#[test]
fn after_overrides_source_order() {
    let case = |keys: &str| {
        let second =
            file_source_spec("second.csv", FIELDS, "'out'").replace("cells.in", "cells.second");
        TestCase::new(file_source_spec("in.csv", FIELDS, "'out'") + keys + &second + OUT)
            .with_file("in.csv", "k,v\na,1")
            .with_file("second.csv", "v,k\n2,b")
    };
    assert_eq!(
        (
            case("").summarize_output(),
            case("after = 'second'\n").summarize_output()
        ),
        ("a 1 | b 2".into(), "b 2 | a 1".into())
    );
}

#[test]
fn parameters_keep_their_type_and_stay_text_inside_quotes() {
    let spec = "[params]\ninput = 'in.csv'\ntop = 1\nname = 'a'\nkeys = ['k']\n".to_owned()
        + &file_source_spec("${input}", FIELDS, "'sums'")
        + r#"[cells.sums]
           type = 'aggregate'
           where = "k <> '${name}' and k <> '${env.SKIP}' and k <> '$${x}'"
           group_by = '${keys}'
           limit = '${top}'
           release_on_end_data = true
           route.AggregationResult = 'out'
           [cells.out]
           type = 'file_sink'"#;
    let case = TestCase::new("")
        .with_file("job/spec.toml", spec)
        .with_file("job/in.csv", "k,v\na,1\nb,1\nc,1\nd,1")
        .with_file("in.csv", "k,v\na,1\nit's,1\n${x},1\ny,1\nz,1");
    let run = |args: &[&str]| {
        run_command(
            case.weir_command(&["run", "job/spec.toml"])
                .args(args)
                .env("SKIP", "b"),
        )
    };
    assert_eq!(run(&[]).stdout, "k\nc\n");
    assert_eq!(
        run(&["-p", "input=in.csv", "-p", "top=2", "-p", "name=it's"]).stdout,
        "k\na\ny\n"
    );
    assert_eq!(
        run(&["--input", "in=in.csv", "-p", "keys=['v']"]).stdout,
        "v\n1\n"
    );
    assert_mentions(
        &run(&["-p", "inptu=x"]).stderr,
        &["unknown parameter `inptu`", "`input`"],
    );
    assert_mentions(
        &run_command(&mut case.weir_command(&["check", "job/spec.toml"])).stderr,
        &["`SKIP` is not set"],
    );
}

#[test]
fn environment_values_are_redacted() {
    let case = TestCase::new(file_source_spec("${env.SECRET}.csv", FIELDS, "'out'") + OUT);
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(
        case.weir_command(&["run", "spec.toml"])
            .env("SECRET", "hunter2"),
    );
    assert!(
        status == 1 && message.contains("${env.SECRET}.csv") && !message.contains("hunter2"),
        "{message}"
    );
}

#[test]
fn every_shipped_spec_runs() {
    let specs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/specs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in specs.filter(|path| {
        path.extension()
            .is_some_and(|extension| extension == "toml")
    }) {
        let plan = Spec::read(&path)
            .unwrap()
            .mode(weir::Mode::Either)
            .load(&weir::registry())
            .unwrap();
        if plan.is_serving {
            continue;
        }
        let CommandOutput {
            status,
            stdout: rows,
            stderr: message,
        } = run_command(TestCase::new("").weir_command(&["run"]).arg(&path));
        assert!(
            status == 0 && rows.lines().count() > 2 && message.contains(" 0 rejected"),
            "{path:?}: {message}"
        );
    }
}
