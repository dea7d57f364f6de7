//! `weir cells`: prints the reference of cell types and expressions.

use clap::Args;
use weir_core::Registry;

use crate::error::CliResult;
use crate::output::print_stdout;
use crate::reference::Page;

const MARKDOWN_HEADER: &str =
    "# Cells and expressions\n\n`weir cells --markdown` generates this page from the code.\n";

#[derive(Args)]
pub struct CellsArgs {
    /// A cell type, or `expressions`
    #[arg(value_name = "TYPE")]
    cell_type: Option<String>,
    /// Print Markdown; without a type, print the whole reference
    #[arg(long)]
    markdown: bool,
}

pub fn print_reference(args: &CellsArgs, registry: &Registry) -> CliResult {
    let text = match &args.cell_type {
        Some(name) if args.markdown => Page::find(name, registry)?.to_markdown(),
        Some(name) => Page::find(name, registry)?.to_plain_text(),
        None if args.markdown => {
            let mut text = MARKDOWN_HEADER.to_owned();
            for page in Page::build_all(registry) {
                text += &format!("\n{}", page.to_markdown());
            }
            text
        }
        None => Page::build_index(registry).to_plain_text(),
    };
    print_stdout(text)
}
