- op: value
  args: (Tensor x)
  dtypes: [float]
  composite: exp(k#x)

- op: call
  args: (Tensor x)
  dtypes: [float]
  composite: k#exp(x)

- op: variable
  args: (Tensor x)
  dtypes: [float]
  composite: let k#y = x; x
