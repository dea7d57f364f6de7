//! PostgreSQL's templates for timestamps, as in `to_char(ts, 'YYYY-MM-DD')`.

mod item;
mod reader;
mod writer;

use crate::error::ConfigError;
use crate::expr::kernel::KernelError;
use crate::quote::quote_text;
use crate::time::Zone;
use item::Item;

/// A parsed template.
pub(super) struct DateTemplate {
    text: String,
    items: Vec<Item>,
}

impl DateTemplate {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        Ok(Self {
            text: text.to_owned(),
            items: item::parse_items(text)?,
        })
    }

    /// Appends `instant` to `output`. `offset` is the UTC offset of `zone` at that instant.
    pub fn write(
        &self,
        output: &mut String,
        instant: i64,
        offset: i64,
        zone: &Zone,
    ) -> Result<(), KernelError> {
        writer::write_items(output, &self.items, instant, offset, zone)
    }

    /// Fails if the template has a pattern that [`Self::read`] does not support, or has no year.
    pub fn check_readable(&self) -> Result<(), ConfigError> {
        if reader::can_read(&self.items) {
            return Ok(());
        }
        Err(ConfigError::new(format!(
            "the template `{}` cannot read timestamps",
            self.text
        ))
        .with_hint(
            "it needs `YYYY` or `YY`, and may have `MM`, `Mon`, `Month`, `DD`, `DDD`, `Dy`, `Day`, \
             `HH24`, `HH12`, `AM`, `MI`, `SS`, `MS`, `US`, `TZH` and `TZM`",
        ))
    }

    /// Parses `text` as an instant. Without an offset, it is a local time of `zone`.
    pub fn read(&self, text: &str, zone: &Zone) -> Result<i64, KernelError> {
        reader::read_items(text, &self.items, zone).ok_or_else(|| {
            let quoted = quote_text(text);
            KernelError::new(format!(
                "{quoted} is not a timestamp of the form `{}`",
                self.text
            ))
        })
    }
}
