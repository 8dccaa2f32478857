- op: ping
  args: (Tensor x)
  dtypes: [float]
  composite: pong(x) + 1

- op: pong
  args: (Tensor x)
  dtypes: [float]
  composite: ping(x) - 1

- op: echo
  args: (Tensor x)
  dtypes: [float]
  composite: echo(x)
