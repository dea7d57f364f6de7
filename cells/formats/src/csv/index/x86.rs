//! AVX2 and AVX-512 variants of the index. Each `try_` function returns its task unprocessed if the
//! processor lacks the instructions.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{BlockMasks, IndexTask, write_bit_offsets};

pub(super) fn try_avx2(task: IndexTask<'_>) -> Result<(), IndexTask<'_>> {
    if !(is_x86_feature_detected!("avx2") && has_bit_instructions()) {
        return Err(task);
    }
    // SAFETY: the processor has every feature that the function is compiled for.
    unsafe { run_avx2(task) };
    Ok(())
}

pub(super) fn try_avx512(task: IndexTask<'_>) -> Result<(), IndexTask<'_>> {
    if !(is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vbmi2")
        && has_bit_instructions())
    {
        return Err(task);
    }
    // SAFETY: the processor has every feature that the function is compiled for.
    unsafe { run_avx512(task) };
    Ok(())
}

fn has_bit_instructions() -> bool {
    is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn run_avx2(task: IndexTask<'_>) {
    let delimiter = task.delimiter;
    let classify = |block: &[u8; 64]| {
        // SAFETY: both types are 64 bytes, for which any bits are valid.
        let [low, high] = unsafe { transmute::<[u8; 64], [__m256i; 2]>(*block) };
        let compare = |half, byte: u8| _mm256_cmpeq_epi8(half, _mm256_set1_epi8(byte as i8));
        let to_mask = |low, high| {
            u64::from(_mm256_movemask_epi8(low) as u32) | (_mm256_movemask_epi8(high) as u64) << 32
        };
        let match_line_break = |half| _mm256_or_si256(compare(half, b'\n'), compare(half, b'\r'));
        let match_byte = |byte| to_mask(compare(low, byte), compare(high, byte));
        let line_breaks = to_mask(match_line_break(low), match_line_break(high));
        BlockMasks {
            cell_ends: match_byte(delimiter) | line_breaks,
            line_breaks,
            quotes: match_byte(b'"'),
        }
    };
    task.run_with(classify, write_bit_offsets);
}

#[target_feature(enable = "avx512bw,avx512vbmi2,bmi1,bmi2,popcnt")]
fn run_avx512(task: IndexTask<'_>) {
    // SAFETY: both types are 64 bytes, for which any bits are valid.
    let load_vector = |bytes: [u8; 64]| unsafe { transmute::<[u8; 64], __m512i>(bytes) };
    let delimiter = task.delimiter;
    let bit_positions = load_vector(std::array::from_fn(|bit| bit as u8));
    let classify = |block: &[u8; 64]| {
        let match_byte =
            |byte: u8| _mm512_cmpeq_epi8_mask(load_vector(*block), _mm512_set1_epi8(byte as i8));
        let line_breaks = match_byte(b'\n') | match_byte(b'\r');
        BlockMasks {
            cell_ends: match_byte(delimiter) | line_breaks,
            line_breaks,
            quotes: match_byte(b'"'),
        }
    };
    let write_offsets = |mut bits: u64, base: u32, slots: &mut [u32; 64]| {
        for group in slots.as_chunks_mut::<16>().0 {
            let positions = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(
                _mm512_mask_compress_epi8(bit_positions, bits, bit_positions),
            ));
            // SAFETY: both types are 64 bytes, for which any bits are valid.
            *group = unsafe {
                transmute::<__m512i, [u32; 16]>(_mm512_add_epi32(
                    positions,
                    _mm512_set1_epi32(base as i32),
                ))
            };
            bits = _pdep_u64(!0 << 16, bits);
            if bits == 0 {
                break;
            }
        }
    };
    task.run_with(classify, write_offsets);
}
