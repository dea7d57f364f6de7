//! Sequence numbers, which order the messages that reach one cell over different routes.

use arrow_array::Decimal128Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_buffer::{BooleanBuffer, ScalarBuffer};
use arrow_schema::ArrowError;
use arrow_select::filter::FilterPredicate;

/// The position of a message in the input order.
///
/// From the most significant bits down, it has the input line that caused the message, and two
/// derivation levels. A cell that derives several messages from one fills the first unused level
/// with its cell index and the index of the derived message. An unused level is all ones, so a
/// message sorts after all messages derived from it: a command follows the results it released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SequenceNumber(u128);

const CELL_INDEX_BITS: u32 = 11;
const CHILD_INDEX_BITS: u32 = 31;
const LEVEL_BITS: u32 = CELL_INDEX_BITS + CHILD_INDEX_BITS;
const UNUSED_LEVEL: u128 = (1 << LEVEL_BITS) - 1;
/// One less than all ones, so that a used level never equals [`UNUSED_LEVEL`].
const MAX_CELL_INDEX: usize = (1 << CELL_INDEX_BITS) - 2;
const MAX_CHILD_INDEX: usize = (1 << CHILD_INDEX_BITS) - 1;

impl SequenceNumber {
    /// The sequence number of a message that no single record caused. It sorts after every record
    /// of its epoch.
    pub const END: Self = Self(u128::MAX);

    /// Returns the sequence number of the input record on `line`.
    #[inline]
    pub fn from_line(line: u64) -> Self {
        Self(u128::from(line) << (2 * LEVEL_BITS) | UNUSED_LEVEL << LEVEL_BITS | UNUSED_LEVEL)
    }

    /// Returns an encoding that is unique, but does not preserve the order.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }

    /// Returns the input line that caused the message.
    pub fn line(self) -> u64 {
        (self.0 >> (2 * LEVEL_BITS)) as u64
    }

    /// Returns the sequence number of message `child_index` among those that cell `cell_index`
    /// derives from this message. Both indexes saturate. If both levels are in use, returns `self`.
    pub fn derive_child(self, cell_index: usize, child_index: usize) -> Self {
        let level = (cell_index.min(MAX_CELL_INDEX) as u128) << CHILD_INDEX_BITS
            | child_index.min(MAX_CHILD_INDEX) as u128;
        for shift in [LEVEL_BITS, 0] {
            if self.0 >> shift & UNUSED_LEVEL == UNUSED_LEVEL {
                return Self(self.0 & !(UNUSED_LEVEL << shift) | level << shift);
            }
        }
        self
    }
}

/// The sequence number of each row of a batch, in nondecreasing order.
#[derive(Clone, Debug)]
pub struct SequenceNumbers(Encoding);

#[derive(Clone, Debug)]
enum Encoding {
    Consecutive { first_line: u64 },
    PerRow(ScalarBuffer<u128>),
    Constant(SequenceNumber),
}

impl SequenceNumbers {
    /// Creates the sequence numbers of consecutive input lines, starting at `first_line`.
    pub fn from_first_line(first_line: u64) -> Self {
        Self(Encoding::Consecutive { first_line })
    }

    /// Gives every row `sequence_number`, such as that of the command that released the rows.
    pub fn constant(sequence_number: SequenceNumber) -> Self {
        Self(Encoding::Constant(sequence_number))
    }

    /// Returns the sequence number of `row`.
    #[inline]
    pub fn get(&self, row: usize) -> SequenceNumber {
        match &self.0 {
            Encoding::Consecutive { first_line } => {
                SequenceNumber::from_line(first_line + row as u64)
            }
            Encoding::PerRow(numbers) => SequenceNumber(numbers[row]),
            Encoding::Constant(number) => *number,
        }
    }

    /// Returns the sequence numbers of `rows`.
    pub(crate) fn take(&self, rows: impl Iterator<Item = usize>) -> Self {
        match self.0 {
            Encoding::Constant(number) => Self::constant(number),
            _ => rows.map(|row| self.get(row)).collect(),
        }
    }

    /// Returns the sequence numbers of the rows in `mask`. `predicate` must be built from `mask`.
    pub(crate) fn filter(
        &self,
        mask: &BooleanBuffer,
        predicate: &FilterPredicate,
    ) -> Result<Self, ArrowError> {
        let Encoding::PerRow(numbers) = &self.0 else {
            return Ok(self.take(mask.set_indices()));
        };
        // Arrow's filter copies whole runs of rows. `Decimal128` is its only 128-bit number type.
        let array = Decimal128Array::new(numbers.inner().clone().into(), None);
        let filtered = predicate.filter(&array)?;
        let buffer = filtered.as_primitive::<Decimal128Type>().values().inner();
        Ok(Self(Encoding::PerRow(buffer.clone().into())))
    }

    pub(crate) fn slice(&self, start: usize, row_count: usize) -> Self {
        Self(match &self.0 {
            Encoding::Consecutive { first_line } => Encoding::Consecutive {
                first_line: first_line + start as u64,
            },
            Encoding::PerRow(numbers) => Encoding::PerRow(numbers.slice(start, row_count)),
            Encoding::Constant(number) => Encoding::Constant(*number),
        })
    }
}

impl FromIterator<SequenceNumber> for SequenceNumbers {
    fn from_iter<I: IntoIterator<Item = SequenceNumber>>(numbers: I) -> Self {
        Self(Encoding::PerRow(
            numbers.into_iter().map(|number| number.0).collect(),
        ))
    }
}
