//! The normalisations. The mean is found first and the variance from it, so a large mean costs no accuracy.

use super::prelude::*;

/// What a tensor is normalised by: a center, unless that is 0, and a variance, which both broadcast to it.
struct Moments<'a> {
    x: Tensor<'a>,
    center: Option<View>,
    variance: View,
    epsilon: f64,
}

fn centered<'f>(f: &'f Formula, x: Tensor, center: Option<&View>) -> Term<'f> {
    center.map_or_else(|| f.load(x), |center| f.load(x) - f.load(center))
}

/// `value` times `scale`, if there is one.
fn scaled<'f>(f: &'f Formula, value: Term<'f>, scale: Option<impl Into<View>>) -> Term<'f> {
    scale.map_or(value, |scale| value * f.load(scale))
}

impl<'a> Moments<'a> {
    fn measure(stream: &'static Stream, x: Tensor<'a>, over: &Reduction, centers: bool, epsilon: f64) -> Result<Self> {
        let center = centers.then(|| stream.means(over, &|f| [f.load(x)])).transpose()?.map(|[center]| center);
        let [variance] = stream.means(over, &|f| [centered(f, x, center.as_ref())].map(|x| x * x))?;
        Ok(Self { x, center, variance, epsilon })
    }

    fn centered<'f>(&self, f: &'f Formula) -> Term<'f> {
        centered(f, self.x, self.center.as_ref())
    }

    fn inverse<'f>(&self, f: &'f Formula) -> Term<'f> {
        (f.load(&self.variance) + self.epsilon).rsqrt()
    }

    fn normal<'f>(&self, f: &'f Formula) -> Term<'f> {
        self.centered(f) * self.inverse(f)
    }

    fn apply(&self, stream: &'static Stream, scale: Option<View>, bias: Option<View>, out: Tensor) -> Result<()> {
        stream.map(out.shape(), &|f| {
            let value = scaled(f, self.normal(f), scale.as_ref());
            f.store(out, bias.as_ref().map_or(value, |bias| value + f.load(bias)));
        })
    }
}

fn rows(x: Tensor) -> Reduction {
    Reduction::of(x, |axis| axis + 1 == x.shape().len())
}

pub fn layer_norm(
    on: On,
    x: Tensor,
    scale: Option<Tensor>,
    bias: Option<Tensor>,
    epsilon: f64,
    out: Tensor,
) -> Result<()> {
    let stream = Stream::of(on)?;
    Moments::measure(stream, x, &rows(x), true, epsilon)?.apply(
        stream,
        scale.map(View::from),
        bias.map(View::from),
        out,
    )
}

pub fn rms_norm(on: On, x: Tensor, scale: Option<Tensor>, epsilon: f64, out: Tensor) -> Result<()> {
    let stream = Stream::of(on)?;
    Moments::measure(stream, x, &rows(x), false, epsilon)?.apply(stream, scale.map(View::from), None, out)
}

pub fn layer_norm_grad(
    on: On,
    x: Tensor,
    scale: Option<Tensor>,
    grad: Tensor,
    epsilon: f64,
    x_grad: Option<Tensor>,
    scale_grad: Option<Tensor>,
    bias_grad: Option<Tensor>,
) -> Result<()> {
    let stream = Stream::of(on)?;
    row_grads(
        stream,
        &Moments::measure(stream, x, &rows(x), true, epsilon)?,
        scale,
        grad,
        [x_grad, scale_grad, bias_grad],
    )
}

pub fn rms_norm_grad(
    on: On,
    x: Tensor,
    scale: Option<Tensor>,
    grad: Tensor,
    epsilon: f64,
    x_grad: Option<Tensor>,
    scale_grad: Option<Tensor>,
) -> Result<()> {
    let stream = Stream::of(on)?;
    row_grads(stream, &Moments::measure(stream, x, &rows(x), false, epsilon)?, scale, grad, [x_grad, scale_grad, None])
}

fn row_grads(
    stream: &'static Stream,
    moments: &Moments,
    scale: Option<Tensor>,
    grad: Tensor,
    outs: [Option<Tensor>; 3],
) -> Result<()> {
    let (x, [x_grad, scale_grad, bias_grad]) = (moments.x, outs);
    if let Some(x_grad) = x_grad {
        let [offset, slope] = stream.means(&rows(x), &|f| {
            let pull = scaled(f, f.load(grad), scale);
            [pull, pull * moments.normal(f)]
        })?;
        stream.map(x.shape(), &|f| {
            let pull = scaled(f, f.load(grad), scale) - moments.normal(f) * f.load(&slope);
            f.store(x_grad, if moments.center.is_some() { pull - f.load(&offset) } else { pull } * moments.inverse(f));
        })?;
    }
    if scale_grad.or(bias_grad).is_none() {
        return Ok(());
    }
    let columns = Reduction::of(x, |axis| axis + 1 < x.shape().len());
    stream.reduce(
        &columns,
        Reducer::sums(DType::Float32),
        &|f| [f.load(grad) * moments.normal(f), f.load(grad)],
        &|f, sums| {
            [scale_grad, bias_grad]
                .into_iter()
                .zip(sums)
                .for_each(|(out, sum)| out.into_iter().for_each(|out| f.store(out, sum)));
        },
    )
}

/// A tensor with a value for each channel of `x`, which it then broadcasts to.
fn by_channel(values: Tensor, x: Tensor) -> View {
    View::from(values).spread(&[1], x.shape().len())
}

fn channels(x: Tensor) -> Reduction {
    Reduction::of(x, |axis| axis != 1)
}

fn batch_moments<'a>(
    stream: &'static Stream,
    x: Tensor<'a>,
    running: [Tensor; 2],
    training: bool,
    epsilon: f64,
) -> Result<Moments<'a>> {
    if training {
        return Moments::measure(stream, x, &channels(x), true, epsilon);
    }
    Ok(Moments { x, center: Some(by_channel(running[0], x)), variance: by_channel(running[1], x), epsilon })
}

pub fn batch_norm(
    on: On,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Option<Tensor>,
    bias: Option<Tensor>,
    training: bool,
    momentum: f64,
    epsilon: f64,
    out: Tensor,
    mean_out: Tensor,
    variance_out: Tensor,
) -> Result<()> {
    // An empty batch leaves the running values as they are.
    let (stream, training, count) = (Stream::of(on)?, training && !x.is_empty(), channels(x).count() as f64);
    let moments = batch_moments(stream, x, [mean, variance], training, epsilon)?;
    moments.apply(stream, scale.map(|scale| by_channel(scale, x)), bias.map(|bias| by_channel(bias, x)), out)?;
    let updates = [
        (mean, moments.center.as_ref(), 1.0, mean_out),
        (variance, Some(&moments.variance), count / (count - 1.0), variance_out),
    ];
    stream.map(&moments.variance.shape, &|f| {
        for (old, batch, correction, new) in updates {
            let old = f.load(by_channel(old, x));
            let mixed = |batch| old * momentum + f.load(batch) * (correction * (1.0 - momentum));
            f.store(by_channel(new, x), batch.filter(|_| training).map_or(old, mixed));
        }
    })
}

pub fn batch_norm_grad(
    on: On,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Option<Tensor>,
    grad: Tensor,
    mean_out_grad: Tensor,
    variance_out_grad: Tensor,
    training: bool,
    momentum: f64,
    epsilon: f64,
    x_grad: Option<Tensor>,
    mean_grad: Option<Tensor>,
    variance_grad: Option<Tensor>,
    scale_grad: Option<Tensor>,
    bias_grad: Option<Tensor>,
) -> Result<()> {
    let (stream, training, over) = (Stream::of(on)?, training && !x.is_empty(), channels(x));
    let (moments, scale) =
        (batch_moments(stream, x, [mean, variance], training, epsilon)?, scale.map(|scale| by_channel(scale, x)));
    let shape = over.kept_shape();
    let (offset, slope) = (stream.temporary(DType::Float32, &shape)?, stream.temporary(DType::Float32, &shape)?);
    let count = over.count() as f64;
    stream.reduce(
        &over,
        Reducer::sums(DType::Float32),
        &|f| [f.load(grad), f.load(grad) * moments.centered(f)],
        &|f, [total, dot]| {
            let inverse = moments.inverse(f);
            let factor = scaled(f, inverse, scale.as_ref());
            let (by_mean, by_variance) = (-factor * total, factor * inverse * inverse * dot * -0.5);
            let [to_mean, to_variance] = [mean_out_grad, variance_out_grad].map(|grad| f.load(by_channel(grad, x)));
            f.store(&offset, (by_mean + to_mean * (1.0 - momentum)) / count);
            f.store(&slope, (by_variance / count + to_variance * ((1.0 - momentum) / (count - 1.0))) * 2);
            let running = if training {
                [to_mean * momentum, to_variance * momentum]
            } else {
                [to_mean + by_mean, to_variance + by_variance]
            };
            let grads =
                [(mean_grad, running[0]), (variance_grad, running[1]), (scale_grad, dot * inverse), (bias_grad, total)];
            grads
                .into_iter()
                .for_each(|(out, value)| out.into_iter().for_each(|out| f.store(by_channel(out, x), value)));
        },
    )?;
    let Some(x_grad) = x_grad else { return Ok(()) };
    stream.map(x.shape(), &|f| {
        let direct = f.load(grad) * scaled(f, moments.inverse(f), scale.as_ref());
        f.store(
            x_grad,
            if training { direct + moments.centered(f) * f.load(&slope) + f.load(&offset) } else { direct },
        );
    })
}

/// The squares are summed in units of the greatest magnitude, so that they cannot overflow.
pub fn clip_by_norm(on: On, x: Tensor, max_norm: f64, out: Tensor) -> Result<()> {
    let squares = Reducer {
        empty: [(Scalar::Int(0), DType::Float32); 2],
        merge: |[a, a_sum], [b, b_sum]| {
            let ratio = (!a.equals(b)).select(a.min(b) / a.max(b), 1);
            [a.max(b), a.above(b).select(a_sum + b_sum * ratio * ratio, a_sum * ratio * ratio + b_sum)]
        },
    };
    let (stream, all) = (Stream::of(on)?, Reduction::of(x, |_| true));
    let [unit, norm] =
        stream.statistics(&all, squares, &|f| [f.load(x).abs(), f.float(1.0)], &|[unit, sum]| [unit, sum.sqrt()])?;
    stream.map(x.shape(), &|f| {
        let (x, unit, norm) = (f.load(x), f.load(&unit), f.load(&norm));
        f.store(out, (unit * norm).at_most(max_norm).select(x, x / unit * (max_norm / norm)));
    })
}
