//! The location of a key in a [`LookupState`](weir_state::LookupState).

/// A shard, and an id in that shard. It is valid until the state is next updated.
#[derive(Clone, Copy, Default)]
pub struct KeySlot {
    pub shard: u32,
    pub id: u32,
}
