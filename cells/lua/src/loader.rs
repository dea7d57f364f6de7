//! Compiles, instruments and loads Lua source.

use std::sync::Arc;

use mlua::chunk::ChunkMode;
use mlua::{Error, Function, Lua, Result, Table};

use crate::bytecode::{BytecodeError, InstrumentOptions, Prototype, instrument};
use crate::compiled_file::CompiledFile;
use crate::script::Script;

/// Loads the files of one script into one interpreter.
#[derive(Clone)]
pub struct Loader {
    script: Arc<Script>,
    internals: Table,
    /// The table that instrumented code reads.
    pub runtime: Table,
    set_upvalue: Function,
}

impl From<BytecodeError> for Error {
    fn from(error: BytecodeError) -> Self {
        Self::runtime(error)
    }
}

fn load_prototype(lua: &Lua, prototype: &Prototype, chunk_name: &str) -> Result<Function> {
    lua.load(prototype.to_chunk(chunk_name))
        .set_name(chunk_name)
        .set_mode(ChunkMode::Binary)
        .into_function()
}

impl Loader {
    /// Creates a loader. `lua/undo.lua` must already have added its exports to `internals`.
    pub fn new(internals: &Table, script: &Arc<Script>) -> Result<Self> {
        let set_upvalue = internals.get::<Table>("debug")?.get("setupvalue")?;
        Ok(Self {
            script: script.clone(),
            internals: internals.clone(),
            runtime: internals.get("runtime")?,
            set_upvalue,
        })
    }

    fn compile_source(&self, lua: &Lua, chunk_name: &str, source: &[u8]) -> Result<CompiledFile> {
        let function = lua
            .load(source)
            .set_name(chunk_name)
            .set_mode(ChunkMode::Text)
            .into_function()?;
        let prototype = Prototype::parse(&function.dump(false))?;
        let mut compiled = CompiledFile {
            fingerprint: prototype.compute_fingerprint(),
            key_names: prototype.collect_key_names(),
            assigns_computed_keys: prototype.assigns_computed_keys(),
            assigns_upvalues: prototype.assigns_upvalues(),
            prototype,
        };
        instrument(
            &mut compiled.prototype,
            InstrumentOptions {
                has_decimals: self.script.has_decimals(),
            },
        )?;
        Ok(compiled)
    }

    fn load_main_function(
        &self,
        lua: &Lua,
        compiled: &CompiledFile,
        chunk_name: &str,
    ) -> Result<Function> {
        let function = load_prototype(lua, &compiled.prototype, chunk_name)?;
        self.set_upvalue.call::<()>((&function, 2, &self.runtime))?;
        Ok(function)
    }

    /// Returns the compiled form of `file`, which all interpreters of the script share.
    pub fn compile_file(&self, lua: &Lua, file: &str) -> Result<Arc<CompiledFile>> {
        if let Some(compiled) = self.script.compiled_files.lock().get(file) {
            return Ok(compiled.clone());
        }
        let source = self.script.read_source(file).map_err(Error::runtime)?;
        let compiled = Arc::new(self.compile_source(lua, &format!("@{file}"), &source)?);
        self.script
            .compiled_files
            .lock()
            .insert(file.to_owned(), compiled.clone());
        Ok(compiled)
    }

    /// Compiles and instruments the built-in `source`, and returns its main function.
    pub fn load_builtin(&self, lua: &Lua, chunk_name: &str, source: &str) -> Result<Function> {
        self.load_main_function(
            lua,
            &self.compile_source(lua, chunk_name, source.as_bytes())?,
            chunk_name,
        )
    }

    /// Returns the main function of `file`.
    pub fn load_file(&self, lua: &Lua, file: &str) -> Result<Function> {
        let compiled = self.compile_file(lua, file)?;
        if compiled.assigns_upvalues {
            self.internals.set("assigns_upvalues", true)?;
        }
        self.load_main_function(lua, &compiled, &format!("@{file}"))
    }

    /// Returns the main function of the module `name`.
    pub fn load_module(&self, lua: &Lua, name: &str) -> Result<Function> {
        self.load_file(
            lua,
            &self.script.resolve_module(name).map_err(Error::runtime)?,
        )
    }

    /// Returns a closure of the prototype `id` of `file`. The caller sets its upvalues.
    pub fn load_function(&self, lua: &Lua, file: &str, id: usize) -> Result<Function> {
        let compiled = self.compile_file(lua, file)?;
        let prototypes = compiled.prototype.list_prototypes();
        let prototype = prototypes
            .get(id)
            .ok_or_else(|| Error::runtime(format!("{file} has no function {id}")))?;
        load_prototype(lua, prototype, &format!("@{file}"))
    }
}
