//! How the hints in decoding errors refer to the settings of a source.

/// The way in which the user configures a source, which determines the wording of hints.
///
/// A command that generates a spec inserts its style into the extensions of the `Registry`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HintStyle {
    /// The user writes the spec, so hints name its keys.
    #[default]
    SpecKeys,
    /// Each key has a command-line flag of the same name, which hints name instead.
    Flags,
    /// The user can set neither the options of the fields nor `nulls`.
    FixedFields {
        /// The hint for a declared field that the input lacks.
        missing_field_hint: &'static str,
    },
}

impl HintStyle {
    /// Returns the name of the setting `key`, in backquotes.
    pub(crate) fn format_key(self, key: &str) -> String {
        match self {
            Self::Flags => format!("`--{}`", key.replace('_', "-")),
            _ => format!("`{key}`"),
        }
    }

    /// Returns `flag_text` if the settings are flags, and otherwise `spec_text`.
    pub(crate) fn select_text<'a>(self, spec_text: &'a str, flag_text: &'a str) -> &'a str {
        match self {
            Self::Flags => flag_text,
            _ => spec_text,
        }
    }

    /// Returns the hint for a missing field, which is `default` unless the fields are fixed.
    pub(crate) fn select_missing_field_hint(self, default: &str) -> &str {
        match self {
            Self::FixedFields { missing_field_hint } => missing_field_hint,
            _ => default,
        }
    }

    pub(crate) fn can_set_nulls(self) -> bool {
        !matches!(self, Self::FixedFields { .. })
    }
}
