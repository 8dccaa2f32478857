//! Walks the points of a grid in blocks, on threads.

use super::{
    Mode, PaddingMode,
    channels::{self, Groups, Image, gather, scatter},
    corners::{BLOCK, Corners, Space},
};
use crate::{
    driver::copy::{Packed, transpose},
    prelude::*,
};

/// A grid and the shape that it samples. Neither is empty.
pub(super) struct Sampler<'a, T> {
    grid: Packed<'a, T>,
    space: Space,
    orders: [i64; 3],
    batch: usize,
    channels: usize,
    pixels: usize,
    /// In each item of the batch.
    points: usize,
}

impl<'a, T: Real> Sampler<'a, T> {
    pub fn new(
        cpu: &Cpu,
        shape: &[usize],
        grid: AnyView<'a>,
        orders: &[i64],
        mode: Mode,
        padding: PaddingMode,
        align_corners: bool,
    ) -> Result<Self> {
        let (batch, channels, pixels) = around_axis(shape, 1);
        let limit = i32::MAX as usize;
        ensure!(pixels <= limit, Shape, "`x` has shape {shape:?}; expected at most {limit} elements in a channel");
        let (rank, orders) = (shape.len() - 2, [0, 1, 2].map(|axis| orders[axis].min(2)));
        let extents = [0, 1, 2].map(|axis| if axis < rank { shape[rank + 1 - axis] as u32 } else { 1 });
        let (space, points) = (Space { rank, extents, mode, padding, align_corners }, grid.len() / batch / rank);
        Ok(Self { grid: packed(cpu, grid)?, space, orders, batch, channels, pixels, points })
    }

    /// Groups of up to `widest` channels. Interleaving them pays only if enough of the pixels are visited.
    fn groups(&self, widest: usize) -> Groups {
        let pays = self.points >= 16 && self.points.saturating_mul(2 * self.space.corners()) >= self.pixels;
        Groups { channels: self.channels, widest: if pays { widest } else { 1 } }
    }

    /// The work of `points` in all channels.
    fn cost(&self, points: usize) -> usize {
        points.saturating_mul(self.space.corners() * (8 + self.channels))
    }

    /// Finds the corners of a block of points, which is numbered through the batch. Returns its item and first point.
    fn locate(&self, cpu: &Cpu, block: usize, corners: &mut Corners<T>) -> (usize, usize) {
        let (item, first) = (block / self.points.div_ceil(BLOCK), block % self.points.div_ceil(BLOCK) * BLOCK);
        let coordinates = &self.grid[(item * self.points + first) * self.space.rank..];
        corners.locate(cpu, &coordinates[..BLOCK.min(self.points - first) * self.space.rank]);
        (item, first)
    }

    /// Hands each piece of the output to `sink`, with its offset.
    pub fn sample(&self, cpu: &Cpu, x: AnyView, sink: &(dyn Fn(usize, &[T]) + Sync)) -> Result<()> {
        let image = Image::new(cpu, x, self.groups(channels::WIDEST))?;
        cpu.for_each(self.batch * self.points.div_ceil(BLOCK), self.cost(BLOCK.min(self.points)), |blocks| {
            let (mut corners, mut buffer) = (Corners::new(cpu, self.space)?, channels::buffer(cpu)?);
            for block in blocks {
                let (item, first) = self.locate(cpu, block, &mut corners);
                corners.weigh(cpu, self.orders);
                gather(cpu, &image, item, &corners, &mut buffer, &mut |channel, row| {
                    sink((item * self.channels + channel) * self.points + first, row);
                });
            }
            Ok(())
        })
    }

    /// For each point and coordinate, the sum over channels of `samples` times the next derivative.
    pub fn slopes(&self, cpu: &Cpu, x: AnyView, samples: &[T], out: &mut [T]) -> Result<()> {
        let (image, rank) = (Image::new(cpu, x, self.groups(channels::WIDEST))?, self.space.rank);
        let out = SharedSlice::new(out);
        cpu.for_each(self.batch * self.points.div_ceil(BLOCK), self.cost(rank * BLOCK.min(self.points)), |blocks| {
            let (mut corners, mut buffer) = (Corners::new(cpu, self.space)?, channels::buffer(cpu)?);
            for block in blocks {
                let (item, first) = self.locate(cpu, block, &mut corners);
                let mut sums = [[T::ZERO; BLOCK]; 3];
                for (axis, sums) in sums[..rank].iter_mut().enumerate() {
                    corners.weigh(cpu, std::array::from_fn(|i| self.orders[i] + i64::from(i == axis)));
                    gather(cpu, &image, item, &corners, &mut buffer, &mut |channel, row| {
                        let samples = &samples[(item * self.channels + channel) * self.points + first..];
                        add_products(cpu, sums, row, samples);
                    });
                }
                let at = (item * self.points + first) * rank;
                // SAFETY: each block has its own points.
                let out = unsafe { out.part(at..at + corners.len() * rank) };
                transpose(cpu, (sums.as_flattened(), BLOCK), (out, rank), [rank, corners.len()]);
            }
            Ok(())
        })
    }

    /// Adds each sample to its corners. A thread has whole channels, so each element adds its points in order.
    pub fn spread(&self, cpu: &Cpu, samples: &[T], out: &mut [T]) -> Result<()> {
        let blocks = self.points.div_ceil(BLOCK);
        let cost = self.cost(self.points) / self.channels + self.pixels;
        cpu.for_rows(self.batch * self.channels, cost, out, |planes, mut out| {
            let (mut corners, mut buffer) = (Corners::new(cpu, self.space)?, channels::buffer(cpu)?);
            let (groups, mut plane) = (self.groups(channels::WIDEST), planes.start);
            let widest = groups.width(planes.len().min(self.channels));
            let mut interleaved = cpu.scratch::<T>(if widest > 1 { widest * self.pixels } else { 0 })?;
            while plane < planes.end {
                let item = plane / self.channels;
                let left = planes.end.min((item + 1) * self.channels) - plane;
                // Channels that are not interleaved go together, to share the work of locating the points.
                let width = groups.width(left);
                let count = if width == 1 { left } else { width };
                let own;
                (own, out) = out.split_at_mut(count * self.pixels);
                let sums = if width == 1 { &mut *own } else { &mut interleaved[..own.len()] };
                sums.fill(T::ZERO);
                for block in item * blocks..(item + 1) * blocks {
                    let (_, first) = self.locate(cpu, block, &mut corners);
                    corners.weigh(cpu, self.orders);
                    for (i, sums) in sums.chunks_exact_mut(width * self.pixels).enumerate() {
                        let rows = (&samples[(plane + i) * self.points + first..], self.points);
                        scatter(cpu, rows, width, &corners, &mut buffer, sums);
                    }
                }
                if width > 1 {
                    transpose(cpu, (&interleaved, width), (own, self.pixels), [self.pixels, width]);
                }
                plane += count;
            }
            Ok(())
        })
    }
}

fn add_products<T: Real>(cpu: &Cpu, sums: &mut [T], a: &[T], b: &[T]) {
    vectorize!(cpu, sums.iter_mut().zip(a).zip(b).for_each(|((sum, &a), &b)| *sum += a * b));
}
