//! Restricts the pages of a release to the groups that its command selects.

use crate::release::Release;
use crate::result_stream::{GroupPage, GroupPages};

impl Release {
    /// Removes from `pages` the groups that [`Self::key_filter`] does not select.
    pub fn filter_pages(&self, pages: GroupPages) -> GroupPages {
        let Some(filter) = self.key_filter.clone() else {
            return pages;
        };
        let filtered = pages.map(move |page| {
            let mut page = page?;
            filter.retain_ids(page.groups.keys(), &mut page.ids)?;
            Ok(page)
        });
        let is_empty = |page: &GroupPage| page.ids.is_empty();
        Box::new(filtered.filter(move |page| !page.as_ref().is_ok_and(is_empty)))
    }
}
