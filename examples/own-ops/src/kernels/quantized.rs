use opsmith::kernels::{
    matmul::{Matrix, gemm},
    prelude::*,
};

/// The rows of the weight that a thread unpacks at a time, which stay in its cache for the product.
const BLOCK: usize = 32;

pub fn matmul_int4<T: Float>(cpu: &Cpu, x: View<T>, weight: View<u8>, scales: View<T>, mut out: Out<T>) -> Result<()> {
    let (features, bytes, groups) = (weight.shape()[0], weight.shape()[1], scales.shape()[1]);
    if x.is_empty() || out.is_empty() {
        out.fill(T::default());
        return Ok(());
    }
    let (depth, tokens) = (2 * bytes, out.len() / features);
    let (x, weight, scales) = (packed::<T::Wide>(cpu, x)?, packed::<u8>(cpu, weight)?, packed::<T::Wide>(cpu, scales)?);

    // The product is made transposed, so that each block of the weight fills rows of its own.
    let (blocks, inline) = (features.div_ceil(BLOCK), cpu.clone().with_threads(1));
    let mut product = cpu.scratch::<T::Wide>(blocks * BLOCK * tokens)?;
    cpu.for_rows(blocks, BLOCK * depth * tokens.div_ceil(4), &mut *product, |blocks, product| {
        let mut values = cpu.scratch(BLOCK * depth)?;
        for (block, product) in blocks.zip(product.chunks_exact_mut(BLOCK * tokens)) {
            let (first, rows) = (block * BLOCK, BLOCK.min(features - block * BLOCK));
            let (weight, scales) = (&weight[first * bytes..][..rows * bytes], &scales[first * groups..]);
            vectorize!(cpu, unpack(weight, scales, bytes / groups, &mut values));
            let (a, b) = (Matrix::of_rows(&values, rows, depth, depth), Matrix::of_rows(&x, tokens, depth, depth));
            gemm(&inline, a, b.transposed(), None, Out::new(&mut product[..rows * tokens], &[rows, tokens])?.erase())?;
        }
        Ok(())
    })?;
    let transposed = Placement::new([1, tokens as isize].into_iter().collect());
    copy(cpu, View::strided(&product, &[tokens, features], &transposed)?.erase(), out.erase())
}

#[inline(always)]
fn unpack<W: Real>(weight: &[u8], scales: &[W], group: usize, values: &mut [W]) {
    let groups = weight.chunks_exact(group).zip(scales).zip(values.as_chunks_mut().0.chunks_exact_mut(group));
    for ((bytes, &scale), pairs) in groups {
        let value = |nibble: u8| (i32::from(nibble) - 8).cast::<W>() * scale;
        for (pair, byte) in pairs.iter_mut().zip(bytes) {
            *pair = [value(byte & 15), value(byte >> 4)];
        }
    }
}
