//! Runs the `[[tests]]` of a spec, with a simulated clock and without the spec's connectors.

mod columns;
mod compare;
mod error;
mod harness;
mod rows;

use std::path::Path;

use compare::{RowOrder, compare_rows, describe_unexpected_rejections};
use error::TestError;
use harness::TestHarness;
use weir_core::state::StoredBatch;
use weir_core::time::{Duration, TimeFormat, TimeGrid, Zone};
use weir_core::{Control, ErasedKey, KeyCondition, ParseError, Registry, Value};
use weir_spec::{Mode, Rows, Spec, Step, Test};

/// Late enough that all test data is in the past.
const DEFAULT_CLOCK: &str = "2100-01-01T00:00:00Z";

pub struct TestFailure {
    /// The line of the failed step in the spec, if a step failed.
    pub line: Option<usize>,
    pub message: String,
}

impl From<TestError> for TestFailure {
    fn from(error: TestError) -> Self {
        Self {
            line: None,
            message: error.to_string(),
        }
    }
}

/// Runs `test`. The paths in its steps are relative to `spec_directory`.
pub fn run_test(
    spec: &Spec,
    spec_directory: &Path,
    test: &Test,
    registry: &Registry,
) -> Result<(), TestFailure> {
    let mut harness = start_harness(spec, test, registry)?;
    for step in &test.steps {
        if let Err(error) = run_step(step.get_ref(), &mut harness, spec_directory) {
            let mut message = error.to_string();
            // Rejected records are often the cause of the failure.
            if let Ok(rejected) = harness.take_rejected()
                && let Some(description) = describe_unexpected_rejections(&rejected)
            {
                message += &format!("\n{description}");
            }
            return Err(TestFailure {
                line: Some(spec.get_line_number(step.span().start)),
                message,
            });
        }
    }
    match describe_unexpected_rejections(&harness.take_rejected()?) {
        Some(message) => Err(TestFailure {
            line: None,
            message,
        }),
        None => Ok(()),
    }
}

fn start_harness<'a>(
    spec: &Spec,
    test: &Test,
    registry: &'a Registry,
) -> Result<TestHarness<'a>, TestError> {
    let mut spec = spec.clone().mode(Mode::Either);
    for (name, value) in &test.params {
        spec = spec.default_param(name, to_plain_text(value));
    }
    let clock = test
        .clock
        .as_ref()
        .map_or(DEFAULT_CLOCK.into(), to_plain_text);
    let start_time =
        parse_timestamp(&clock).map_err(|error| TestError::Invalid(format!("`clock`: {error}")))?;
    let steps: Vec<_> = test.steps.iter().map(|step| step.get_ref()).collect();
    let has_assertion = steps
        .iter()
        .any(|step| step.expect.is_some() || step.state.is_some() || step.rejected.is_some());
    if !has_assertion {
        return Err(TestError::Invalid(
            "the test checks nothing; add a step with `expect` or `state`".into(),
        ));
    }
    let fed_sources = steps.iter().filter_map(|step| step.send.clone()).collect();
    TestHarness::start(spec, registry, start_time, fed_sources)
}

fn run_step(
    step: &Step,
    harness: &mut TestHarness<'_>,
    spec_directory: &Path,
) -> Result<(), TestError> {
    let order = if step.ordered == Some(true) {
        RowOrder::Exact
    } else {
        RowOrder::Any
    };
    let check_rows = |label: &str, actual: StoredBatch, expected: &Option<Rows>| match expected {
        Some(expected) => {
            compare_rows(expected, &actual, order).map_err(|error| error.with_context(label))
        }
        None => Ok(()),
    };
    let condition = step.condition.clone().map(KeyCondition::Sql);
    if let (Some(source), Some(file)) = (&step.send, &step.file) {
        harness.send_file(source, &spec_directory.join(file))
    } else if let (Some(source), Some(rows)) = (&step.send, &step.rows) {
        send_rows(harness, source, rows)
    } else if let Some(value) = &step.advance {
        harness.advance_clock(resolve_advance(harness.get_time(), &to_plain_text(value))?)
    } else if let Some(cell) = &step.release {
        let resets = step.reset == Some(true.into());
        harness.send_command(cell, Control::new(true, resets).with_condition(condition))
    } else if let Some(cell) = &step.reset {
        let command = Control::new(false, true).with_condition(condition);
        harness.send_command(&to_plain_text(cell), command)
    } else if let Some((field, value)) = step.erase.iter().flatten().next() {
        harness.erase_key(&ErasedKey {
            field: field.clone(),
            value: to_plain_text(value),
        })
    } else if step.restart == Some(true) {
        harness.restart_system()
    } else if let Some(cell) = &step.expect {
        check_rows(&format!("`{cell}`"), harness.take_output(cell)?, &step.rows)
    } else if let Some(cell) = &step.state {
        let actual = harness.query_state(cell, step.per.clone())?;
        check_rows(&format!("`{cell}`"), actual, &step.rows)
    } else if step.rejected.is_some() {
        check_rows(
            "the rejected rows",
            harness.take_rejected()?,
            &step.rejected,
        )
    } else {
        harness.end_input()
    }
}

fn send_rows(harness: &mut TestHarness<'_>, source: &str, rows: &Rows) -> Result<(), TestError> {
    columns::check_columns(rows, harness.get_input_names(source)).map_err(|error| {
        TestError::from(error).with_context(&format!("the rows for `{source}`"))
    })?;
    let file = rows::write_temporary_file(rows).map_err(TestError::TemporaryFile)?;
    harness.send_file(source, file.path()).map_err(|error| {
        // The path of the temporary file means nothing to the user.
        TestError::Failed(
            error
                .to_string()
                .replace(&*file.path().to_string_lossy(), "the rows"),
        )
    })
}

/// Returns `value` as it would be written after `-p NAME=`.
fn to_plain_text(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        value => value.to_string(),
    }
}

fn parse_timestamp(text: &str) -> Result<i64, ParseError> {
    TimeFormat::default().parse(text.as_bytes())
}

/// Returns the target of an `advance` step, whose `text` is a timestamp or a duration from `now`.
fn resolve_advance(now: i64, text: &str) -> Result<i64, TestError> {
    let target = parse_timestamp(text)
        .or_else(|_| add_duration(now, text))
        .map_err(|error| {
            TestError::Invalid(format!("`advance` takes a duration or a time: {error}"))
        })?;
    if target < now {
        return Err(TestError::Invalid(format!(
            "the clock is at {} already; set the test's `clock` to an earlier time",
            Value::Time(now)
        )));
    }
    Ok(target)
}

fn add_duration(now: i64, text: &str) -> Result<i64, weir_core::ConfigError> {
    let duration: Duration = text.parse()?;
    if let Ok(micros) = duration.to_fixed_micros() {
        return Ok(now.saturating_add(micros));
    }
    // The length of a month or a year depends on the calendar.
    Ok(TimeGrid::new(duration, Duration::default(), Zone::default())?.add_steps(now, 1))
}
