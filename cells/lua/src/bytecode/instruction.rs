//! The instruction encoding of Lua 5.4, as `lopcodes.h` defines it.

/// The opcodes that the instrumentation reads or emits.
pub mod opcode {
    pub const MOVE: u8 = 0;
    pub const LOADI: u8 = 1;
    pub const LOADK: u8 = 3;
    pub const LOADNIL: u8 = 8;
    pub const GETUPVAL: u8 = 9;
    pub const SETUPVAL: u8 = 10;
    pub const GETTABLE: u8 = 12;
    pub const GETI: u8 = 13;
    pub const SETTABUP: u8 = 15;
    pub const SETTABLE: u8 = 16;
    pub const SETI: u8 = 17;
    pub const SETFIELD: u8 = 18;
    pub const NEWTABLE: u8 = 19;
    pub const SELF: u8 = 20;
    pub const ADDI: u8 = 21;
    pub const ADDK: u8 = 22;
    pub const SUBK: u8 = 23;
    pub const MULK: u8 = 24;
    pub const MODK: u8 = 25;
    pub const IDIVK: u8 = 28;
    pub const BANDK: u8 = 29;
    pub const BORK: u8 = 30;
    pub const BXORK: u8 = 31;
    pub const SHRI: u8 = 32;
    pub const ADD: u8 = 34;
    pub const SUB: u8 = 35;
    pub const MUL: u8 = 36;
    pub const MOD: u8 = 37;
    pub const IDIV: u8 = 40;
    pub const BAND: u8 = 41;
    pub const BOR: u8 = 42;
    pub const BXOR: u8 = 43;
    pub const SHL: u8 = 44;
    pub const SHR: u8 = 45;
    pub const MMBIN: u8 = 46;
    pub const MMBINI: u8 = 47;
    pub const MMBINK: u8 = 48;
    pub const UNM: u8 = 49;
    pub const JMP: u8 = 56;
    pub const EQ: u8 = 57;
    pub const EQK: u8 = 60;
    pub const EQI: u8 = 61;
    pub const TEST: u8 = 66;
    pub const CALL: u8 = 68;
    pub const FORLOOP: u8 = 73;
    pub const FORPREP: u8 = 74;
    pub const TFORPREP: u8 = 75;
    pub const TFORCALL: u8 = 76;
    pub const TFORLOOP: u8 = 77;
    pub const SETLIST: u8 = 78;
    pub const VARARG: u8 = 80;
    pub const EXTRAARG: u8 = 82;
}

/// The bias of the signed operands `sB` and `sC`.
pub const OPERAND_BIAS: u8 = 127;
const MAX_BX: u32 = (1 << 17) - 1;
const MAX_SJ: u32 = (1 << 25) - 1;

/// One instruction. Its accessors have the operand names of `lopcodes.h`.
#[derive(Clone, Copy)]
pub struct Instruction(pub u32);

impl Instruction {
    pub fn new(opcode: u8, a: u8, b: u8, c: u8) -> Self {
        Self(u32::from(opcode) | u32::from(a) << 7 | u32::from(b) << 16 | u32::from(c) << 24)
    }

    pub fn load_constant(register: u8, constant_index: u8) -> Self {
        Self(Self::new(opcode::LOADK, register, 0, 0).0 | u32::from(constant_index) << 15)
    }

    pub fn load_integer(register: u8, value: i16) -> Self {
        Self(
            Self::new(opcode::LOADI, register, 0, 0).0
                | (MAX_BX >> 1).wrapping_add_signed(value.into()) << 15,
        )
    }

    /// A jump over the next `instruction_count` instructions.
    pub fn skip(instruction_count: usize) -> Self {
        Self(u32::from(opcode::JMP) | ((MAX_SJ >> 1) + instruction_count as u32) << 7)
    }

    pub fn with_k(self, k: bool) -> Self {
        Self(self.0 & !(1 << 15) | u32::from(k) << 15)
    }

    pub fn opcode(self) -> u8 {
        (self.0 & 0x7f) as u8
    }

    pub fn a(self) -> u8 {
        (self.0 >> 7) as u8
    }

    pub fn b(self) -> u8 {
        (self.0 >> 16) as u8
    }

    pub fn c(self) -> u8 {
        (self.0 >> 24) as u8
    }

    pub fn k(self) -> bool {
        self.0 >> 15 & 1 == 1
    }

    pub fn bx(self) -> usize {
        (self.0 >> 15) as usize
    }

    pub fn signed_b(self) -> i16 {
        i16::from(self.b()) - i16::from(OPERAND_BIAS)
    }

    pub fn signed_c(self) -> i16 {
        i16::from(self.c()) - i16::from(OPERAND_BIAS)
    }

    /// The index that this instruction refers to when it is at `index`, if it is a jump or a part
    /// of a loop.
    pub fn get_target(self, index: usize) -> Option<usize> {
        match self.opcode() {
            opcode::JMP => Some(index + 1 + (self.0 >> 7) as usize - (MAX_SJ >> 1) as usize),
            opcode::FORPREP | opcode::TFORPREP => Some(index + 1 + self.bx()),
            opcode::FORLOOP | opcode::TFORLOOP => Some(index + 1 - self.bx()),
            _ => None,
        }
    }

    /// The inverse of [`Self::get_target`]. Returns `None` if the offset does not fit its operand.
    pub fn with_target(self, index: usize, target: usize) -> Option<Self> {
        let offset = target as i64 - index as i64 - 1;
        let (operand, maximum, shift) = match self.opcode() {
            opcode::JMP => (offset + i64::from(MAX_SJ >> 1), MAX_SJ, 7),
            opcode::FORPREP | opcode::TFORPREP => (offset, MAX_BX, 15),
            _ => (-offset, MAX_BX, 15),
        };
        let operand = u32::try_from(operand)
            .ok()
            .filter(|&operand| operand <= maximum)?;
        Some(Self(self.0 & !(maximum << shift) | operand << shift))
    }
}
