use std::cmp::Ordering;

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    reduce::tests::{Case, cases},
    simd::available_isas,
};

/// Random bits, few distinct values, special values, near ties beside outliers, one value, and both sorted orders.
const PATTERNS: u64 = 7;

fn compare<T: Ordered>(a: &T, b: &T) -> Ordering {
    a.partial_cmp(b).unwrap_or_else(|| a.partial_cmp(a).is_none().cmp(&b.partial_cmp(b).is_none()))
}

fn check<T: Ordered>(case: &Case, axis: usize, k: usize, pattern: u64) -> Result<()> {
    let from_bits = |bits: u64| bytemuck::pod_read_unaligned::<T>(&bits.to_le_bytes()[..size_of::<T>()]);
    let mut memory = case.memory(|random| match pattern {
        1 => ((random % 5) as i64 - 2).cast(),
        2 => [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, -f64::INFINITY, 1.0][random as usize % 7].cast(),
        3 if random % 50 != 0 => from_bits(random >> 52),
        4 => 3.cast(),
        _ => from_bits(random),
    });
    match pattern {
        5 => memory.sort_by(compare),
        6 => memory.sort_by(|a, b| compare(b, a)),
        _ => {}
    }
    let x = View::strided(&memory, &case.shape, &case.placement)?;
    let (elements, descending) = (x.to_vec()?, case.seed.is_multiple_of(3));
    let k = k.min(around_axis(&case.shape, axis).1);
    let to = Case::dense(topk_shape(&x.meta(), k as i64, axis as i64, descending)?.known().unwrap(), 0);
    let len = to.shape.iter().product();
    let mut expected = (vec![T::default(); len], vec![0; len]);
    for (from, to) in case.groups(1 << axis).into_iter().zip(to.groups(1 << axis)) {
        let mut order: Vec<_> = from.iter().map(|&at| elements[at]).zip(0..).collect();
        order.sort_by(|(a, _), (b, _)| if descending { compare(b, a) } else { compare(a, b) });
        to.into_iter().zip(order).for_each(|(at, pair)| (expected.0[at], expected.1[at]) = pair);
    }
    for (isa, threads) in available_isas().zip([2, 1, 3].into_iter().cycle().skip(case.seed as usize % 4)) {
        let (cpu, mut out, mut indices) = (Cpu::current().with_isa(isa), vec![T::default(); len], vec![-1; len]);
        let outputs = (Out::new(&mut out, &to.shape)?, Out::new(&mut indices, &to.shape)?);
        topk(&cpu.with_threads(threads), x, k as i64, axis as i64, descending, outputs.0, outputs.1)?;
        let same_bits = cast_slice::<T, u8>(&out) == cast_slice(&expected.0);
        assert!(indices == expected.1 && same_bits, "{} {case:?}, k {k}, pattern {pattern}, {isa:?}", T::DTYPE);
    }
    Ok(())
}

type Check = fn(&Case, usize, usize, u64) -> Result<()>;
const CHECKS: [Check; 6] = [check::<f32>, check::<f64>, check::<bf16>, check::<i8>, check::<f16>, check::<i64>];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn sorting_matches_a_stable_sort(
        case in cases(),
        axis in 0usize..4,
        k in prop::sample::select(vec![1, 3, 20, 100, usize::MAX, usize::MAX, usize::MAX]),
        pattern in 0..PATTERNS,
        dtype in 0..CHECKS.len(),
    ) {
        CHECKS[dtype](&case, axis % case.shape.len().max(1), k, pattern)?;
    }
}

#[test]
fn long_rows_of_every_pattern_and_key_size() -> Result<()> {
    for (pattern, check) in (0..PATTERNS).flat_map(|pattern| CHECKS[..4].iter().map(move |check| (pattern, check))) {
        for (len, k) in [(700, 10), (700, 400), (5000, 5000), (17_000, 7)] {
            check(&Case::dense(&[len], pattern), 0, k, pattern)?;
        }
    }
    [3000, 70_001].into_iter().try_for_each(|k| check::<bf16>(&Case::dense(&[70_001], 1), 0, k, 0))
}
