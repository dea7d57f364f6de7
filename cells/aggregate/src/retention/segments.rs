//! The state segments of the retained records. The numbers are part of the store format. They are
//! above those of the groups of any cell.

use std::ops::Range;

use weir_core::state::SegmentId;

/// The number of segments that are reserved for each table of records.
const TABLE_SEGMENT_COUNT: SegmentId = 1 << 10;

pub(super) const HEADER_SEGMENT: SegmentId = 1 << 24;
pub(super) const STALE_KEYS_SEGMENT: SegmentId = HEADER_SEGMENT + 1;
pub(super) const DELETION_CANDIDATES_SEGMENT: SegmentId = HEADER_SEGMENT + 2;
pub(super) const KEYED_RELEASES_SEGMENT: SegmentId = HEADER_SEGMENT + 3;
pub(super) const REMOVALS_SEGMENT: SegmentId = HEADER_SEGMENT + 4;
pub(super) const FIRST_ID_SEGMENT: SegmentId = HEADER_SEGMENT + TABLE_SEGMENT_COUNT;
pub(super) const FIRST_INDEX_SEGMENT: SegmentId = FIRST_ID_SEGMENT + TABLE_SEGMENT_COUNT;

pub(super) const ALL_SEGMENTS: Range<SegmentId> =
    HEADER_SEGMENT..FIRST_INDEX_SEGMENT + TABLE_SEGMENT_COUNT;
