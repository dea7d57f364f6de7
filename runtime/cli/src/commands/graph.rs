//! `weir graph`: prints a plan as a diagram.
//!
//! Nodes are identified by index, because a cell name may be a keyword of the diagram language.

use clap::{Args, ValueEnum};
use weir_core::Registry;
use weir_spec::{Mode, Plan};

use crate::error::CliResult;
use crate::output::print_stdout;
use crate::spec_args::SpecArgs;

#[derive(Args)]
pub struct GraphArgs {
    #[command(flatten)]
    spec: SpecArgs,
    /// The diagram language
    #[arg(short, long, value_enum, default_value = "mermaid")]
    format: DiagramFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum DiagramFormat {
    /// For Markdown on most code hosts
    Mermaid,
    /// For Graphviz
    Dot,
}

struct Edge {
    from: usize,
    to: usize,
    label: String,
    /// Edges that carry only commands or rejected rows are dashed.
    is_dashed: bool,
}

pub fn print_graph(args: &GraphArgs, registry: &Registry) -> CliResult {
    let plan = args.spec.load_plan(registry, Mode::Either)?;
    print_stdout(match args.format {
        DiagramFormat::Mermaid => render_mermaid(&plan),
        DiagramFormat::Dot => render_dot(&plan),
    })
}

fn list_edges(plan: &Plan) -> Vec<Edge> {
    let mut edges = Vec::new();
    for (from, node) in plan.nodes.iter().enumerate() {
        for route in &node.routes {
            let message_names: Vec<_> = route
                .messages(&node.contract)
                .map(|message| message.name())
                .collect();
            edges.push(Edge {
                from,
                to: route.to,
                label: message_names.join(", "),
                is_dashed: route.data.is_none(),
            });
        }
        if let Some(host) = node.host {
            edges.push(Edge {
                from,
                to: host,
                label: "reads".to_owned(),
                is_dashed: true,
            });
        }
    }
    edges
}

fn render_mermaid(plan: &Plan) -> String {
    let mut text = "flowchart LR\n".to_owned();
    for (index, node) in plan.nodes.iter().enumerate() {
        text += &format!("    c{index}[\"{}<br/><i>{}</i>\"]\n", node.name, node.kind);
    }
    for edge in list_edges(plan) {
        let arrow = if edge.is_dashed { "-.->" } else { "-->" };
        text += &format!("    c{} {arrow}|{}| c{}\n", edge.from, edge.label, edge.to);
    }
    text
}

fn render_dot(plan: &Plan) -> String {
    let mut text = "digraph {\n    rankdir=LR\n    node [shape=box, style=rounded]\n".to_owned();
    for (index, node) in plan.nodes.iter().enumerate() {
        text += &format!("    c{index} [label=\"{}\\n{}\"]\n", node.name, node.kind);
    }
    for edge in list_edges(plan) {
        let style = if edge.is_dashed { ", style=dashed" } else { "" };
        text += &format!(
            "    c{} -> c{} [label=\"{}\"{style}]\n",
            edge.from, edge.to, edge.label
        );
    }
    text + "}\n"
}
