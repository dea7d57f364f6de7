//! Groups of daemons that share a store and a Kafka topic.
//!
//! Each daemon is a *member*. It pre-aggregates the partitions that Kafka has assigned to it, and
//! appends the *partial state* to the shared log, in a transaction that succeeds only if the stored
//! offsets are those that the member started from. One daemon at a time is the *leader*: it merges
//! the log, fires the timers and writes checkpoints, as a standalone daemon does. A daemon becomes
//! the leader when it receives a request, or when no checkpoint was written for a session timeout.

mod boundary;
mod first_phase;
mod member;

pub(crate) use boundary::find_phase_boundary;
pub(crate) use member::{GroupMember, MemberConfig};
