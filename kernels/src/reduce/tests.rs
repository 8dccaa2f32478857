use opsmith_core::layout::{self, Offsets};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::simd::available_isas;

/// Seeded values at some strides.
#[derive(Clone, Debug)]
pub struct Case {
    pub shape: Vec<usize>,
    pub placement: Placement,
    pub seed: u64,
}

impl Case {
    pub fn dense(shape: &[usize], seed: u64) -> Self {
        Self { shape: shape.to_vec(), placement: Placement::new(layout::row_major(shape)), seed }
    }

    /// Memory for the case, made from one random number for each element.
    pub fn memory<T>(&self, value: impl Fn(u64) -> T) -> Vec<T> {
        let len = layout::reach(&self.shape, &self.placement.strides).unwrap().len() as u64;
        let mix = |z: u64| (z ^ z >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (0..len).map(|i| value(mix(mix(mix(i ^ self.seed))).rotate_left(32))).collect()
    }

    /// The row-major positions that each result covers.
    pub fn groups(&self, axes: u64) -> Vec<Vec<usize>> {
        let offsets = |reduced: bool| -> Vec<usize> {
            let order: Vec<_> = (0..self.shape.len()).filter(|&i| has(axes, i) == reduced).collect();
            let (shape, placement) = permuted(&self.shape, &layout::row_major(&self.shape), &order);
            Offsets::new(&shape, &placement.strides, 0..shape.iter().product()).map(|at| at as usize).collect()
        };
        let within = offsets(true);
        offsets(false).into_iter().map(|first| within.iter().map(|at| first + at).collect()).collect()
    }
}

/// Tensors that are permuted, flipped, stepped, padded and broadcast.
pub fn cases() -> impl Strategy<Value = Case> {
    let extents = select(vec![0, 1, 1, 2, 2, 3, 3, 5, 8, 9, 16, 37, 64, 131, 300, 2100, 20_003]);
    let axes = prop::collection::vec((extents, select(vec![1, 1, 1, 1, 1, 1, -1, 0, 2]), 0..3), 0..5);
    let small = |axes: &Vec<(usize, isize, i32)>| axes.iter().map(|axis| axis.0.max(1)).product::<usize>() < 100_000;
    (axes.prop_filter("small", small), prop::num::u64::ANY).prop_map(|(axes, seed)| {
        let mut case = Case::dense(&axes.iter().map(|axis| axis.0).collect::<Vec<_>>(), seed);
        if seed % 2 == 0 {
            let mut order: Vec<_> = (0..axes.len()).collect();
            order.sort_by_key(|&i| axes[i].2);
            let mut step = 1;
            for i in order {
                case.placement.strides[i] = step * axes[i].1;
                step *= axes[i].0 as isize * axes[i].1.abs().max(1);
            }
            case.placement.offset = -layout::reach(&case.shape, &case.placement.strides).unwrap().start;
        }
        case
    })
}

/// Runs `kernel` on each instruction set. The thread count must not change a bit of its result.
pub fn on_each_isa<T: Element>(shape: &[usize], kernel: impl Fn(&Cpu, Out<T>) -> Result<()>) -> Vec<Vec<T>> {
    let run = |isa, threads| {
        let mut out = vec![77.cast::<T>(); shape.iter().product()];
        kernel(&Cpu::current().with_isa(isa).with_threads(threads), Out::new(&mut out, shape).unwrap()).unwrap();
        out
    };
    let check = |isa| {
        let (alone, shared) = (run(isa, 1), run(isa, 3));
        assert!(bytemuck::cast_slice::<T, u8>(&alone) == bytemuck::cast_slice(&shared), "{isa:?} depends on threads");
        alone
    };
    available_isas().map(check).collect()
}

#[track_caller]
fn assert_close<T: Element>(results: Vec<Vec<T>>, expected: impl Iterator<Item = f64>, tolerance: f64) {
    for (i, expected) in expected.enumerate() {
        let expected: f64 = expected.cast::<T>().cast();
        for (isa, got) in results.iter().map(|results| results[i].cast::<f64>()).enumerate() {
            let close = (got - expected).abs() <= tolerance * expected.abs().max(1.0);
            assert!(got == expected || close || got.is_nan() && expected.is_nan(), "{got} != {expected} at {i}, {isa}");
        }
    }
}

/// Small whole numbers, whose sums are exact, and for some seeds a few NaNs and infinities.
fn values<T: Element>(case: &Case) -> Vec<T> {
    case.memory(|random| match (random >> 8) % 500 {
        rare @ 0..3 if case.seed.is_multiple_of(3) => [f64::NAN, f64::INFINITY, -f64::INFINITY][rare as usize].cast(),
        _ => ((random % 199) as i64 - 99).cast(),
    })
}

fn check<T: Ordered>(case: &Case, axes: u64) -> Result<()> {
    let memory = values::<T>(case);
    let x = View::strided(&memory, &case.shape, &case.placement)?;
    let all: Vec<f64> = x.to_vec()?.into_iter().map(Element::cast).collect();
    let axis: Vec<i64> = (0..x.rank() as i64).filter(|&i| has(axes, i as usize)).collect();
    let gather = |groups: &[Vec<usize>]| -> Vec<Vec<f64>> {
        groups.iter().map(|group| group.iter().map(|&i| all[i]).collect()).collect()
    };
    let groups = gather(&case.groups(listed(&axis, x.rank())?));
    let to = shape(&x.meta(), &axis, false)?;
    let to = to.known().unwrap();

    let sums = on_each_isa(to, |cpu, out| sum(cpu, x, &axis, false, out));
    assert_close(sums, groups.iter().map(|group| group.iter().sum()), 0.0);
    if T::DTYPE.is_float() {
        let results = on_each_isa::<T>(to, |cpu, out| {
            reduce(cpu, &LOG_SUM_EXP, x.erase(), listed(&axis, x.rank())?, out.erase())
        });
        let expected = groups.iter().map(|group| group.iter().map(|value| value.exp()).sum::<f64>().ln());
        assert_close(results, expected, if T::DTYPE.is_half() { 1e-2 } else { 1e-6 });
    }
    let winner = |group: &Vec<f64>, sign: f64| {
        let beats = |a: f64, b: f64| !b.is_nan() && (a.is_nan() || sign * a > sign * b);
        (0..group.len()).fold(0, |best, i| if beats(group[i], group[best]) { i } else { best })
    };
    if extremum_shape(&x.meta(), &axis, false).is_ok() {
        let greatest = on_each_isa(to, |cpu, out| max(cpu, x, &axis, false, out));
        assert_close(greatest, groups.iter().map(|group| group[winner(group, 1.0)]), 0.0);
        if axis.len() <= 1 {
            let positions = on_each_isa(to, |cpu, out| argmin(cpu, x, axis.first().copied(), false, out));
            assert_close(positions, groups.iter().map(|group| winner(group, -1.0) as f64), 0.0);
        }
    }

    let (along, reverse) = (axis.first().map_or(0, |&axis| axis), case.seed.is_multiple_of(5));
    let mut expected = all.clone();
    for mut group in case.groups(1 << along) {
        if reverse {
            group.reverse();
        }
        group.windows(2).for_each(|pair| expected[pair[1]] += expected[pair[0]]);
    }
    let scan = if reverse { reverse_cumsum } else { cumsum };
    assert_close(on_each_isa(&case.shape, |cpu, out| scan(cpu, x, along, out)), expected.into_iter(), 0.0);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn reductions_match_plain_loops(case in cases(), axes in 0u64..16, dtype in 0..7) {
        [check::<f32>, check::<f32>, check::<f64>, check::<f16>, check::<bf16>, check::<i8>, check::<i32>][dtype as usize](&case, axes)?;
    }

    #[test]
    fn complex_sums_and_bools_match_plain_loops(case in cases(), axes in 1u64..16) {
        let to: Vec<_> = case.shape.iter().enumerate().map(|(i, &extent)| if has(axes, i) { 1 } else { extent }).collect();
        let groups = case.groups(axes);
        let memory = case.memory(|random| C64::new((random % 7) as f32, (random % 5) as f32));
        let x = View::strided(&memory, &case.shape, &case.placement)?;
        let elements = x.to_vec()?;
        let expected: Vec<C64> = groups.iter().map(|group| group.iter().map(|&i| elements[i]).sum()).collect();
        prop_assert!(on_each_isa(&to, |cpu, out| sum_to(cpu, x, out)).iter().all(|sums| *sums == expected));

        let axis: Vec<i64> = (0..x.rank() as i64).filter(|&i| has(axes, i as usize)).collect();
        let memory = case.memory(|random| random % 20 != 0);
        let x = View::strided(&memory, &case.shape, &case.placement)?;
        let elements = x.to_vec()?;
        let groups = case.groups(listed(&axis, x.rank())?);
        let expected: Vec<_> = groups.iter().map(|group| group.iter().all(|&i| elements[i])).collect();
        prop_assert!(on_each_isa(&[groups.len()], |cpu, out| all(cpu, x, &axis, false, out)).iter().all(|got| *got == expected));
    }
}

#[test]
fn long_sums_stay_accurate_along_every_axis() -> Result<()> {
    let tenths = vec![0.1f32; 600_000];
    for (shape, axis) in [([2, 300_000], 1), ([300_000, 2], 0), ([15_000, 40], 0)] {
        let (x, to) = (View::new(&tenths, &shape)?, [shape[1 - axis]]);
        let means = on_each_isa(&to, |cpu, out| mean(cpu, x, &[axis as i64], false, out));
        assert!(means.concat().iter().all(|mean| (mean - 0.1).abs() < 5e-7), "{shape:?}");
        let last = on_each_isa(&shape, |cpu, out| cumsum(cpu, x, axis as i64, out))
            .into_iter()
            .map(|sums| vec![sums[599_999]]);
        assert_close(last.collect(), [0.1 * shape[axis] as f64].into_iter(), 1e-5);
    }
    Ok(())
}

#[test]
fn products_and_recurrences_cover_separate_axes() -> Result<()> {
    let x = View::new(&[2.0f64, 3.0, 1.0, 1.0, 0.0, 5.0, 2.0, 4.0], &[2, 2, 2])?;
    assert_eq!(on_each_isa(&[2], |cpu, out| prod(cpu, x, &[0, 2], false, out))[0], [0.0, 8.0]);
    let before = on_each_isa(x.shape(), |cpu, out| linear_recurrence(cpu, x, None, 1.0, &[0, 2], false, out));
    assert_eq!(before[0], [1.0, 2.0, 1.0, 1.0, 6.0, 0.0, 1.0, 2.0]);
    let after = on_each_isa(x.shape(), |cpu, out| linear_recurrence(cpu, x, Some(x), 1.0, &[-1], true, out));
    assert_eq!(after[0], [6.0, 1.0, 2.0, 1.0, 10.0, 1.0, 8.0, 1.0]);
    Ok(())
}

#[test]
fn a_count_beyond_float16_divides() -> Result<()> {
    let x = [f16::from_f32(40_000.0)];
    let divide = |cpu: &Cpu, out: Out<f16>| {
        divide_by_count(cpu, View::new(&x, &[])?, &[], out, Out::new(&mut [], &[80_000, 0])?)
    };
    assert_eq!(on_each_isa(&[], divide)[0], [f16::from_f32(0.5)]);
    Ok(())
}
