//! The two halves of the cell: the parallel [`UdfStage`] and the ordered [`LuaState`].

mod accumulators;
mod encoded_groups;
mod groups;
mod release;
mod stage;
mod state;
mod udf;

pub use stage::UdfStage;
pub use state::LuaState;
pub use udf::Udf;
