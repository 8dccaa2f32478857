//! Runs a batch of products as tasks, and each task as packed blocks.

use std::ops::Range;

use super::{
    Bias, Epilogue,
    dots::dots,
    kept::Kept,
    lanes::lanes,
    matrix::*,
    pack::{pack, pack_panels, repacked},
    pairs::{self, pack_pairs},
    plan::{Plan, work},
    rows::weighted_rows,
    sink::Sink,
    tile::{Panels, Start, multiply, panel_width},
};
use crate::prelude::*;

/// Matrices that exist only block by block, such as the patches of a convolution.
pub(crate) trait Source<T>: Sync {
    /// Writes these rows and columns of matrix `batch` to `to`, which may have spare columns.
    fn pack(&self, cpu: &Cpu, batch: usize, rows: Range<usize>, cols: Range<usize>, to: MatrixMut<T>);
}

/// One side of a batch of products.
#[derive(Clone, Copy)]
pub(crate) enum Operand<'a, T> {
    /// Matrices in memory, whose dtype widens to `T`.
    Stored(&'a Matrices<'a>),
    /// One matrix of a weight, which is packed once if it is the right operand.
    Weight(&'a Matrix<'a>, &'a Forms),
    /// Matrices that are made on demand.
    Made(&'a dyn Source<T>),
}

impl<'a, T> Operand<'a, T> {
    /// A matrix with the dtype and strides of them all.
    pub(super) fn sample(&self) -> Option<Matrix<'a>> {
        match self {
            Self::Stored(matrices) => Some(matrices.first),
            Self::Weight(matrix, _) => Some(**matrix),
            Self::Made(_) => None,
        }
    }

    #[inline]
    fn at(&self, batch: usize, transposed: bool) -> Side<'a, T> {
        match *self {
            Self::Stored(matrices) if transposed => Side::Stored(matrices.at(batch).transposed()),
            Self::Stored(matrices) => Side::Stored(matrices.at(batch)),
            Self::Weight(&matrix, _) => Side::Stored(if transposed { matrix.transposed() } else { matrix }),
            Self::Made(source) => Side::Made(source, batch),
        }
    }
}

/// One matrix of an [`Operand`].
#[derive(Clone, Copy)]
enum Side<'a, T> {
    Stored(Matrix<'a>),
    Made(&'a dyn Source<T>, usize),
}

/// `batches` products of an `m` by `k` matrix and a `k` by `n` one, summed in `T`.
pub(crate) struct Product<'a, T> {
    pub batches: usize,
    /// `[m, k, n]`
    pub extents: [usize; 3],
    pub a: Operand<'a, T>,
    pub b: Operand<'a, T>,
    /// It may be as long as several products need, which then take turns.
    pub bias: Option<Bias<&'a [T]>>,
}

/// The rows of a task that is summed in a buffer, which bounds the buffer's size.
const BUFFERED_ROWS: usize = 768;

impl<T: Real> Product<'_, T> {
    /// Writes the results one after another to `out`, whose dtype widens to `T`.
    pub(crate) fn run(&self, cpu: &Cpu, out: AnyOut) -> Result<()> {
        self.run_into(cpu, out, false, None)
    }

    /// [`run`](Self::run), with `then` applied to each block as it is finished.
    pub(crate) fn run_then(&self, cpu: &Cpu, out: AnyOut, then: Option<&Epilogue>) -> Result<()> {
        self.run_into(cpu, out, false, then)
    }

    /// [`run`](Self::run), with each result transposed.
    pub(crate) fn run_transposed(&self, cpu: &Cpu, out: AnyOut) -> Result<()> {
        self.run_into(cpu, out, true, None)
    }

    fn run_into(&self, cpu: &Cpu, out: AnyOut, transposed: bool, then: Option<&Epilogue>) -> Result<()> {
        let [m, k, n] = self.extents;
        ensure!(out.len() == self.batches * m * n, Shape, "the output is {}; expected {m} by {n} matrices", out.meta());
        if out.is_empty() {
            return Ok(());
        }
        if k == 0 {
            // One term of zero leaves the bias to the ordinary path.
            let zero = [T::ZERO];
            let a = Matrices::strided(&zero, [1, self.batches, m, 1], [0; 4])?;
            let b = Matrices::strided(&zero, [1, self.batches, 1, n], [0; 4])?;
            return Product { extents: [m, 1, n], a: Operand::Stored(&a), b: Operand::Stored(&b), ..*self }
                .run_into(cpu, out, transposed, then);
        }
        let plan = Plan::new(cpu, self);
        if plan.depth_parts == 1 {
            return self.run_tasks(cpu, plan, out, transposed, then);
        }
        let shape = [plan.depth_parts, out.len()];
        let mut partial = cpu.scratch::<T>(shape[0] * shape[1])?;
        self.run_tasks(cpu, plan, Out::new(&mut partial, &shape)?.erase(), transposed, None)?;
        Epilogue::after(then, cpu, out, |out| sum_copies(cpu, &partial, out))
    }

    fn run_tasks(
        &self,
        cpu: &Cpu,
        mut plan: Plan,
        out: AnyOut,
        transposed: bool,
        then: Option<&Epilogue>,
    ) -> Result<()> {
        let [m, k, n] = self.extents;
        let kept = match self.b {
            Operand::Weight(&b, forms) if plan.keeps => Kept::new(cpu, b, forms, plan.pairs)?,
            _ => None,
        };
        if kept.is_some() {
            plan.cut_for_kept::<T>(cpu, self.extents);
        }
        let cost = work::<T>(m, k, n);
        // The transpose of a vector lies as the vector does.
        let transposed = plan.swapped != transposed && m > 1 && n > 1;
        let (m, n) = if plan.swapped { (n, m) } else { (m, n) };
        let sink = Sink::<T>::new(out, if transposed { m } else { n }, then)?;
        let buffered = transposed || sink.wide().is_none();
        let one_pass = k <= plan.depth;
        if buffered && !one_pass {
            plan.row_parts *= m.div_ceil(plan.row_parts * BUFFERED_ROWS);
        }
        let runner = Runner { cpu, plan: &plan, lanes: lanes::<T>(cpu), width: panel_width::<T>(cpu) };
        let (row_unit, pitch) = (if plan.dots { 4 } else { 2 }, plan.cols);
        let held_rows = if one_pass { plan.rows } else { m.div_ceil(plan.row_parts) + 2 * row_unit };
        let right_len = if kept.is_some() { 0 } else { runner.right_len() };
        let lens = [runner.left_len(), right_len, if buffered { held_rows * pitch } else { 0 }];

        let per_product = plan.row_parts * plan.col_parts;
        let task_cost = (cost / (per_product * plan.depth_parts)).max(256);
        cpu.for_each(plan.depth_parts * self.batches * per_product, task_cost, |tasks| {
            let mut buffers = cpu.scratch::<T>(lens.iter().sum())?;
            let (left, rest) = buffers.split_at_mut(lens[0]);
            let (right, held) = rest.split_at_mut(lens[1]);
            for task in tasks {
                let (result, part) = div_rem(task, per_product);
                let (row_part, col_part) = div_rem(part, plan.col_parts);
                let (depth_part, batch) =
                    if plan.depth_parts == 1 { (0, result) } else { div_rem(result, self.batches) };
                let all_rows = share(m, row_unit, plan.row_parts, row_part);
                let all_depth = share(k, 16, plan.depth_parts, depth_part);
                let cols = share(n, plan.col_unit, plan.col_parts, col_part);
                let (a, b) = if plan.swapped { (&self.b, &self.a) } else { (&self.a, &self.b) };
                let (a, b) = (a.at(batch, plan.swapped), b.at(batch, plan.swapped));
                for depth in pieces(all_depth.clone(), plan.depth) {
                    let b = match &kept {
                        Some(kept) => Right::Panels(kept.block(cpu, depth.clone(), cols.clone())),
                        None => runner.right(b, depth.clone(), cols.clone(), right),
                    };
                    for rows in pieces(all_rows.clone(), plan.rows) {
                        let a = runner.left(a, rows.clone(), depth.clone(), left);
                        let start = match self.bias {
                            Some(bias) if depth.start == 0 => {
                                Start::Bias(self.bias_from(bias, &plan, batch, &rows, &cols))
                            }
                            _ => Start::zero_if(depth.start == all_depth.start),
                        };
                        let place = match transposed {
                            true => (shifted(&cols, result * n), rows.clone()),
                            false => (shifted(&rows, result * m), cols.clone()),
                        };
                        if let (Some(out), false) = (sink.wide(), buffered) {
                            // SAFETY: no two tasks have the same rows and columns of a result.
                            let mut out = unsafe { out.shared_block(place.0, place.1) };
                            b.multiply(cpu, a, start, out.rows(0..rows.len()));
                            Epilogue::finish(then.filter(|_| depth.end == all_depth.end), cpu, out)?;
                            continue;
                        }
                        let held = &mut held[if one_pass { 0 } else { (rows.start - all_rows.start) * pitch }..];
                        b.multiply(cpu, a, start, MatrixMut::new(held, rows.len(), cols.len(), pitch));
                        if depth.end == all_depth.end {
                            // SAFETY: as above.
                            unsafe { sink.write(cpu, held, pitch, transposed, place)? };
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// The bias of a block of product `batch`, as the plan sees it.
    fn bias_from<'b>(
        &self,
        bias: Bias<&'b [T]>,
        plan: &Plan,
        batch: usize,
        rows: &Range<usize>,
        cols: &Range<usize>,
    ) -> Bias<&'b [T]> {
        let (values, extent, along_rows) = match bias {
            Bias::Rows(values) => (values, self.extents[0], !plan.swapped),
            Bias::Columns(values) => (values, self.extents[2], plan.swapped),
        };
        let own = &values[batch * extent % values.len()..];
        if along_rows { Bias::Rows(&own[rows.clone()]) } else { Bias::Columns(&own[cols.clone()]) }
    }
}

#[inline]
fn div_rem(value: usize, by: usize) -> (usize, usize) {
    if by == 1 { (value, 0) } else { (value / by, value % by) }
}

#[inline]
fn shifted(range: &Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

/// Adds up, in order, the copies of `out` that lie one after another in `copies`.
pub(crate) fn sum_copies<T: Real>(cpu: &Cpu, copies: &[T], out: AnyOut) -> Result<()> {
    let (len, one) = (out.len(), [T::ONE]);
    let count = copies.len() / len.max(1);
    let ones = Matrices::from(Matrix::of_rows(&one, count, 1, 0).transposed());
    let copies = Matrices::from(Matrix::of_rows(copies, count, len, len));
    let (a, b) = (Operand::Stored(&ones), Operand::Stored(&copies));
    Product::<T> { batches: 1, extents: [1, count, len], a, b, bias: None }.run(cpu, out)
}

/// A block of the right operand, ready for its inner loop.
#[derive(Clone, Copy)]
enum Right<'a, T> {
    Panels(Panels<'a, T>),
    /// Its transpose, for dot products, and whether each result is a single one.
    Columns(Matrix<'a>, bool),
    /// Itself, for a left operand of few rows.
    Rows(Matrix<'a>),
}

impl<T: Real> Right<'_, T> {
    #[inline]
    fn multiply(self, cpu: &Cpu, a: Matrix, start: Start<T>, out: MatrixMut<T>) {
        match self {
            Self::Panels(b) => multiply(cpu, a, b, start, out),
            Self::Columns(b, single) => dots(cpu, a, b, single, start, out),
            Self::Rows(b) => weighted_rows(cpu, a, b, start, out),
        }
    }
}

/// Gets blocks of the operands into the form that a plan calls for.
struct Runner<'a> {
    cpu: &'a Cpu,
    plan: &'a Plan,
    lanes: usize,
    width: usize,
}

impl Runner<'_> {
    /// Whole vectors, and an odd number of cache lines where that keeps rows from sharing a set of the cache.
    fn pitch(&self, len: usize) -> usize {
        let whole = (len + self.lanes - 1) & !(self.lanes - 1);
        if whole.is_multiple_of(128) { whole + 16 } else { whole }
    }

    fn words(&self, depth: usize) -> usize {
        if self.plan.pairs { depth.div_ceil(2) } else { depth }
    }

    fn left_len(&self) -> usize {
        let Plan { rows, depth, in_place, .. } = *self.plan;
        if in_place[0] { 0 } else { (rows.next_multiple_of(16) + 16) * (self.words(depth).next_multiple_of(16) + 16) }
    }

    fn right_len(&self) -> usize {
        match *self.plan {
            Plan { in_place: [_, true], .. } => 0,
            Plan { dots: true, cols, depth, .. } => 2 * cols * (depth.next_multiple_of(16) + 16),
            Plan { cols, depth, .. } => self.words(depth) * cols.next_multiple_of(self.width),
        }
    }

    #[inline]
    fn left<'b, T: Real>(
        &self,
        a: Side<'b, T>,
        rows: Range<usize>,
        depth: Range<usize>,
        buffer: &'b mut [T],
    ) -> Matrix<'b> {
        let (count, words) = (rows.len(), self.words(depth.len()));
        let pitch = self.pitch(words);
        let a = match a {
            Side::Stored(a) => a.block(rows, depth),
            Side::Made(source, batch) => {
                source.pack(self.cpu, batch, rows, depth, MatrixMut::new(buffer, count, pitch, pitch));
                return Matrix::of_rows(buffer, count, words, pitch);
            }
        };
        match (self.plan.in_place[0], self.plan.pairs) {
            (true, false) => a,
            (true, true) => pairs::in_place(a).expect("the plan found the layout fit, and blocks have an even depth"),
            (false, false) if a.transposed().has_dense_rows() && !a.has_dense_rows() => {
                repacked(self.cpu, a.transposed(), buffer, self.pitch(count)).transposed()
            }
            (false, false) => repacked(self.cpu, a, buffer, pitch),
            (false, true) => {
                let pitch = self.pitch(count);
                pack_pairs(self.cpu, a.transposed(), MatrixMut::new(buffer, words, pitch, pitch));
                Matrix::of_rows(buffer, words, count, pitch).transposed()
            }
        }
    }

    #[inline]
    fn right<'b, T: Real>(
        &self,
        b: Side<'b, T>,
        depth: Range<usize>,
        cols: Range<usize>,
        buffer: &'b mut [T],
    ) -> Right<'b, T> {
        let (cpu, plan, single) = (self.cpu, self.plan, self.plan.rows * self.plan.cols == 1);
        if let Side::Stored(b) = b {
            let b = b.block(depth.clone(), cols.clone());
            match (plan.in_place[1], plan.dots) {
                (true, true) => return Right::Columns(b.transposed(), single),
                (false, true) => {
                    return Right::Columns(repacked(cpu, b.transposed(), buffer, self.pitch(depth.len())), single);
                }
                (true, false) if plan.row_sums => return Right::Rows(b),
                (true, false) => {
                    let panels = Panels::in_place(cpu, b);
                    return Right::Panels(panels.expect("the plan found the layout fit, and tasks get whole vectors"));
                }
                (false, false) => {}
            }
        }
        if let (Side::Made(source, batch), true) = (b, plan.dots) {
            let (rows, count) = (depth.len(), cols.len());
            let (upright, buffer) = buffer.split_at_mut(buffer.len() / 2);
            source.pack(cpu, batch, depth, cols, MatrixMut::new(upright, rows, count, count));
            let columns = Matrix::of_rows(upright, rows, count, count).transposed();
            return Right::Columns(repacked(cpu, columns, buffer, self.pitch(rows)), single);
        }
        let (words, pitch) =
            (self.words(depth.len()), self.width.min((cols.len() + self.lanes - 1) & !(self.lanes - 1)));
        let mut done = 0;
        if let Side::Stored(b) = b
            && b.has_dense_rows()
            && !plan.pairs
            && cols.len() >= self.width
        {
            done = cols.len() / self.width;
            pack_panels(cpu, b.block(depth.clone(), cols.start..cols.start + done * self.width), buffer, words * pitch);
        }
        // Dense rows are read a few at a time from end to end, and dense columns likewise.
        let by_rows = matches!(b, Side::Stored(b) if b.has_dense_rows()) && plan.pairs && cols.len() > self.width;
        for rows in pieces(depth.clone(), if by_rows { 16 } else { depth.len() }) {
            let (first, count) = (self.words(rows.start - depth.start), self.words(rows.len()));
            for (panel, cols) in pieces(cols.clone(), self.width).enumerate().skip(done) {
                let to = MatrixMut::new(&mut buffer[(panel * words + first) * pitch..], count, pitch, pitch);
                match b {
                    Side::Stored(b) if plan.pairs => pack_pairs(cpu, b.block(rows.clone(), cols), to),
                    Side::Stored(b) => pack(cpu, b.block(rows.clone(), cols), to),
                    Side::Made(source, batch) => source.pack(cpu, batch, rows.clone(), cols, to),
                }
            }
        }
        Right::Panels(Panels::new(cpu, buffer, [words, cols.len()], pitch, words * pitch).of_pairs(plan.pairs))
    }
}
