//! What the optimizers and SelectedRows need besides other ops.

use crate::prelude::*;

/// `x + alpha * y`
#[derive(Clone, Copy, Debug)]
pub struct AddScaled {
    /// The factor of `y`.
    pub alpha: f64,
}

impl<T: Real> Functor<(T, T)> for AddScaled {
    type Out = T;

    // Not fused, so that it rounds as a sparse update does.
    #[inline(always)]
    fn apply(&self, (x, y): (T, T)) -> T {
        x + T::of(self.alpha) * y
    }
}

/// Sorts `rows`, and sums the rows of `values` that have the same index, in the order that they came.
pub fn merge_rows<T: Float>(
    cpu: &Cpu,
    rows: View<i64>,
    values: View<T>,
    rows_out: LateOut<i64>,
    values_out: LateOut<T>,
) -> Result<()> {
    let (rows, mut shape) = (packed::<i64>(cpu, rows)?, Extents::from_slice(values.shape()));
    let mut order = cpu.plain_scratch::<usize>(rows.len())?;
    order.iter_mut().enumerate().for_each(|(position, slot)| *slot = position);
    order.sort_unstable_by_key(|&position| (rows[position], position));
    let groups = || order.chunk_by(|&a, &b| rows[a] == rows[b]);

    shape[0] = groups().count();
    let mut starts = cpu.plain_scratch::<usize>(shape[0] + 1)?;
    starts[0] = 0;
    for (n, (group, row)) in groups().zip(rows_out.allocate(&shape[..1])?.into_slice()).enumerate() {
        (*row, starts[n + 1]) = (rows[group[0]], starts[n] + group.len());
    }
    let (values, width) = (packed::<T::Wide>(cpu, values)?, shape[1..].iter().product());
    with_wide_output(cpu, values_out.allocate(&shape)?, |out| {
        cpu.for_rows(shape[0], values.len() / shape[0].max(1), out.into_slice(), |groups, sums| {
            for (group, sum) in groups.zip(sums.chunks_mut(usize::max(width, 1))) {
                sum.fill(Number::ZERO);
                for &position in &order[starts[group]..starts[group + 1]] {
                    vectorize!(
                        cpu,
                        sum.iter_mut().zip(&values[position * width..]).for_each(|(sum, &value)| *sum += value)
                    );
                }
            }
            Ok(())
        })
    })
}
