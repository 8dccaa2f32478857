use opsmith_core::{
    Out, Scalar, View,
    layout::{self, Placement},
    program::Reg,
};
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    functors::{LessThan, Multiply, Where},
    prelude::{DType, Element, Functor, bf16, f16},
};

#[derive(Clone, Copy)]
struct Mix;

impl Functor<(i64, i64)> for Mix {
    type Out = i64;
    const COST: u16 = 100;

    fn apply(&self, (x, y): (i64, i64)) -> i64 {
        3 * x - y
    }
}

/// Computes `t = mix(x, y)` and `mix(mix(t, 5), x)` from an int32 `x` and an int64 `y`.
fn program(cpu: &Cpu) -> Result<(Program, Reg, Reg)> {
    let mut program = Program::default();
    let (x, y) = (program.input(0, DType::Int32), program.input(1, DType::Int64));
    let five = program.constant(Scalar::Int(5), DType::Int64);
    let first = program.apply(Mix.lower(cpu), &[x, y])?;
    let shifted = program.apply(Mix.lower(cpu), &[first, five])?;
    let second = program.apply(Mix.lower(cpu), &[shifted, x])?;
    Ok((program, first, second))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_strides_and_an_overwritten_input_match_a_plain_loop(
        axes in prop::collection::vec(
            (prop::sample::select(vec![0usize, 1, 2, 3, 7, 40, 300, 1100]), prop::sample::select(vec![-1isize, 0, 1, 2, 7])),
            0..4,
        ).prop_filter("small", |axes| axes.iter().map(|axis| axis.0).product::<usize>() < 50_000),
        threads in 1usize..4,
    ) {
        let (shape, strides): (layout::Extents, layout::Strides) = axes.into_iter().unzip();
        let reach = layout::reach(&shape, &strides).unwrap();
        let (memory, placement): (Vec<i32>, _) = ((0..reach.len() as i32).collect(), Placement { strides, offset: -reach.start });
        let x = View::strided(&memory, &shape, &placement)?;
        let y: Vec<i64> = (0..x.len() as i64).map(|i| i * i).collect();
        let (mut first, mut second) = (y.clone(), vec![0i64; y.len()]);

        let cpu = Cpu::current().with_threads(threads);
        let (program, first_reg, second_reg) = program(&cpu)?;
        let sinks = &mut [(first_reg, Out::new(&mut first, &shape)?.erase()), (second_reg, Out::new(&mut second, &shape)?.erase())];
        run(&cpu, &program, &[Source::View(x.erase()), Source::Output(0)], sinks)?;

        for (i, x) in x.to_vec()?.into_iter().map(i64::from).enumerate() {
            let expected = 3 * x - y[i];
            prop_assert_eq!((first[i], second[i]), (expected, 3 * (3 * expected - 5) - x));
        }
    }
}

#[test]
fn a_transposed_input_is_read_whether_in_bands_or_packed() -> Result<()> {
    for shape @ [planes, height, width] in [[1, 16, 16], [3, 37, 50], [2, 70, 1000], [1, 20, 1500], [2, 5, 300]] {
        let (memory, cpu): (Vec<i32>, _) = ((0..(planes * height * width) as i32).collect(), Cpu::current());
        let placement = Placement::new([(height * width) as isize, 1, height as isize][..].into());
        let (x, y): (_, Vec<i64>) = (View::strided(&memory, &shape, &placement)?, (0..width as i64).collect());
        let ((program, first, _), mut out) = (program(&cpu)?, vec![0i64; memory.len()]);
        let sources = [x.erase(), View::new(&y, &shape[2..])?.erase()].map(Source::View);
        run(&cpu, &program, &sources, &mut [(first, Out::new(&mut out, &shape)?.erase())])?;
        let expected = x.to_vec()?.into_iter().zip(y.iter().cycle()).map(|(x, y)| 3 * i64::from(x) - y);
        assert!(out.into_iter().eq(expected), "{shape:?}");
    }
    Ok(())
}

#[test]
fn a_streamed_output_with_unaligned_ends_is_whole() -> Result<()> {
    let shape = [1_000_001];
    let (x, mut out): (Vec<i32>, _) = ((0..shape[0] as i32).collect(), vec![-1i64; shape[0] + 1]);
    crate::driver::copy::copy(
        &Cpu::current(),
        View::new(&x, &shape)?.erase(),
        Out::new(&mut out[1..], &shape)?.erase(),
    )?;
    assert!(out.into_iter().eq(-1..shape[0] as i64));
    Ok(())
}

#[test]
fn trailing_sums_match_a_plain_loop_at_any_thread_count() -> Result<()> {
    for shape in [[1, 70, 1500], [3, 50, 40], [200, 3, 5], [2, 0, 20]] {
        let x: Vec<f32> = (0..shape.iter().product::<usize>()).map(|i| (i % 13) as f32).collect();
        for (kept, threads) in (0..8).flat_map(|kept| [(kept, 1), (kept, 3)]) {
            let target: Vec<_> = (0..3).map(|axis| if kept >> axis & 1 == 1 { shape[axis] } else { 1 }).collect();
            let strides = layout::broadcast_strides(&target, &layout::row_major(&target), &shape)?;
            let mut expected = vec![0.0; target.iter().product()];
            x.iter().enumerate().for_each(|(i, x)| expected[layout::offset_of(&shape, &strides, i) as usize] += x * x);

            let (cpu, mut program, mut sums) =
                (Cpu::current().with_threads(threads), Program::default(), vec![-1.0f32; expected.len()]);
            let input = program.input(0, DType::Float32);
            let squares = program.apply(Functor::<f32>::lower(crate::functors::Square, &cpu), &[input])?;
            let sinks = &mut [(squares, Out::new(&mut sums, &target)?.erase())];
            run_summing(&cpu, &program, &shape, &[Source::View(View::new(&x, &shape)?.erase())], sinks)?;
            assert_eq!(sums, expected, "{shape:?} to {target:?}");
        }
    }
    Ok(())
}

/// `where(x < y, x * y, x)`, whose product is also kept, from inputs and into outputs of any three float types.
fn half_program<A: Element, B: Element, C: Element>(cpu: &Cpu, shape: [usize; 2], y_shape: [usize; 2]) -> Result<()> {
    let value = |i: usize| if i % 97 == 5 { f32::NAN } else { (i * 37 % 1013) as f32 / 7.0 - 60.0 };
    let x: Vec<A> = (0..shape[0] * shape[1]).map(|i| value(i).cast()).collect();
    let y: Vec<B> = (0..y_shape[0] * y_shape[1]).map(|i| value(3 * i + 1).cast()).collect();
    let (mut products, mut chosen) = (vec![C::default(); x.len()], vec![C::default(); x.len()]);

    let mut program = Program::default();
    let inputs = [program.input(0, A::DTYPE), program.input(1, B::DTYPE)];
    let product = program.apply(Functor::<(f32, f32)>::lower(Multiply, cpu), &inputs)?;
    let less = program.apply(Functor::<(f32, f32)>::lower(LessThan, cpu), &inputs)?;
    let choice = program.apply(Functor::<(bool, f32, f32)>::lower(Where, cpu), &[less, product, inputs[0]])?;
    let sinks = &mut [
        (program.convert(product, C::DTYPE), Out::new(&mut products, &shape)?.erase()),
        (program.convert(choice, C::DTYPE), Out::new(&mut chosen, &shape)?.erase()),
    ];
    let sources = [View::new(&x, &shape)?.erase(), View::new(&y, &y_shape)?.erase()].map(Source::View);
    run(cpu, &program, &sources, sinks)?;

    let same = |got: C, exact: f32| got == exact.cast() || got.cast::<f32>().is_nan() && exact.is_nan();
    for (i, x) in x.into_iter().map(A::cast::<f32>).enumerate() {
        let y: f32 = y[i / shape[1] % y_shape[0] * y_shape[1] + i % y_shape[1]].cast();
        assert!(same(products[i], x * y) && same(chosen[i], if x < y { x * y } else { x }), "{shape:?} at {i}");
    }
    Ok(())
}

#[test]
fn half_types_convert_inside_cheap_steps_as_they_do_outside() -> Result<()> {
    for cpu in crate::simd::available_isas().map(|isa| Cpu::current().with_isa(isa)) {
        for shape @ [rows, columns] in [[1, 1], [3, 21], [1, 65], [70, 33], [3, 2300], [2, 5000]] {
            for y_shape in [shape, [rows, 1], [1, columns], [1, 1]] {
                half_program::<f16, f16, f16>(&cpu, shape, y_shape)?;
                half_program::<bf16, bf16, bf16>(&cpu, shape, y_shape)?;
                half_program::<f16, bf16, f32>(&cpu, shape, y_shape)?;
                half_program::<f32, f32, bf16>(&cpu, shape, y_shape)?;
            }
        }
    }
    Ok(())
}

#[test]
fn every_pattern_of_broadcast_axes_matches_a_plain_loop() -> Result<()> {
    fn check<T: Element>(shape: [usize; 4]) -> Result<()> {
        for kept in 0..16 {
            let own: [usize; 4] = std::array::from_fn(|axis| if kept >> axis & 1 == 1 { shape[axis] } else { 1 });
            let x: Vec<T> = (0..own.iter().product::<usize>() as i64).map(|i| (i % 101).cast()).collect();
            let strides = layout::broadcast_strides(&own, &layout::row_major(&own), &shape)?;
            let expected = View::strided(&x, &shape, &Placement::new(strides))?.to_vec()?;

            let (mut program, mut out) = (Program::default(), vec![T::default(); expected.len()]);
            let sinks = &mut [(program.input(0, T::DTYPE), Out::new(&mut out, &shape)?.erase())];
            run(&Cpu::current(), &program, &[Source::View(View::new(&x, &own)?.erase())], sinks)?;
            assert!(out == expected, "{own:?} to {shape:?}");
        }
        Ok(())
    }
    for shape in [[30, 7, 5, 3], [3, 4, 150, 9], [2, 3, 2, 700]] {
        check::<u8>(shape)?;
        check::<i16>(shape)?;
        check::<f32>(shape)?;
        check::<f64>(shape)?;
        check::<crate::prelude::C128>(shape)?;
    }
    Ok(())
}
