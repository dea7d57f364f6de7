//! Identifies the format of a followed file in checkpoints.

use serde::{Deserialize, Serialize};
use weir_formats::Format;

/// The index of a name is its stored id, so this list must not change.
const NUMBERED_FORMATS: [&str; 6] = ["csv", "jsonl", "json", "nupic", "parquet", "arrow"];

/// A stable id for a format name: an index in [`NUMBERED_FORMATS`], or a hash with the top bit set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormatId(u32);

impl FormatId {
    pub fn from_format(format: &dyn Format) -> Self {
        let name = format.descriptor().name;
        match NUMBERED_FORMATS.iter().position(|other| *other == name) {
            Some(index) => Self(index as u32),
            None => Self(xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32 | 1 << 31),
        }
    }
}

#[cfg(test)]
mod tests {
    use weir_formats::FormatRegistry;

    use super::*;

    #[test]
    fn builtin_formats_are_stored_as_enum_variants() {
        #[derive(Serialize)]
        enum StoredFormat {
            Csv,
            Jsonl,
            Json,
            Nupic,
            Parquet,
            Arrow,
        }
        for (name, variant) in [
            ("csv", StoredFormat::Csv),
            ("jsonl", StoredFormat::Jsonl),
            ("json", StoredFormat::Json),
            ("nupic", StoredFormat::Nupic),
            ("parquet", StoredFormat::Parquet),
            ("arrow", StoredFormat::Arrow),
        ] {
            let format = FormatRegistry::builtin().find_by_name(name).unwrap();
            let actual = weir_core::state::encode(&FormatId::from_format(&**format)).unwrap();
            assert_eq!(actual, weir_core::state::encode(&variant).unwrap());
        }
    }
}
