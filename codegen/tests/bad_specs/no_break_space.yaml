- op: squash
  args: (Tensor x)
