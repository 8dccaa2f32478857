use proptest::{prelude::*, sample::select};

use super::*;
use crate::{
    driver::copy::tests::{context, contexts, noise, seeded},
    interp::tests::{assert_close, dot, output, values},
};

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn pooling_matches_a_loop_over_each_window(
        height in select(vec![1usize, 4, 13]),
        width in select(vec![1usize, 4, 21, 70, 1700]),
        kernel in prop::array::uniform2(1i64..5),
        strides in prop::array::uniform2(1i64..4),
        paddings in prop::array::uniform2(0i64..3),
        cpu in contexts(),
    ) {
        let (cpu, from, paddings) = (&context(cpu), [2, 2, height, width], [0, 1].map(|i| paddings[i].min(kernel[i] / 2)));
        let Ok(to) = pool_shape(&Meta::new(DType::Float32, from), &kernel, &strides, &paddings) else { return Ok(()) };
        let to = to.known().unwrap();
        let window = |at: usize| {
            let line = |i: usize, number: usize| {
                let first = number as i64 * strides[i] - paddings[i];
                first.max(0) as usize..from[2 + i].min((first + kernel[i]) as usize)
            };
            let (rows, columns) = (line(0, at / to[3] % to[2]), line(1, at % to[3]));
            let plane = at / (to[2] * to[3]) * height * width;
            rows.flat_map(move |row| columns.clone().map(move |column| plane + row * width + column))
        };
        let (x, y) = (values(&from), values(to));

        let means = output(to, |out| avg_pool2d(cpu, View::new(&x, &from)?, &kernel, &strides, &paddings, out))?;
        let back = output(&from, |out| avg_pool2d_grad(cpu, View::new(&y, to)?, &kernel, &strides, &paddings, out))?;
        let mean = |at| window(at).map(|i| x[i]).sum::<f64>() / window(at).count() as f64;
        assert_close(&means, &(0..y.len()).map(mean).collect::<Vec<_>>());
        assert_close(&[dot(&back, &x)], &[dot(&means, &y)]);

        let few = |value: usize| if value == 0 { f32::NAN } else { [f32::NEG_INFINITY, 1.0, 2.0][value % 3] };
        let x: Vec<f32> = noise(x.len(), 13).map(few).collect();
        let (view, mut indices) = (View::new(&x, &from)?, vec![-1; y.len()]);
        let alone = output(to, |out| max_pool2d(cpu, view, &kernel, &strides, &paddings, out))?;
        let indices_out = Out::new(&mut indices, to)?;
        let paired = output(to, |out| max_pool2d_with_index(cpu, view, &kernel, &strides, &paddings, out, indices_out))?;
        let (pooled, places) = (View::new(&paired, to)?, View::new(&indices, to)?.erase());
        let unpooled = output(&from, |out| unpool(cpu, pooled, places, &[], &[], &[], &[], out))?;
        let mut expected = vec![0.0; x.len()];
        for at in 0..y.len() {
            let best = window(at).reduce(|best, i| if x[i] > x[best] || x[i].is_nan() { i } else { best }).unwrap();
            assert_close(&[alone[at].into(), paired[at].into()], &[x[best].into(); 2]);
            prop_assert_eq!(indices[at] as usize, best % (height * width));
            expected[best] = x[best].into();
        }
        assert_close(&unpooled.into_iter().map(f64::from).collect::<Vec<_>>(), &expected);
    }
}
