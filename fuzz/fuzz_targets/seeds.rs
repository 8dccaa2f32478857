//! A corpus to start from: the saved model of the tests, and a graph of each sample of each op.

use std::{fs, path::Path};

use opsmith::{
    DType, Result, Tensor,
    graph::{Graph, Port},
    runtime::{
        self, InputType, OpDef, Operand,
        sample::{Fill, Sample},
    },
};

fn graph_of(def: &'static OpDef, sample: &Sample) -> Result<Graph> {
    let counts: Vec<_> = sample.inputs.iter().map(|tensors| tensors.len()).collect();
    let tensors = def.each_input(&counts).zip(sample.inputs.iter().copied().flatten());
    let ports = tensors.enumerate().map(|(n, ((_, input), fill))| {
        let (Fill::Seeded(shape) | Fill::Between(shape, ..) | Fill::Given(shape, _)) = *fill;
        let dtypes = if let InputType::OneOf(dtypes) = input.dtype { dtypes } else { def.dtypes };
        let dtype = dtypes.iter().max_by_key(|&dtype| dtype == DType::Float32).unwrap_or(DType::Float32);
        Port { name: format!("x{n}"), meta: opsmith::Meta::new(dtype, shape) }
    });
    let op = def.build(sample.attrs.iter().map(|&attr| attr.into()).collect())?;
    Graph::trace(ports, |inputs| {
        let outputs = runtime::call(&*op, &mut inputs.iter().map(Operand::from).collect::<Vec<_>>(), &counts)?;
        Ok(outputs.into_iter().enumerate().map(|(n, output)| (format!("y{n}"), Tensor::from(output))))
    })
}

pub fn write() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let corpus = root.join("corpus/load_graph");
    fs::create_dir_all(&corpus).expect("the corpus folder");
    fs::copy(root.join("../opsmith/tests/graph/model-v1.safetensors"), corpus.join("model")).expect("the saved model");
    for op in opsmith::samples::all() {
        // Those with a SelectedRows are left out.
        for (n, graph) in op.samples.iter().filter_map(|sample| graph_of(op.op, sample).ok()).enumerate() {
            graph.save(corpus.join(format!("{}-{n}", op.op.name))).expect("the corpus is writable");
        }
    }
}
