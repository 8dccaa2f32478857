//! Where a sliding window reads, and a layout of the input in which each tap reads a dense block.
//!
//! A staged channel has its padding written out, and is split into one plane for each phase of the strides. Tap `t` of
//! the output at `(row, col)` is then at `tap_offset(t) + row * pitch + col`, whatever the strides and dilations.

use std::ops::Range;

use crate::{
    matmul::{lanes::*, matrix::pieces},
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

    /// The window that takes the output's gradient to the input's by the reversed filter. The stride must be 1.
    pub(super) fn reversed(&self) -> Self {
        let before = ((self.taps - 1) * self.dilation) as isize - self.before;
        Self::new(self.out, self.taps, 1, self.dilation, before, self.size)
    }

    /// The window of some outputs alone.
    pub(super) fn part(&self, outputs: Range<usize>) -> Self {
        let before = self.before - (outputs.start * self.stride) as isize;
        Self::new(self.size, self.taps, self.stride, self.dilation, before, outputs.len())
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

    /// Calls `visit` for each plane, with its place in a staged channel and the parts of its axes that are inside.
    #[inline(always)]
    fn each_plane(&self, mut visit: impl FnMut(Range<usize>, [(Range<usize>, usize); 2])) {
        let len = self.rows.len * self.cols.len;
        for down in 0..self.rows.planes {
            for across in 0..self.cols.planes {
                let start = (down * self.cols.planes + across) * len;
                visit(start..start + len, [self.rows.inside(down), self.cols.inside(across)]);
            }
        }
    }

    /// Stages one channel.
    pub(super) fn stage<T: Real>(&self, cpu: &Cpu, input: &[T], staged: &mut [T]) {
        let (pitch, stride, width) = (self.cols.len, self.cols.stride, self.cols.size);
        vectorize!(cpu, simd => self.each_plane(
            #[inline(always)]
            |plane, [(rows, first_row), (cols, first_col)]| {
                let (plane, lanes, zero) = (&mut staged[plane], lanes_of::<T, _>(simd), splat(simd, T::ZERO));
                let mut written = 0;
                for (i, row) in rows.enumerate().take_while(|_| !cols.is_empty()) {
                    let (start, from) = (row * pitch + cols.start, (first_row + i * self.rows.stride) * width);
                    pieces(written..start, lanes).for_each(#[inline(always)] |gap| set_part(simd, &mut plane[gap], zero));
                    written = start + cols.len();
                    let (from, to) = (&input[from + first_col..from + width], &mut plane[start..written]);
                    match stride {
                        1 => for part in pieces(0..to.len(), lanes) {
                            set_part(simd, &mut to[part.clone()], get_part(simd, &from[part]));
                        },
                        2 => for part in pieces(0..to.len(), lanes) {
                            let (low, high) = from[2 * part.start..].split_at(lanes.min(from.len() - 2 * part.start));
                            set_part(simd, &mut to[part], get_part(simd, low).unzip_low(get_part(simd, high)));
                        },
                        _ => to.iter_mut().zip(from.iter().step_by(stride)).for_each(|(to, from)| *to = *from),
                    }
                }
                plane[written..].fill(T::ZERO);
            }
        ));
    }

    /// The adjoint of [`stage`](Self::stage): each element of `input` becomes the sum of its copies in `staged`.
    pub(super) fn unstage<T: Real>(&self, cpu: &Cpu, staged: &[T], input: &mut [T]) {
        let (pitch, stride, width) = (self.cols.len, self.cols.stride, self.cols.size);
        input.fill(T::ZERO);
        vectorize!(cpu, simd => self.each_plane(
            #[inline(always)]
            |plane, [(rows, first_row), (cols, first_col)]| {
                let (plane, lanes, zero) = (&staged[plane], lanes_of::<T, _>(simd), splat(simd, T::ZERO));
                for (i, row) in rows.enumerate() {
                    let start = (first_row + i * self.rows.stride) * width;
                    let (from, to) = (&plane[row * pitch..][cols.clone()], &mut input[start + first_col..start + width]);
                    match stride {
                        1 => add_to(simd, to, from),
                        2 => for part in pieces(0..to.len().min(2 * from.len()), lanes) {
                            let spread = get_part(simd, &from[part.start / 2..]).zip_low(zero);
                            let sum = spread + get_part(simd, &to[part.clone()]);
                            set_part(simd, &mut to[part], sum);
                        },
                        _ => to.iter_mut().step_by(stride).zip(from).for_each(|(to, from)| *to += *from),
                    }
                }
            }
        ));
    }
}

/// Adds `from` to the front of `to`.
#[inline(always)]
pub(super) fn add_to<T: Real, S: Simd>(simd: S, to: &mut [T], from: &[T]) {
    for part in pieces(0..from.len(), lanes_of::<T, S>(simd)) {
        let sum = get_part(simd, &from[part.clone()]) + get_part(simd, &to[part.clone()]);
        set_part(simd, &mut to[part], sum);
    }
}
