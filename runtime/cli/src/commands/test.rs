//! `weir test`: runs the tests in specs, and prints their outcomes.

use std::path::{Path, PathBuf};

use clap::Args;
use weir_core::text::escape_control_characters;
use weir_core::{ConfigError, Registry};
use weir_spec::{Mode, Spec};

use crate::error::{CliError, CliResult};
use crate::output::print_stdout;
use crate::spec_args::Assignment;
use crate::testing::run_test;

#[derive(Args)]
pub struct TestArgs {
    /// The TOML files of the systems, or directories that contain them
    #[arg(required = true, value_name = "SPEC|DIR")]
    specs: Vec<PathBuf>,
    /// Set a parameter in each spec that declares it
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    params: Vec<Assignment>,
    /// Run only the tests whose name contains this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

#[derive(Default)]
struct TestCounts {
    passed: usize,
    failed: usize,
}

pub fn run_tests(args: &TestArgs, registry: &Registry) -> CliResult {
    let mut paths = Vec::new();
    for path in &args.specs {
        paths.extend(weir_daemon::list_spec_files(path)?);
    }
    let specs: Vec<_> = paths.iter().map(Spec::read).collect::<Result<_, _>>()?;
    let name_filter = args.only.as_deref().unwrap_or_default();
    let mut counts = TestCounts::default();
    for (path, spec) in paths.iter().zip(&specs) {
        let mut spec = spec.clone();
        for Assignment { name, value } in &args.params {
            // A parameter that no spec declares is passed on, so that loading reports it.
            if spec.uses_param(name) || !specs.iter().any(|other| other.uses_param(name)) {
                spec = spec.param(name, value);
            }
        }
        run_spec_tests(path, &spec, name_filter, registry, &mut counts)?;
    }
    match counts {
        TestCounts {
            passed: 0,
            failed: 0,
        } => Err(ConfigError::new("there is no test to run")
            .with_hint("add one under `[[tests]]`, with a `name` and `steps`")
            .into()),
        TestCounts { passed, failed: 0 } => print_stdout(format!("\n{passed} passed\n")),
        TestCounts { passed, failed } => Err(CliError::Failed(format!(
            "{failed} failed, {passed} passed"
        ))),
    }
}

fn run_spec_tests(
    path: &Path,
    spec: &Spec,
    name_filter: &str,
    registry: &Registry,
    counts: &mut TestCounts,
) -> CliResult {
    let tests = spec.parse_tests()?;
    // If a test sets parameters, the spec may not load without them.
    if tests.iter().all(|test| test.params.is_empty()) {
        spec.clone().mode(Mode::Either).load(registry)?;
    }
    let suffix = if tests.is_empty() {
        " has no tests"
    } else {
        ""
    };
    print_stdout(format!("{}{suffix}\n", path.display()))?;
    let spec_directory = path.parent().unwrap_or(Path::new(""));
    for test in tests.iter().filter(|test| test.name.contains(name_filter)) {
        let name = escape_control_characters(&test.name);
        match run_test(spec, spec_directory, test, registry) {
            Ok(()) => {
                counts.passed += 1;
                print_stdout(format!("  ok      {name}\n"))?;
            }
            Err(failure) => {
                counts.failed += 1;
                let details = match failure.line {
                    Some(line) => format!("{}:{line}: {}", path.display(), failure.message),
                    None => failure.message,
                };
                let details = textwrap::indent(&details, "    ");
                print_stdout(format!("  FAILED  {name}\n{details}\n"))?;
            }
        }
    }
    Ok(())
}
