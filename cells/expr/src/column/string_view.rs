//! Creates Arrow string views.
//!
//! A view has 16 bytes. The first four are the length. Text of up to 12 bytes follows inline. For
//! longer text, the view has its first four bytes, a buffer index and an offset into that buffer.

use std::ops::Range;

use arrow_array::StringViewArray;
use arrow_buffer::{Buffer, NullBuffer};

const MAX_INLINE_BYTES: usize = 12;
const MAX_BUFFER_BYTES: usize = 1 << 30;

/// For each inline length, the mask of the bytes of a view that hold the text.
const TEXT_MASKS: [u128; MAX_INLINE_BYTES + 1] = {
    let mut masks = [0; MAX_INLINE_BYTES + 1];
    let mut length = 0;
    while length <= MAX_INLINE_BYTES {
        masks[length] = ((1 << (8 * length)) - 1) << 32;
        length += 1;
    }
    masks
};

/// Returns whether the text of `view` is inline, ASCII and padded with zeros.
#[inline(always)]
pub(super) fn is_inline_ascii(view: u128) -> bool {
    const ASCII_BITS: u128 = u128::from_le_bytes([0x7f; 16]);
    const LENGTH_BITS: u128 = u32::MAX as u128;
    TEXT_MASKS
        .get(view as u32 as usize)
        .is_some_and(|text_mask| view & !((text_mask & ASCII_BITS) | LENGTH_BITS) == 0)
}

/// The buffers for the strings of one column that are too long to be inline.
#[derive(Default)]
pub(super) struct StringHeap {
    full_buffers: Vec<Buffer>,
    current_buffer: Vec<u8>,
}

impl StringHeap {
    /// Creates the view of `text`, and stores `text` if it is too long to be inline.
    #[inline(always)]
    pub fn create_view(&mut self, text: &str) -> u128 {
        self.create_view_of_utf8(text.as_bytes())
    }

    #[inline(always)]
    fn create_view_of_utf8(&mut self, bytes: &[u8]) -> u128 {
        let length = bytes.len();
        let load_word = |offset: usize| {
            u64::from(u32::from_le_bytes([
                bytes[offset],
                bytes[offset + 1],
                bytes[offset + 2],
                bytes[offset + 3],
            ]))
        };
        let payload = match length {
            0..4 => bytes
                .iter()
                .rev()
                .fold(0, |payload, &byte| payload << 8 | u128::from(byte)),
            // Three overlapping words cover each of these lengths without a loop.
            4..=MAX_INLINE_BYTES => {
                let middle_offset = (length - 4).min(4);
                let high = load_word(length - 4) >> (8 * (MAX_INLINE_BYTES - length).min(4));
                let low = load_word(0) | load_word(middle_offset) << (8 * middle_offset);
                u128::from(low) | u128::from(high) << 64
            }
            _ => u128::from(load_word(0)) | self.store_bytes(bytes) << 32,
        };
        payload << 32 | length as u128
    }

    /// Stores `bytes`, and returns the buffer index in bits 0 to 31 and the offset above them.
    #[inline]
    fn store_bytes(&mut self, bytes: &[u8]) -> u128 {
        assert!(
            bytes.len() <= MAX_BUFFER_BYTES,
            "a string is longer than 1 GiB"
        );
        if self.current_buffer.len() > MAX_BUFFER_BYTES {
            self.full_buffers
                .push(std::mem::take(&mut self.current_buffer).into());
        }
        let location = self.full_buffers.len() as u128 | (self.current_buffer.len() as u128) << 32;
        self.current_buffer.extend_from_slice(bytes);
        location
    }

    /// Creates the view of `bytes[span]`, or returns `None` if that is not UTF-8. Inline ASCII
    /// takes a single load if `bytes` has 16 bytes from `span.start - 4` on.
    #[inline(always)]
    pub fn create_view_of_span(&mut self, bytes: &[u8], span: Range<usize>) -> Option<u128> {
        let length = span.end.wrapping_sub(span.start);
        // Loading from four bytes earlier puts the text at its position in a view.
        let window = bytes
            .get(span.start.wrapping_sub(4)..)
            .and_then(<[u8]>::first_chunk);
        if let (Some(text_mask), Some(window)) = (TEXT_MASKS.get(length), window) {
            let text = u128::from_le_bytes(*window) & text_mask;
            if (text as u64 | (text >> 64) as u64) & u64::from_le_bytes([0x80; 8]) == 0 {
                return Some(text | length as u128);
            }
        }
        self.create_view_if_utf8(&bytes[span])
    }

    #[inline(never)]
    fn create_view_if_utf8(&mut self, bytes: &[u8]) -> Option<u128> {
        let is_utf8 = bytes.is_ascii() || std::str::from_utf8(bytes).is_ok();
        is_utf8.then(|| self.create_view_of_utf8(bytes))
    }

    /// Builds the column. Arrow's checked constructor would validate all text a second time.
    ///
    /// # Safety
    /// Each of `views` must pass [`is_inline_ascii`], or have been created by `self`.
    #[allow(unsafe_code)]
    pub unsafe fn into_array(
        mut self,
        views: Vec<u128>,
        nulls: Option<NullBuffer>,
    ) -> StringViewArray {
        if !self.current_buffer.is_empty() {
            self.full_buffers.push(self.current_buffer.into());
        }
        assert!(
            nulls
                .as_ref()
                .is_none_or(|nulls| nulls.len() == views.len())
        );
        // SAFETY: every view was created from validated UTF-8, and either is padded with zeros or
        // points to its text in `full_buffers`.
        unsafe { StringViewArray::new_unchecked(views.into(), self.full_buffers.into(), nulls) }
    }
}
