//! The history of releases and resets. Their rows are in [`RowQueue`](super::RowQueue)s.

use std::ops::RangeInclusive;
use std::time::Instant;

use weir_core::AppliedCommand;
use weir_sql::{Row, params};

use super::{Commit, SystemStore};
use crate::error::StoreError;
use crate::postgres::CommittedReset;

/// A stored release or reset.
#[derive(Clone, Debug)]
pub struct ReleaseEntry {
    /// Its number and kind.
    pub command: AppliedCommand,
    /// Its time, in microseconds since 1970.
    pub applied_at: i64,
    /// The number of its groups.
    pub row_count: u64,
}

impl SystemStore {
    /// Returns whether `cell` was grouped by `field` at its release `number`, if that is recorded.
    pub fn is_release_key(
        &self,
        cell: &str,
        number: u64,
        field: &str,
    ) -> Result<Option<bool>, StoreError> {
        let select = "SELECT key_fields FROM releases
                      WHERE system = $1 AND cell = $2 AND number = $3 AND key_fields IS NOT NULL";
        let values = params![self.id, cell, number as i64];
        let has_field = |row: &dyn Row| {
            Ok(row
                .get_text(0)?
                .split_terminator('\n')
                .any(|name| name == field))
        };
        Ok(self
            .store
            .open_reader()?
            .query_optional(select, &values, has_field)?)
    }

    /// Returns the releases and resets of `cell` whose numbers are in `numbers`, in order.
    pub fn list_releases(
        &self,
        cell: &str,
        numbers: RangeInclusive<u64>,
    ) -> Result<Vec<ReleaseEntry>, StoreError> {
        let select = "SELECT number, released, reset, has_discards, at, rows,
                      COALESCE(key_condition, '') FROM releases
                      WHERE system = $1 AND cell = $2 AND number BETWEEN $3 AND $4
                      AND is_evicted = 0 ORDER BY number";
        let read_entry = |row: &dyn Row| {
            let command = AppliedCommand {
                number: row.get_int(0)? as u64,
                release: row.get_int(1)? != 0,
                reset: row.get_int(2)? != 0,
                has_discards: row.get_int(3)? != 0,
                condition: Some(row.get_text(6)?.to_owned()).filter(|text| !text.is_empty()),
            };
            Ok(ReleaseEntry {
                command,
                applied_at: row.get_int(4)?,
                row_count: row.get_int(5)? as u64,
            })
        };
        let to_column = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        let values = params![
            self.id,
            cell,
            to_column(*numbers.start()),
            to_column(*numbers.end())
        ];
        Ok(self
            .store
            .open_reader()?
            .query_all(select, &values, read_entry)?)
    }
}

impl Commit<'_> {
    /// Stores `entry` until the active time `expires_at`. The caller appends its rows separately.
    pub fn add_release(
        &self,
        cell: &str,
        entry: ReleaseEntry,
        key_fields: &[String],
        expires_at: i64,
    ) -> Result<(), StoreError> {
        let command = entry.command;
        let key_fields: String = key_fields.iter().flat_map(|name| [name, "\n"]).collect();
        if command.reset {
            self.last_reset.set(Some(CommittedReset {
                system_id: self.system.id,
                cell: cell.to_owned(),
                number: command.number as i64,
                at: entry.applied_at,
                committed_at: Instant::now(),
            }));
        }
        self.execute(
            "INSERT INTO releases VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, NULLIF($10, ''), 0, $11)",
            &params![
                self.system.id,
                cell,
                command.number as i64,
                entry.applied_at,
                expires_at,
                i64::from(command.release),
                i64::from(command.reset),
                i64::from(command.has_discards),
                entry.row_count as i64,
                command.condition.as_deref().unwrap_or_default(),
                &*key_fields
            ],
        )
    }

    pub(super) fn remove_expired_releases(
        &self,
        active_time: i64,
        reset_cutoff: i64,
    ) -> Result<(), StoreError> {
        const IS_EXPIRED: &str = "r.system = $1 AND expires <= $2 AND (reset = 0 OR at <= $3)";
        let values = params![self.system.id, active_time, reset_cutoff];
        let select_batches = format!(
            "SELECT id FROM releases r CROSS JOIN batches b
             WHERE {IS_EXPIRED} AND pile IN ('released', 'discarded', 'rejected_results')
             AND b.system = r.system AND b.cell = r.cell AND b.number = r.number"
        );
        self.delete_batches(&select_batches, &values)?;
        self.execute(
            &format!("DELETE FROM releases AS r WHERE {IS_EXPIRED}"),
            &values,
        )
    }
}
