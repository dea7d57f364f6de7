//! The settings `anchor` and `timezone_field`.

use weir_core::{BuildContext, ConfigError, Type};

use super::WindowSettings;
use crate::window::anchored::{AnchoredAssigner, InputField};
use crate::window::assigner::WindowAssigner;

fn resolve_zone_field(name: &str, context: &mut BuildContext<'_>) -> Option<InputField> {
    let column = context.input.find(name).and_then(|column| {
        let ty = context.input[column].ty;
        if ty == Type::String {
            return Ok(column);
        }
        Err(ConfigError::new(format!("`{name}` is {ty}, not a string"))
            .with_hint("name a field with values such as `Europe/Paris` or `+05:30`"))
    });
    Some(InputField {
        column: context.ok_or_report(&["timezone_field"], column)?,
        name: name.to_owned(),
    })
}

fn resolve_anchor_field(name: &str, context: &mut BuildContext<'_>) -> Option<InputField> {
    Some(InputField {
        column: context.resolve_time_column("anchor", name)?,
        name: name.to_owned(),
    })
}

impl WindowSettings {
    /// Returns `None` if the windows do not depend on any field, or if a setting is invalid.
    /// `assigner` has the windows that the other settings define.
    pub(super) fn build_anchored_assigner(
        &self,
        assigner: Option<&WindowAssigner>,
        context: &mut BuildContext<'_>,
    ) -> Option<AnchoredAssigner> {
        let anchor_name = self.anchor.as_deref();
        let anchor_field = anchor_name.and_then(|name| resolve_anchor_field(name, context));
        let zone_name = self.timezone_field.as_deref();
        let zone_field = zone_name.and_then(|name| resolve_zone_field(name, context));
        let grid = assigner?.pane_grid().clone();
        (anchor_field.is_some() || zone_field.is_some())
            .then(|| AnchoredAssigner::new(grid, anchor_field, zone_field, self.timezone.is_some()))
    }
}
