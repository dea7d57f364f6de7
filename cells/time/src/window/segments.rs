//! The state segments of a window. The numbers are part of the stored format, and a restore reads
//! the segments in ascending order. A cell has either the pane segments or the session segments.

use weir_core::state::SegmentId;

use crate::buckets::BucketSegments;

/// The row and window counts, the firing time and the watermark progress.
pub const PROGRESS: SegmentId = 0;

/// The start of the next fixed-size window to fire.
pub const NEXT_WINDOW_START: SegmentId = 1;
/// Instead, for anchored windows: the instant by which every window has fired.
pub const FIRED_UNTIL: SegmentId = 1;
/// The accumulators of each pane and key. A large state also uses segments from 512 on.
pub const PANES: BucketSegments = BucketSegments { table: 2 };
/// The keys that `fill` tracks, with their previous results.
pub const FILL: SegmentId = 3;

/// With `late = "next"`: the groups that a command has closed.
pub const CLOSED_GROUPS: SegmentId = 20;
/// The last readings of each key, for time-weighted functions.
pub const CARRIED_READINGS: SegmentId = 21;
/// The event time up to which readings are carried.
pub const CARRY_PROGRESS: SegmentId = 22;

/// The keys that have sessions.
pub const SESSION_KEYS: SegmentId = 1;
/// The bounds and accumulators of each session.
pub const SESSIONS: SegmentId = 2;
/// The key count at which the session keys are next compacted.
pub const SESSION_COMPACTION: SegmentId = 3;

/// The progress that is exchanged with upstream and downstream windows. Absent in format 1.
pub const CHAIN_PROGRESS: SegmentId = 4;
/// The panes that a command may have emptied, if the window has `fill`. Absent in format 1.
pub const EMPTIED_PANES: SegmentId = 5;

/// The runs with the fragments and timers of spilled sessions. Absent in format 1.
pub const SESSION_FRAGMENT_RUNS: SegmentId = 16;
/// The runs with the spilled state of each session key. Absent in format 1.
pub const SESSION_KEY_RUNS: SegmentId = 17;
/// The summary of both kinds of runs. Absent in format 1.
pub const SESSION_SPILL_SUMMARY: SegmentId = 18;
/// A sharded state adds this, and 4 for each table, to the three session segments from 1.
pub const SESSION_SHARDS_OFFSET: SegmentId = 32;
