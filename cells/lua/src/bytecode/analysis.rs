//! Static analysis of a function: which instructions need no check, and which names it writes.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::chunk::{Constant, Prototype};
use super::instruction::Instruction;
use super::instruction::opcode::*;

/// The smallest multiplier of the common string hashes.
const MIN_HASH_MULTIPLIER: u64 = 31;
/// An odd multiplier of this size is a mixing constant, not a unit or a price.
const MIN_MIXING_MULTIPLIER: u64 = 1 << 31;

/// The integer arithmetic that has produced the value of a temporary register.
struct Expression {
    instruction_indexes: Vec<usize>,
    /// The local variable that it multiplies as a hash function does.
    multiplied_local: Option<u8>,
    has_mixing_multiplier: bool,
}

impl Prototype {
    /// The number of active local variables at each instruction. Higher registers hold temporaries.
    fn count_active_locals(&self) -> Vec<u8> {
        let mut counts = vec![0; self.code.len()];
        for local in &self.locals {
            for count in &mut counts[local.scope.clone()] {
                *count += 1;
            }
        }
        counts
    }

    /// Whether the function, not counting nested ones, has an instruction with one of `opcodes`.
    pub(super) fn has_opcode(&self, opcodes: &[u8]) -> bool {
        self.code
            .iter()
            .any(|instruction| opcodes.contains(&instruction.opcode()))
    }

    /// Whether the chunk assigns to an upvalue.
    pub fn assigns_upvalues(&self) -> bool {
        self.list_prototypes()
            .iter()
            .any(|prototype| prototype.has_opcode(&[SETUPVAL]))
    }

    /// Whether the chunk assigns to a table entry whose key is not a constant, or names a function
    /// that does.
    pub fn assigns_computed_keys(&self) -> bool {
        self.list_prototypes().iter().any(|prototype| {
            let mut names = prototype.constants.iter().filter_map(Constant::as_string);
            prototype.has_opcode(&[SETTABLE])
                || names.any(|name| matches!(name, b"groupby" | b"rawset"))
        })
    }

    /// The string constants of the chunk that can become keys: those that it assigns to, or uses as
    /// values.
    pub fn collect_key_names(&self) -> HashSet<Vec<u8>> {
        let mut names = HashSet::new();
        for prototype in self.list_prototypes() {
            for instruction in &prototype.code {
                let constant_index = match instruction.opcode() {
                    SETFIELD => instruction.b().into(),
                    LOADK => instruction.bx(),
                    _ => continue,
                };
                names.extend(
                    prototype.constants[constant_index]
                        .as_string()
                        .map(<[u8]>::to_vec),
                );
            }
        }
        names
    }

    fn is_odd_multiplication(&self, instruction: Instruction, min_multiplier: u64) -> bool {
        instruction.opcode() == MULK
            && self.constants[usize::from(instruction.c())]
                .as_integer()
                .is_some_and(|multiplier| {
                    multiplier % 2 != 0 && multiplier.unsigned_abs() >= min_multiplier
                })
    }

    fn is_hash_multiplication(&self, instruction: Instruction) -> bool {
        // A left shift by a constant is compiled to a right shift by its negation.
        let is_left_shift = instruction.opcode() == SHRI && instruction.signed_c() < 0;
        is_left_shift || self.is_odd_multiplication(instruction, MIN_HASH_MULTIPLIER)
    }

    /// The indexes of arithmetic that is meant to be modulo 2^64: the operands of a bitwise
    /// operator, a recurrence such as `hash = hash * 31 + byte`, and an expression with a mixing
    /// multiplier.
    pub(super) fn find_modular_arithmetic(&self) -> HashSet<usize> {
        let local_counts = self.count_active_locals();
        let mut temporaries = BTreeMap::<u8, Expression>::new();
        let mut modular_indexes = HashSet::new();
        for (index, &instruction) in self.code.iter().enumerate() {
            temporaries.retain(|&register, _| register >= local_counts[index]);
            let operands = match instruction.opcode() {
                ADDI | ADDK | SUBK | MULK | MODK | BANDK | BORK | BXORK | SHRI | UNM => {
                    vec![instruction.b()]
                }
                ADD | SUB | MUL | MOD | BAND | BOR | BXOR | SHL | SHR => {
                    vec![instruction.b(), instruction.c()]
                }
                MMBIN | MMBINI | MMBINK | EXTRAARG => continue,
                JMP => {
                    temporaries.clear();
                    continue;
                }
                _ => {
                    temporaries.retain(|&register, _| register < instruction.a());
                    continue;
                }
            };
            let mut expression = Expression {
                instruction_indexes: vec![index],
                multiplied_local: None,
                has_mixing_multiplier: self
                    .is_odd_multiplication(instruction, MIN_MIXING_MULTIPLIER),
            };
            if self.is_hash_multiplication(instruction) && instruction.b() < local_counts[index] {
                expression.multiplied_local = Some(instruction.b());
            }
            for operand in operands
                .iter()
                .filter_map(|register| temporaries.remove(register))
            {
                expression
                    .instruction_indexes
                    .extend(operand.instruction_indexes);
                expression.multiplied_local =
                    expression.multiplied_local.or(operand.multiplied_local);
                expression.has_mixing_multiplier |= operand.has_mixing_multiplier;
            }
            let is_bitwise = matches!(instruction.opcode(), BANDK..=SHRI | BAND..=SHR);
            let is_recurrence = expression.multiplied_local == Some(instruction.a())
                && expression.instruction_indexes.len() > 1;
            if is_bitwise || is_recurrence || expression.has_mixing_multiplier {
                modular_indexes.extend(expression.instruction_indexes.iter().copied());
            }
            temporaries.insert(instruction.a(), expression);
        }
        modular_indexes
    }

    /// The indexes of the writes that fill a table constructor. No other code can refer to that
    /// table yet.
    pub(super) fn find_constructor_writes(&self) -> HashSet<usize> {
        let local_counts = self.count_active_locals();
        let mut first_jump_sources = HashMap::new();
        let mut creation_indexes = BTreeMap::<u8, usize>::new();
        let mut write_indexes = HashSet::new();
        for (index, &instruction) in self.code.iter().enumerate() {
            // In `(other or {}).name = value`, a jump bypasses the constructor.
            let jump_source = first_jump_sources.get(&index).copied().unwrap_or(index);
            creation_indexes.retain(|&register, &mut created| {
                register >= local_counts[index] && created < jump_source
            });
            if let Some(target) = instruction.get_target(index) {
                first_jump_sources.entry(target).or_insert(index);
            }
            match instruction.opcode() {
                NEWTABLE => drop(creation_indexes.insert(instruction.a(), index)),
                SETTABLE | SETI | SETFIELD if creation_indexes.contains_key(&instruction.a()) => {
                    write_indexes.insert(index);
                }
                SETLIST | EXTRAARG | JMP => {}
                CALL | VARARG | LOADNIL | SELF | TFORCALL => {
                    creation_indexes.retain(|&register, _| register < instruction.a());
                }
                _ => drop(creation_indexes.remove(&instruction.a())),
            }
        }
        write_indexes
    }
}
