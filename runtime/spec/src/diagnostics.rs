//! Collects the errors of a spec, and renders them with source excerpts.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report,
};
use weir_core::ConfigError;
use weir_core::text::escape_control_characters;

use crate::secrets::Secrets;

/// A byte range of the spec's text.
pub(crate) type Span = Range<usize>;

/// Diagnostics beyond this count are mostly consequences of earlier ones.
const MAX_RENDERED_DIAGNOSTICS: usize = 50;
/// A longer line is reported by number, without an excerpt.
const MAX_EXCERPT_BYTES: usize = 2000;

/// One error of a spec.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    /// The byte range of the spec that causes the error, if any.
    pub span: Option<Range<usize>>,
    /// The name of the cell whose settings cause the error, if any.
    pub cell: Option<String>,
    /// The message and hint.
    pub error: ConfigError,
}

/// Accumulates diagnostics, so that loading continues after an error.
#[derive(Default)]
pub(crate) struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn add(&mut self, span: impl Into<Option<Span>>, error: ConfigError) {
        self.0.push(Diagnostic {
            span: span.into(),
            cell: None,
            error,
        });
    }

    pub fn add_for_cell(&mut self, cell: &str, span: Span, error: ConfigError) {
        self.0.push(Diagnostic {
            span: Some(span),
            cell: Some(cell.to_owned()),
            error,
        });
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sorts the diagnostics by position, and redacts `secrets` from them.
    pub fn into_error(mut self, path: &Path, text: &str, secrets: &Secrets) -> SpecError {
        self.0
            .sort_by_key(|diagnostic| diagnostic.span.as_ref().map(|span| span.start));
        let sanitize = |text: &str| escape_control_characters(&secrets.redact_for_display(text));
        for Diagnostic { cell, error, .. } in &mut self.0 {
            *cell = cell.as_deref().map(sanitize);
            error.message = sanitize(&error.message);
            error.hint = error.hint.as_deref().map(sanitize);
        }
        SpecError {
            file: path.display().to_string(),
            text: text.to_owned(),
            diagnostics: self.0,
        }
    }
}

/// Returns the 1-based line number of the byte of `text` at `offset`.
pub(crate) fn get_line_number(text: &str, offset: usize) -> usize {
    let preceding = text.bytes().take(offset);
    1 + preceding.filter(|&byte| byte == b'\n').count()
}

/// Replaces each byte of a literal password with `*`, because a daemon logs spec errors.
fn mask_passwords(text: &str) -> String {
    const URL_PASSWORD: &str = r"://[^\s:/@]*:([^\s]*)@";
    const KEY_PASSWORD: &str =
        r#"(?i)(?:password|secret|authorization|api[-_]?key)["']?\s*=\s*["']?([^"'\n]*)"#;
    let mut masked = text.to_owned();
    for pattern in [URL_PASSWORD, KEY_PASSWORD] {
        let pattern = regex::Regex::new(pattern).expect("the pattern is a valid constant");
        for captures in pattern.captures_iter(text) {
            if let Some(password) = captures.get(1)
                && !password.as_str().contains("${")
            {
                masked.replace_range(password.range(), &"*".repeat(password.len()));
            }
        }
    }
    masked
}

/// The errors of an invalid spec. `Display` prints each with its file, line, excerpt and hint.
pub struct SpecError {
    file: String,
    text: String,
    /// The errors, sorted by position.
    pub diagnostics: Vec<Diagnostic>,
}

impl SpecError {
    /// Renders the report, with ANSI colors if `use_color` is true.
    pub fn render(&self, use_color: bool) -> String {
        let theme = if use_color {
            GraphicalTheme::unicode()
        } else {
            GraphicalTheme::unicode_nocolor()
        };
        let handler = GraphicalReportHandler::new_themed(theme)
            .with_wrap_lines(false)
            .with_context_lines(1);
        // Control characters are replaced byte for byte, so that spans remain valid.
        let text = mask_passwords(&self.text)
            .replace(|c: char| c.is_ascii_control() && !"\t\r\n".contains(c), "?");
        let source = Arc::new(NamedSource::new(&self.file, text));
        let mut output = String::new();
        for diagnostic in self.diagnostics.iter().take(MAX_RENDERED_DIAGNOSTICS) {
            let report = Report::new(self.to_miette(diagnostic)).with_source_code(source.clone());
            // Writing to a `String` cannot fail.
            let _ = handler.render_report(&mut output, report.as_ref());
            output.push('\n');
        }
        let count = self.diagnostics.len();
        let plural = if count == 1 { "" } else { "s" };
        output + &format!("{} has {count} problem{plural}", self.file)
    }

    fn to_miette(&self, Diagnostic { span, cell, error }: &Diagnostic) -> MietteDiagnostic {
        let message = match cell {
            Some(cell) => format!("in cell `{cell}`: {}", error.message),
            None => error.message.clone(),
        };
        let mut diagnostic = match span {
            None => MietteDiagnostic::new(format!("{}: {message}", self.file)),
            Some(span) => match self.clamp_to_line(span) {
                Some(span) => {
                    MietteDiagnostic::new(message).with_label(LabeledSpan::underline(span))
                }
                None => {
                    let line = get_line_number(&self.text, span.start);
                    MietteDiagnostic::new(format!("{}:{line}: {message}", self.file))
                }
            },
        };
        diagnostic.help = error.hint.clone();
        diagnostic
    }

    /// Returns the part of `span` on its first line, or `None` if that line is too long to show.
    fn clamp_to_line(&self, span: &Span) -> Option<Span> {
        let start = self.text.floor_char_boundary(span.start);
        let (before, after) = self.text.split_at(start);
        let line_start = before.rfind('\n').map_or(0, |index| index + 1);
        let line_end = start + after.find('\n').unwrap_or(after.len());
        if line_end - line_start > MAX_EXCERPT_BYTES {
            return None;
        }
        Some(
            start
                ..self
                    .text
                    .ceil_char_boundary(span.end.clamp(start, line_end)),
        )
    }
}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

/// Prints the report, so that an error returned from `main` is readable.
impl fmt::Debug for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for SpecError {}
