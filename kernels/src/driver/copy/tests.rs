use opsmith_core::{
    C128,
    layout::{Extents, Placement, Strides},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::simd::available_isas;

/// A fixed seed, and few enough cases to be quick.
pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), cases, ..Default::default() }
}

/// Any instruction set of this processor, with one to three threads.
pub(crate) fn contexts() -> impl Strategy<Value = (opsmith_core::Isa, usize)> {
    (select(available_isas().collect::<Vec<_>>()), 1usize..4)
}

/// The context that [`contexts`] chose.
pub(crate) fn context((isa, threads): (opsmith_core::Isa, usize)) -> Cpu {
    Cpu::current().with_isa(isa).with_threads(threads)
}

/// Numbers below `bound` in no order.
pub(crate) fn noise(len: usize, bound: usize) -> impl Iterator<Item = usize> {
    (1..=len as u64).map(move |i| ((i.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).pow(2) >> 20) as usize % bound)
}

/// A permuted, reversed, stepped or broadcast layout, and the number of elements that it needs.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub shape: Extents,
    pub placement: Placement,
    pub len: usize,
}

/// Layouts of up to 100,000 elements, whose ranks are in `ranks`.
pub(crate) fn layouts(ranks: std::ops::Range<usize>) -> impl Strategy<Value = Layout> {
    let extents = select(vec![1usize, 2, 3, 4, 5, 9, 16, 21, 70, 131, 600]);
    prop::collection::vec((extents, 0..3, select(vec![1isize, 1, 1, 1, 1, 1, -1, 0, 2])), ranks)
        .prop_filter("small", |axes| axes.iter().map(|axis| axis.0).product::<usize>() < 100_000)
        .prop_map(|axes| {
            let mut order: Vec<_> = (0..axes.len()).rev().collect();
            order.sort_by_key(|&axis| axes[axis].1);
            let (mut strides, mut span): (Strides, _) = (axes.iter().map(|_| 0).collect(), 1);
            for axis in order {
                strides[axis] = span * axes[axis].2;
                span *= (axes[axis].0 as isize * axes[axis].2.abs()).max(1);
            }
            let shape: Extents = axes.iter().map(|axis| axis.0).collect();
            let reach = layout::reach(&shape, &strides).unwrap();
            Layout { shape, placement: Placement { strides, offset: -reach.start }, len: reach.len() }
        })
}

fn matches_a_plain_loop<A: Element, B: Element>(cpu: &Cpu, Layout { shape, placement, len }: &Layout) -> Result<()> {
    let memory: Vec<A> = noise(*len, 30_000).map(|value| (value as i64).cast()).collect();
    let x = View::strided(&memory, shape, placement)?;
    let mut out = vec![B::default(); x.len()];
    copy(cpu, x.erase(), Out::new(&mut out, shape)?.erase())?;
    assert!(out.into_iter().eq(x.to_vec()?.into_iter().map(Element::cast)));
    Ok(())
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_layout_of_any_size_of_element(layout in layouts(0..5), cpu in contexts(), types in 0..7) {
        let check = [
            matches_a_plain_loop::<u8, u8>,
            matches_a_plain_loop::<i16, i16>,
            matches_a_plain_loop::<f32, f32>,
            matches_a_plain_loop::<i64, i64>,
            matches_a_plain_loop::<C128, C128>,
            matches_a_plain_loop::<u8, f32>,
            matches_a_plain_loop::<i64, i16>,
        ];
        check[types as usize](&context(cpu), &layout)?;
    }
}

#[test]
fn a_streamed_transpose_is_whole() -> Result<()> {
    let (shape, placement) = (Extents::from_slice(&[1301, 1303]), Placement::new(Strides::from_slice(&[1, 1301])));
    matches_a_plain_loop::<i64, i64>(&Cpu::current(), &Layout { shape, placement, len: 1301 * 1303 })
}

#[test]
fn a_strided_copy_keeps_to_its_memory() -> Result<()> {
    let x = View::new(&[1u8, 2, 3, 4], &[4])?.erase();
    let run = |offset, axes: [(isize, isize); 2]| {
        let axes = &mut axes.into_iter().map(|(from, to)| Axis { extent: 2, from, to });
        copy_axes(&Cpu::current(), x, offset, &mut [0; 4], axes)
    };
    assert!(run(0, [(1, 2), (2, 1)]).is_ok());
    assert!([run(1, [(1, 2), (2, 1)]), run(0, [(1, 3), (2, 1)]), run(0, [(1, 1), (2, 1)])].iter().all(Result::is_err));
    Ok(())
}
