//! The topic of an `mqtt_sink`, which may contain field values.

use weir_core::{BuildContext, Column, ConfigError, Fields, Value};

enum Segment {
    Literal(String),
    Field(String),
}

pub struct TopicTemplate(Vec<Segment>);

impl TopicTemplate {
    /// Parses the key `topic`, and reports its errors to `context`.
    pub fn build(template: &str, context: &mut BuildContext<'_>) -> Self {
        let segments = parse_segments(template);
        if segments.is_none() || template.is_empty() || template.contains(['+', '#', '\0']) {
            let error = ConfigError::new("the value is not a topic to publish to")
                .with_hint("write it like `totals/{meter}`");
            context.report_error(&["topic"], error);
        }
        let segments = segments.unwrap_or_default();
        for segment in &segments {
            if let Segment::Field(name) = segment {
                context.ok_or_report(&["topic"], context.input.find(name));
            }
        }
        Self(segments)
    }

    /// Returns whether the topic depends on the row. If not, a refused topic affects every row.
    pub fn has_fields(&self) -> bool {
        self.0
            .iter()
            .any(|segment| matches!(segment, Segment::Field(_)))
    }

    /// Returns the topic of `row`. A field that is not in `fields` counts as null.
    pub fn expand(&self, fields: &Fields, columns: &[Column<'_>], row: usize) -> String {
        let mut topic = String::new();
        for segment in &self.0 {
            match segment {
                Segment::Literal(text) => topic.push_str(text),
                Segment::Field(name) => {
                    let column = fields.index_of(name);
                    let value = column.map_or(Value::Null, |index| columns[index].get(row));
                    append_level(&mut topic, value);
                }
            }
        }
        topic
    }
}

/// Returns `None` if the braces in `template` are not paired.
fn parse_segments(template: &str) -> Option<Vec<Segment>> {
    let without_braces = |text: &str| (!text.contains(['{', '}'])).then(|| text.to_owned());
    let mut segments = Vec::new();
    let mut remaining = template;
    while let Some((literal, after_brace)) = remaining.split_once('{') {
        let (name, after_field) = after_brace.split_once('}')?;
        segments.push(Segment::Literal(without_braces(literal)?));
        segments.push(Segment::Field(without_braces(name)?));
        remaining = after_field;
    }
    segments.push(Segment::Literal(without_braces(remaining)?));
    Some(segments)
}

fn needs_escaping(character: char) -> bool {
    let code = u32::from(character);
    let is_noncharacter = matches!(code, 0xfdd0..=0xfdef) || code & 0xfffe == 0xfffe;
    character.is_control() || "/+#$%".contains(character) || is_noncharacter
}

/// Appends `value` as exactly one topic level. Null and the empty string become `%`.
fn append_level(topic: &mut String, value: Value<'_>) {
    let text = match value {
        Value::Null => String::new(),
        _ => value.to_string(),
    };
    if text.is_empty() {
        topic.push('%');
    }
    for character in text.chars() {
        if needs_escaping(character) {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                topic.push_str(percent_encoding::percent_encode_byte(byte));
            }
        } else {
            topic.push(character);
        }
    }
}
