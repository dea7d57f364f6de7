//! Hashes, character codes and hexadecimal text.

use std::fmt::Write;

use md5::{Digest, Md5};
use sha2::Sha256;

use super::bind::{BindResult, bind_rows};
use super::signature::Function;
use crate::expr::arguments::{IntArg, TextArg};
use crate::expr::kernel::KernelError;
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "md5(string)",
        "The MD5 hash, in hexadecimal",
        bind_digest::<Md5>,
    ),
    Function::new(
        "sha256(string)",
        "The SHA-256 hash, in hexadecimal",
        bind_digest::<Sha256>,
    ),
    Function::new(
        "to_hex(int)",
        "The 64 bits in hexadecimal, without leading zeros",
        |arguments| {
            bind_rows::<IntArg>(Type::String, arguments, |row, scratch| {
                // Writing to a string cannot fail.
                _ = write!(scratch, "{:x}", row[0].as_int());
                Ok(Value::Text(scratch))
            })
        },
    ),
    Function::new(
        "octet_length(string)",
        "The number of UTF-8 bytes",
        |arguments| {
            bind_rows::<TextArg>(Type::Int, arguments, |row, _| {
                Ok(Value::Int(row[0].as_text().len() as i64))
            })
        },
    ),
    Function::new(
        "ascii(string)",
        "The code point of the first character, or 0",
        |arguments| {
            bind_rows::<TextArg>(Type::Int, arguments, |row, _| {
                let code_point = row[0].as_text().chars().next().map_or(0, u32::from);
                Ok(Value::Int(code_point.into()))
            })
        },
    ),
    Function::new(
        "chr(int)",
        "The character with that code point",
        |arguments| {
            bind_rows::<IntArg>(Type::String, arguments, |row, scratch| {
                let code_point = row[0].as_int();
                match u32::try_from(code_point).ok().and_then(char::from_u32) {
                    Some(character) if character != '\0' => scratch.push(character),
                    _ => {
                        return Err(KernelError::new(format!(
                            "{code_point} is not a character code"
                        )));
                    }
                }
                Ok(Value::Text(scratch))
            })
        },
    ),
];

fn bind_digest<D: Digest>(arguments: Vec<Expr>) -> BindResult {
    const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";
    bind_rows::<TextArg>(Type::String, arguments, |row, scratch| {
        for byte in D::digest(row[0].as_text().as_bytes()).iter() {
            scratch.push(char::from(HEX_DIGITS[usize::from(byte >> 4)] & 0x7f));
            scratch.push(char::from(HEX_DIGITS[usize::from(byte & 0xf)] & 0x7f));
        }
        Ok(Value::Text(scratch))
    })
}
