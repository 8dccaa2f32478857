//! Where a sliding window reads, and a layout of the input in which each tap reads a dense block.
//!
//! A staged channel has its padding written out, and is split into one plane for each phase of the strides. Tap `t` of
//! the output at `(row, col)` is then at `tap_offset(t) + row * pitch + col`, whatever the strides and dilations.

use std::ops::Range;

use crate::{
    matmul::{lanes::*, matrix::*},
    prelude::*,
    simd::*,
};

/// The window along one axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    /// The extent of the input.
    pub size: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the input; negative if the window starts inside it.
    pub before: isize,
    /// The extent of the output.
    pub out: usize,
    /// Tap `t` reads plane `t % planes` from `t / planes * hop` on.
    planes: usize,
    hop: usize,
    /// The extent of a plane.
    len: usize,
}

impl Axis {
    /// No position that the window reaches may overflow `isize`.
    pub(super) fn new(size: usize, taps: usize, stride: usize, dilation: usize, before: isize, out: usize) -> Self {
        let (mut common, mut rest) = (dilation, stride);
        while rest > 0 {
            (common, rest) = (rest, common % rest);
        }
        let (period, hop) = (stride / common, dilation / common);
        let shared_len = out + (taps - 1) / period * hop;
        // Taps that are far apart have nothing to share, and get a plane each.
        let shared = period < taps && period.saturating_mul(shared_len) <= taps.saturating_mul(out);
        let (planes, len) = if shared { (period, shared_len) } else { (taps, out) };
        Self { size, taps, stride, dilation, before, out, planes, hop, len }
    }

    /// The window that takes the output's gradient to the input's by the reversed filter, once that gradient is
    /// spread out with zeros by the stride.
    pub(super) fn reversed(&self) -> Self {
        let before = ((self.taps - 1) * self.dilation) as isize - self.before;
        Self::new(self.out, self.taps, 1, self.dilation, before, self.size)
    }

    /// The axis whose staging only writes out the padding, if the window starts no later than the input.
    fn padding(&self) -> Option<Self> {
        let reach = (self.out - 1) * self.stride + (self.taps - 1) * self.dilation + 1;
        let len = reach.max(usize::try_from(self.before).ok()? + self.size);
        Some(Self::new(self.size, 1, 1, 1, self.before, len))
    }

    fn is_staged(&self) -> bool {
        self.planes == 1 && self.stride == 1 && self.before == 0 && self.len == self.size
    }

    /// The entries of `plane` that are not padding, and where in the input the first of them is.
    #[inline(always)]
    fn inside(&self, plane: usize) -> (Range<usize>, usize) {
        let origin = (plane * self.dilation) as isize - self.before;
        let reach = |position: isize| match (position - origin).max(0) as usize {
            distance if self.stride == 1 => distance.min(self.len),
            distance => distance.div_ceil(self.stride).min(self.len),
        };
        match reach(0)..reach(self.size as isize) {
            entries if entries.is_empty() => (0..0, 0),
            entries => (entries.clone(), origin.wrapping_add_unsigned(entries.start * self.stride) as usize),
        }
    }
}

/// The window along both axes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub rows: Axis,
    pub cols: Axis,
}

impl Window {
    pub(super) fn taps(&self) -> usize {
        self.rows.taps * self.cols.taps
    }

    /// The elements of a channel of the input.
    pub(super) fn input_len(&self) -> usize {
        self.rows.size * self.cols.size
    }

    /// The elements of a channel of the output.
    pub(super) fn output_len(&self) -> usize {
        self.rows.out * self.cols.out
    }

    /// The elements of a staged channel.
    pub(super) fn staged_len(&self) -> usize {
        [self.rows.len, self.cols.planes, self.cols.len].into_iter().fold(self.rows.planes, usize::saturating_mul)
    }

    /// The step between rows of a staged channel.
    pub(super) fn pitch(&self) -> usize {
        self.cols.len
    }

    /// Whether staging would only copy the input.
    pub(super) fn is_staged(&self) -> bool {
        self.rows.is_staged() && self.cols.is_staged()
    }

    /// This window on an image that is only padded, unless that would be mostly padding.
    pub(super) fn padded(&self) -> Option<Padded> {
        let staging = Self { rows: self.rows.padding()?, cols: self.cols.padding()? };
        (staging.staged_len() / 4 <= self.input_len() + 256).then_some(Padded { window: *self, staging })
    }

    /// The first `channels` of `input`, staged by all threads; or `None` if they lie so already.
    pub(super) fn staged<T: Real>(&self, cpu: &Cpu, input: &[T], channels: usize) -> Result<Option<Scratch<T>>> {
        if self.is_staged() {
            return Ok(None);
        }
        let mut staged = cpu.scratch(channels.saturating_mul(self.staged_len()))?;
        cpu.for_rows(channels, 2 * self.staged_len(), &mut staged[..], |channels, staged| {
            self.stage(cpu, &input[channels.start * self.input_len()..], staged);
            Ok(())
        })?;
        Ok(Some(staged))
    }

    /// Where each tap of each of `channels` consecutive staged channels starts.
    pub(super) fn tap_offsets(&self, cpu: &Cpu, channels: usize) -> Result<Scratch<usize>> {
        let (Self { rows, cols }, taps) = (self, self.taps());
        let mut offsets = cpu.plain_scratch::<usize>(channels * taps)?;
        let staged_len = self.staged_len();
        ensure!(
            staged_len.saturating_mul(channels) <= isize::MAX as usize,
            Memory,
            "the padded input's size overflows"
        );
        for tap in 0..offsets.len() {
            offsets[tap] = if tap >= taps {
                offsets[tap - taps] + staged_len
            } else {
                let (down, across) = (tap / cols.taps, tap % cols.taps);
                let plane = down % rows.planes * cols.planes + across % cols.planes;
                (plane * rows.len + down / rows.planes * rows.hop) * cols.len + across / cols.planes * cols.hop
            };
        }
        Ok(offsets)
    }

    /// Calls `visit` for each plane that is not all padding, with where it is read from and written to.
    #[inline(always)]
    fn each_plane(&self, mut visit: impl FnMut(Inside)) {
        let (height, pitch, width) = (self.rows.len, self.cols.len, self.cols.size);
        for down in 0..self.rows.planes {
            for across in 0..self.cols.planes {
                let ((rows, first_row), (cols, first_col)) = (self.rows.inside(down), self.cols.inside(across));
                if !rows.is_empty() && !cols.is_empty() {
                    let staged = ((down * self.cols.planes + across) * height + rows.start) * pitch + cols.start;
                    let (input, step) = (first_row * width + first_col, self.rows.stride.min(self.rows.size) * width);
                    visit(Inside { staged, input, step, rows: rows.len(), cols: cols.len() });
                }
            }
        }
    }

    /// Stages consecutive channels.
    fn stage<T: Real>(&self, cpu: &Cpu, input: &[T], staged: &mut [T]) {
        let (pitch, stride) = (self.cols.len, self.cols.stride);
        vectorize!(cpu, simd => for (input, staged) in input.chunks_exact(self.input_len()).zip(staged.chunks_exact_mut(self.staged_len())) {
            staged.fill(T::ZERO);
            self.each_plane(
                #[inline(always)]
                |inside| for cols in pieces(0..inside.cols, lanes_of::<T, _>(simd)) {
                    let (lanes, span) = (lanes_of::<T, _>(simd), (cols.len() - 1) * stride + 1);
                    let from = runs(&input[inside.input + cols.start * stride..], inside.rows, span, inside.step);
                    let to = MatrixMut::new(&mut staged[inside.staged + cols.start..], inside.rows, cols.len(), pitch);
                    for (from, to) in from.zip(to.into_rows()) {
                        match stride {
                            1 => set_part(simd, to, get_part(simd, from)),
                            2 => set_part(simd, to, get_part(simd, from).unzip_low(get_part(simd, &from[lanes.min(span)..]))),
                            _ => to.iter_mut().enumerate().for_each(|(i, to)| *to = from[i * stride]),
                        }
                    }
                },
            );
        });
    }

    /// The adjoint of [`stage`](Self::stage): each element of `input` becomes the sum of its copies in `staged`.
    pub(super) fn unstage<T: Real>(&self, cpu: &Cpu, staged: &[T], input: &mut [T]) {
        let (pitch, stride) = (self.cols.len, self.cols.stride);
        vectorize!(cpu, simd => for (input, staged) in input.chunks_exact_mut(self.input_len()).zip(staged.chunks_exact(self.staged_len())) {
            input.fill(T::ZERO);
            self.each_plane(
                #[inline(always)]
                |inside| for cols in pieces(0..inside.cols, lanes_of::<T, _>(simd) / if stride == 2 { 2 } else { 1 }) {
                    let span = (cols.len() - 1) * stride + 1;
                    let from = runs(&staged[inside.staged + cols.start..], inside.rows, cols.len(), pitch);
                    let to = MatrixMut::new(&mut input[inside.input + cols.start * stride..], inside.rows, span, inside.step);
                    for (from, to) in from.zip(to.into_rows()) {
                        match stride {
                            1 => add_part(simd, to, get_part(simd, from)),
                            2 => add_part(simd, to, get_part(simd, from).zip_low(splat(simd, T::ZERO))),
                            _ => from.iter().enumerate().for_each(|(i, from)| to[i * stride] += *from),
                        }
                    }
                },
            );
        });
    }
}

/// A window on channels that have their padding written out, and are not split into planes. An output reads a tap at
/// the sum of their offsets, which ascend.
pub(super) struct Padded {
    window: Window,
    /// What stages a channel so.
    pub staging: Window,
}

impl Padded {
    /// The pixels of a channel.
    pub(super) fn len(&self) -> usize {
        self.staging.staged_len()
    }

    /// The pixel at which a row of the input starts.
    pub(super) fn row_start(&self, row: usize) -> usize {
        (row + self.window.rows.before as usize) * self.staging.pitch() + self.window.cols.before as usize
    }

    /// The offset of each tap of `channels` consecutive channels, whose pixels have `size` elements.
    pub(super) fn tap_offsets(&self, cpu: &Cpu, channels: usize, size: usize) -> Result<Scratch<usize>> {
        let Window { rows, cols } = self.window;
        self.grid(cpu, [(channels, self.len()), (rows.taps, rows.dilation), (cols.taps, cols.dilation)], size)
    }

    /// The offset of each output of `images` that are `step` pixels apart.
    pub(super) fn position_offsets(
        &self,
        cpu: &Cpu,
        images: usize,
        step: usize,
        size: usize,
    ) -> Result<Scratch<usize>> {
        let Window { rows, cols } = self.window;
        self.grid(cpu, [(images, step), (rows.out, rows.stride), (cols.out, cols.stride)], size)
    }

    /// Each axis is a count and a step.
    fn grid(&self, cpu: &Cpu, [planes, rows, cols]: [(usize, usize); 3], size: usize) -> Result<Scratch<usize>> {
        let mut offsets = cpu.plain_scratch::<usize>(planes.0 * rows.0 * cols.0)?;
        for (plane, offsets) in offsets.chunks_exact_mut(rows.0 * cols.0).enumerate() {
            for (row, offsets) in offsets.chunks_exact_mut(cols.0).enumerate() {
                let start = plane * planes.1 + row * rows.1 * self.staging.pitch();
                offsets.iter_mut().enumerate().for_each(|(col, offset)| *offset = (start + col * cols.1) * size);
            }
        }
        Ok(offsets)
    }
}

/// The part of a plane that is not padding.
struct Inside {
    /// Where it starts in a staged channel and in one of the input.
    staged: usize,
    input: usize,
    /// From row to row of it in the input.
    step: usize,
    rows: usize,
    cols: usize,
}

/// Adds the first lanes of `values` to `to`, which is no longer than a vector.
#[inline(always)]
pub(super) fn add_part<T: Real, S: Simd>(simd: S, to: &mut [T], values: Vector<T, S>) {
    let sums = values + get_part(simd, to);
    set_part(simd, to, sums);
}
