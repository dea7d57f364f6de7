//! A skip scan of a stored table, which is ordered by bucket start and then by key. It seeks to
//! each selected prefix in each bucket, so writes need not maintain an index by key.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::CellError;
use weir_core::state::{BucketSnapshot, StoredBucket};

use super::keys::EncodedPrefixes;

/// The maximum number of groups in one read from the store.
pub const PAGE_GROUP_COUNT: usize = 4096;
const MIN_READ_COUNT: usize = 2;
/// A seek costs about as much as reading this many groups.
const GROUPS_PER_SEEK: usize = 4;

/// A snapshot of all tables of a rollup, which holds one connection to the store.
pub type SharedSnapshot = Arc<Mutex<Box<dyn BucketSnapshot>>>;

/// A bucket start and an encoded key.
#[derive(PartialEq)]
struct ScanPosition<K> {
    start: i64,
    key: K,
}

/// An iterator over pages of the selected groups, in the order of the table. No page is empty.
pub struct TableScan {
    snapshot: SharedSnapshot,
    table_name: &'static str,
    prefixes: Arc<EncodedPrefixes>,
    /// The next read starts here. `None` once the scan has ended.
    position: Option<ScanPosition<Vec<u8>>>,
    end: i64,
    /// The number of groups in the next read. It grows while reading is cheaper than seeking.
    read_count: usize,
}

impl TableScan {
    pub fn new(
        snapshot: SharedSnapshot,
        table_name: &'static str,
        bucket_starts: Range<i64>,
        prefixes: Arc<EncodedPrefixes>,
    ) -> Self {
        let first_prefix = prefixes.first();
        let selects_all_keys = first_prefix.is_some_and(<[u8]>::is_empty);
        Self {
            snapshot,
            table_name,
            position: first_prefix.map(|prefix| ScanPosition {
                start: bucket_starts.start,
                key: prefix.to_vec(),
            }),
            end: bucket_starts.end,
            read_count: if selects_all_keys {
                PAGE_GROUP_COUNT
            } else {
                MIN_READ_COUNT
            },
            prefixes,
        }
    }

    /// Returns the first position that may be selected after `group`, which is not selected.
    fn find_seek_target(&self, group: &StoredBucket) -> ScanPosition<&[u8]> {
        match self.prefixes.find_successor(&group.key) {
            Some(key) => ScanPosition {
                start: group.start,
                key,
            },
            None => ScanPosition {
                start: group.start + 1,
                key: self.prefixes.first().unwrap_or_default(),
            },
        }
    }

    /// Reads once from `position`, and appends the selected groups to `page`.
    fn read_groups(
        &mut self,
        position: &ScanPosition<Vec<u8>>,
        page: &mut Vec<StoredBucket>,
    ) -> Result<(), CellError> {
        let from = (position.start, &position.key[..]);
        let groups = self
            .snapshot
            .lock()
            .scan(self.table_name, from, self.end, self.read_count)?;
        let is_last_read = groups.len() < self.read_count;
        let mut useful_count = 0;
        let mut seek_target = None;
        for group in groups {
            if self.prefixes.matches(&group.key) {
                useful_count += 1;
                seek_target = None;
                page.push(group);
            } else {
                let target = Some(self.find_seek_target(&group));
                useful_count += usize::from(target != seek_target) * GROUPS_PER_SEEK;
                seek_target = target;
            }
        }
        self.position = match seek_target {
            _ if is_last_read => None,
            Some(ScanPosition { start, key }) => Some(ScanPosition {
                start,
                key: key.to_vec(),
            }),
            // Appending a zero byte gives the immediate successor in byte order.
            None => page.last().map(|group| ScanPosition {
                start: group.start,
                key: [&group.key[..], &[0]].concat(),
            }),
        };
        self.read_count = if useful_count >= self.read_count {
            (self.read_count * 2).min(PAGE_GROUP_COUNT)
        } else {
            (self.read_count / 2).max(MIN_READ_COUNT)
        };
        Ok(())
    }
}

impl Iterator for TableScan {
    type Item = Result<Vec<StoredBucket>, CellError>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut page = Vec::new();
        while page.len() < PAGE_GROUP_COUNT
            && let Some(position) = self.position.take()
            && position.start < self.end
        {
            if let Err(error) = self.read_groups(&position, &mut page) {
                return Some(Err(error));
            }
        }
        (!page.is_empty()).then_some(Ok(page))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    /// A sorted table that counts its reads.
    #[derive(Default)]
    struct CountingTable {
        groups: Vec<StoredBucket>,
        seek_count: AtomicUsize,
        read_group_count: AtomicUsize,
    }

    struct TableSnapshot(Arc<CountingTable>);

    impl BucketSnapshot for TableSnapshot {
        fn scan(
            &mut self,
            _: &str,
            from: (i64, &[u8]),
            end: i64,
            limit: usize,
        ) -> Result<Vec<StoredBucket>, CellError> {
            let groups = &self.0.groups;
            let first = groups.partition_point(|group| (group.start, &group.key[..]) < from);
            let in_range = groups[first..].iter().take_while(|group| group.start < end);
            let page: Vec<_> = in_range.take(limit).cloned().collect();
            self.0.seek_count.fetch_add(1, Relaxed);
            self.0.read_group_count.fetch_add(page.len(), Relaxed);
            Ok(page)
        }

        fn read_groups(
            &mut self,
            _: &str,
            _: &mut dyn Iterator<Item = (i64, &[u8])>,
        ) -> Result<Vec<StoredBucket>, CellError> {
            unreachable!("a scan does not look up groups")
        }
    }

    /// Scans all but the first and the last of `bucket_count` buckets, whose keys have two bytes, for
    /// the keys with one of `first_bytes`. Compares the result with a filter of the table.
    fn scan_table(bucket_count: i64, key_count: u16, first_bytes: &[u8]) -> Arc<CountingTable> {
        let mut table = CountingTable::default();
        for start in (0..bucket_count).map(|index| index * 60) {
            table.groups.extend((0..key_count).map(|key| StoredBucket {
                start,
                key: vec![(key / 20) as u8, (key % 20) as u8],
                state: Vec::new(),
            }));
        }
        let table = Arc::new(table);
        let mut prefixes = EncodedPrefixes::default();
        prefixes.extend(first_bytes.iter().map(|&byte| vec![byte]).collect());
        let snapshot: SharedSnapshot = Arc::new(Mutex::new(Box::new(TableSnapshot(table.clone()))));
        let starts = 60..(bucket_count - 1) * 60;
        let scan = TableScan::new(snapshot, "minute", starts.clone(), Arc::new(prefixes));

        let actual = scan
            .flat_map(Result::unwrap)
            .map(|group| (group.start, group.key));
        let expected = table
            .groups
            .iter()
            .filter(|group| starts.contains(&group.start) && first_bytes.contains(&group.key[0]))
            .map(|group| (group.start, group.key.clone()));
        assert!(
            actual.eq(expected),
            "{bucket_count} {key_count} {first_bytes:?}"
        );
        table
    }

    #[test]
    fn scan_returns_exactly_the_selected_groups() {
        for key_count in [1, 3, 20, 41, 500] {
            for first_bytes in [&[][..], &[0], &[1], &[0, 2, 24], &[1, 2, 3, 200]] {
                scan_table(90, key_count, first_bytes);
            }
        }
    }

    #[test]
    fn scan_skips_most_of_a_large_bucket() {
        let table = scan_table(12, 5000, &[7, 100]);
        assert!(table.read_group_count.load(Relaxed) < table.groups.len() / 20);
    }

    #[test]
    fn scan_does_not_seek_in_each_small_bucket() {
        let table = scan_table(10_000, 3, &[9]);
        assert!(table.seek_count.load(Relaxed) < 100);
    }
}
