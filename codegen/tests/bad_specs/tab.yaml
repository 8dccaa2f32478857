- op: squash
  args: (Tensor x)
	dtypes: [float]
