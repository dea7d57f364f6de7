//! Replaces the PostgreSQL backend in a build without it. Its types are uninhabited.

use weir_core::{ConfigError, Value};

use crate::{Connection, Param, Row, SqlError};

/// A PostgreSQL database.
#[derive(Clone)]
pub struct Server(Session);

impl Server {
    /// Refuses every address.
    pub fn parse(_: &str) -> Result<Self, ConfigError> {
        Err(ConfigError::new("this Weir was built without PostgreSQL")
            .with_hint("build it with the feature `postgres`"))
    }

    /// Returns the address without credentials.
    pub fn name(&self) -> &str {
        match self.0 {}
    }

    /// Returns the `schema` parameter of the address.
    pub fn schema(&self) -> Option<&str> {
        match self.0 {}
    }

    /// Opens a session.
    pub fn connect(&self) -> Result<Connection, SqlError> {
        match self.0 {}
    }
}

#[derive(Clone)]
pub enum Session {}

impl Session {
    pub(crate) fn is_closed(&self) -> bool {
        match *self {}
    }

    pub(crate) fn execute_script(&self, _: &str) -> Result<(), SqlError> {
        match *self {}
    }

    pub(crate) fn clear_statement_cache(&self) {}

    pub(crate) fn for_each_row<'a, E>(
        &self,
        _: &str,
        _: impl IntoIterator<Item = impl AsRef<[Param<'a>]>>,
        _: impl FnMut(&dyn Row) -> Result<(), E>,
    ) -> Result<(), E> {
        match *self {}
    }

    pub(crate) fn copy_rows<'a>(
        &self,
        _: &str,
        _: usize,
        _: usize,
        _: impl Fn(usize, usize) -> Value<'a>,
    ) -> Result<(), SqlError> {
        match *self {}
    }
}
