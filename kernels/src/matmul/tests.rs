use std::sync::Arc;

use opsmith_core::{
    Dense, layout,
    program::{Program, Source},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::{driver::functor::compile, simd::available_isas};

/// Seeded values at the strides that `layout` picks: row-major, the last two axes swapped, reversed with gaps, or the
/// last axis broadcast.
pub(crate) struct Sample<T> {
    memory: Vec<T>,
    pub shape: Vec<usize>,
    placement: Placement,
}

impl<T: Element> Sample<T> {
    pub(crate) fn new(shape: &[usize], layout: usize, seed: u64, value: impl Fn(f64) -> T) -> Self {
        let (rank, mut strides) = (shape.len(), layout::row_major(shape));
        match layout {
            1 if rank > 1 => (strides[rank - 2], strides[rank - 1]) = (1, shape[rank - 2] as isize),
            2 => strides.iter_mut().for_each(|stride| *stride *= -3),
            3 => strides[rank - 1] = 0,
            _ => {}
        }
        let reach = layout::reach(shape, &strides).unwrap();
        let mut state = seed;
        let draw = |_| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            value((state >> 40) as f64 / (1 << 22) as f64 - 2.0)
        };
        let placement = Placement { strides, offset: -reach.start };
        Self { memory: reach.map(draw).collect(), shape: shape.to_vec(), placement }
    }

    pub(crate) fn view(&self) -> View<'_, T> {
        View::strided(&self.memory, &self.shape, &self.placement).unwrap()
    }

    /// The same elements at the same strides, as a weight.
    pub(crate) fn weight(&self) -> Arc<Dense> {
        let memory = Arc::new(Dense::from_slice(&self.memory, &[self.memory.len()]).unwrap());
        Dense::place_shared(&memory, &self.shape.as_slice().into(), &self.placement).unwrap().into_weight()
    }

    /// The elements in row-major order.
    pub(crate) fn values<U: Element>(&self) -> Vec<U> {
        self.view().to_vec().unwrap().into_iter().map(Element::cast).collect()
    }

    /// Overwrites one element, if there is any.
    pub(crate) fn plant(&mut self, value: T) {
        if let Some(first) = self.memory.get_mut(self.placement.offset as usize) {
            *first = value;
        }
    }
}

/// Runs `kernel` on each instruction set, where its result must be the same for any thread count, and within
/// `tolerance` of `expected`, relative to 1 or the value.
pub(crate) fn check<T: Element>(
    shape: &[usize],
    expected: &[C128],
    tolerance: f64,
    kernel: impl Fn(&Cpu, Out<T>) -> Result<()>,
) {
    for isa in available_isas() {
        let [alone, shared] = [1, 3].map(|threads| {
            let mut out = vec![77.0.cast::<T>(); expected.len()];
            kernel(&Cpu::current().with_isa(isa).with_threads(threads), Out::new(&mut out, shape).unwrap()).unwrap();
            out.into_iter().map(Element::cast).collect::<Vec<C128>>()
        });
        for (i, ((got, again), want)) in alone.into_iter().zip(shared).zip(expected).enumerate() {
            assert!(got == again || got.is_nan() && again.is_nan(), "{isa:?} at {i}: {got} alone, {again} shared");
            let close = want.is_finite() && (got - want).norm() <= tolerance * want.norm().max(1.0);
            assert!(close || got == *want || got.is_nan() && want.is_nan(), "{isa:?} at {i}: {got}; expected {want}");
        }
    }
}

#[derive(Clone, Copy)]
struct Mix;

impl Functor<(f64, f64)> for Mix {
    type Out = f64;

    fn apply(&self, (x, y): (f64, f64)) -> f64 {
        0.5 * x - y
    }
}

/// On each instruction set, `kernel` with an epilogue must give the bits of `kernel` and then the fusion engine. The
/// epilogue reads a number, a residual, and a value for each index of `axis`.
pub(crate) fn check_epilogue<T: Element>(
    shape: &[usize],
    axis: usize,
    kernel: impl Fn(&Cpu, AnyOut, Option<&Epilogue>) -> Result<()>,
) -> Result<()> {
    let along: Vec<_> = shape.iter().enumerate().map(|(i, &extent)| if i == axis { extent } else { 1 }).collect();
    let others = [shape, &along].map(|shape| Sample::<T>::new(shape, 0, 9, Element::cast));
    let sources = [Source::View(others[0].view().erase()), Source::Output(0), Source::View(others[1].view().erase())];
    let layouts = others.each_ref().map(|other| Geometry { shape: &other.shape, strides: &other.placement.strides });
    for (isa, threads) in available_isas().zip([3, 1, 2]) {
        let (cpu, mut program) = (Cpu::current().with_isa(isa).with_threads(threads), Program::default());
        let [residual, own, bias] = [0, 1, 2].map(|number| program.input(number, T::DTYPE));
        let number = program.constant(Scalar::from(1.5), DType::Float64);
        let mix = |x, y| program.apply(compile(Mix, &cpu), &[x, y]);
        let mixed = [bias, number, residual, own].into_iter().try_fold(own, mix)?;
        let result = program.convert(mixed, T::DTYPE);
        if !Epilogue::suits(result, shape, &layouts) {
            break;
        }
        let [mut apart, mut joined] = [(); 2].map(|()| vec![77.0.cast::<T>(); shape.iter().product()]);
        kernel(&cpu, Out::new(&mut apart, shape)?.erase(), None)?;
        crate::driver::fuse::run(&cpu, &program, &sources, &mut [(result, Out::new(&mut apart, shape)?.erase())])?;
        let out = Out::new(&mut joined, shape)?.erase();
        let then = Epilogue::new(&cpu, &program, result, &sources, &out)?;
        kernel(&cpu, out, Some(&then))?;
        for (i, (got, want)) in joined.into_iter().zip(apart).enumerate() {
            let (got, want) = (got.cast::<C128>(), want.cast::<C128>());
            assert!(got == want || got.is_nan() && want.is_nan(), "{isa:?} at {i}: {got}; expected {want}");
        }
    }
    Ok(())
}

/// Small integers, so that every sum is exact and only the final rounding remains.
fn matches_a_plain_loop<T: Element>(batches: [usize; 2], [m, k, n]: [usize; 3], layouts: [usize; 2], special: f64) {
    let value = |v: f64| C128::new((v * 2.0).round(), (v * 999.0).round() % 3.0).cast::<T>();
    let mut x = Sample::new(&[batches[0], m, k], layouts[0], 1, value);
    let y = Sample::new(&[batches[1], k, n], layouts[1], 2, value);
    x.plant(special.cast());
    let (a, b, shape) = (x.values::<C128>(), y.values::<C128>(), [batches[0].max(batches[1]), m, n]);
    let element = |i: usize| {
        let (row, col) = ((i / (m * n) % batches[0] * m + i / n % m) * k, i / (m * n) % batches[1] * k * n + i % n);
        (0..k).map(|p| a[row + p] * b[col + p * n]).sum::<C128>().cast::<T>().cast()
    };
    let expected: Vec<C128> = (0..shape.iter().product()).map(element).collect();
    check(&shape, &expected, 0.0, |cpu, out| matmul(cpu, x.view(), y.view(), out));
    let (x, weight) = (x.view().erase(), y.weight());
    check::<T>(&shape, &expected, 0.0, |cpu, out| matmul_then(cpu, x, weight.view(), out.erase(), None));
    let y = if k % 2 == 0 { weight.view() } else { y.view().erase() };
    check_epilogue::<T>(&shape, 1 + m % 2, |cpu, out, then| matmul_then(cpu, x, y, out, then)).unwrap();
}

#[test]
fn a_few_rows_times_a_large_matrix_match_a_plain_loop() {
    for (m, k, n) in (1..=5).map(|m| (m, 299 + m, [523, 4203][m % 2])) {
        let (extents, layouts, special) = ([m, k, n], [m % 3, 0], [1.0, f64::INFINITY][m / 5]);
        matches_a_plain_loop::<f32>([1, 1], extents, layouts, special);
        matches_a_plain_loop::<f64>([1, 1], extents, layouts, special);
        matches_a_plain_loop::<f16>([1, 1], extents, layouts, special);
        matches_a_plain_loop::<bf16>([2, 2], extents, layouts, special);
    }
}

#[test]
fn a_few_rows_times_a_large_matrix_start_from_the_bias() -> Result<()> {
    let [m, k, n] = [2, 301, 523];
    let (a, b) = (vec![1.0f32; m * k], vec![1.0f32; k * n]);
    let (a, b) = (Matrix::of_rows(&a, m, k, k), Matrix::of_rows(&b, k, n, n));
    let (steps, lens) = (Vec::from_iter((0..n).map(|i| i as f32)), [[m], [n]]);
    let (by_row, by_column) = (View::new(&steps[..m], &lens[0])?.erase(), View::new(&steps, &lens[1])?.erase());
    for (bias, every, period) in [(Bias::Rows(by_row), n, m), (Bias::Columns(by_column), 1, n)] {
        let expected = Vec::from_iter((0..m * n).map(|i| C128::from((k + i / every % period) as f64)));
        check::<f32>(&[m, n], &expected, 0.0, |cpu, out| gemm(cpu, a, b, Some(bias), out.erase()));
    }
    Ok(())
}

fn extents() -> impl Strategy<Value = [usize; 3]> {
    let extent = select(vec![0usize, 1, 1, 2, 3, 5, 8, 16, 17, 33, 64, 70, 131, 300, 1100, 4200]);
    let extent = prop_oneof![3 => extent, 1 => 1usize..40, 1 => 500usize..3000];
    [extent.clone(), extent.clone(), extent]
        .prop_filter("quick", |[m, k, n]| m.max(&4) * k.max(&4) * n.max(&4) < 1_500_000)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..Default::default() })]

    #[test]
    fn any_shapes_strides_and_dtypes_match_a_plain_loop(
        batches in select(vec![[1, 1], [1, 1], [3, 1], [1, 2], [2, 2]]),
        extents in extents(),
        layouts in [select(vec![0, 0, 1, 1, 2, 3]), select(vec![0, 0, 1, 1, 2, 3])],
        dtype in 0..7,
        special in select(vec![1.0, f64::NAN, f64::INFINITY]),
    ) {
        match dtype {
            0 | 1 => matches_a_plain_loop::<f32>(batches, extents, layouts, special),
            2 => matches_a_plain_loop::<f64>(batches, extents, layouts, special),
            3 => matches_a_plain_loop::<f16>(batches, extents, layouts, special),
            4 | 5 => matches_a_plain_loop::<bf16>(batches, extents, layouts, special),
            _ => matches_a_plain_loop::<C64>(batches, extents, layouts, 1.0),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 60, ..Default::default() })]

    #[test]
    fn a_bias_is_added_once_at_any_thread_count(extents in extents(), layouts in select(vec![[0, 0], [0, 1], [1, 0], [1, 1]]), rows in any::<bool>()) {
        let [m, k, n]: [usize; 3] = extents;
        let x = Sample::new(&[m, k], layouts[0], 1, |v| v as f32);
let y = Sample::new(&[k, n], layouts[1], 2, |v| v as f32);
        let bias = Sample::new(&[if rows { m } else { n }], 2, 3, |v| v as f32);
        let (a, b, added) = (x.values::<f64>(), y.values::<f64>(), bias.values::<f64>());
        let element = |i: usize| -> f64 { (0..k).map(|p: usize| a[i / n * k + p] * b[p * n + i % n]).sum::<f64>() + added[if rows { i / n } else { i % n }] };
        let expected: Vec<C128> = (0..m * n).map(|i| element(i).into()).collect();
        let bias = if rows { Bias::Rows(bias.view().erase()) } else { Bias::Columns(bias.view().erase()) };
        check::<f32>(&[m, n], &expected, 2e-4, |cpu, out| gemm(cpu, Matrix::new(x.view())?, Matrix::new(y.view())?, Some(bias), out.erase()));
    }
}

#[test]
fn many_tiny_products() {
    for extents in [[3, 3, 1], [4, 4, 4], [1, 36, 3], [6, 6, 16], [2, 5, 7]] {
        matches_a_plain_loop::<f32>([700, 700], extents, [1, 0], f64::NAN);
        matches_a_plain_loop::<f64>([1, 9], extents, [2, 0], f64::INFINITY);
    }
}

#[test]
fn weights_of_several_blocks_along_every_axis() {
    matches_a_plain_loop::<f32>([1, 1], [310, 20, 600], [0, 1], 1.0);
    matches_a_plain_loop::<f16>([1, 1], [151, 530, 70], [0, 0], 1.0);
    matches_a_plain_loop::<bf16>([1, 1], [7, 1101, 530], [0, 1], 1.0);
}

#[test]
fn parts_of_one_weight_are_told_apart() -> Result<()> {
    let (x, whole) =
        (Sample::new(&[9, 40], 0, 1, |v| v as f32), Sample::new(&[7, 40, 40], 1, 2, |v| v as f32).weight());
    for (offset, strides) in (0..7).flat_map(|part| [(1600 * part, [1, 40]), (1600 * part, [40, 1])]) {
        let placement = Placement { offset, strides: strides.into_iter().collect() };
        let y = whole.view().place(&[40, 40], &placement)?;
        let (plain, mut expected) = (y.typed::<f32>()?.to_vec()?, [0f32; 360]);
        matmul(&Cpu::current(), x.view(), View::new(&plain, &[40, 40])?, Out::new(&mut expected, &[9, 40])?)?;
        let expected = expected.map(Element::cast);
        check::<f32>(&[9, 40], &expected, 1e-5, |cpu, out| matmul_then(cpu, x.view().erase(), y, out.erase(), None));
    }
    Ok(())
}

#[test]
fn vectors_lose_their_axis() -> Result<()> {
    let rule = |x: &[usize], y: &[usize]| shape(&Meta::new(DType::Float32, x), &Meta::new(DType::Float32, y));
    assert_eq!(rule(&[3], &[3])?, []);
    assert_eq!(rule(&[3], &[5, 3, 2])?, [5, 2]);
    assert_eq!(rule(&[4, 1, 2, 3], &[5, 3, 7])?, [4, 5, 2, 7]);
    assert!(rule(&[2, 3], &[4, 5]).is_err() && rule(&[], &[1]).is_err());
    let (vector, cube) = (View::new(&[1.0f32, 2.0], &[2])?, [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    let cube = View::new(&cube, &[2, 2, 2])?;
    check(&[2, 2], &[7.0, 10.0, 19.0, 22.0].map(C128::from), 0.0, |cpu, out| matmul(cpu, vector, cube, out));
    check(&[2, 2], &[5.0, 11.0, 17.0, 23.0].map(C128::from), 0.0, |cpu, out| matmul(cpu, cube, vector, out));
    check(&[], &[5.0.into()], 0.0, |cpu, out| matmul(cpu, vector, vector, out));
    Ok(())
}
