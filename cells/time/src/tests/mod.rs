//! Drives `window` and `rollup` cells directly. In these tests a state is sharded from nine groups
//! on, so a few records cover every storage layout.

mod driver;
mod erasure;
mod events;
mod invariance;
mod layouts;
mod window_model;
