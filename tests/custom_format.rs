//! A format that another crate registers: the LTSV of `examples/custom_format.rs`.

#[allow(dead_code, reason = "the example has a `main`")]
#[path = "../examples/custom_format.rs"]
mod example;

use weir::cell::IngestRequest;
use weir::format::RegisterFormat;
use weir::{Registry, Spec, System};

use crate::support::{TestCase, assert_mentions, test_options};

const COPY_SPEC: &str = "
    [cells.in]
    type = 'file_source'
    path = 'in.ltsv'
    fields = { host = 'string', size = 'int' }
    route.Record = 'out'
    route.Rejected = 'rejects'
    [cells.out]
    type = 'file_sink'
    path = 'out.txt'
    format = 'ltsv'
    [cells.rejects]
    type = 'file_sink'
    path = 'rejects.jsonl'";

fn create_registry() -> Registry {
    let mut registry = weir::registry();
    registry.add_format(example::Ltsv);
    registry
}

#[test]
fn files_are_read_by_extension_and_written_by_name() {
    let input = "size:1\thost:a\nhost:b\nhost:c\tsize:many\nno label\r\nhost:d\tsize:4";
    let case = TestCase::new(COPY_SPEC)
        .with_file("copy.toml", COPY_SPEC)
        .with_file("in.ltsv", input);
    let spec = Spec::read(case.path("copy.toml")).unwrap();
    System::run(spec.load(&create_registry()).unwrap(), &test_options(2, 1)).unwrap();

    let expected_output = "host:a\tsize:1\nhost:b\nhost:d\tsize:4\n";
    assert_eq!(case.read_text("out.txt"), expected_output);
    assert_eq!(case.read_rows("rejects.jsonl").len(), 2);
    let expected_errors = ["is not a number", "a value has no label"];
    assert_mentions(&case.read_text("rejects.jsonl"), &expected_errors);
}

#[test]
fn requests_are_decoded_by_content_type() {
    let registry = create_registry();
    let settings = toml::de::ValueDeserializer::parse("{ fields = { size = 'int' } }").unwrap();
    let settings = registry.get("http_source").unwrap().parse(settings);
    let mut context = weir::cell::BuildContext {
        extensions: registry.extensions().clone(),
        ..Default::default()
    };
    let cell = settings.unwrap().build(&mut context).unwrap();
    let source = cell.role.as_source().unwrap().clone();
    let request = IngestRequest {
        body: b"size:1\nsize:2".into(),
        headers: &[("content-type", b"text/x-ltsv")],
        lines_before: 0,
        max_bytes: 1000,
    };
    let decoded = source.into_request_decoder().unwrap().decode(request);
    assert_eq!(decoded.ok().unwrap().output.counts.passed, 2);
}

#[test]
fn an_unregistered_format_is_reported_at_load() {
    let expected = ["unknown format `ltsv`"];
    TestCase::new(COPY_SPEC).assert_fails(&expected);
}
