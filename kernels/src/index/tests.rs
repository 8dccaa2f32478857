use opsmith_core::Allocate;
use proptest::prelude::*;

use super::*;
use crate::driver::copy::tests::{context, contexts, layouts, noise, seeded};

struct Late<T>(Vec<T>, Extents);

impl<T: Element> Allocate for Late<T> {
    fn allocate(&mut self, _: DType, shape: &[usize]) -> Result<AnyOut<'_>> {
        *self = Self(vec![T::default(); shape.iter().product()], shape.into());
        Ok(Out::new(&mut self.0, &self.1)?.erase())
    }
}

fn run<T: Element>(shape: &[usize], kernel: impl FnOnce(Out<T>) -> Result<()>) -> Result<Vec<T>> {
    let mut out = vec![7i64.cast(); shape.iter().product()];
    kernel(Out::new(&mut out, shape)?)?;
    Ok(out)
}

proptest! {
    #![proptest_config(seeded(80))]

    #[test]
    fn reads_and_writes_match_plain_loops(x in layouts(1..4), axis in 0usize..3, count in 0usize..40, cpu in contexts()) {
        let (cpu, memory, axis) = (&context(cpu), (0..x.len as i32).collect::<Vec<_>>(), axis % x.shape.len());
        let view = View::strided(&memory, &x.shape, &x.placement)?;
        let (dense, (outer, extent, inner), mut shape) = (view.to_vec()?, around_axis(&x.shape, axis), x.shape.clone());
        let count = (count * extent).div_ceil(30);
        shape[axis] = count;
        let (len, along, index_shape) = (outer * count * inner, axis as i64, [count]);
        let own: Vec<i64> = noise(len, 2 * extent).zip(0..).map(|(i, n)| if n < len / 2 { (i / 2) as i64 } else { i as i64 - extent as i64 }).collect();
        let shared: Vec<i64> = (0..len).map(|i| own[i / inner % count]).collect();
        let values: Vec<i32> = noise(len, 1000).map(|value| value as i32).collect();
        let target = |indices: &[i64], i: usize| {
            (i / (count * inner) * extent + indices[i].rem_euclid(extent as i64) as usize) * inner + i % inner
        };
        let read = |indices: &[i64]| (0..len).map(|i| dense[target(indices, i)]).collect::<Vec<_>>();
        let written = |indices: &[i64], kept: i32| {
            (0..len).fold(dense.clone(), |mut out, i| {
                out[target(indices, i)] = kept * out[target(indices, i)] + values[i];
                out
            })
        };
        let (index, indices) = (View::new(&own[..count], &index_shape)?.erase(), View::new(&own, &shape)?.erase());
        let (source, values) = (Some(view), View::new(&values, &shape)?);

        prop_assert!(run(&shape, |out| index_select(cpu, view, index, along, out))? == read(&shared));
        prop_assert!(run(&shape, |out| take_along_axis(cpu, view, indices, along, out))? == read(&own));
        let found = run(&x.shape, |out| index_add(cpu, InOut { source, out }, index, values, along))?;
        prop_assert!(found == written(&shared, 1));
        for (reduce, kept) in [(Reduce::Assign, 0), (Reduce::Add, 1)] {
            let found = run(&x.shape, |out| put_along_axis(cpu, InOut { source, out }, indices, values, along, reduce))?;
            prop_assert!(found == written(&own, kept));
        }
    }

    #[test]
    fn masks_match_plain_loops(x in layouts(0..4), percent in 0usize..110, cpu in contexts()) {
        let (cpu, memory) = (&context(cpu), (1..=x.len as i32).collect::<Vec<_>>());
        let view = View::strided(&memory, &x.shape, &x.placement)?;
        let set: Vec<bool> = noise(view.len(), 100).map(|value| value < percent).collect();
        let (dense, mask) = (view.to_vec()?, View::new(&set, &x.shape)?);
        let (mut selected, mut indices) = (Late(vec![0i32], Extents::new()), Late(vec![0i64], Extents::new()));
        masked_select(cpu, view, mask, LateOut::new(&mut selected))?;
        nonzero(cpu, mask, LateOut::new(&mut indices))?;
        let scattered = run(&x.shape, |out| masked_scatter(cpu, View::new(&selected.0, &selected.1)?, mask, out))?;

        let (positions, shape) = ((0..set.len()).filter(|&i| set[i]), &x.shape);
        let index = |i: usize| (0..shape.len()).map(move |axis| (i / around_axis(shape, axis).2 % shape[axis]) as i64);
        prop_assert!(selected.0.into_iter().eq(positions.clone().map(|i| dense[i])));
        prop_assert!(indices.0.into_iter().eq(positions.flat_map(index)));
        prop_assert!(scattered.into_iter().eq(dense.iter().zip(&set).map(|(&value, &set)| value * i32::from(set))));
    }
}

#[test]
fn half_duplicates_add_up_in_float32() -> Result<()> {
    let cpu = &Cpu::current();
    for width in [1, 20] {
        let (ones, shape, values_shape) = (vec![bf16::ONE; 1024 * width], [1, width], [1024, width]);
        let (index, values) = (View::new(&[0i32; 1024], &[1024])?.erase(), View::new(&ones, &values_shape)?);
        let sums = run(&shape, |out| index_add(cpu, InOut { source: None, out }, index, values, 0))?;
        assert_eq!(sums, vec![bf16::from_f32(1031.0); width]);
    }
    Ok(())
}

#[test]
fn indices_may_cover_a_corner() -> Result<()> {
    let (indices, values) = (View::new(&[1i64, 0], &[1, 2])?.erase(), View::new(&[1, 2], &[1, 2])?);
    let put =
        |out: Out<i32>| put_along_axis(&Cpu::current(), InOut { source: None, out }, indices, values, 0, Reduce::Add);
    assert_eq!(run(&[2, 3], put)?, [7, 9, 7, 8, 7, 7]);
    Ok(())
}

#[test]
fn an_index_out_of_range_is_shown_even_without_an_output() -> Result<()> {
    let (x, index) = (View::<i32>::new(&[], &[3, 0])?, View::new(&[i64::MIN], &[1])?.erase());
    let error = run(&[1, 0], |out| index_select(&Cpu::current(), x, index, 0, out)).unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("`index` holds the index {}; expected at least -3 and less than 3", i64::MIN)
    );
    Ok(())
}
