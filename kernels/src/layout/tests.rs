use proptest::prelude::*;

use super::*;
use crate::{
    driver::copy::tests::{Layout, context, contexts, layouts, seeded},
    infer, views,
};

fn numbered(layout: &Layout) -> Vec<i32> {
    (1..=layout.len as i32).collect()
}

/// Runs `kernel`, and compares each element with what `expected` gives for its index.
fn check(
    shape: Shape,
    kernel: impl FnOnce(Out<i32>) -> Result<()>,
    expected: impl Fn(&mut [usize]) -> i32,
) -> Result<()> {
    let shape = shape.known().unwrap();
    let (mut out, strides) = (vec![-7; shape.iter().product()], row_major(shape));
    kernel(Out::new(&mut out, shape)?)?;
    for (position, found) in out.into_iter().enumerate() {
        let mut index: Extents =
            shape.iter().zip(&strides).map(|(n, &stride)| position / stride as usize % n).collect();
        assert_eq!(found, expected(&mut index), "at {position}");
    }
    Ok(())
}

/// The element of [`numbered`] at the last axes of `index`, each taken modulo its extent.
fn at(x: &Layout, index: &[usize]) -> i32 {
    let axes = index.iter().rev().zip(x.shape.iter().zip(&x.placement.strides).rev());
    (1 + x.placement.offset + axes.map(|(i, (extent, stride))| (i % extent) as isize * stride).sum::<isize>()) as i32
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn joining_tiling_and_triangles(x in layouts(2..4), axis in 0usize..2, diagonal in -9i64..9, cpu in contexts()) {
        let (cpu, memory) = (&context(cpu), numbered(&x));
        let view = View::strided(&memory, &x.shape, &x.placement)?;
        let dense = view.to_vec()?;
        let (meta, dense) = (&view.meta(), View::new(&dense, &x.shape)?);
        let (pieces, metas, along) = (&[dense, view, dense], &[meta; 3], axis as i64);
        check(infer::concat(metas, along)?, |out| concat(cpu, pieces, along, out), |index| at(&x, index))?;
        check(infer::stack(metas, -1)?, |out| stack(cpu, pieces, -1, out), |index| at(&x, &index[..x.shape.len()]))?;
        check(infer::tile(meta, &[2, 1, 2])?, |out| tile(cpu, view, &[], out), |index| at(&x, index))?;
        let above = |index: &[usize]| index[index.len() - 1] as i64 - index[index.len() - 2] as i64;
        let kept = |index: &[usize], keep: bool| if keep { at(&x, index) } else { 0 };
        check(meta.shape.clone(), |out| tril(cpu, view, diagonal, out), |index| kept(index, above(index) <= diagonal))?;
        check(meta.shape.clone(), |out| triu(cpu, dense, diagonal, out), |index| kept(index, above(index) >= diagonal))?;
    }

    #[test]
    fn padding_and_cropping(x in layouts(0..4), paddings in prop::array::uniform6(-1i64..4), cpu in contexts()) {
        let (memory, paddings) = (numbered(&x), &paddings[..2 * x.shape.len()]);
        let view = View::strided(&memory, &x.shape, &x.placement)?;
        let Ok(shape) = infer::pad(&view.meta(), paddings, Scalar::Int(-1)) else { return Ok(()) };
        check(shape, |out| pad(&context(cpu), view, paddings, Scalar::Int(-1), out), |index| {
            index.iter_mut().zip(paddings.iter().step_by(2)).for_each(|(i, &before)| *i = (*i as i64 - before) as usize);
            if index.iter().zip(&x.shape).all(|(i, extent)| i < extent) { at(&x, index) } else { -1 }
        })?;
    }

    #[test]
    fn unslicing_puts_a_slice_back(x in layouts(2..4), bounds in prop::array::uniform2(-5i64..5), cpu in contexts()) {
        let memory: Vec<_> = (1..=x.shape.iter().product::<usize>() as i32).collect();
        let whole = View::new(&memory, &x.shape)?;
        let (axes, starts, ends, steps) = (&[0, -1], &bounds, &[i64::MAX, i64::MIN], &[3, -2]);
        let shape = infer::slice(&whole.meta(), axes, starts, ends, steps)?;
        let shape = shape.known().unwrap();
        let placement = whole.with_geometry(|x| views::slice(x, axes, starts, ends, steps, shape))?.unwrap();
        let part = View::strided(&memory, shape, &placement)?;
        let mut expected = vec![0; memory.len()];
        part.to_vec()?.into_iter().for_each(|value| expected[value as usize - 1] = value);
        let mut out = vec![-7; memory.len()];
        unslice(&context(cpu), part, axes, starts, ends, steps, Out::new(&mut out, &x.shape)?)?;
        prop_assert!(out == expected);
    }
}

#[test]
fn long_rows_are_padded_and_joined_at_any_thread_count() -> Result<()> {
    let shape = [3, 5, 70, 90];
    let x =
        &Layout { len: shape.iter().product(), shape: shape[..].into(), placement: Placement::new(row_major(&shape)) };
    let memory = numbered(x);
    let view = View::new(&memory, &shape)?;
    for cpu in crate::simd::available_isas().zip([1, 2, 7]).map(|(isa, n)| Cpu::current().with_isa(isa).with_threads(n))
    {
        for paddings in [[0, 0, 0, 0, 1, 1, 1, 1], [1, 0, -1, 1, 0, -2, 20, -3], [0, 1, 1, 0, 2, 2, 0, 0]] {
            let (padded, value) = (infer::pad(&view.meta(), &paddings, Scalar::Int(-1))?, Scalar::Int(-1));
            check(
                padded,
                |out| pad(&cpu, view, &paddings, value, out),
                |index| {
                    index
                        .iter_mut()
                        .zip(paddings.iter().step_by(2))
                        .for_each(|(i, &before)| *i = (*i as i64 - before) as usize);
                    if index.iter().zip(&shape).all(|(i, extent)| i < extent) { at(x, index) } else { -1 }
                },
            )?;
        }
        let narrow = view.place(&[3, 5, 70, 3], &x.placement)?.typed()?;
        let joined = infer::concat(&[&view.meta(), &view.meta(), &narrow.meta()], 3)?;
        check(joined, |out| concat(&cpu, &[view, view, narrow], 3, out), |index| at(x, index))?;
    }
    Ok(())
}

#[test]
fn int_ranges_are_exact() -> Result<()> {
    let (start, mut out) = (i64::MAX - 3000, [0; 1000]);
    arange(&Cpu::current(), start.into(), i64::MAX.into(), 3.into(), DType::Int64, Out::new(&mut out, &[1000])?)?;
    assert!(out.into_iter().eq((start..i64::MAX).step_by(3)));
    let (start, step, mut out) = (i64::from(i32::MIN), i64::from(u32::MAX), [0i64; 2]);
    arange(&Cpu::current(), start.into(), step.into(), step.into(), DType::Int64, Out::new(&mut out, &[2])?)?;
    assert_eq!(out, [start, start + step]);
    Ok(())
}
