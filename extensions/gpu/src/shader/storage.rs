//! Elements of any size in buffers of 32-bit words. The half types are converted here, so every device has them.

use cubecl::{ir::ManagedVariable, prelude::*};
use opsmith::DType;

use super::{
    Combine, Kind,
    arithmetic::Value,
    math::{bits, is_nan},
};

pub type Word = NativeExpand<u32>;
/// An element's low and high words. The second means nothing unless it has 8 bytes; a smaller one has zeros above it.
pub type Bits = [Word; 2];

#[cube]
fn widen_half(half: u32) -> f32 {
    let size = half & 0x7fff;
    let normal = select(size >= 0x7c00, (size << 13) | 0x7f80_0000, (size << 13) + 0x3800_0000);
    let subnormal = bits(f32::cast_from(size) * 5.960_464_5e-8f32);
    f32::reinterpret(select(size < 0x400, subnormal, normal) | ((half & 0x8000) << 16))
}

#[cube]
fn narrow_half(x: f32) -> u32 {
    let size = bits(x) & 0x7fff_ffff;
    let normal = min((size - 0x3800_0000 + 0xfff + ((size >> 13) & 1)) >> 13, 0x7c00);
    let subnormal = u32::cast_from(f32::round(f32::reinterpret(min(size, 0x3880_0000)) * 16_777_216.0f32));
    select(is_nan(x), 0x7e00, select(size < 0x3880_0000, subnormal, normal)) | ((bits(x) >> 16) & 0x8000)
}

#[cube]
fn widen_brain(half: u32) -> f32 {
    f32::reinterpret(half << 16)
}

#[cube]
fn narrow_brain(x: f32) -> u32 {
    select(is_nan(x), bits(x) | 0x40_0000, bits(x) + 0x7fff + ((bits(x) >> 16) & 1)) >> 16
}

#[cube]
fn widen_int(word: u32, #[comptime] spare_bits: u32) -> i32 {
    i32::cast_from(word << spare_bits) >> comptime!(spare_bits as i32)
}

#[cube]
fn join_long(low: u32, high: u32) -> i64 {
    i64::cast_from((u64::cast_from(high) << 32) | u64::cast_from(low))
}

#[cube]
fn split_long(x: i64) -> (u32, u32) {
    (u32::cast_from(u64::cast_from(x)), u32::cast_from(u64::cast_from(x) >> 32))
}

#[cube]
fn split_int(x: i32, #[comptime] mask: u32) -> (u32, u32) {
    (u32::cast_from(x) & mask, u32::cast_from(x >> 31))
}

/// The bits of an element in the low end of a word.
fn mask(dtype: DType) -> u32 {
    u32::MAX >> (32 - 8 * dtype.size().min(4))
}

pub fn decode(scope: &mut Scope, dtype: DType, [low, high]: Bits) -> Value {
    match dtype {
        DType::Bool => ne::expand(scope, low, 0u32.into()).into(),
        DType::Int8 => widen_int::expand(scope, low, 24).into(),
        DType::Int16 => widen_int::expand(scope, low, 16).into(),
        DType::UInt8 | DType::Int32 => Value::position(scope, low),
        DType::Int64 => join_long::expand(scope, low, high).into(),
        DType::Float16 => widen_half::expand(scope, low).into(),
        DType::BFloat16 => widen_brain::expand(scope, low).into(),
        _ => f32::__expand_reinterpret(scope, low).into(),
    }
}

/// A float is rounded, and an int is cut off or extended.
pub fn encode(scope: &mut Scope, dtype: DType, x: Value) -> Bits {
    let low = match (x.kind, dtype) {
        (Kind::Long, _) => return split_long::expand(scope, x.into()).into(),
        (Kind::Int, _) => return split_int::expand(scope, x.into(), mask(dtype)).into(),
        (Kind::Bool, _) => u32::__expand_cast_from::<bool>(scope, x.into()),
        (Kind::Float, DType::Float16) => narrow_half::expand(scope, x.into()),
        (Kind::Float, DType::BFloat16) => narrow_brain::expand(scope, x.into()),
        (Kind::Float, _) => bits::expand(scope, x.into()),
    };
    [low.clone(), low]
}

#[cube]
fn load_pair(buffer: &Array<u32>, position: u32) -> (u32, u32) {
    (buffer[(2 * position) as usize], buffer[(2 * position + 1) as usize])
}

#[cube]
fn load_part(buffer: &Array<u32>, position: u32, #[comptime] parts: u32, #[comptime] mask: u32) -> u32 {
    (buffer[(position / parts) as usize] >> (position % parts * comptime!(32 / parts))) & mask
}

pub fn load(scope: &mut Scope, buffer: &ManagedVariable, dtype: DType, position: Word) -> Bits {
    if dtype.size() == 8 {
        return load_pair::expand(scope, buffer.clone().into(), position).into();
    }
    let low = load_part::expand(scope, buffer.clone().into(), position, 4 / dtype.size() as u32, mask(dtype));
    [low.clone(), low]
}

#[cube]
fn load_vector<N: Size>(buffer: &Array<Vector<u32, N>>, position: u32, #[comptime] width: usize) -> Sequence<u32> {
    let vector = buffer[(position / 4) as usize];
    let mut words = Sequence::new();
    #[unroll]
    for word in 0..width {
        words.push(vector[word]);
    }
    words
}

#[cube]
fn load_word(buffer: &Array<u32>, position: u32) -> u32 {
    buffer[(position / 4) as usize]
}

#[cube]
fn part(word: u32, #[comptime] shift: u32, #[comptime] mask: u32) -> u32 {
    (word >> shift) & mask
}

/// Four elements of at most 4 bytes, from a position that is a multiple of four.
pub fn load_together(scope: &mut Scope, buffer: &ManagedVariable, dtype: DType, position: Word) -> Vec<Bits> {
    let size = dtype.size();
    let words: Vec<Word> = match size {
        1 => vec![load_word::expand(scope, buffer.clone().into(), position)],
        2 => load_vector::expand::<Const<2>>(scope, buffer.clone().into(), position, 2).into_iter().collect(),
        _ => load_vector::expand::<Const<4>>(scope, buffer.clone().into(), position, 4).into_iter().collect(),
    };
    let element = |byte: usize| part::expand(scope, words[byte / 4].clone(), byte as u32 % 4 * 8, mask(dtype));
    (0..4 * size).step_by(size).map(element).map(|low| [low.clone(), low]).collect()
}

#[cube]
fn store_vector<N: Size>(
    buffer: &mut Array<Vector<u32, N>>,
    index: u32,
    words: Sequence<u32>,
    #[comptime] width: usize,
) {
    let mut vector = Vector::<u32, N>::empty();
    #[unroll]
    for word in 0..width {
        vector[word] = words[word];
    }
    buffer[index as usize] = vector;
}

#[cube]
fn store_word(buffer: &mut Array<u32>, index: u32, word: u32) {
    buffer[index as usize] = word;
}

#[cube]
fn with_part(word: u32, part: u32, #[comptime] shift: u32) -> u32 {
    word | (part << shift)
}

#[cube]
fn vector_index(first: u32, #[comptime] lanes: u32, #[comptime] vectors: u32, #[comptime] number: u32) -> u32 {
    first / lanes * vectors + number
}

/// Stores a unit's elements, which fill whole words, from position `first` on.
pub fn store_together(scope: &mut Scope, buffer: &ManagedVariable, dtype: DType, first: Word, elements: &[Bits]) {
    let size = dtype.size();
    let mut pack = |parts: &[Bits]| {
        let shifted = parts.iter().map(|[low, _]| low.clone()).zip((0..).step_by(8 * size)).skip(1);
        shifted.fold(parts[0][0].clone(), |word, (part, shift)| with_part::expand(scope, word, part, shift))
    };
    let words: Vec<Word> =
        if size == 8 { elements.concat() } else { elements.chunks(4 / size).map(&mut pack).collect() };
    let vectors = words.len().div_ceil(4) as u32;
    for (vector, number) in words.chunks(4).zip(0..) {
        let index = vector_index::expand(scope, first.clone(), elements.len() as u32, vectors, number);
        let mut words = Sequence::__expand_new(scope);
        vector.iter().for_each(|word| words.__expand_push_method(scope, word.clone()));
        match vector {
            [word] => store_word::expand(scope, buffer.clone().into(), index, word.clone()),
            [_, _] => store_vector::expand::<Const<2>>(scope, buffer.clone().into(), index, words, 2),
            _ => store_vector::expand::<Const<4>>(scope, buffer.clone().into(), index, words, 4),
        }
    }
}

#[cube]
fn store_pair(buffer: &mut Array<u32>, position: u32, low: u32, high: u32) {
    buffer[(2 * position) as usize] = low;
    buffer[(2 * position + 1) as usize] = high;
}

/// Other units may be writing the rest of the word.
#[cube]
fn store_part(
    buffer: &mut Array<Atomic<u32>>,
    position: u32,
    part: u32,
    #[comptime] parts: u32,
    #[comptime] mask: u32,
) {
    let shift = position % parts * comptime!(32 / parts);
    buffer[(position / parts) as usize].fetch_and((mask << shift) ^ 0xffff_ffffu32);
    buffer[(position / parts) as usize].fetch_or(part << shift);
}

/// By exchanges, which every device has: it takes the total out, and puts back more. What another unit has put there
/// meanwhile is then added in the same way.
#[cube]
fn add_float(buffer: &mut Array<Atomic<u32>>, position: u32, addend: u32) {
    let mut carried = addend;
    while carried != 0 {
        let total = f32::reinterpret(buffer[position as usize].swap(0));
        carried = buffer[position as usize].swap(bits(total + f32::reinterpret(carried)));
    }
}

#[cube]
fn add_int(buffer: &mut Array<Atomic<u32>>, position: u32, addend: u32) {
    buffer[position as usize].fetch_add(addend);
}

#[cube]
fn add_long(buffer: &mut Array<Atomic<u32>>, position: u32, low: u32, high: u32) {
    let before = buffer[(2 * position) as usize].fetch_add(low);
    buffer[(2 * position + 1) as usize].fetch_add(high + u32::cast_from(low > 0xffff_ffffu32 - before));
}

#[cube]
fn keep_greater(buffer: &mut Array<Atomic<u32>>, position: u32, value: u32) {
    buffer[position as usize].fetch_max(value);
}

pub fn place(scope: &mut Scope, buffer: &ManagedVariable, dtype: DType, at: Word, [low, high]: Bits, combine: Combine) {
    let buffer = buffer.clone();
    match (combine, dtype.size()) {
        (Combine::Assign, 8) => store_pair::expand(scope, buffer.into(), at, low, high),
        (Combine::Assign, 4) => store_word::expand(scope, buffer.into(), at, low),
        (Combine::Assign, size) => store_part::expand(scope, buffer.into(), at, low, 4 / size as u32, mask(dtype)),
        (Combine::Add, 8) => add_long::expand(scope, buffer.into(), at, low, high),
        (Combine::Add, _) if dtype.is_float() => add_float::expand(scope, buffer.into(), at, low),
        (Combine::Add, _) => add_int::expand(scope, buffer.into(), at, low),
        (Combine::Max, _) => keep_greater::expand(scope, buffer.into(), at, low),
    }
}
