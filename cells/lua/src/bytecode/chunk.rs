//! The binary chunk format of Lua 5.4, as `ldump.c` writes it.

use xxhash_rust::xxh3::Xxh3;

use super::instruction::Instruction;

/// The signature, the version, and the sizes of an instruction, an integer and a float.
const SIGNATURE: &[u8] = b"\x1bLua\x54\0\x19\x93\r\n\x1a\n\x04\x08\x08";
const INTEGER_TAG: u8 = 3;
const FLOAT_TAG: u8 = 19;
const SHORT_STRING_TAG: u8 = 4;
const LONG_STRING_TAG: u8 = 20;
/// Marks an instruction whose line is in the table of absolute lines.
const ABSOLUTE_LINE: i8 = i8::MIN;
/// Lua requires an absolute line at least once in 128 instructions.
const ABSOLUTE_LINE_INTERVAL: usize = 64;

/// Why a chunk cannot be instrumented.
#[derive(Debug, thiserror::Error)]
pub enum BytecodeError {
    #[error("the linked Lua library does not write the bytecode format of Lua 5.4")]
    UnknownFormat,
    #[error(
        "the function at line {line} has too many registers, upvalues or instructions; split it"
    )]
    FunctionTooLarge { line: usize },
}

type Result<T> = std::result::Result<T, BytecodeError>;

/// A constant, as its type tag and its encoded value.
pub struct Constant {
    tag: u8,
    bytes: Vec<u8>,
}

impl Constant {
    pub fn as_integer(&self) -> Option<i64> {
        let bytes = self.bytes.as_slice().try_into().ok()?;
        (self.tag == INTEGER_TAG).then(|| i64::from_ne_bytes(bytes))
    }

    pub fn is_number(&self) -> bool {
        matches!(self.tag, INTEGER_TAG | FLOAT_TAG)
    }

    pub fn as_string(&self) -> Option<&[u8]> {
        matches!(self.tag, SHORT_STRING_TAG | LONG_STRING_TAG).then_some(&self.bytes)
    }
}

/// Where a closure finds one upvalue in the enclosing function.
pub struct Upvalue {
    pub is_in_stack: u8,
    pub index: u8,
    pub kind: u8,
    pub name: Vec<u8>,
}

/// A local variable, with the range of instructions in which it is active.
pub struct Local {
    name: Vec<u8>,
    pub scope: std::ops::Range<usize>,
}

/// A compiled function.
pub struct Prototype {
    pub first_line: usize,
    /// Stored as Lua's `lastlinedefined`, so that `debug.getinfo` maps a closure to its prototype.
    pub id: usize,
    parameter_count: u8,
    is_vararg: u8,
    pub register_count: u8,
    pub code: Vec<Instruction>,
    /// The source line of each instruction.
    pub lines: Vec<usize>,
    pub constants: Vec<Constant>,
    pub upvalues: Vec<Upvalue>,
    pub children: Vec<Prototype>,
    pub locals: Vec<Local>,
}

struct Reader<'a> {
    remaining: &'a [u8],
    prototype_count: usize,
}

impl<'a> Reader<'a> {
    fn read_bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.remaining
            .split_off(..length)
            .ok_or(BytecodeError::UnknownFormat)
    }

    fn read_byte(&mut self) -> Result<u8> {
        Ok(self.read_bytes(1)?[0])
    }

    fn read_size(&mut self) -> Result<usize> {
        let mut size = 0;
        loop {
            let byte = self.read_byte()?;
            size = size << 7 | usize::from(byte & 0x7f);
            if byte >= 0x80 {
                return Ok(size);
            }
        }
    }

    fn read_string(&mut self) -> Result<Vec<u8>> {
        let length = self.read_size()?.saturating_sub(1);
        Ok(self.read_bytes(length)?.to_vec())
    }

    fn read_list<T>(
        &mut self,
        mut read_item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..self.read_size()?).map(|_| read_item(self)).collect()
    }

    fn read_instruction(&mut self) -> Result<Instruction> {
        let bytes = self
            .read_bytes(4)?
            .try_into()
            .map_err(|_| BytecodeError::UnknownFormat)?;
        Ok(Instruction(u32::from_ne_bytes(bytes)))
    }

    fn read_constant(&mut self) -> Result<Constant> {
        let tag = self.read_byte()?;
        let bytes = match tag {
            INTEGER_TAG | FLOAT_TAG => self.read_bytes(8)?.to_vec(),
            SHORT_STRING_TAG | LONG_STRING_TAG => self.read_string()?,
            _ => Vec::new(),
        };
        Ok(Constant { tag, bytes })
    }

    fn read_upvalue(&mut self) -> Result<Upvalue> {
        let bytes = self.read_bytes(3)?;
        Ok(Upvalue {
            is_in_stack: bytes[0],
            index: bytes[1],
            kind: bytes[2],
            name: Vec::new(),
        })
    }

    fn read_lines(&mut self, first_line: usize) -> Result<Vec<usize>> {
        let deltas = self.read_list(|reader| Ok(reader.read_byte()? as i8))?;
        let absolute_lines =
            self.read_list(|reader| reader.read_size().and_then(|_index| reader.read_size()))?;
        let mut absolute_lines = absolute_lines.into_iter();
        let mut line = first_line;
        let mut lines = Vec::new();
        for delta in deltas {
            line = match delta {
                ABSOLUTE_LINE => absolute_lines.next().ok_or(BytecodeError::UnknownFormat)?,
                _ => line.wrapping_add_signed(delta.into()),
            };
            lines.push(line);
        }
        Ok(lines)
    }

    fn read_prototype(&mut self) -> Result<Prototype> {
        let id = self.prototype_count;
        self.prototype_count += 1;
        let _source = self.read_string()?;
        let first_line = self.read_size()?;
        let _last_line = self.read_size()?;
        let mut prototype = Prototype {
            first_line,
            id,
            parameter_count: self.read_byte()?,
            is_vararg: self.read_byte()?,
            register_count: self.read_byte()?,
            code: self.read_list(Self::read_instruction)?,
            constants: self.read_list(Self::read_constant)?,
            upvalues: self.read_list(Self::read_upvalue)?,
            children: self.read_list(Self::read_prototype)?,
            lines: self.read_lines(first_line)?,
            locals: self.read_list(|reader| {
                Ok(Local {
                    name: reader.read_string()?,
                    scope: reader.read_size()?..reader.read_size()?,
                })
            })?,
        };
        for (upvalue, name) in prototype
            .upvalues
            .iter_mut()
            .zip(self.read_list(Self::read_string)?)
        {
            upvalue.name = name;
        }
        Ok(prototype)
    }
}

fn write_size(output: &mut Vec<u8>, size: usize) {
    let group_count = size.max(1).ilog2() / 7;
    for group in (1..=group_count).rev() {
        output.push((size >> (7 * group)) as u8 & 0x7f);
    }
    output.push(size as u8 | 0x80);
}

fn write_string(output: &mut Vec<u8>, text: &[u8]) {
    write_size(output, text.len() + 1);
    output.extend_from_slice(text);
}

fn write_list<T>(output: &mut Vec<u8>, items: &[T], mut write_item: impl FnMut(&mut Vec<u8>, &T)) {
    write_size(output, items.len());
    for item in items {
        write_item(output, item);
    }
}

fn build_header() -> Vec<u8> {
    [
        SIGNATURE,
        &0x5678_i64.to_ne_bytes(),
        &370.5_f64.to_ne_bytes(),
    ]
    .concat()
}

impl Prototype {
    /// Parses a chunk that was dumped with its debug information.
    pub fn parse(chunk: &[u8]) -> Result<Self> {
        let remaining = chunk
            .strip_prefix(build_header().as_slice())
            .ok_or(BytecodeError::UnknownFormat)?;
        let mut reader = Reader {
            remaining,
            prototype_count: 0,
        };
        let _upvalue_count = reader.read_byte()?;
        reader.read_prototype()
    }

    /// This prototype and all nested ones, in the order of their ids.
    pub fn list_prototypes(&self) -> Vec<&Self> {
        std::iter::once(self)
            .chain(self.children.iter().flat_map(Self::list_prototypes))
            .collect()
    }

    /// A hash of the code and the constants, which comments and formatting do not affect.
    pub fn compute_fingerprint(&self) -> u64 {
        let mut hasher = Xxh3::new();
        for prototype in self.list_prototypes() {
            let mut code = Vec::new();
            prototype.write_code(&mut code);
            hasher.update(&code);
        }
        hasher.digest()
    }

    /// A loadable chunk that has this prototype as its main function.
    pub fn to_chunk(&self, chunk_name: &str) -> Vec<u8> {
        let mut output = build_header();
        output.push(self.upvalues.len() as u8);
        self.write_prototype(&mut output, chunk_name);
        output
    }

    fn write_code(&self, output: &mut Vec<u8>) {
        output.extend([self.parameter_count, self.is_vararg, self.register_count]);
        write_list(output, &self.code, |output, instruction| {
            output.extend(instruction.0.to_ne_bytes())
        });
        write_list(output, &self.constants, |output, constant| {
            output.push(constant.tag);
            match constant.as_string() {
                Some(text) => write_string(output, text),
                None => output.extend_from_slice(&constant.bytes),
            }
        });
        write_list(output, &self.upvalues, |output, upvalue| {
            output.extend([upvalue.is_in_stack, upvalue.index, upvalue.kind]);
        });
    }

    fn write_lines(&self, output: &mut Vec<u8>) {
        let mut previous_line = self.first_line;
        let mut absolute_indexes = Vec::new();
        write_size(output, self.lines.len());
        for (index, &line) in self.lines.iter().enumerate() {
            let delta = match i8::try_from(line as i64 - previous_line as i64) {
                Ok(delta) if index % ABSOLUTE_LINE_INTERVAL != 0 => delta,
                _ => ABSOLUTE_LINE,
            };
            if delta == ABSOLUTE_LINE {
                absolute_indexes.push(index);
            }
            output.push(delta as u8);
            previous_line = line;
        }
        write_list(output, &absolute_indexes, |output, &index| {
            write_size(output, index);
            write_size(output, self.lines[index]);
        });
    }

    fn write_prototype(&self, output: &mut Vec<u8>, chunk_name: &str) {
        write_string(output, chunk_name.as_bytes());
        write_size(output, self.first_line);
        write_size(output, self.id);
        self.write_code(output);
        write_list(output, &self.children, |output, child| {
            child.write_prototype(output, chunk_name)
        });
        self.write_lines(output);
        write_list(output, &self.locals, |output, local| {
            write_string(output, &local.name);
            write_size(output, local.scope.start);
            write_size(output, local.scope.end);
        });
        write_list(output, &self.upvalues, |output, upvalue| {
            write_string(output, &upvalue.name)
        });
    }
}
