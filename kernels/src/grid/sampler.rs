//! Walks the points of a grid in blocks, on threads.

use super::{
    Mode, PaddingMode,
    channels::{self, Buffers, Image, scatter_vectors},
    corners::{BLOCK, Corners, Space},
    planar::scatter_elements,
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

    /// The lanes of the groups that `channels` go in. Interleaving pays only if enough of the pixels are visited.
    fn lanes(&self, cpu: &Cpu, channels: usize) -> usize {
        let pays =
            channels > 1 && self.points >= 16 && self.points.saturating_mul(2 * self.space.corners()) >= self.pixels;
        let [wide, narrow] = channels::lane_counts::<T>(cpu);
        if !pays {
            1
        } else if channels > wide / 2 {
            wide
        } else {
            narrow
        }
    }

    fn image<'x>(&self, cpu: &Cpu, x: AnyView<'x>) -> Result<Image<'x, T>> {
        // Reading pairs from a few planes costs less than interleaving them.
        let is_few = self.channels * self.space.corners() <= 12;
        Image::new(cpu, x, if is_few { 1 } else { self.lanes(cpu, self.channels) })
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
        let image = self.image(cpu, x)?;
        cpu.for_each(self.batch * self.points.div_ceil(BLOCK), self.cost(BLOCK.min(self.points)), |blocks| {
            let (mut corners, mut buffers) = (Corners::new(cpu, self.space)?, Buffers::new(cpu)?);
            for block in blocks {
                let (item, first) = self.locate(cpu, block, &mut corners);
                corners.weigh(cpu, self.orders);
                image.gather(cpu, item, &corners, &mut buffers, &mut |channel, row| {
                    sink((item * self.channels + channel) * self.points + first, row);
                });
            }
            Ok(())
        })
    }

    /// For each point and coordinate, the sum over channels of `samples` times the next derivative.
    pub fn slopes(&self, cpu: &Cpu, x: AnyView, samples: &[T], out: &mut [T]) -> Result<()> {
        let (image, rank) = (self.image(cpu, x)?, self.space.rank);
        let out = SharedSlice::new(out);
        cpu.for_each(self.batch * self.points.div_ceil(BLOCK), self.cost(rank * BLOCK.min(self.points)), |blocks| {
            let (mut corners, mut buffers) = (Corners::new(cpu, self.space)?, Buffers::new(cpu)?);
            for block in blocks {
                let (item, first) = self.locate(cpu, block, &mut corners);
                let mut sums = [[T::ZERO; BLOCK]; 3];
                for (axis, sums) in sums[..rank].iter_mut().enumerate() {
                    corners.weigh(cpu, std::array::from_fn(|i| self.orders[i] + i64::from(i == axis)));
                    image.gather(cpu, item, &corners, &mut buffers, &mut |channel, row| {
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
            let (mut corners, mut buffers) = (Corners::new(cpu, self.space)?, Buffers::new(cpu)?);
            let (lanes, mut plane) = (self.lanes(cpu, planes.len().min(self.channels)), planes.start);
            let mut vectors = cpu.scratch::<T>(if lanes > 1 { lanes * channels::padded(self.pixels) } else { 0 })?;
            while plane < planes.end {
                let item = plane / self.channels;
                let left = planes.end.min((item + 1) * self.channels) - plane;
                // Channels that are not interleaved go together too, to share the work of locating the points.
                let count = if lanes == 1 { left } else { left.min(lanes) };
                let own;
                (own, out) = out.split_at_mut(count * self.pixels);
                if lanes == 1 {
                    own.fill(T::ZERO)
                } else {
                    vectors.fill(T::ZERO)
                }
                for block in item * blocks..(item + 1) * blocks {
                    let (_, first) = self.locate(cpu, block, &mut corners);
                    corners.weigh(cpu, self.orders);
                    let rows = &samples[plane * self.points + first..];
                    if lanes == 1 {
                        let pairs = rows.chunks(self.points).zip(own.chunks_exact_mut(self.pixels));
                        pairs.for_each(|(row, plane)| scatter_elements(row, &corners, plane));
                    } else {
                        scatter_vectors(cpu, (rows, self.points), count, &corners, &mut buffers, (&mut vectors, lanes));
                    }
                }
                if lanes > 1 {
                    channels::separate(cpu, (&vectors, lanes), self.pixels, &mut buffers, own);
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
