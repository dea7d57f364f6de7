//! Recognizes the cells that spreadsheets treat specially: formulas, and the labels of total rows.

/// Whether a spreadsheet would run `text` as a formula, ignoring any leading apostrophes.
///
/// A CSV sink puts one apostrophe before such text, and a CSV source with `escape_formulas = true`
/// removes one.
#[inline]
pub fn is_formula(text: &[u8]) -> bool {
    let Some(start) = text.iter().position(|&byte| byte != b'\'') else {
        return false;
    };
    match &text[start..] {
        [b'=' | b'@' | b'\t' | b'\r', ..] => true,
        [b'+' | b'-', rest @ ..] => !rest
            .iter()
            .all(|byte| byte.is_ascii_digit() || *byte == b'.'),
        _ => false,
    }
}

/// The labels that spreadsheets and reports give a row of totals.
pub const TOTAL_LABELS: [&[u8]; 7] = [
    b"Total",
    b"Totals",
    b"Subtotal",
    b"Grand total",
    b"Summe",
    b"Gesamt",
    b"Gesamtergebnis",
];

/// Whether the first four bytes of `text` match one of [`TOTAL_LABELS`], ignoring the letter case
/// of the last three. It is a branch-free filter for [`is_total_label`].
#[inline]
pub fn may_be_total_label(text: &[u8]) -> bool {
    let load_prefix = |text: &[u8]| {
        text.first_chunk()
            .map_or(0, |prefix| u32::from_le_bytes(*prefix) | 0x2020_2000)
    };
    TOTAL_LABELS.iter().fold(false, |is_match, label| {
        is_match | (load_prefix(label) == load_prefix(text))
    })
}

/// Whether `text` is one of [`TOTAL_LABELS`]. A CSV sink quotes such a cell, so that a CSV source
/// reads it as data.
#[inline]
pub fn is_total_label(text: &[u8]) -> bool {
    if !may_be_total_label(text) {
        return false;
    }
    let word = text.trim_ascii_end();
    let word = word.strip_suffix(b":").unwrap_or(word);
    TOTAL_LABELS
        .iter()
        .any(|label| word.eq_ignore_ascii_case(label))
}
