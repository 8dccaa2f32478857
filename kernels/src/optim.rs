//! What the optimizers and SelectedRows need besides other ops.

use opsmith_core::program::{Program, Source, Step};

use crate::{driver::fuse, functors::Scale, prelude::*};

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

/// The square of a multiple of `x`, in `f64`.
#[derive(Clone, Copy)]
struct ScaledSquare(f64);

impl<T: Real> Functor<T> for ScaledSquare {
    type Out = f64;

    #[inline(always)]
    fn apply(&self, x: T) -> f64 {
        let scaled = self.0 * x.into();
        scaled * scaled
    }
}

/// Scales `x` down to an L2 norm of `max_norm`, if its own is greater.
pub fn clip_by_norm<T: Float>(cpu: &Cpu, x: View<T>, max_norm: f64, out: Out<T>) -> Result<()> {
    let elements = packed::<T>(cpu, x)?;
    let x = View::new(&elements, x.shape())?.erase();
    let sum_of_squares = |unit: f64| -> Result<f64> {
        let (mut sum, step) = ([0.0], Functor::<T::Wide>::lower(ScaledSquare(unit / max_norm), cpu));
        run_steps(cpu, x, &[step], Out::new(&mut sum, &[])?.erase()).map(|()| sum[0])
    };
    let (excess, unit) = match sum_of_squares(1.0)? {
        f64::INFINITY => {
            let unit = math::power_of_two(-600);
            (sum_of_squares(unit)?, unit)
        }
        excess => (math::at_least(excess, 1.0), 1.0),
    };
    let times = |factor: f64| Functor::<T::Wide>::lower(Scale { scale: T::Wide::of(factor), bias: T::Wide::ZERO }, cpu);
    match unit / excess.sqrt() {
        factor if num_traits::Float::is_normal(T::Wide::of(factor)) => run_steps(cpu, x, &[times(factor)], out.erase()),
        // The factor underflows, though the results need not.
        _ => run_steps(cpu, x, &[times(unit.sqrt() / excess.sqrt().sqrt()); 2], out.erase()),
    }
}

/// Applies `steps` to `x` in turn, and stores the result in `out`, or sums it if that is smaller.
fn run_steps(cpu: &Cpu, x: AnyView, steps: &[Step], out: AnyOut) -> Result<()> {
    let mut program = Program::default();
    let input = program.input(0, x.dtype());
    let result = steps.iter().try_fold(input, |value, &step| program.apply(step, &[value]))?;
    let result = program.convert(result, out.dtype());
    fuse::run_summing(cpu, &program, x.shape(), &[Source::View(x)], &mut [(result, out)])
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
