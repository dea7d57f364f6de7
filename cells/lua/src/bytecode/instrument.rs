//! Inserts the checks in front of the instructions that need them.
//!
//! Each function gets one more upvalue, the runtime table of `lua/undo.lua`, and scratch registers
//! above its own.

use super::chunk::{BytecodeError, Prototype, Upvalue};
use super::instruction::opcode::*;
use super::instruction::{Instruction, OPERAND_BIAS};

/// A converted key, and above it a function and three arguments.
const SCRATCH_REGISTER_COUNT: u8 = 5;

/// The integer keys of the runtime table. Its other keys are the watched tables.
#[derive(Clone, Copy)]
enum Slot {
    IsLogging = 1,
    BeforeWrite = 2,
    BeforeUpvalueWrite = 3,
    CheckOverflow = 4,
    WarnOfOverflow = 5,
    AreEqual = 6,
    ToKey = 7,
    ToNumber = 8,
}

/// An integer operator that can overflow.
#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    FloorDivide,
}

impl Operator {
    /// All operators, indexed by their discriminants.
    pub const ALL: [Self; 4] = [Self::Add, Self::Subtract, Self::Multiply, Self::FloorDivide];
}

/// Which optional checks a chunk gets.
#[derive(Clone, Copy)]
pub struct InstrumentOptions {
    /// Whether `==`, table keys and loop bounds accept decimals.
    pub has_decimals: bool,
}

#[derive(Clone, Copy)]
enum Operand {
    Register(u8),
    Constant(u8),
    Immediate(i16),
    Upvalue(u8),
}

/// Emits the instructions of one function.
struct Emitter<'a> {
    prototype: &'a Prototype,
    /// The register of a called function. The call overwrites all higher ones.
    scratch: u8,
    runtime_upvalue: u8,
    code: Vec<Instruction>,
}

impl Emitter<'_> {
    fn emit_load(&mut self, register: u8, operand: Operand) {
        self.code.push(match operand {
            Operand::Register(source) => Instruction::new(MOVE, register, source, 0),
            Operand::Constant(index) => Instruction::load_constant(register, index),
            Operand::Immediate(value) => Instruction::load_integer(register, value),
            Operand::Upvalue(index) => Instruction::new(GETUPVAL, register, index, 0),
        });
    }

    /// Calls a runtime function. Its result is left in `self.scratch`.
    fn emit_call(&mut self, function: Slot, arguments: &[Operand], result_count: u8) {
        self.emit_load(self.scratch, Operand::Upvalue(self.runtime_upvalue));
        self.code.push(Instruction::new(
            GETI,
            self.scratch,
            self.scratch,
            function as u8,
        ));
        for (offset, &argument) in (1..).zip(arguments) {
            self.emit_load(self.scratch + offset, argument);
        }
        self.code.push(Instruction::new(
            CALL,
            self.scratch,
            arguments.len() as u8 + 1,
            result_count + 1,
        ));
    }

    /// Emits `condition` and a jump, and returns the index of the jump for [`Self::patch_jump`].
    fn emit_branch(&mut self, condition: Instruction) -> usize {
        self.code.extend([condition, Instruction::skip(0)]);
        self.code.len() - 1
    }

    /// Makes the jump at `index` go to the next instruction that is emitted.
    fn patch_jump(&mut self, index: usize) {
        self.code[index] = Instruction::skip(self.code.len() - index - 1);
    }

    /// Calls `handler`, unless an operand is not an integer or both are too small to overflow.
    fn emit_overflow_check(&mut self, instruction: Instruction, handler: Slot) {
        let operator = match instruction.opcode() {
            ADD | ADDK | ADDI => Operator::Add,
            SUB | SUBK | UNM => Operator::Subtract,
            MUL | MULK => Operator::Multiply,
            _ => Operator::FloorDivide,
        };
        let mut operands = [
            Operand::Register(instruction.b()),
            Operand::Register(instruction.c()),
        ];
        let mut tested_register = instruction.b();
        let mut jumps = Vec::new();
        let safe_bit_count = match instruction.opcode() {
            UNM => {
                operands = [Operand::Immediate(0), operands[0]];
                63
            }
            ADDI => {
                operands[1] = Operand::Immediate(instruction.signed_c());
                62
            }
            ADDK | SUBK | MULK | IDIVK => {
                let Some(constant) =
                    self.prototype.constants[usize::from(instruction.c())].as_integer()
                else {
                    return;
                };
                operands[1] = Operand::Constant(instruction.c());
                let unused_bit_count = constant.unsigned_abs().leading_zeros() as u8;
                match operator {
                    Operator::FloorDivide if constant != -1 => return,
                    Operator::Multiply => unused_bit_count.saturating_sub(1),
                    _ if unused_bit_count >= 2 => 62,
                    // No operand is safe: even `0 - math.mininteger` overflows.
                    _ => {
                        return self.emit_call(
                            handler,
                            &[
                                operands[0],
                                operands[1],
                                Operand::Immediate(operator as i16),
                            ],
                            0,
                        );
                    }
                }
            }
            _ => {
                // A bitwise instruction skips the next one exactly if its operands convert to
                // integers.
                jumps.push(self.emit_branch(Instruction::new(
                    BOR,
                    self.scratch,
                    instruction.b(),
                    instruction.c(),
                )));
                tested_register = self.scratch;
                if operator == Operator::Multiply {
                    31
                } else {
                    62
                }
            }
        };
        let shift = Instruction::new(
            SHRI,
            self.scratch,
            tested_register,
            OPERAND_BIAS + safe_bit_count,
        );
        jumps.push(self.emit_branch(shift));
        jumps.push(
            self.emit_branch(Instruction::new(EQI, self.scratch, OPERAND_BIAS, 0).with_k(true)),
        );
        self.emit_call(
            handler,
            &[
                operands[0],
                operands[1],
                Operand::Immediate(operator as i16),
            ],
            0,
        );
        for jump in jumps {
            self.patch_jump(jump);
        }
    }

    /// Calls the write barrier, if `table` is watched or the undo log is enabled.
    fn emit_write_barrier(&mut self, table: Operand, key: Operand) {
        let flag = self.scratch + 1;
        let table_register = match table {
            Operand::Register(register) => register,
            _ => {
                self.emit_load(flag, table);
                flag
            }
        };
        self.emit_load(self.scratch, Operand::Upvalue(self.runtime_upvalue));
        self.code.push(Instruction::new(
            GETTABLE,
            flag,
            self.scratch,
            table_register,
        ));
        let if_watched = self.emit_branch(Instruction::new(TEST, flag, 0, 0).with_k(true));
        self.code.push(Instruction::new(
            GETI,
            flag,
            self.scratch,
            Slot::IsLogging as u8,
        ));
        let if_not_logging = self.emit_branch(Instruction::new(TEST, flag, 0, 0));
        self.patch_jump(if_watched);
        self.emit_call(Slot::BeforeWrite, &[table, key], 0);
        self.patch_jump(if_not_logging);
    }

    fn emit_conversion(&mut self, function: Slot, source: u8, destination: u8) {
        self.emit_call(function, &[Operand::Register(source)], 1);
        self.emit_load(destination, Operand::Register(self.scratch));
    }

    /// Emits what `instruction` needs to treat a decimal as a number, and returns the instruction
    /// that replaces it.
    fn emit_decimal_support(&mut self, instruction: Instruction) -> Instruction {
        let key = self.prototype.register_count;
        let compared = match instruction.opcode() {
            GETTABLE => {
                self.emit_conversion(Slot::ToKey, instruction.c(), key);
                return Instruction::new(GETTABLE, instruction.a(), instruction.b(), key);
            }
            SETTABLE => {
                self.emit_conversion(Slot::ToKey, instruction.b(), key);
                return Instruction::new(SETTABLE, instruction.a(), key, instruction.c())
                    .with_k(instruction.k());
            }
            FORPREP => {
                for register in instruction.a()..instruction.a() + 3 {
                    self.emit_conversion(Slot::ToNumber, register, register);
                }
                return instruction;
            }
            EQ => Operand::Register(instruction.b()),
            EQI => Operand::Immediate(instruction.signed_b()),
            EQK if self.prototype.constants[usize::from(instruction.b())].is_number() => {
                Operand::Constant(instruction.b())
            }
            _ => return instruction,
        };
        self.emit_call(
            Slot::AreEqual,
            &[Operand::Register(instruction.a()), compared],
            1,
        );
        Instruction::new(TEST, self.scratch, 0, 0).with_k(instruction.k())
    }

    /// Emits the whole function. Returns the new index of each instruction's first check, and then
    /// the new length.
    fn emit_function(&mut self, options: InstrumentOptions) -> Vec<usize> {
        let prototype = self.prototype;
        let modular_arithmetic = prototype.find_modular_arithmetic();
        let constructor_writes = prototype.find_constructor_writes();
        let is_hash_function = prototype.has_opcode(&[BXOR, BXORK]);
        let mut new_indexes = Vec::new();
        for (index, &original) in prototype.code.iter().enumerate() {
            new_indexes.push(self.code.len());
            let instruction = if options.has_decimals {
                self.emit_decimal_support(original)
            } else {
                original
            };
            let table = Operand::Register(instruction.a());
            match instruction.opcode() {
                _ if modular_arithmetic.contains(&index) || constructor_writes.contains(&index) => {
                }
                MUL | MULK if is_hash_function => {}
                ADD | ADDK | ADDI | SUB | SUBK | MUL | MULK | IDIV | IDIVK | UNM => {
                    let handler = if is_hash_function {
                        Slot::WarnOfOverflow
                    } else {
                        Slot::CheckOverflow
                    };
                    self.emit_overflow_check(instruction, handler);
                }
                SETTABLE => self.emit_write_barrier(table, Operand::Register(instruction.b())),
                SETI => self.emit_write_barrier(table, Operand::Immediate(instruction.b().into())),
                SETFIELD => self.emit_write_barrier(table, Operand::Constant(instruction.b())),
                SETTABUP => self.emit_write_barrier(
                    Operand::Upvalue(instruction.a()),
                    Operand::Constant(instruction.b()),
                ),
                SETUPVAL => {
                    self.emit_call(
                        Slot::BeforeUpvalueWrite,
                        &[Operand::Immediate(i16::from(instruction.b()) + 1)],
                        0,
                    );
                }
                _ => {}
            }
            self.code.push(instruction);
        }
        new_indexes.push(self.code.len());
        new_indexes
    }
}

/// Instruments `prototype` and its children. `parent_upvalue` is the index of the runtime table in
/// its parent.
fn instrument_function(
    prototype: &mut Prototype,
    parent_upvalue: u8,
    options: InstrumentOptions,
) -> Result<(), BytecodeError> {
    let line = prototype.first_line;
    let too_large = || BytecodeError::FunctionTooLarge { line };
    let register_count = prototype
        .register_count
        .checked_add(SCRATCH_REGISTER_COUNT)
        .ok_or_else(too_large)?;
    let runtime_upvalue = u8::try_from(prototype.upvalues.len() + 1).map_err(|_| too_large())? - 1;
    let mut emitter = Emitter {
        prototype,
        scratch: prototype.register_count + 1,
        runtime_upvalue,
        code: Vec::new(),
    };
    let new_indexes = emitter.emit_function(options);
    let mut code = emitter.code;
    let mut lines = Vec::new();
    for (index, instruction) in prototype.code.iter().enumerate() {
        let new_index = new_indexes[index + 1] - 1;
        lines.resize(new_index + 1, prototype.lines[index]);
        if let Some(target) = instruction.get_target(index) {
            code[new_index] = instruction
                .with_target(new_index, new_indexes[target])
                .ok_or_else(too_large)?;
        }
    }
    for local in &mut prototype.locals {
        local.scope = new_indexes[local.scope.start]..new_indexes[local.scope.end];
    }
    prototype.code = code;
    prototype.lines = lines;
    prototype.register_count = register_count;
    prototype.upvalues.push(Upvalue {
        is_in_stack: 0,
        index: parent_upvalue,
        kind: 0,
        name: b"(runtime)".to_vec(),
    });
    prototype
        .children
        .iter_mut()
        .try_for_each(|child| instrument_function(child, runtime_upvalue, options))
}

/// Instruments a chunk. Once it is loaded, its second upvalue must be set to the runtime table.
pub fn instrument(chunk: &mut Prototype, options: InstrumentOptions) -> Result<(), BytecodeError> {
    instrument_function(chunk, 0, options)
}
