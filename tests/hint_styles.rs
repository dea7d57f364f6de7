//! The errors of commands that generate a spec name flags and inputs, and quote data unchanged.

use std::fs::File;

use crate::support::{TestCase, assert_mentions, run_command};

/// Runs `weir group` on `csv` as standard input, and returns its error message.
fn group_invalid_stdin(csv: &[u8], flags: &[&str]) -> String {
    let case = TestCase::new("").with_file("in.csv", csv);
    let mut command = case.weir_command(&["group", "-", "--select", "total=sum(v)"]);
    command
        .args(flags)
        .stdin(File::open(case.path("in.csv")).unwrap());
    let output = run_command(&mut command);
    assert_ne!(output.status, 0, "{}", output.stdout);
    output.stderr
}

#[test]
fn group_names_the_flag_of_a_setting() {
    let cases: [(&[u8], &str); 5] = [
        (b"k,v\na,1\na,none\n", "list it in `--nulls`"),
        (
            b"k,v\na,1\na,\"1,5,5\"\n",
            "`--decimal` names the decimal mark, and `--thousands`",
        ),
        (b"k,v\na,1\nb,2\nTotal,3\n", "set `--total-rows`"),
        (b"k,v\na,1\n\"a\\\"b\",2\n", "set `--escape '\\'`"),
        (b"k,v\na,1\n\xe9,2\n", "set `--encoding`"),
    ];
    for (csv, expected_hint) in cases {
        let flags = ["--by", "k", "--type", "v=int", "--type", "k=string"];
        assert_mentions(&group_invalid_stdin(csv, &flags), &[expected_hint]);
    }
}

#[test]
fn group_quotes_a_value_that_equals_a_spec_key_unchanged() {
    let message = group_invalid_stdin(b"k,v\na,1\na,encoding\n", &["--type", "v=int"]);
    assert_mentions(&message, &["`encoding`"]);
}

#[test]
fn group_names_standard_input_instead_of_its_temporary_copy() {
    let cases: [(&[u8], &str); 4] = [
        (b"", "standard input: it is empty"),
        (b"v,v\n1,2\n", "standard input, line 1"),
        (b"k,v\na,1\na,x\n", "standard input, line 3"),
        (b"PAR1 truncated", "from standard input"),
    ];
    for (input, expected_location) in cases {
        let message = group_invalid_stdin(input, &[]);
        assert_mentions(&message, &[expected_location]);
        assert!(!message.contains("weir-input"), "{message}");
    }
}

#[test]
fn geo_suggests_no_spec_key() {
    for (csv, expected_text) in [
        ("a,b\n1,2\n", "see `--input-class`"),
        (
            "id,latitude,longitude,source,timestamp\n1,none,2,s,2026-05-04T10:00:00Z\n",
            "`none`",
        ),
    ] {
        let case = TestCase::new("").with_file("in.csv", csv);
        let message = run_command(&mut case.weir_command(&["geo", "grid", "-i", "in.csv"])).stderr;
        assert_mentions(&message, &[expected_text]);
        for spec_key in ["`required = false`", "`nulls`", "route.Rejected"] {
            assert!(!message.contains(spec_key), "{message}");
        }
    }
}
