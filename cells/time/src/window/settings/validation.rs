//! Reports the combinations of `window` settings that are invalid or have no effect.

use weir_core::{BuildContext, ConfigError};

use super::{LatePolicy, WindowSettings};

/// Reports to `context` each rule that `settings` violate.
pub fn check_combinations(settings: &WindowSettings, context: &mut BuildContext<'_>) {
    let is_session = settings.gap.is_some();
    let has_late_updates = settings.late == LatePolicy::Update;
    let has_fill = !settings.fill.is_empty();
    let has_event_time = settings.time.is_some();
    let fires_only_at_end = has_event_time && settings.wait.is_none();
    let is_unbounded = context.is_unbounded;
    let mut report = |key: &str, message: &str, hint: &str| {
        context.report_error(&[key], ConfigError::new(message).with_hint(hint));
    };

    if settings.size.is_none() && !is_session {
        report(
            "size",
            "the window has no `size`",
            "set `size`, or `gap` for sessions",
        );
    }
    if is_session {
        if settings.size.is_some() {
            report(
                "gap",
                "the window has both `size` and `gap`",
                "remove one of them",
            );
        }
        if settings.slide.is_some() {
            report("slide", "session windows do not slide", "remove `slide`");
        }
        if settings.offset.is_some() {
            report(
                "offset",
                "session windows have no fixed boundaries",
                "remove `offset`",
            );
        }
        if has_fill {
            report("fill", "session windows are never empty", "remove `fill`");
        }
        if has_late_updates {
            report(
                "late",
                "a session cannot be updated after it has been emitted",
                "increase `wait`",
            );
        }
    }
    if settings.late == LatePolicy::Next && (is_session || settings.slide.is_some()) {
        report(
            "late",
            "`late = \"next\"` requires tumbling windows, in which a record has one next window",
            "increase `wait` instead of setting `late`",
        );
    }
    for (key, field) in [
        ("anchor", &settings.anchor),
        ("timezone_field", &settings.timezone_field),
    ] {
        if field.is_some() && (is_session || settings.slide.is_some()) {
            let message = format!("`{key}` requires tumbling windows");
            report(key, &message, "set `size`, without `slide` or `gap`");
        }
        if field.is_some() && has_fill {
            let message =
                format!("`fill` requires the same windows for all keys, but `{key}` is set");
            report("fill", &message, "remove one of them");
        }
    }
    if settings.anchor.is_some() && settings.offset.is_some() {
        report(
            "offset",
            "the window has both `anchor` and `offset`",
            "remove `offset`, or shift the anchor in a `map`",
        );
    }
    if has_late_updates {
        if has_fill {
            report(
                "fill",
                "a filled window cannot be updated by late records",
                "increase `wait` instead of setting `late`",
            );
        }
        if settings.having.is_some() {
            report(
                "having",
                "a late update cannot retract a row that no longer satisfies `having`",
                "filter the results downstream",
            );
        }
        if settings.keep.is_none() {
            report(
                "late",
                "the window has `late = \"update\"` but no `keep`",
                "set `keep` to the allowed lateness",
            );
        }
        if settings.wait.is_none() || !has_event_time {
            report("late", "no record can be late", "set `time` and `wait`");
        }
    } else if settings.keep.is_some() {
        report(
            "keep",
            "`keep` has no effect",
            "set `late = \"update\"`, or remove `keep`",
        );
    }
    if settings.top.is_some() && has_fill {
        report(
            "top",
            "a filled window has no records to send",
            "remove `fill`, or use `max_by` instead of `top`",
        );
    }
    if settings.top.is_some() && has_late_updates {
        report(
            "top",
            "a late update cannot retract a record that is no longer among the first",
            "increase `wait` instead of setting `late`",
        );
    }
    if !settings.id.is_empty() && is_session {
        report(
            "id",
            "removing a record would split a session, so session windows do not support `id`",
            "set `size` instead of `gap`, or remove repeats with a `dedupe`",
        );
    }
    if !settings.id.is_empty() && has_late_updates {
        report(
            "late",
            "a late update cannot retract a row whose last record has been replaced",
            "increase `wait`, set `late = \"next\"`, or use a `rollup`",
        );
    }
    if !has_fill && settings.fill_for.is_some() {
        report(
            "fill_for",
            "`fill_for` has no effect",
            "set `fill`, or remove `fill_for`",
        );
    }
    if fires_only_at_end && settings.idle.is_some() {
        report("idle", "`idle` has no effect", "set `wait` too");
    }
    if fires_only_at_end && is_unbounded {
        report(
            "wait",
            "the input is unbounded, so no window would ever be emitted",
            "set `wait`",
        );
    }
}

/// Reports to `context` the settings that conflict with `integral` and `time_weighted_avg`.
pub fn check_time_weighting(settings: &WindowSettings, context: &mut BuildContext<'_>) {
    if !settings.fill.is_empty() {
        let error = ConfigError::new("`fill` cannot be combined with a time-weighted function")
            .with_hint("remove `fill`: a key gets a row in each window in which a reading holds");
        context.report_error(&["fill"], error);
    }
    if settings.top.is_some() {
        let error = ConfigError::new("`top` cannot be combined with a time-weighted function")
            .with_hint("remove `top`: a window in which a reading holds may have no record");
        context.report_error(&["top"], error);
    }
    if settings.late == LatePolicy::Update {
        let error = ConfigError::new(
            "a late update cannot correct the later windows of a time-weighted function",
        )
        .with_hint("increase `wait`, or set `late = \"next\"`");
        context.report_error(&["late"], error);
    }
}
