//! `weir check`: validates a spec and its tests.

use weir_core::Registry;
use weir_spec::Mode;

use crate::error::CliResult;
use crate::output::print_stdout;
use crate::spec_args::SpecArgs;

pub fn check_spec(args: &SpecArgs, registry: &Registry) -> CliResult {
    let spec = args.read_spec(Mode::Either)?;
    let plan = spec.load(registry)?;
    spec.parse_tests()?;
    let command = if plan.is_serving { "serve" } else { "run" };
    let mut text = format!("`{}` is ready to {command}.\n", plan.name);
    for node in &plan.nodes {
        text += &format!("\n{} ({})", node.name, node.kind);
        let receivers: Vec<_> = node
            .routes
            .iter()
            .map(|route| plan.nodes[route.to].name.as_str())
            .collect();
        if !receivers.is_empty() {
            text += &format!(" → {}", receivers.join(", "));
        }
        if !node.built.fields.is_empty() {
            text += &format!("\n    {}", node.built.fields);
        }
    }
    print_stdout(plan.secrets.redact_for_display(&text) + "\n")
}
