- op: misaligned
  args: (Tensor x)
   dtypes: [float]
