//! Runs a fused elementwise program on the blocks of a result as a kernel finishes them, while they are in the cache.

use std::{ops::Range, ptr};

use opsmith_core::{
    layout, match_dtype,
    program::{MAX_ARITY, Node, Program, Reg, Source, Step},
};
use smallvec::SmallVec;

use super::matrix::{MatrixMut, pieces};
use crate::{driver::convert, prelude::*};

/// The most elements that the program's loops get at a time.
const RUN: usize = 512;
/// Operands that start anew more often than this are better gathered by the fusion engine.
const SHORTEST_ROW: usize = 32;
/// These keep the bookkeeping off the heap.
const MAX_SOURCES: usize = 6;
const MAX_NODES: usize = 32;

/// The elementwise ops that follow a product or a convolution, such as a bias, a residual and an activation. It gives
/// the same bits as the fusion engine would, since it calls the same loops.
pub struct Epilogue<'a> {
    nodes: &'a [(Node, DType)],
    /// The loop of each node that is a cast, in order.
    casts: SmallVec<[Step; 8]>,
    sources: &'a [Source<'a>],
    /// The output's shape with its axes merged, and the strides of each source along those.
    shape: Extents,
    strides: SmallVec<[Strides; MAX_SOURCES]>,
    /// The addresses of the output.
    out: Range<usize>,
    slot_bytes: usize,
}

/// The merged axes of `shape` and the strides of the operands along them, if rows are long and dense or one value.
fn merged(
    shape: &[usize],
    operands: impl Iterator<Item = Result<Strides>>,
) -> Option<(Extents, SmallVec<[Strides; MAX_SOURCES]>)> {
    let (mut shape, mut strides) = (Extents::from_slice(shape), operands.collect::<Result<SmallVec<_>>>().ok()?);
    layout::merge_axes(&mut shape, &mut strides);
    let has_rows = strides.iter().all(|strides: &Strides| matches!(strides.last(), Some(0 | 1)));
    (has_rows && *shape.last()? >= SHORTEST_ROW).then_some((shape, strides))
}

impl<'a> Epilogue<'a> {
    /// Whether a program can be the epilogue of an output of `shape`. `result` is its value, and `sources` are the
    /// layouts of its inputs, the output among them.
    pub fn suits(result: Reg, shape: &[usize], sources: &[Geometry]) -> bool {
        let strides = sources.iter().map(|source| layout::broadcast_strides(source.shape, source.strides, shape));
        result.index() < MAX_NODES && sources.len() <= MAX_SOURCES && merged(shape, strides).is_some()
    }

    /// The epilogue that turns `out` into the `result` of `program`, which reads `out` as [`Source::Output`]. It must
    /// [suit](Self::suits) them.
    pub fn new(cpu: &Cpu, program: &'a Program, result: Reg, sources: &'a [Source<'a>], out: &AnyOut) -> Result<Self> {
        let nodes = program.nodes().get(..=result.index()).filter(|nodes| nodes[result.index()].1 == out.dtype());
        let nodes = nodes.ok_or_else(|| error!(Argument, "the output {} is not the program's result", out.meta()))?;
        let view = |source: &Source<'a>| if let Source::View(view) = source { *view } else { out.as_view() };
        let mut casts = SmallVec::new();
        for &(node, dtype) in nodes {
            match node {
                Node::Input(number) => ensure!(
                    sources.get(number).is_some_and(|source| view(source).dtype() == dtype),
                    Argument,
                    "input {number} of the program is missing, or is not {dtype}"
                ),
                Node::Convert(from) => casts.push(convert::step(cpu, nodes[from.index()].1, dtype)),
                _ => {}
            }
        }
        let strides =
            sources.iter().map(view).map(|view| layout::broadcast_strides(view.shape(), &view.strides(), out.shape()));
        let (shape, strides) = merged(out.shape(), strides)
            .ok_or_else(|| error!(Unsupported, "an operand of the epilogue has no long rows in {}", out.meta()))?;
        let (first, widest) = (out.as_view().as_ptr().addr(), nodes.iter().map(|(_, dtype)| dtype.size()).max());
        let (out, slot_bytes) = (first..first + out.len() * out.dtype().size(), RUN * widest.unwrap_or(1));
        Ok(Self { nodes, casts, sources, shape, strides, out, slot_bytes })
    }

    /// Applies `then`, if there is one, to a finished block of its output.
    #[inline]
    pub(crate) fn finish<E: Element>(then: Option<&Self>, cpu: &Cpu, block: MatrixMut<E>) -> Result<()> {
        let MatrixMut { first, rows, cols, pitch, .. } = block;
        // SAFETY: the block is borrowed exclusively.
        then.map_or(Ok(()), |then| unsafe { then.apply(cpu, E::DTYPE, first.cast(), [rows, cols, pitch]) })
    }

    /// Has `fill` write `out`, and then applies `then` to all of it: for a method that has no blocks to hand over.
    #[inline]
    pub(crate) fn after(
        then: Option<&Self>,
        cpu: &Cpu,
        mut out: AnyOut,
        fill: impl FnOnce(AnyOut) -> Result<()>,
    ) -> Result<()> {
        fill(out.reborrow())?;
        let Some(then) = then else { return Ok(()) };
        let (len, dtype, out) = (out.len(), out.dtype(), &out);
        cpu.for_each(len.div_ceil(RUN), RUN * then.nodes.len(), |runs| {
            let first = out.as_view().as_ptr().cast_mut().wrapping_add(runs.start * RUN * dtype.size());
            // SAFETY: each run of the output goes to one task.
            unsafe { then.apply(cpu, dtype, first, [1, len.min(runs.end * RUN) - runs.start * RUN, 0]) }
        })
    }

    /// # Safety
    /// These rows must hold `dtype`, and be the caller's alone.
    unsafe fn apply(&self, cpu: &Cpu, dtype: DType, first: *mut u8, [rows, cols, pitch]: [usize; 3]) -> Result<()> {
        let (size, width) = (dtype.size(), self.shape[self.shape.len() - 1]);
        let (rows, cols) = if cols == pitch { (1, rows * cols) } else { (rows, cols) };
        if rows * cols == 0 {
            return Ok(());
        }
        let is_inside =
            self.out.contains(&first.addr()) && first.addr() + ((rows - 1) * pitch + cols) * size <= self.out.end;
        ensure!(
            is_inside && dtype == self.nodes[self.nodes.len() - 1].1,
            Argument,
            "the epilogue is for another output"
        );

        let mut slots = cpu.plain_scratch::<u8>(self.nodes.len() * self.slot_bytes)?;
        let mut pass = Pass {
            epilogue: self,
            slots: slots.as_mut_ptr(),
            longest: RUN.min(cols).min(width),
            values: SmallVec::from_elem(ptr::null(), 2 * self.nodes.len()),
        };
        let origin = (first.addr() - self.out.start) / size;
        for row in 0..rows {
            let (mut at, end) = (origin + row * pitch, origin + row * pitch + cols);
            while at < end {
                let (line, col) = if self.shape.len() == 1 { (0, at) } else { (at / width, at % width) };
                for cols in pieces(col..width.min(col + end - at), RUN) {
                    // SAFETY: these elements are in the block, and in one row of the merged shape.
                    unsafe { pass.run(first.add((at - origin) * size), line, cols.clone())? };
                    at += cols.len();
                }
            }
        }
        Ok(())
    }
}

/// One thread's way through a block.
struct Pass<'a> {
    epilogue: &'a Epilogue<'a>,
    /// Room for a run of each node.
    slots: *mut u8,
    /// No run is longer.
    longest: usize,
    /// Where the values of each node are; and then, for each that is broadcast, the element that fills its slot.
    values: SmallVec<[*const u8; 2 * MAX_NODES]>,
}

impl Pass<'_> {
    /// # Safety
    /// `out` must point to these columns of this row of the output's merged shape, which nothing else may use.
    #[inline]
    unsafe fn run(&mut self, out: *mut u8, row: usize, cols: Range<usize>) -> Result<()> {
        let Epilogue { nodes, casts, sources, shape, strides, slot_bytes, .. } = self.epilogue;
        let (mut casts, outer, (values, spread)) =
            (casts.iter(), shape.len() - 1, self.values.split_at_mut(nodes.len()));
        for (number, (node, dtype)) in nodes.iter().enumerate() {
            let slot = self.slots.wrapping_add(number * slot_bytes);
            let step = match node {
                Node::Apply(step, _) => step,
                Node::Convert(_) => casts.next().expect("each cast has a loop"),
                Node::Constant(value) => {
                    if std::mem::replace(&mut values[number], slot).is_null() {
                        // SAFETY: a slot holds a run of any node.
                        match_dtype!(*dtype, T => unsafe { fill(slot, self.longest, T::from_scalar(*value)) });
                    }
                    continue;
                }
                &Node::Input(source) => {
                    let Source::View(view) = &sources[source] else {
                        values[number] = out;
                        continue;
                    };
                    let (strides, step) = (&strides[source][..outer], strides[source][outer]);
                    let offset = layout::offset_of(&shape[..outer], strides, row) + cols.start as isize * step;
                    let first = view.as_ptr().wrapping_offset(offset * dtype.size() as isize);
                    values[number] = if step == 0 { slot } else { first };
                    if step == 0 && std::mem::replace(&mut spread[number], first) != first {
                        // SAFETY: the view broadcasts to the output, and a slot holds a run of any node.
                        match_dtype!(*dtype, T => unsafe { fill(slot, self.longest, first.cast::<T>().read()) });
                    }
                    continue;
                }
            };
            let mut operands = [ptr::null(); MAX_ARITY];
            operands.iter_mut().zip(node.operands()).for_each(|(operand, reg)| *operand = values[reg.index()]);
            let to = if number + 1 == nodes.len() && !operands.contains(&out.cast_const()) { out } else { slot };
            // SAFETY: the program matches operands to steps by dtype, and `to` is none of them.
            unsafe { step.run(&operands, to, cols.len())? };
            values[number] = to;
        }
        let last = nodes.len() - 1;
        if values[last] != out {
            // SAFETY: the result has the output's dtype, and lies in a slot or an input.
            unsafe { ptr::copy_nonoverlapping(values[last], out, cols.len() * nodes[last].1.size()) };
        }
        Ok(())
    }
}

/// # Safety
/// `slot` must be aligned, and have room for `len` elements.
unsafe fn fill<T: Copy>(slot: *mut u8, len: usize, value: T) {
    // SAFETY: the caller's promise.
    (0..len).for_each(|i| unsafe { slot.cast::<T>().add(i).write(value) });
}
