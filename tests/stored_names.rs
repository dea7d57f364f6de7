//! Text that is part of the stored format. A change to any of it needs a migration.

use std::fmt::Write;

use weir::cell::Role;
use weir::{Mode, Spec};

use crate::daemon::migrations::{create_format_1_system, get_fixture_path};

fn load_fixture_plan() -> weir::Plan {
    let case = create_format_1_system();
    Spec::from_text(case.path("spec.toml"), &case.spec)
        .mode(Mode::Serve)
        .load(&weir::registry())
        .unwrap()
}

/// The settings decide whether saved state fits a spec, and the text of each call is hashed into the tag of its state.
#[test]
fn the_layouts_of_stateful_cells_are_pinned() {
    let mut layouts = String::new();
    for node in load_fixture_plan()
        .nodes
        .iter()
        .filter(|node| matches!(node.built.role, Role::Cell(_)))
    {
        let layout = &node.built.properties.layout;
        for (key, value) in &layout.shape {
            writeln!(layouts, "{}: {key} = `{value}`", node.name).unwrap();
        }
        for call in &layout.calls {
            writeln!(layouts, "{}: call {call}", node.name).unwrap();
        }
    }
    assert_eq!(
        layouts,
        std::fs::read_to_string(get_fixture_path("layouts.txt")).unwrap()
    );
}

/// The `Debug` output of a message type is part of a plan's fingerprint.
#[test]
fn the_names_of_message_types_are_pinned() {
    use weir::cell::MessageType::{
        AggregationRelease, AggregationReset, AggregationResult, Record, Rejected,
    };

    assert_eq!(
        format!(
            "{:?}",
            [
                Record,
                AggregationRelease,
                AggregationReset,
                AggregationResult,
                Rejected
            ]
        ),
        "[Record, AggregationRelease, AggregationReset, AggregationResult, Rejected]"
    );
}
