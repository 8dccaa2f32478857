//! Seeded random programs with views, branches and gradients give the same results in every way that they can run.

use opsmith::{
    Dim,
    graph::{Options, cond, passes, switch_case},
};

use crate::*;

/// Every value is a square, or broadcasts to one, so that any two fit together.
struct Program {
    seed: u64,
    side: usize,
}

impl Program {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut values: Vec<_> = inputs.iter().map(|input| input.clone().requires_grad()).collect();
        let steps = 4 + self.seed % 24;
        for step in 0..steps {
            values.push(self.step(self.seed << 8 | step, &values, 2)?);
        }
        let loss = values[3..]
            .iter()
            .rev()
            .step_by(3)
            .try_fold(Tensor::scalar(0.0), |sum, y| sum + y.sin()?.mean([], false)?)?;
        let mut outputs = backward(loss.clone(), &values[..3])?;
        outputs.extend([loss, values[values.len() / 2].clone(), values[values.len() - 1].clone()]);
        Ok(outputs)
    }

    fn step(&self, key: u64, values: &[Tensor], depth: usize) -> Result<Tensor> {
        let random = |stream: u64| split_mix(split_mix(key).wrapping_add(stream));
        let recent = |stream| &values[values.len() - 1 - random(stream) as usize % values.len().min(4)];
        let (x, y, z) = (recent(1), recent(2), &values[random(3) as usize % values.len()]);
        let (axis, side) = ((random(4) % 2) as i64, self.side as i64);
        let square = |x: &Tensor| ops::expand_like(x, &values[0]);
        let inner = |stream| self.step(random(stream), values, depth - 1)?.tanh().and_then(|y| square(&(y * z)?));
        match random(0) % if depth == 0 { 22 } else { 26 } {
            0 | 1 => x + y,
            2 | 3 => x * z,
            4 => x - z,
            5 => x / (y.square()? + 1.0)?,
            6 => x.tanh(),
            7 => 1.0 - (x * 0.5)?,
            8 => (-x)?.sigmoid()? * y.detach(),
            9 => ops::r#where(x.greater_than(0.123)?, y, z),
            10 => square(x)?.transpose([1, 0]),
            11 => square(x)?.flip([axis])?.flatten(0, -1)?.reshape([side, side]),
            12 => square(x)?.slice([axis], [1], [2], []),
            13 => square(x)?.sum([axis], true)? / side as f64,
            14 => square(&(x * y)?)?.mean([axis], false),
            15 => square(x)?.matmul(square(z)?)?.tanh(),
            16 => square(x)?.softmax(axis),
            17 => {
                let halves = square(x)?.split([1, side - 1], axis)?;
                Tensor::concat(&[&halves[1], &halves[0]], axis)
            }
            18 => ops::add_n(&[square(x)?, square(y)?, square(z)?])? / 3.0,
            19 => square(x)?.index_select(Tensor::from_vec((0..side).map(|i| i / 2).collect(), [self.side])?, axis),
            20 => x.mean([], false)? * y,
            21 => x.gelu(false)? + ops::ones_like(z)?,
            22 => cond(&x.sum([], false)?.greater_than(0.0123)?, || inner(5), || inner(6)),
            23 => {
                let index = (x.sum([], false)?.sin()? * 2.345)?.cast(DType::Int64)?;
                switch_case(&index, &[(0, &|| inner(5)), (1, &|| inner(6))], || square(y))
            }
            _ => grad(&x.sin()?.sum([], false)?, [&values[random(5) as usize % 3]])?[0].tanh(),
        }
    }

    fn check(&self) -> Result<()> {
        let side = self.side;
        let inputs = || [seeded(&[side, side], self.seed), seeded(&[side], !self.seed), seeded(&[side, 1], 7)];
        let expected = self.run(&inputs())?;
        let ports = inputs().into_iter().enumerate().map(|(n, input)| {
            let mut port = Port::like(format!("x{n}"), &input);
            if self.seed.is_multiple_of(3) {
                port.meta.shape = port.meta.shape.with(0, Dim::UNKNOWN);
            }
            port
        });
        let graph = Graph::trace(ports, |inputs| self.run(inputs).map(numbered))?;
        assert_same(&graph.call(&inputs())?, &expected);

        let others: [passes::Pass; 3] = [passes::for_inference, passes::lower_to_primitives, files::reloaded];
        let mut rewritten = graph.clone();
        for pass in [passes::STANDARD, passes::FOR_CPU, &others].concat() {
            rewritten = pass(&rewritten)?;
            rewritten.verify()?;
            assert_same(&rewritten.call(&inputs())?, &expected);
        }
        for (fuse, reuse) in [(false, false), (false, true), (true, false), (true, true)] {
            let executor = Executor::with_options(&graph, Options { fuse, reuse, ..Options::default() })?;
            let kept = inputs();
            assert_same(&executor.run(&kept)?, &expected);
            assert_same(&executor.run_donating(inputs().into())?, &expected);
            assert_same(&kept, &inputs());
        }
        Ok(())
    }
}

#[test]
fn every_way_to_run_a_program_agrees() {
    for seed in 0..120 {
        // The largest side takes several blocks of the fusion engine.
        let program = Program { seed, side: [2, 3, 5, 17, 4, 3, 2, 33][seed as usize % 8] };
        println!("seed {seed}");
        program.check().unwrap();
    }
}
