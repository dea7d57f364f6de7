//! `weir group`, `weir init`, `weir graph`, the schema and the help.

use proptest::prelude::*;

use crate::support::{CommandOutput, TestCase, assert_mentions, run_command, seeded_config};

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
fn capture_stdout(case: &TestCase, args: &[&str]) -> String {
    let CommandOutput {
        status,
        stdout,
        stderr,
    } = run_command(&mut case.weir_command(args));
    assert_eq!(status, 0, "{stderr}\n{}", case.spec);
    stdout
}

/// Runs `weir group` on one file. Returns the output lines joined by ` | `, or standard error.
#[track_caller]
fn run_group(name: &str, bytes: impl AsRef<[u8]>, args: &[&str]) -> Result<String, String> {
    let case = TestCase::new("").with_file(name, bytes);
    let CommandOutput {
        status,
        stdout,
        stderr,
    } = run_command(case.weir_command(&["group", "-q", name]).args(args));
    if status == 0 {
        Ok(stdout.trim().replace('\n', " | "))
    } else {
        Err(stderr)
    }
}

const SUM_BY_SHOP: [&str; 4] = ["--by", "shop", "--select", "total=sum(amount)"];

#[test]
fn group_gives_the_same_totals_for_every_export_dialect() {
    let utf16: Vec<u8> = "\u{feff}shop\tamount\r\n007\t1200.50\r\n7\t3.25\r\n007\t1\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let files: [(&str, &[u8]); 8] = [
        ("in.csv", b"shop,amount\n007,1200.50\n7,3.25\n007,1\n"),
        ("in.csv", b"Sales by shop;;\n;;\n Shop ;Note;AMOUNT\n007;a, b;1.200,50\n;;\n7;;3,25\n007;;1"),
        ("in.csv", b"Exported,2026-05-04\n\n,shop,amount\n0,007,\"1,200.50\"\n1,7,3.25\n2,007,1\n"),
        ("in.txt", b"shop|amount\r007|1 200,50\r7|3,25\r007|1\r"),
        ("in.csv", &utf16),
        (
            "in.jsonl",
            b"{\"shop\":\"007\",\"amount\":1200.50}\n{\"shop\":7,\"amount\":3.25}\n{\"shop\":\"007\",\"amount\":1}",
        ),
        ("in.log", b"[{\"shop\":\"007\",\"amount\":1201.50},\n{\"shop\":\"7\",\"amount\":3.25}]"),
        ("in.csv", b"shop, amount\n007, 1201.50\n7, 3.25\n7, \\N\n"),
    ];
    for (name, bytes) in files {
        assert_eq!(
            run_group(name, bytes, &SUM_BY_SHOP).as_deref(),
            Ok("shop,total | 007,1201.50 | 7,3.25"),
            "{}",
            String::from_utf8_lossy(bytes)
        );
    }
}

#[test]
fn group_names_the_flag_that_resolves_an_ambiguous_column() {
    let csv = "shop;amount;day;n\na;1,234;03/04/2026;n/a\na;2,500;05/04/2026;2\n";
    let aggregate = |select: &str, flags: &[&str]| {
        run_group("in.csv", csv, &[&["--select", select], flags].concat())
    };
    assert_mentions(
        &aggregate("sum(amount)", &[]).unwrap_err(),
        &["`1,234` can be read in more than one way", "--decimal"],
    );
    assert_mentions(
        &aggregate("min(month(day))", &[]).unwrap_err(),
        &["day or the month first", "--type"],
    );
    assert_mentions(
        &aggregate("sum(n)", &[]).unwrap_err(),
        &["`n/a`", "--nulls"],
    );
    assert_mentions(
        &aggregate("sum(amonut)", &[]).unwrap_err(),
        &["did you mean `amount`"],
    );
    assert_eq!(
        aggregate("x=sum(amount)", &["--decimal", ","]).unwrap(),
        "x | 3.734"
    );
    assert_eq!(
        aggregate("x=sum(amount)", &["--thousands", ","]).unwrap(),
        "x | 3734"
    );
    assert_eq!(
        aggregate(
            "x=max(month(day)) + sum(n)",
            &["--type", "day=%d/%m/%Y", "--nulls", "n/a"]
        )
        .unwrap(),
        "x | 6"
    );
}

#[test]
fn group_infers_the_date_order_from_an_unambiguous_value() {
    assert_eq!(
        run_group(
            "in.csv",
            "day\n03/04/2026\n13/04/2026",
            &["-s", "x=min(day)"]
        )
        .unwrap(),
        "x | 2026-04-03T00:00:00Z"
    );
}

#[test]
fn group_reports_a_row_after_the_sample_that_does_not_match_the_type() {
    for (row, expected_message) in [
        ("007,1", "would become `7`"),
        ("7,1.5", "not a whole number"),
        ("x,1", "not a number"),
    ] {
        let message = run_group(
            "in.csv",
            format!("shop,amount\n{}{row}\n", "7,1\n".repeat(30_000)),
            &SUM_BY_SHOP,
        )
        .unwrap_err();
        assert_mentions(
            &message,
            &["in.csv, line 30002", expected_message, "--type"],
        );
    }
}

#[test]
fn group_reads_stdin_and_accepts_aggregate_clauses() {
    let case = TestCase::new("").with_file(
        "in",
        "{\"who\":{\"id\":1},\"Unit Price\":2}\n{\"who\":{\"id\":2},\"Unit Price\":5}\n{\"who\":{\"id\":2}}\n",
    );
    let run_piped = |args: &[&str]| {
        run_command(
            case.weir_command(&[&["group", "-q", "-"], args].concat())
                .stdin(std::fs::File::open(case.path("in")).unwrap()),
        )
        .stdout
    };
    assert_eq!(run_piped(&[]), "count\n3\n");
    let clauses = [
        "-b",
        "who.id",
        "-s",
        "top=max(\"unit price\")",
        "-w",
        "who.id > 0",
        "--order-by",
        "top desc",
        "--limit",
        "1",
        "-f",
        "jsonl",
    ];
    assert_eq!(run_piped(&clauses), "{\"who.id\":2,\"top\":5}\n");
}

#[test]
fn init_generates_a_valid_spec_for_any_column_names() {
    let csv = "Report\n\nUnit Price;order;it's ${x};2026;Shop;at\n1,50;1;\"a\nb\";5;north;24/05/2026\n2,25;2;c;6;north;01/06/2026\n";
    let mut case = TestCase::new("").with_file("my data.csv", csv);
    case.spec = capture_stdout(&case, &["init", "my data.csv"]);
    assert_mentions(
        &case.spec,
        &[
            "decimal = \",\"",
            "fields.unit_price = { type = \"decimal(38,2)\", from = \"Unit Price\" }",
            "%d/%m/%Y",
        ],
    );
    let rows = capture_stdout(&case, &["run", "spec.toml"]);
    assert!(
        rows.contains("total_unit_price") && rows.contains("c,1,2.25,2,6"),
        "{rows}{}",
        case.spec
    );
}

proptest! {
    #![proptest_config(seeded_config(24))]

    /// A number may gain trailing zeros, but two distinct keys must never become one group.
    #[test]
    fn inference_preserves_distinct_keys(values in prop::collection::btree_set("0?[1-9][0-9]{0,22}(\\.[0-9]{0,20}[1-9])?|[1-9][eE][0-9]|\\+[1-9][0-9]", 1..4)) {
        let rows = run_group("in.csv", values.iter().fold("k\n".to_owned(), |csv, value| csv + value + "\n"), &["--by", "k"]).unwrap();
        let normalize_key = |row: &str| {
            let key = row.trim_end_matches(",1");
            if key.contains('.') { key.trim_end_matches('0').trim_end_matches('.') } else { key }.to_owned()
        };
        prop_assert_eq!(rows.split(" | ").skip(1).map(normalize_key).collect::<std::collections::BTreeSet<_>>(), values);
    }
}

#[test]
fn graph_includes_every_cell_and_route() {
    let spec = concat!(env!("CARGO_MANIFEST_DIR"), "/specs/usage_billing.toml");
    let [mermaid, dot] = ["mermaid", "dot"]
        .map(|format| capture_stdout(&TestCase::new(""), &["graph", spec, "--format", format]));
    assert_mentions(
        &mermaid,
        &[
            "flowchart LR",
            "[\"invoices<br/><i>aggregate</i>\"]",
            "-.->|AggregationRelease, AggregationReset|",
        ],
    );
    let solid_edge_count = mermaid.matches("-->").count();
    let total_edge_count = dot.matches(" -> ").count();
    assert_eq!(solid_edge_count, 12);
    assert_eq!(total_edge_count, 13);
}

#[test]
fn every_command_has_an_example_and_a_completion() {
    let case = TestCase::new("");
    let help = capture_stdout(&case, &["--help"]);
    let completions = capture_stdout(&case, &["completions", "fish"]);
    let listed_commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed_commands
        .filter(|command| *command != "help")
        .collect();
    assert!(commands.len() > 20);
    for command in commands {
        assert_mentions(
            &capture_stdout(&case, &[command, "--help"]),
            &["Example", &format!("  weir {command} ")],
        );
        assert_mentions(&completions, &[&format!("-a \"{command}\"")]);
    }
}

#[test]
fn committed_json_schema_is_current() {
    let schema = capture_stdout(&TestCase::new(""), &["schema"]);
    assert!(
        schema == include_str!("../specs/weir.schema.json"),
        "run `weir schema > specs/weir.schema.json`"
    );
}

#[test]
fn group_requires_a_policy_for_a_total_row_unless_it_is_quoted() {
    let aggregate = |label: &str, flags: &[&str]| {
        run_group(
            "in.csv",
            format!("shop;amount\na;1\nb;2\n{label};3\n;\n"),
            &[&SUM_BY_SHOP[..], flags].concat(),
        )
    };
    for label in ["Total", "TOTAL:", "Grand Total ", "Summe"] {
        assert_mentions(
            &aggregate(label, &[]).unwrap_err(),
            &["in.csv, line 4", "totals of others", "--total-rows"],
        );
        assert_eq!(
            aggregate(label, &["--total-rows", "skip"]).unwrap(),
            "shop,total | a,1 | b,2"
        );
    }
    assert_eq!(
        aggregate("Totality", &[]).unwrap(),
        "shop,total | Totality,3 | a,1 | b,2"
    );
    let written = aggregate("Total", &["--total-rows", "keep"]).unwrap();
    assert_eq!(written, "shop,total | \"Total\",3 | a,1 | b,2");
    assert_eq!(
        run_group(
            "in.csv",
            written.replace(" | ", "\n"),
            &["-b", "shop", "-s", "total=sum(total)"]
        )
        .unwrap(),
        written
    );
}

#[test]
fn group_refuses_a_header_that_could_be_a_record() {
    for csv in [
        "a,1,2.5\nb,2,3.5\n",
        "Account,12345\nPeriod,March\n\nshop,amount\na,1\n",
    ] {
        assert_mentions(
            &run_group("in.csv", csv, &[]).unwrap_err(),
            &["would be its header", "--type"],
        );
    }
    assert_eq!(
        run_group(
            "in.csv",
            "Account,12345\n\nshop,amount\na,1\n",
            &["--type", "shop=string"]
        )
        .unwrap(),
        "count | 1"
    );
}

#[test]
fn init_renames_a_column_whose_name_would_parse_as_a_number() {
    let case = TestCase::new("").with_file("in.csv", "shop,2024-01\na,1\na,2\n");
    let spec = capture_stdout(&case, &["init", "in.csv"]);
    let rows = capture_stdout(
        &case.with_file("generated.toml", spec),
        &["run", "-q", "generated.toml"],
    );
    assert!(rows.ends_with("2,3\n"), "{rows}");
}

#[test]
fn group_treats_a_point_as_ambiguous_in_semicolon_csv() {
    let aggregate = |rows: &str, flags: &[&str]| {
        run_group(
            "in.csv",
            format!("shop;amount\n{rows}"),
            &[&SUM_BY_SHOP[..], flags].concat(),
        )
    };
    assert_mentions(
        &aggregate("a;1.234\na;5", &[]).unwrap_err(),
        &["`1.234` can be read in more than one way"],
    );
    assert_eq!(
        aggregate("a;1.234\na;5", &["--decimal", "."]).unwrap(),
        "shop,total | a,6.234"
    );
    assert_eq!(
        aggregate("a;1.234\na;5", &["--thousands", "."]).unwrap(),
        "shop,total | a,1239"
    );
    assert_eq!(
        aggregate("a;1.234\na;0.5", &[]).unwrap(),
        "shop,total | a,1.734"
    );
}
